"""devwidget's presence in the shell that runs the user's cells."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..bridge.control import Bridging
from ..bridge.notices import unselected_cards
from ..carriers import watches
from ..carry import framework_options, front_end_names
from ..carry.modules import fresh_copy, sources
from ..carry.ownership import exit_handlers
from ..core import debugger, tracebacks
from ..core.environment import working_folder
from ..core.errors import DeviceWarning
from ..core.notices import Notice
from ..core.patches import Patches
from ..core.status import FrameworkStatus, Place, Status
from ..core.target import Target, device_type
from ..guard import ineffective_settings
from ..guard.cells import Cell, Cells
from ..guard.guard import Guard
from ..selection.preferences import Preferences
from ..selection.settings import CHOOSERS
from .background import Background
from .events import NamesChanged, Needs, NoticeRaised, Owner, ProcessState, StateChanged
from .following import Follower
from .handover import Handovers
from .status import read_status
from .template.messages import Imports

if TYPE_CHECKING:
    from ..carry.notebook import Notebook


class Agent:
    """Holds one process's guard, bridging and notebook.

    `shell` is None in a script, and `owner` outside a Jupyter kernel.
    """

    def __init__(self, shell: Any = None, owner: Owner | None = None) -> None:
        self.shell, self.owner = shell, owner
        self.is_worker = bool(owner and owner.is_worker)
        self.from_host: dict[str, Any] = {}
        """The parts of the status that only the host's session knows."""
        self.parked_status: Status | None = None
        """In a host, the notebook's status while it is parked."""
        self._names: set[str] = set()
        self.cells = Cells(shell)
        self.handovers = Handovers(shell, self.cells)
        self._background = Background(shell, is_worker=self.is_worker)
        self.guard = Guard(self._show, self._here, self.publish, in_notebook=shell is not None)
        self.bridging = Bridging(self)
        self.follower = Follower(self._publish_needs)
        self.templates_folder: Callable[[], str | None] = lambda: None
        """Return where the host's templates listen."""
        self._called_on: Target | None = None
        self.patches = Patches()
        self.installed = False
        self._published: object = None

    @property
    def target(self) -> Target | None:
        return self.guard.target

    @property
    def preferences(self) -> Preferences:
        return self.guard.preferences

    def say(self, notice: Notice) -> None:
        self.guard.say(notice)

    def running_cell(self) -> Cell | None:
        return None if self._background.is_running else self.cells.current

    def note_typed_command(self) -> None:
        """Expect a switch after a command that the user has typed. A front end's own does not count."""
        if self.owner and self.running_cell():
            self.owner.expect_switch()

    def note_cold_call(self, target: Target) -> None:
        self._called_on = target

    def is_in_background(self) -> bool:
        return self._background.is_working

    def _here(self) -> Place | None:
        return None if self._background.is_running else self.cells.here()

    def note_stray(self, framework: str, device: str, notice: Notice) -> None:
        """Record that a framework has put work on a device which is not selected, and cannot be hidden."""
        note = f"{framework} has put work on {device_type(device)}"
        if (cell := self.cells.current) and self.target:
            note += f" in cell {cell.number}, although {self.target.name} is selected"
        self.say(notice)  # first, since this thread is not the cell's, which may be watching the status
        self.guard.timeline.strays[framework] = FrameworkStatus("imported", [device], note=note)
        self.publish()

    def own_writes(self) -> contextlib.AbstractContextManager[None]:
        return self.guard.muted()

    @functools.cached_property
    def notebook(self) -> "Notebook":
        from ..carry.notebook import Notebook

        return Notebook(self.shell, self.follower.libraries)

    def install(self) -> None:
        if self.installed:
            return
        self.installed = True
        self.guard.install(self.patches)
        watches.install(self.patches, untouched=False)
        framework_options.track(self.patches, untouched=False)
        if self.shell is not None:
            fresh_copy.watch(self.patches, is_untouched=self.is_worker or sources.only_imports(self.shell))
            exit_handlers.watch(self.patches)
            self.follower.install(self.patches)
            self._follow_cells()
            if not (self.is_worker or "notebook" in vars(self)):  # which a save may have given any names
                front_end_names.hide_earlier(self.shell)
            if self.cells.current:  # the request that loads devwidget
                self._background.begin()

    def uninstall(self) -> None:
        self.installed = False
        self.patches.undo()
        self.cells.current = None  # its end will not be seen
        if not self.is_worker:  # whose cells go on needing them
            self.bridging.stop()

    def _follow_cells(self) -> None:
        shell, show_traceback = self.shell, self.shell.showtraceback
        self.cells.install(self.patches, self.guard.poll, self._line_check)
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
            if isinstance(error, NameError) and self.parked_status:
                error.args = (f"{error}: the notebook is parked. To wake it, run any cell.",)
            if isinstance(error, RuntimeError) and self.owner:
                from . import early_starts

                early_starts.explain(error, self.guard.timeline, self.notebook.variables())
            self.bridging.explain(error)
            unselected_cards.explain(error, self.target)
            tracebacks.drop_wrappers(error)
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
            if self._background.is_latest:
                self.cells.current = None
                self.guard.poll()  # what its threads have started since is not this cell's doing
            self._background.begin()
            self.cells.begin()
            self.guard.begin_cell()

    def _before_cell(self, info: Any) -> None:
        if self.cells.outermost:
            self.cells.begin(info.raw_cell, getattr(info, "cell_id", None))
            for notice in () if self._background.is_latest else self._background.take_notices():
                if self.guard.still_holds(notice):
                    self._show(notice)

    @debugger.unseen()
    def _after_anything(self) -> None:
        # Silent requests and widget callbacks get no post_run_cell.
        cells = self.cells
        if cells.outermost and cells.current and not cells.current.text and not cells.is_in_statement:
            self.cells.current = None
            self._background.end()
            self.publish_if_changed()

    @debugger.unseen()
    def _after_cell(self, result: Any) -> None:
        cell = self.cells.current
        if cell is None:
            return
        if not self.cells.outermost or self.cells.is_in_statement:
            cell.swallowed_refusal |= bool(result and cell.refusal and result.error_in_exec is cell.refusal)
            return
        if result is not None and cell.swallowed_refusal:
            result.error_in_exec = result.error_in_exec or cell.refusal
        if result is not None and result.error_in_exec:
            self.guard.timeline.note_error(result.error_in_exec)
        if not self._background.is_running:
            self._review(cell)
        self.guard.poll()
        self.cells.current = None
        self._background.end()
        self.guard.forget_what_came_true()
        self.publish_if_changed()

    def _review(self, cell: Cell) -> None:
        transform = self.shell.input_transformer_manager.transform_cell
        for notice in () if cell.abandoned else ineffective_settings.ineffective(cell.text, transform):
            self.guard.say(notice)
        self.bridging.after_cell()

    def _show(self, notice: Notice) -> None:
        if self.shell is None:
            warnings.warn(str(notice), DeviceWarning, stacklevel=_users_stack_level())
            return
        if self._background.holds(notice):
            return
        self.shell.display_pub.publish(notice.bundle(), {"devwidget": notice.metadata()})
        if self.owner:
            self.owner.tell(NoticeRaised(notice))

    def status(self) -> Status:
        worker_pid = os.getpid() if self.is_worker else None
        status = self.parked_status or read_status(self.guard, worker_pid, bridging=self.bridging.is_on)
        if "notebook" in vars(self) and not self.parked_status:
            status = replace(status, retargeted=dict(self.notebook.notes.changed))
        return replace(status, **self.from_host)

    def state(self) -> ProcessState:
        guard = self.guard
        late = [name for name in guard.pending if name.isupper() and name not in CHOOSERS]
        return ProcessState(
            self.status(),
            self.preferences.with_writes({}),
            sorted(guard.overridden),
            {name: guard.value_in_force(name) for name in late},
            {name: guard.value_in_force(name) for name in CHOOSERS},
            working_folder(),
            guard.unseen,
        )

    def needs(self) -> Needs:
        libraries, path = list(self.follower.libraries), list(map(os.fspath, sys.path))
        imports = Imports(libraries, path, framework_options.capture(), len(sys.modules))
        preferences = self.preferences.with_writes({})
        return Needs(imports, preferences, working_folder(), self.follower.set_by_imports, self._called_on)

    @debugger.unseen()
    def _publish_needs(self) -> None:
        if self.owner and self.owner.wants_needs():
            self.owner.tell(self.needs())

    def _fingerprint(self) -> object:
        return (
            self.preferences,
            dict(self.guard.pending),
            len(sys.modules),
            working_folder(),
            self.guard.timeline.broken,
        )

    def _publish_names(self) -> None:
        """Tell the host the variables' names, so that after a crash it can say which were lost."""
        names = self.shell.user_ns.keys() - self.shell.user_ns_hidden.keys()
        if self.owner and names != self._names:
            self._names = names
            self.owner.tell(NamesChanged([name for name in names if isinstance(name, str)]))

    def publish_if_changed(self) -> None:
        if self.is_worker:
            self._publish_names()
        if self._published != self._fingerprint():
            self.publish()

    def publish(self) -> None:
        if self.owner and self.owner.wants_state():
            self._published = self._fingerprint()
            self.owner.tell(StateChanged(self.state()))


def _users_stack_level() -> int:
    level, frame = 1, sys._getframe(1)
    plumbing = ("devwidget", "os", "_collections_abc", "collections")
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in plumbing:
        level, frame = level + 1, frame.f_back
    return level


_agents: list[Agent] = []


def current_agent(shell: Any = None) -> Agent:
    """Return the one agent of this process.

    It outlasts %reload_ext, and learns of a shell when there is one.
    """
    if not _agents or (shell is not None and _agents[0].shell is not shell):
        return replace_agent(shell)
    return _agents[0]


def replace_agent(shell: Any, owner: Owner | None = None) -> Agent:
    agent = Agent(shell, owner)
    for previous in _agents:
        previous.uninstall()
        agent.guard.target, agent.guard.preferences = previous.target, previous.preferences
    _agents[:] = [agent]
    return agent
