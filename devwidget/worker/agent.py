"""devwidget's presence in the shell that runs the user's cells."""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..carry import options
from ..core.errors import DeviceWarning
from ..core.heavy import HEAVY_MODULES
from ..core.notices import Notice
from ..core.patches import Patches
from ..core.preferences import PREFERENCES
from ..core.settings import CHOOSERS
from ..core.status import Status
from ..core.target import Target
from ..guard import cell_text
from ..guard.cells import Cells
from ..guard.guard import Guard
from .handoff import Handoffs
from .status import read_status
from .torch_helpers import TorchHelpers

if TYPE_CHECKING:
    from ..carry.notebook import Notebook


class Agent:
    """`shell` is None in a script. `emit` takes events for the host."""

    def __init__(self, shell: Any = None) -> None:
        self.shell = shell
        self.emit: Callable[[str, dict[str, Any]], None] | None = None
        self.is_worker = False
        self.spare: dict[str, Any] | None = None
        self.cells = Cells(shell)
        self.handoffs = Handoffs(shell, self.cells)
        self.guard = Guard(self._show, self.cells.here, self.publish, in_notebook=shell is not None)
        self.torch_helpers = TorchHelpers(shell, self.cells, self.guard)
        self.patches = Patches()
        self.installed = False
        self._published: object = None

    @property
    def target(self) -> Target | None:
        return self.guard.target

    @functools.cached_property
    def notebook(self) -> "Notebook":
        from ..carry.notebook import Notebook

        return Notebook(self.shell)

    def install(self) -> None:
        if self.installed:
            return
        self.installed = True
        self.guard.install(self.patches)
        options.track(self.patches, untouched=False)
        if self.shell is not None:
            self._follow_cells()

    def uninstall(self) -> None:
        self.installed = False
        self.patches.undo()
        if not self.is_worker:  # whose cells go on needing them
            self.torch_helpers.leave()

    def _follow_cells(self) -> None:
        shell, show_traceback = self.shell, self.shell.showtraceback
        self.cells.install(self.patches)
        self.cells.after_statement = self.guard.poll
        self.cells.line_check = self._line_check
        for event, callback in (
            ("pre_execute", self._before_anything),
            ("pre_run_cell", self._before_cell),
            ("post_execute", self._after_anything),
            ("post_run_cell", self._after_cell),
        ):
            shell.events.register(event, callback)
            self.patches.later(functools.partial(shell.events.unregister, event, callback))

        def explain_then_show(*args: Any, **kwargs: Any) -> Any:
            if isinstance(error := sys.exception(), NameError) and "notebook" in vars(self):
                self.notebook.explain(error)
            self.torch_helpers.explain(error)
            return show_traceback(*args, **kwargs)

        self.patches.set(shell, "showtraceback", explain_then_show)

    def _line_check(self) -> Callable[[], bool] | None:
        timeline = self.guard.timeline

        def started() -> bool:
            self.guard.poll()
            return not timeline.waiting_for_silent_start()

        return started if timeline.waiting_for_silent_start() else None

    def _before_anything(self) -> None:
        if self.cells.outermost:
            self.cells.begin()
            self.guard.begin_cell()

    def _before_cell(self, info: Any) -> None:
        if self.cells.outermost:
            self.cells.begin(info.raw_cell, getattr(info, "cell_id", None))

    def _after_anything(self) -> None:
        # Silent requests and widget callbacks get no post_run_cell.
        if self.cells.outermost and self.cells.current and not self.cells.current.text:
            self.cells.current = None
            self.publish_if_changed()

    def _after_cell(self, result: Any) -> None:
        cell = self.cells.current
        if cell is None or not self.cells.outermost:
            return
        if result is not None and result.error_in_exec:
            self.guard.timeline.note_error(result.error_in_exec)
        if not cell.abandoned:
            for notice in cell_text.ineffective(
                cell.text, self.shell.input_transformer_manager.transform_cell
            ):
                self.guard.say(notice)
        self.torch_helpers.after_cell()
        self.guard.poll()
        self.cells.current = None
        self.guard.forget_what_came_true()
        self.publish_if_changed()

    def _show(self, notice: Notice) -> None:
        if self.shell is None:
            warnings.warn(str(notice), DeviceWarning, stacklevel=_users_stack_level())
            return
        self.shell.display_pub.publish(notice.bundle(), {"devwidget": notice.metadata()})
        if self.emit:
            self.emit("notice", notice.to_dict())

    def status(self) -> Status:
        worker_pid = os.getpid() if self.is_worker else None
        return read_status(self.guard, worker_pid, self.spare, bridging=self.torch_helpers.bridging)

    def state(self) -> dict[str, Any]:
        """All that a host needs to show this process, or to replace it."""
        return {
            "status": self.status().to_dict(),
            "preferences": PREFERENCES.to_dict(),
            "overridden": sorted(self.guard.overridden),
            "in_force": {
                name: self.guard.value_in_force(name)
                for name in self.guard.pending
                if name.isupper() and name not in CHOOSERS
            },
            "choosers": {name: self.guard.value_in_force(name) for name in CHOOSERS},
            "folder": working_folder(),
            "heavy": [name for name in HEAVY_MODULES if name in sys.modules],
            "path": [os.fspath(entry) for entry in sys.path],
        }

    def _fingerprint(self) -> object:
        return (
            repr((PREFERENCES, self.guard.pending)),
            len(sys.modules),
            tuple(sys.path),
            working_folder(),
            self.guard.timeline.broken,
        )

    def publish_if_changed(self) -> None:
        if self._published != self._fingerprint():
            self.publish()

    def publish(self) -> None:
        if self.emit:
            self._published = self._fingerprint()
            self.emit("state", {})


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def _users_stack_level() -> int:
    level, frame = 1, sys._getframe(1)
    plumbing = ("devwidget", "os", "_collections_abc", "collections")
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in plumbing:
        level, frame = level + 1, frame.f_back
    return level


_agents: list[Agent] = []


def current_agent(shell: Any = None) -> Agent:
    """The one agent of this process. It outlasts %reload_ext, and learns of a shell when there is one."""
    if not _agents or (shell is not None and _agents[0].shell is not shell):
        target = None
        for previous in _agents:
            target = previous.target
            previous.uninstall()
        _agents[:] = [Agent(shell)]
        _agents[0].guard.target = target
    return _agents[0]
