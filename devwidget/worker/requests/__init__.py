"""What a host can ask of the process that runs the cells.

Each request is one class: its fields are the arguments, and `perform` is what that process does. The host
calls `ask(request)`, whose result has the type that `perform` returns, so mypy checks both ends.
"""

from . import (
    calling,
    devices,
    incoming,
    labels,
    libraries,
    loading,
    outgoing,
    parking,
    queries,
    releasing,
    storing,
    transfer,
)

AnyRequest = (
    (calling.Call | calling.CallWithSpool)
    | (devices.ListDevices | devices.Resolve | devices.Verify | devices.SetGroups)
    | (incoming.Adopt | incoming.TakeBack | incoming.Check | incoming.Prepare)
    | (incoming.Load | incoming.TakeOver | incoming.OpenWidgets)
    | (labels.SetLabels | libraries.ListNeeds)
    | (loading.FindOldCopies | loading.FinishLoad)
    | (outgoing.Preview | outgoing.Save | outgoing.ConfirmSaved | outgoing.EndStream)
    | (parking.SaveForParking | parking.ListObstacles | parking.ListTemporaryFiles)
    | (queries.Hello | queries.GetState | queries.GetMemory | queries.GetOffers | queries.GetProgress)
    | (queries.Locate | queries.ListVariables)
    | (releasing.Discard | releasing.Release)
    | (storing.Store | storing.Checkpoint)
    | (transfer.RenewLease | transfer.OpenSpool | transfer.CloseSpool)
    | (transfer.WriteChunk | transfer.ReadChunk)
)
