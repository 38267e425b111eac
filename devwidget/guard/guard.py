"""The guard of one process: it sees each change of a setting, and speaks up if that will not work."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..core import environment
from ..core.errors import FrozenError
from ..core.import_hooks import when_imported
from ..core.notices import Notice
from ..core.patches import Patches
from ..core.setting import Setting
from ..core.status import Place
from ..core.target import Target
from ..frameworks import ADAPTERS
from ..frameworks.adapter import Adapter
from ..frameworks.library_settings import cudf_pandas
from ..selection.preferences import Preferences
from ..selection.settings import ENVIRONMENT_SETTINGS, SETTINGS
from . import judge, spelling
from .held_writes import Held, HeldWrites
from .timeline import Timeline
from .writes import Write, watch_environment

PLUGIN = "register_plugin"
_CELL_NAME_VARIABLE = "IPYKERNEL_CELL_NAME"  # as a setting of the notebook, it would give all cells one name


class Guard:
    def __init__(
        self,
        show: Callable[[Notice], None],
        here: Callable[[], Place | None] = lambda: None,
        on_change: Callable[[], None] = lambda: None,
        in_notebook: bool = False,
    ) -> None:
        self._show, self._on_change, self._in_notebook = show, on_change, in_notebook
        self.timeline = Timeline(here, self._check_hardware)
        self.target: Target | None = None
        self.preferences = Preferences()
        self.pending: dict[str, str | None] = {}
        self.overridden: set[str] = set()
        """Settings whose present value contradicts the target."""
        self.unseen: list[str] = []
        """Settings that were written before the guard came, perhaps too late."""
        self._in_force: dict[str, str | None] = {}
        self._bare_writes: dict[str, str | None] = {}
        self._cleared: dict[str, str | None] = {}
        self._held = HeldWrites(self._inherited)
        self._said: set[tuple[str, str]] = set()
        self._muted_thread: int | None = None
        self._lock = threading.RLock()
        self._last_seen: dict[str, str] = environment.LAUNCH
        self._active = False

    def install(self, patches: Patches) -> None:
        unseen = environment.difference(self._last_seen, os.environ)
        unseen.pop(_CELL_NAME_VARIABLE, None)
        self.preferences = replace(self.preferences, env={**(self.preferences.env or {}), **unseen})
        with self.standing_in(None):
            pass  # what came before has no known place
        for name in sorted({*ENVIRONMENT_SETTINGS} & {*unseen} & {*os.environ}):
            self._judge_unseen(SETTINGS[name], os.environ[name])
        watch_environment(self._environment_written, patches)
        for adapter in ADAPTERS.values():
            patches.later(when_imported(adapter.name, functools.partial(self._imported, adapter, patches)))
        watch_cudf = functools.partial(cudf_pandas.watch, self._called_too_late, patches)
        patches.later(when_imported(cudf_pandas.MODULE, watch_cudf))
        self._active = True
        patches.later(self._uninstalled)

    def _judge_unseen(self, setting: Setting, value: str) -> None:
        """Judge a write from before the guard came. Only the runtime can tell whether it was in time."""
        if not self.timeline.missed(setting, value):
            return
        has_taken = judge.has_taken(setting, value)
        if has_taken is None:
            self.unseen.append(setting.name)
        elif not has_taken:
            before = judge.runtime_value(setting) or self._last_seen.get(setting.name)
            self._in_force[setting.name], self.pending[setting.name] = before, value
            if self._in_notebook:
                self.say(judge.late(setting, value, before, self.timeline, in_notebook=True))

    def _uninstalled(self) -> None:
        self._active, self._last_seen = False, dict(os.environ)
        self._held.release()

    def _imported(self, adapter: Adapter, patches: Patches) -> None:
        if adapter.module:
            try:
                adapter.watch(self, patches)
            except (AttributeError, KeyError) as error:  # which must not break the user's import
                self.timeline.note_unseen(adapter.name, error)
            self.poll()

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Ignore this thread's writes meanwhile, which are devwidget's own."""
        before, self._muted_thread = self._muted_thread, threading.get_ident()
        try:
            yield
        finally:
            self._muted_thread = before

    @contextlib.contextmanager
    def standing_in(self, place: Place | None) -> Iterator[None]:
        """Put down to `place` whatever happens meanwhile, and judge none of it."""
        here, self.timeline.here = self.timeline.here, lambda: place
        try:
            with self.muted():
                yield
                self.timeline.poll()
        finally:
            self.timeline.here = here

    @property
    def _listening(self) -> bool:
        return self._active and self._muted_thread != threading.get_ident()

    def value_in_force(self, name: str) -> str | None:
        return self._in_force[name] if name in self.pending else os.environ.get(name)

    def begin_cell(self) -> None:
        self._said.clear()

    def poll(self) -> None:
        with self._lock:
            changed = self.timeline.poll()
            cleared, self._cleared = self._cleared, {}
            waiting = [Held(Write(name, None), old) for name, old in cleared.items()] + self._held.release()
            for write, old in waiting:
                setting = SETTINGS.get(write.name)
                if setting and (notice := self._judge(setting, old, write.value, may_refuse=False)):
                    self.say(notice)
                self._note_write(write, old)
        if changed or waiting:
            self._on_change()

    def say(self, notice: Notice) -> None:
        if self.preferences.guard != "off" and (notice.kind, notice.setting) not in self._said:
            if self._in_notebook:
                self._said.add((notice.kind, notice.setting))
            self._show(judge.with_what_is_lacking(notice, self.preferences))

    def still_holds(self, notice: Notice) -> bool:
        """Whether a notice that has had to wait is still true. A late write may have been taken back."""
        return notice.kind != "late" or notice.setting not in SETTINGS or notice.setting in self.pending

    def option_written(self, name: str, old: str | None, new: str | None) -> None:
        if self._listening:
            self._written(SETTINGS[name], old, new)

    def forget_what_came_true(self) -> None:
        """Drop the pending writes whose effect has come by a live route, such as a framework's own option."""
        for name, value in list(self.pending.items()):
            if SETTINGS[name].live_route and judge.already_so(SETTINGS[name], value):
                del self.pending[name]
                self._in_force[name] = value

    def plugin_registered(self, deadline: str, name: str) -> None:
        if not self._listening:
            return
        self.poll()
        if deadline in self.timeline.passed:
            message = f"Registering the plugin {name} has no effect: {self.timeline.story(deadline)}."
            advice = f"To use it, run %device plugin {name.lower()} PATH, then: %device {name.lower()}"
            self._called_too_late(Notice("late", PLUGIN, message, advice, self.timeline.passed[deadline]))

    def _called_too_late(self, notice: Notice) -> None:
        if self._listening:
            if self.preferences.guard == "error":
                raise FrozenError(str(notice))
            self.say(notice)

    def start_ended(self, framework: str, error: BaseException | None) -> None:
        if self.timeline.note_start(framework, error):
            self._on_change()

    def _environment_written(self, write: Write) -> None:
        __tracebackhide__ = True
        name, value = write.name, write.value
        if write.by_framework or name == _CELL_NAME_VARIABLE or not self._listening:
            return
        old = self._bare_writes.get(name, os.environ.get(name))
        if write.clearing:
            self._cleared[name] = old
            return
        old = self._held.supersede(name, self._cleared.pop(name, old))
        if name not in ENVIRONMENT_SETTINGS:
            if value is not None and value != old and not write.in_library_import:
                self._check_spelling(name)
        elif write.package == SETTINGS[name].owner:
            pass  # a library knows how to make its own setting count
        elif self._may_be_for_children(write):
            with self._lock:
                self._held.hold(write, old)
            self._bare_writes.pop(name, None)
            return
        elif not (write.in_library_import and name == "LD_LIBRARY_PATH"):  # meant for its subprocesses
            self._written(SETTINGS[name], old, value, write.reaches_python)
        if write.reaches_python:
            self._bare_writes.pop(name, None)
        else:
            self._bare_writes[name] = value
        self._note_write(write, old)

    def _may_be_for_children(self, write: Write) -> bool:
        """Whether a write is a library's late one, whose verdict can wait for the end of the statement."""
        if not (write.by_library and write.reaches_python) or write.in_library_import:
            return False
        # A script has no statements to wait for, and a refusal must come before the write.
        is_urgent = not self._in_notebook or self.preferences.guard == "error"
        if is_urgent and threading.current_thread() is threading.main_thread():
            return False
        with self._lock:
            if self.timeline.poll():
                self._on_change()
        return bool(self.timeline.missed(SETTINGS[write.name], write.value))

    def _inherited(self, held: Held) -> None:
        """Keep a write for a child process from the next worker, since it has changed nothing here."""
        self._in_force.setdefault(held.write.name, held.old)

    def _note_write(self, write: Write, old: str | None) -> None:
        # Putting back a launch secret, or a spec's own setting, must not make it the user's.
        if write.value != old or write.name in self.pending:
            with self._lock:
                self.preferences = self.preferences.with_writes(
                    {write.name: write.value}, are_librarys_own=write.is_librarys_own
                )

    def _check_spelling(self, name: str) -> None:
        if meant := spelling.intended(name):
            self.say(Notice("misspelt", name, f"Nothing reads {name!r}.", f"Did you mean {meant}?"))

    def _written(
        self, setting: Setting, old: str | None, value: str | None, reaches_python: bool = True
    ) -> None:
        __tracebackhide__ = True
        with self._lock:
            passed, pending = self.timeline.poll(), dict(self.pending)
            notice = self._judge(setting, old, value, may_refuse=True)
            if passed or pending != self.pending:
                self._on_change()
            if (
                notice is None
                and not reaches_python
                and value != old
                and (reader := setting.read_in_python_by)
            ):
                why = "which reads os.environ: os.putenv passes that by"
                message = f"{setting.name} does not reach {reader}, {why}."
                notice = Notice(
                    "ineffective", setting.name, message, f"Use: os.environ[{setting.name!r}] = {value!r}"
                )
            if notice:
                self.say(notice)

    def _judge(
        self, setting: Setting, old: str | None, value: str | None, *, may_refuse: bool
    ) -> Notice | None:
        """Return the notice that a write deserves, and update `pending` unless the write is refused."""
        __tracebackhide__ = True
        name, meaning = setting.name, setting.values.meaning
        notice = judge.malformed(setting, value)
        if not self.timeline.missed(setting, value):
            self.pending.pop(name, None)
            self._in_force.pop(name, None)
            if meaning(value) == meaning(old):
                return notice
            clash = judge.conflict(setting, value, self.target, self._in_notebook)
            (self.overridden.add if clash else self.overridden.discard)(name)
            notice = notice or judge.pitfall(setting, value, self._in_notebook)
            return notice or judge.bad_cards(setting, value) or clash
        before = self._in_force.get(name, old)
        if meaning(value) == meaning(before) or (not notice and judge.already_so(setting, value)):
            self.pending.pop(name, None)
            self._in_force[name] = before
            return None
        notice = notice or judge.late(setting, value, before, self.timeline, self._in_notebook)
        if may_refuse and self.preferences.guard == "error":
            raise FrozenError(str(judge.with_what_is_lacking(notice, self.preferences)))
        self._in_force[name], self.pending[name] = before, value
        return notice

    def _check_hardware(self, adapter: Adapter) -> None:
        target, actual = self.target, adapter.hardware()
        wanted = adapter.expected_hardware(target) if target else adapter.asked_for()
        if wanted in (None, actual) or (target and self.overridden):
            return
        place = self.timeline.here()
        why = (target and target.unable.get(adapter.name)) or adapter.note()
        message = f"{adapter.name} started on {actual.upper()}, not on {wanted}" + (
            f": {why}." if why else "."
        )
        advice = "For the cause, run: " + ("%device doctor" if self._in_notebook else "devwidget doctor")
        self.say(Notice("fallback", adapter.device_setting, message, advice, place))
