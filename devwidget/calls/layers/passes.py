"""The runs of a comparison by layer. Each has a worker of its own, so that none sees another's effects."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ... import frameworks
from ...carry.snapshot.spool import Size, Spool
from ...core.errors import describe
from ...core.target import device_type
from ...host.processes.progress import Progress
from ..caller import Caller
from .judge import Judge
from .recording import record
from .replay import replay
from .report import LayerReport


@dataclass(frozen=True)
class Job:
    """The code that is compared."""

    data: bytes
    """The packed call of the code."""
    pack_within: Callable[..., bytes]
    """Packs a call of another function: on the given arguments, then this code's function and arguments."""
    with_variables: bool = False
    timeout: float | None = None


def compare_layers(
    job: Job, devices: Sequence[tuple[str, Callable[[], Caller]]], rtol: float | None, atol: float | None
) -> list[LayerReport]:
    """Judge the modules on each device but the last, the reference. A device is a label and a factory."""
    *others, (reference, new_reference) = devices
    with contextlib.ExitStack() as cleanup:
        try:
            spool = cleanup.enter_context(contextlib.closing(Spool(os.environ, on_disk=True)))
            nbytes = _record(job, new_reference(), spool)
        except Exception as error:  # the ordinary comparison stands
            return [_failed(reference, error)]
        if not nbytes:
            note = (
                f"There are no layers to compare: the code called no {frameworks.TORCH.name} module on "
                f"{reference}. Call one as in model(x), not model.forward(x), and on the main thread."
            )
            return [LayerReport(reference, notes=[note])]
        reports = []
        for label, new_caller in others:
            try:
                caller = new_caller()
                judge = Judge(label, device_type(caller.target.device(frameworks.TORCH.name)), rtol, atol)
                reports.append(_replay(job, caller, judge, spool, nbytes))
            except Exception as error:
                reports.append(_failed(label, error))
        return reports


def _failed(device: str, error: Exception) -> LayerReport:
    return LayerReport(device, notes=[f"The run by layer on {device} failed: {describe(error)}"])


def _record(job: Job, caller: Caller, spool: Spool) -> int:
    with contextlib.closing(caller):
        worker = caller.start(with_variables=job.with_variables)
        path = spool.path if worker.shares_files else None
        nbytes: int = caller.call_with_spool(job.pack_within(record), path, job.timeout)
        if not worker.shares_files:
            worker.fetch(nbytes, spool.append, Progress())
        return nbytes


def _replay(job: Job, caller: Caller, judge: Judge, spool: Spool, nbytes: int) -> LayerReport:
    with contextlib.closing(caller):
        worker = caller.start(with_variables=job.with_variables)
        path = worker.deliver(spool, Size(nbytes, resident=0), Progress())
        report: LayerReport = caller.call_with_spool(job.pack_within(replay, judge), path, job.timeout)
        return report
