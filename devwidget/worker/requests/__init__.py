"""What a host can ask of the process that runs the cells.

Each request is one class: its fields are the arguments, and `perform` is what that process does. The host
calls `ask(request)`, whose result has the type that `perform` returns, so mypy checks both ends.
"""

from . import (
    calling,
    devices,
    incoming,
    keeping,
    labels,
    loading,
    looking,
    outgoing,
    releasing,
    spare,
    transfer,
)

AnyRequest = (
    (calling.Call | calling.CallWithSpool | devices.ListDevices | devices.Resolve | devices.Verify)
    | (
        incoming.Adopt
        | incoming.TakeBack
        | incoming.Check
        | incoming.Prepare
        | incoming.Load
        | incoming.TakeOver
    )
    | (looking.Hello | looking.GetState | looking.GetMemory | looking.GetOffers | looking.Locate)
    | (looking.ListVariables | devices.SetGroups | labels.SetLabels)
    | (outgoing.Preview | outgoing.Save | outgoing.ConfirmSaved | outgoing.EndStream)
    | (releasing.Discard | releasing.Release | looking.GetProgress)
    | (keeping.Store | keeping.Checkpoint | keeping.OpenWidgets)
    | (keeping.SaveForParking | keeping.ListObstacles | keeping.ListTemporaryFiles)
    | (loading.FindOldCopies | loading.FinishLoad)
    | (spare.ListImports | spare.Preload | spare.IsStale)
    | (
        transfer.RenewLease
        | transfer.OpenSpool
        | transfer.WriteChunk
        | transfer.ReadChunk
        | transfer.CloseSpool
    )
)
