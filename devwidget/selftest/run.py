"""One run of the selftest."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from .. import api
from ..core import children, environment
from ..core.errors import DeviceError, describe
from ..core.target import Target
from ..frameworks import ADAPTERS
from ..selection import doctor, inventory
from ..selection.preferences import Preferences
from ..selection.request import Request
from ..selection.resolve import resolve, without
from ..selection.verify import Verification
from .checks import CHECKS, Skipped
from .kernel import CheckFailed
from .notebook import Notebook, cells_for
from .results import REACHED, Progress, Report, Result
from .tour import tour

_SECONDS = 280  # which leaves the doctor time within five minutes
_FRAMEWORKS = "frameworks"


def run(request: Request, progress: Progress) -> Report:
    started, preferences = time.monotonic(), Preferences()
    deadline = started + max(_SECONDS, environment.start_timeout(os.environ))
    report = Report(request.spec, "", doctor.versions())
    for result in _results(request, report, deadline, progress):
        report.checks.append(result)
        progress(f"{result.name}: {result.result}")
    if not report.has_passed:
        progress("asking the doctor")
        report.doctor = str(doctor.examine(api.status(), preferences))
    report.seconds = round(time.monotonic() - started, 1)
    return report


def _results(request: Request, report: Report, deadline: float, progress: Progress) -> Iterator[Result]:
    preferences = Preferences()
    try:
        target = resolve(request, preferences)
        report.device, report.hardware = target.label, target.note
        progress(f"checking {target.label}")
        failures = Verification(target, preferences.worker_env(), target.frameworks, afresh=True).failures()
    except DeviceError as error:
        yield Result(REACHED, "failed", f"{error}\nUsable here: {inventory.usable_here(preferences)}.")
        return
    yield _frameworks(target, failures)
    target = without(target, failures)
    if not cells_for(target) or any(ADAPTERS[name].is_required(target, ()) for name in failures):
        yield Result(REACHED, "failed", "no framework that it needs computes there")
        return
    folder = children.private_folder()
    notebook = Notebook(target, folder, deadline - time.monotonic())
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(children.remove_folder, folder)
        cleanup.callback(notebook.close)
        yield from tour(notebook, progress)
        for number, (name, check) in enumerate(CHECKS.items(), 1):
            progress(f"check {number} of {len(CHECKS)}: {name}")
            yield _result(name, check, notebook)


def _frameworks(target: Target, failures: dict[str, str]) -> Result:
    if failures:
        return Result(_FRAMEWORKS, "failed", "\n".join(f"{name}: {why}" for name, why in failures.items()))
    left_out = "".join(f"; without {name}, since {why}" for name, why in target.unable.items())
    return Result(
        _FRAMEWORKS,
        "passed" if target.frameworks else "failed",
        (", ".join(target.frameworks) or "none is installed") + left_out,
    )


def _result(name: str, check: Callable[[Notebook], str], notebook: Notebook) -> Result:
    if time.monotonic() > notebook.deadline:
        return Result(name, "failed", "the time was up. For more of it, set DEVWIDGET_TIMEOUT=900")
    try:
        return Result(name, "passed", check(notebook))
    except Skipped as reason:
        return Result(name, "skipped", str(reason))
    except Exception as error:
        notebook.close()  # the next check starts afresh
        return Result(name, "failed", str(error) if isinstance(error, CheckFailed) else describe(error))
