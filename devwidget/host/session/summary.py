"""What a switch says at its end."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from ... import frameworks
from ...carry.report import Report
from ...core.environment import Changes
from ...core.errors import UnmovableVariables, WorkerDied, describe
from ...core.target import Target
from ...core.text import and_then, plural, size, some
from ...guard.judge import shown
from ...selection.settings import CHOOSERS
from ..processes.executor import Routine
from .move import Arrived, Failed
from .states import InHost, Lost, Parked, Running, State, Stranded

HOST = "the host kernel"
ALREADY_IN_HOST = Routine("There is no worker: cells already run in the host kernel.")
_DONE = ("Carried", "Moved", "Retargeted", "Left behind", "is")
SAVED = ("Saved", "Moved", "Retargeted", "Not in it", "is")
_WOULD = ("Would carry", "Would move", "Would retarget", "Would leave behind", "would be")


def place(target: Target | None) -> str:
    return target.label if target else HOST


def now_on(target: Target) -> str:
    return (
        f"Now on {target.label}"
        if target.is_selected
        else "Now in a new worker, still with no device selected"
    )


def success(arrived: Arrived, seconds: float, too_late: Changes, *, bridging: bool) -> str:
    """Word a switch that has succeeded. The text is a `Routine` if it has nothing to report."""
    state, opening, worker = arrived.state, "Back in the host kernel", ""
    in_force: list[str] = []
    parts = list(_parts(arrived.reports, state.target, _DONE, bridging=bridging))
    if isinstance(state, Running):
        opening, worker = now_on(state.target), f"worker {state.worker.pid}, "
        env = state.worker.launch.env
        in_force = [
            f"{name} unset" if value is None else shown(name, value)
            for name, value in too_late.items()
            if name.isupper() and name not in CHOOSERS and env.get(name) == value
        ]
        parts += [f"Now in force, after coming too late: {some(in_force)}"] if in_force else []
    text = sentences(f"{opening} ({worker}{seconds:.1f} s)", *parts, *arrived.remarks)
    has_renaming = any(report.retargeted or report.left_alone for report in arrived.reports)
    has_news = caveats(arrived) or has_renaming or in_force or (state.target and state.target.note)
    return text if has_news else Routine(text)


def visit(visited: Target | None, home: Target | None, seconds: float, *, has_left: bool) -> str:
    """Word both switches of a `%%device` cell that has nothing to report."""
    if not has_left:
        return f"Ran {_at(visited)}, where the notebook already was."
    return f"Ran {_at(visited)}, and back {_at(home)}. The switches took {seconds:.1f} s."


def _at(target: Target | None) -> str:
    if target is None:
        return f"in {HOST}"
    return f"on {target.label}" if target.is_selected else "in a worker with no device selected"


def preview(reports: Sequence[Report], target: Target | None, remarks: Sequence[str]) -> str:
    parts = _parts(reports, target, _WOULD, bridging=any(report.bridging for report in reports))
    return sentences(f"Dry run for {place(target)}; nothing has changed", *parts, *remarks)


def nothing_to_apply(unseen: Sequence[str]) -> str:
    if not unseen:
        return "Nothing to apply: no setting came too late."
    return (
        f"Nothing to apply, as far as can be seen. But devwidget was not loaded when you set {some(unseen)}, "
        "so it cannot tell whether that was in time. To be sure, run: %device restart"
    )


def sentences(*parts: str) -> str:
    names = tuple(frameworks.ADAPTERS)  # which keep their small letter
    return " ".join(
        (part if part.startswith(names) else part[0].upper() + part[1:]).rstrip(".") + "." for part in parts
    )


def _parts(
    reports: Sequence[Report], target: Target | None, verbs: tuple[str, ...], *, bridging: bool
) -> Iterator[str]:
    carried, *_, is_now = verbs
    yield f"{carried} {amount(reports)}"
    yield from details(reports, verbs)
    yield from about_device(target, is_now, bridging=bridging)


def amount(reports: Sequence[Report]) -> str:
    count, nbytes = sum(report.variables for report in reports), sum(report.nbytes for report in reports)
    return f"{plural(count, 'variable')} ({size(nbytes)})" if count else "no variables"


def caveats(arrived: Arrived) -> str:
    """Return the parts of a summary that nobody would expect of a move."""
    unasked = [
        msgspec.structs.replace(report, moved={}, retargeted=[], left_alone=[]) for report in arrived.reports
    ]
    target = arrived.state.target if isinstance(arrived.state, Running) else None
    remarks = [remark for remark in arrived.remarks if not isinstance(remark, Routine)]
    return sentences(*details(unasked), *remarks, *_left_on_cpu(target))


def late_for_host(state: State, pending: Changes) -> list[str]:
    is_news = pending and isinstance(state, InHost)
    return [f"Not in force, since they are too late for the host kernel: {some(pending)}"] if is_news else []


def details(reports: Sequence[Report], verbs: tuple[str, ...] = _DONE) -> Iterator[str]:
    _, moved, retargeted, left, _ = verbs
    for report in reports:
        for device, entry in report.moved.items():
            yield f"{moved} to {device}: {some(entry.names)} ({size(entry.nbytes)})"
        for opening, names in (
            ("Kept on the CPU, since the device lacks the dtype", report.narrower),
            ("Kept on the CPU, since a data loader runs them", report.for_loaders),
            ("No longer sharing memory", report.parted),
            *report.remarks.items(),
            (retargeted, report.retargeted),
            ("Left alone, though they name the old device (--retarget changes one)", report.left_alone),
        ):
            if names:
                yield f"{opening}: {some(names, 10)}"
        for name, why in report.untouched.items():
            yield f"Not set up for the new device: {name}, since {why}"
        if gone := report.left | report.lost_state:
            yield f"{left}: " + some((f"{name} ({why})" for name, why in gone.items()), 40)


def about_device(target: Target | None, is_now: str = "is", *, bridging: bool) -> Iterator[str]:
    if bridging:
        yield f"Bridging {is_now} on: CPU and device tensors work together (--strict turns it off)"
    if target and target.note:
        yield target.note
    yield from _left_on_cpu(target)


def _left_on_cpu(target: Target | None) -> list[str]:
    return [f"{name} cannot use it: {why}" for name, why in target.unable.items()] if target else []


def whereabouts(failed: Failed, before: State, variables: int) -> str:
    """Say where the notebook is after a failure."""
    state, old_place = failed.state, place(before.target)
    if failed.way_back:
        left = [name for report in failed.way_back.reports for name in report.left | report.lost_state]
        return f"Back on {old_place}, in a new worker, with your variables" + (
            f" but {', '.join(left)}." if left else "."
        )
    if isinstance(state, Stranded):
        return (
            "No worker has loaded your variables, but they are safe in a snapshot. Do not restart the "
            "kernel. To load them, mend the cause and run %device cpu, or another device."
        )
    if isinstance(state, Parked):
        return (
            "The notebook is still parked, and your variables are safe. Run the cell again later, "
            "or choose another device in a cell of its own, as in: %device cpu"
        )
    if isinstance(before, Lost) and not isinstance(state, Lost):
        return "Cells now run in the host kernel, on no selected device."
    if isinstance(state, Lost):
        return f"The variables are gone with the old worker. The next cell starts a new one on {old_place}."
    process = "the same worker" if state.target else HOST
    still = f"Still on {old_place}" if state.target and state.target.is_selected else f"Still in {process}"
    return f"{still}, with all {variables} variables." if variables > 1 else f"{still}; nothing was lost."


def failure(attempt: str, error: BaseException, afterwards: str, retry: Callable[..., str]) -> str:
    """Word a failure.

    `attempt` follows "Cannot". `retry` gives the line that drops some variables, and keeps others.
    """
    if isinstance(error, UnmovableVariables):
        reasons = "".join(f"\n  {name}: {why}" for name, why in error.reasons.items())
        if error.versions:
            reasons += f"\nThe cause may be a change of version: {', '.join(error.versions)}."
        them = "it" if len(error.reasons) == 1 else "them"
        noun = "variable" if all(map(str.isidentifier, error.reasons)) else "value"
        text = f"{plural(len(error.reasons), noun)} cannot move.{reasons}\n{afterwards}"
        if error.too_large:
            to_drop = [name for name in error.reasons if name not in error.too_large]
            without = f" and without {some(to_drop)}" if to_drop else ""
            text += f"\nTo go on with {some(error.too_large)} on the CPU{without}, run: "
            text += retry(to_drop, error.too_large)
        text += f"\nTo go on without {them}, run: {retry(list(error.reasons))}"
    else:
        cause = "it was interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
        text = and_then(cause, afterwards)
    return f"Cannot {attempt}: {text}"


def death(death: WorkerDied, goes_on: Target | None, advice: str) -> str:
    """Word a worker's death. `goes_on` is where the next cell runs: None for the host."""
    where = f"a new worker on {goes_on.label}" if goes_on else HOST
    text = sentences(death.what, "Its variables are gone", f"The next cell runs in {where}")
    return text + (f"\nIts last output:\n{death.last_output}" if death.last_output else "") + f"\n{advice}"
