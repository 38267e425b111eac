"""The checks that share one tour: CPU, device, restart, CPU, device."""

from collections.abc import Iterator

from .cells.scenes import Scene
from .kernel import CheckFailed
from .notebook import Notebook, require
from .results import REACHED, Progress, Result

_STOPS = {
    "before": "on the CPU",
    "there": "on the device",
    "restarted": "after a restart there",
    "back": "back on the CPU",
    "again": "on the device again",
}


def tour(notebook: Notebook, progress: Progress) -> Iterator[Result]:
    """Play all scenes at each stop, and yield a result for each check.

    A scene that fails sits out the rest. A switch that fails ends all scenes that have more to do.
    """
    scenes = [(name, scene) for name, cells in notebook.framework_cells.items() for scene in cells.scenes]
    skipped = {scene: why for _, scene in scenes if (why := scene.why_not(notebook.target))}
    playing = [scene for _, scene in scenes if scene not in skipped]
    failures: dict[Scene, str] = {}
    reached = None
    for number, (stop, where) in enumerate(_STOPS.items()):
        progress(f"the tour, {number + 1} of {len(_STOPS)}: {where}")
        try:
            _go(notebook, stop)
            reached = reached or (_reached(notebook) if stop == "there" else None)
        except CheckFailed as error:
            unfinished = (
                scene for scene in playing if any(getattr(scene, later) for later in list(_STOPS)[number:])
            )
            failures = dict.fromkeys(unfinished, f"the tour ended before it was {where}") | failures
            yield Result(REACHED if reached is None else "switching", "failed", f"{where}: {error}")
            notebook.close()
            break
        if stop == "there" and reached:
            yield reached
        for scene in playing:
            if scene not in failures and (code := getattr(scene, stop)) and (why := _failure(notebook, code)):
                failures[scene] = f"{where}: {why}"
    else:
        yield Result("switching", "passed", f"{notebook.cpu}, {notebook.spec}, a restart, and both once more")
    for check in dict.fromkeys(scene.check for _, scene in scenes):
        its_scenes = [(name, scene) for name, scene in scenes if scene.check == check]
        if reasons := [failures[scene] for _, scene in its_scenes if scene in failures]:
            yield Result(check, "failed", "\n".join(dict.fromkeys(reasons)))
        elif played := [name for name, scene in its_scenes if scene not in skipped]:
            yield Result(check, "passed", f"in {' and '.join(dict.fromkeys(played))}")
        else:
            yield Result(check, "skipped", skipped[its_scenes[0][1]])
    if failures:
        notebook.close()  # the next check starts afresh


def _go(notebook: Notebook, stop: str) -> None:
    if stop == "before":
        notebook.open(on_device=False)
    else:
        line = {"restarted": "restart", "back": notebook.cpu}.get(stop, notebook.spec)
        notebook.switch(line, on_device=stop != "back")
    notebook.verify()


def _failure(notebook: Notebook, code: str) -> str | None:
    try:
        return notebook.kernel.attempt(code).error
    except CheckFailed as error:
        return str(error)


def _reached(notebook: Notebook) -> Result:
    """Check that the status shows the device on which the arrays have been seen."""
    status, target = notebook.kernel.status(), notebook.target
    require(status.device == target.name, f"the status shows {status.device}")
    started = {name: framework.devices for name, framework in status.frameworks.items() if framework.devices}
    for name, devices in started.items() if not target.on_cpu else ():
        is_on_cpu = devices[0].lower().startswith("cpu")
        require(not is_on_cpu or name not in target.frameworks, f"the status shows {name} on the CPU")
    return Result(
        REACHED, "passed", "; ".join(f"{name} on {target.device(name)}" for name in notebook.framework_cells)
    )
