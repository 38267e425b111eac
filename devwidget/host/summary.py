"""What a switch says at its end."""

import shlex

from ..carry.snapshot import Culprits
from ..core.errors import DeviceError, WorkerDied, describe
from ..core.request import Request
from ..core.settings import SETTINGS
from ..core.target import UNSELECTED, Target
from ..core.text import plural, size, some
from .link import Json
from .switch import Outcome

HOST = "the host kernel"


def place(target: Target | None) -> str:
    return target.label if target else HOST


def success(outcome: Outcome, seconds: float) -> str:
    worker = f"worker {outcome.worker.pid}, " if outcome.worker else ""
    opening = f"Now on {place(outcome.target)}" if outcome.target else "Back in the host kernel"
    if outcome.target and not outcome.target.is_selected:
        opening = "Now in a new worker, still with no device selected"
    return " ".join([f"{opening} ({worker}{seconds:.1f} s).", *_sentences(outcome, _DONE)])


def preview(outcome: Outcome) -> str:
    return " ".join(
        [f"Dry run for {place(outcome.target)}; nothing has changed.", *_sentences(outcome, _WOULD)]
    )


_DONE = ("Carried", "Moved", "Retargeted", "Left behind", "is")
_WOULD = ("Would carry", "Would move", "Would retarget", "Would leave behind", "would be")


def _sentences(outcome: Outcome, verbs: tuple[str, ...]) -> list[str]:
    carried, moved, retargeted, left, is_now = verbs
    report: Json = outcome.report or {}
    count = report.get("variables", 0)
    parts = [
        f"{carried} {plural(count, 'variable')} ({size(report['nbytes'])})"
        if count
        else f"{carried} no variables"
    ]
    for device, entry in report.get("moved", {}).items():
        parts.append(f"{moved} to {device}: {some(entry['names'])} ({size(entry['nbytes'])})")
    for key, opening in (
        ("narrower", "Kept on the CPU, since the device lacks the dtype"),
        ("for_loaders", "Kept on the CPU, since a data loader runs them"),
        ("parted", "No longer sharing memory"),
        ("cut_graphs", "Without their autograd graph"),
        ("retargeted", retargeted),
    ):
        parts += [f"{opening}: {some(report[key], 10)}"] if report.get(key) else []
    parts += [
        f"Not set up for the new device: {name}, since {why}"
        for name, why in report.get("untouched", {}).items()
    ]
    if report.get("left"):
        parts.append(f"{left}: " + ", ".join(f"{name} ({why})" for name, why in report["left"].items()))
    target = outcome.target
    whole = target and target.default_device and target.torch_device != "cpu"
    if (report.get("mixed") or whole) and not (target and target.strict):
        parts.append(f"Bridging {is_now} on: CPU and device tensors work together (--strict turns it off)")
    if target:
        parts += [target.note] if target.note else []
        parts += [f"{name} cannot use it: {why}" for name, why in target.unable.items()]
    parts += outcome.remarks
    return [
        (part if part.startswith(("jax", "torch")) else part[0].upper() + part[1:]).rstrip(".") + "."
        for part in parts
    ]


def failure(
    request: Request, destination: str, error: BaseException, afterwards: str, usable: str | None
) -> DeviceError:
    if isinstance(error, Culprits):
        reasons = "".join(f"\n  {name}: {why}" for name, why in error.reasons.items())
        names = ",".join([*request.drop, *error.reasons])
        text = f"{plural(len(error.reasons), 'variable')} cannot move.{reasons}\n{afterwards}"
        them = "it" if len(error.reasons) == 1 else "them"
        text += f"\nTo go on without {them}, run: {command(request)} --drop {names}"
    else:
        cause = "it was interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
        ends_in_command = "\n" in cause or ": %" in cause or "--" in cause[-20:]
        text = cause + ("\n" if ends_in_command else " " if cause.endswith(("?", ".")) else ". ") + afterwards
        if usable is not None:
            text += f"\nUsable here: {usable}. For details, run: %device doctor"
    return DeviceError(f"Cannot switch to {destination}: {text}")


def command(request: Request) -> str:
    """The line that repeats a request. Values of --env may be secret, so they are not shown."""
    words = ["%device", "restart" if request.spec == UNSELECTED else request.spec]
    words += [f"--count {request.count}"] * bool(request.count)
    words += ["--default-device"] * request.default_device + ["--strict"] * request.strict
    words += [f"--kernel {request.kernel}"] * bool(request.kernel)
    words += [f"--env {name}={_shown(name, value)}" for name, value in request.env.items()]
    return " ".join(words + [f"--keep {','.join(request.keep)}"] * bool(request.keep))


def _shown(name: str, value: str | None) -> str:
    return "" if value is None else shlex.quote(value) if name in SETTINGS else "..."


def death(death: WorkerDied, target: Target | None) -> str:
    how, _, words = str(death).partition("\n")
    how = how.removesuffix(". Its last output:")
    text = f"T{how[1:]}. Its variables are gone. "
    text += f"The next cell runs in a new worker on {place(target)}."
    return text + (f"\nIts last output:\n{words}" if words else "")
