"""Choices made in the panel or the toolbar, which wait for the gap between two cells."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import msgspec

from ...core.errors import DeviceError, as_device_error
from ...core.text import some
from ...selection.commands import LoadFrom, Moving, Park, Recover, SaveTo, Switch, switch_for
from ...selection.remembered import may_remember
from ...selection.request import OWN_ENVIRONMENT, Request, parse_request, split_words
from ...worker.ipykernel import internals
from ...worker.requests.queries import GetMemory, GetOffers, Offers
from ...worker.status import MemoryInUse
from ..menu import STAY
from ..session.plan import Retry
from ..session.session import Session
from ..storage.commands import StorageCommands
from ..view import Activity, View
from .idle import IdleWork
from .output import CellOutput

_SETTLE_SECONDS = 0.05  # lets a burst of choices, or a queued cell, arrive first
_MEMORY_DELAY_SECONDS = 0.3
_ACTIVITIES: dict[type, Activity] = {
    Park: Activity.PARK,
    Recover: Activity.RECOVER,
    SaveTo: Activity.SAVE,
    LoadFrom: Activity.LOAD,
}
_Choice = Moving | Retry | DeviceError
"""A parsed choice. A choice that cannot be read is its error, and fails in its turn."""


class Choices:
    def __init__(
        self,
        session: Session,
        storage_commands: StorageCommands,
        idle: IdleWork,
        view: View,
        kernel: Any,
        cell_is_running: Callable[[], bool],
    ) -> None:
        self._session, self._idle, self._view, self._kernel = session, idle, view, kernel
        self._storage_commands, self._storage = storage_commands, storage_commands.storage
        self._cell_is_running = cell_is_running
        self._lock = threading.Lock()
        self._waiting: tuple[str, _Choice] | None = None
        """The choice that waits, as text and parsed."""
        self._measuring = False
        self.after_measuring: list[Callable[[], None]] = []
        """Callbacks for what a cell may change without changing the view."""
        self._listed_for: object = None
        self._kernels: dict[str, None] = {}

    def choose(self, text: str, settings: Mapping[str, str] = {}) -> None:
        """Queue a choice, from any thread. The last choice wins."""
        if text == STAY:
            with self._lock:
                self._waiting = None
                self._view.update(queued=None)
            return
        try:
            self._queue(text, self._read(text, settings))
        except DeviceError as error:
            self._queue(text, error)

    def _read(self, text: str, settings: Mapping[str, str]) -> Switch:
        """Parse a choice.

        It may stem from a stranger's notebook, so it can drop no variable and name no file.
        """
        request = parse_request(split_words(text))
        bare = replace(request, count=None, kernel=None, default_device=False, strict=False)
        if not request.spec or bare != Request(request.spec):
            raise DeviceError(
                "Only a device, --count, --kernel, --default-device and --strict can be chosen here. "
                "For the rest, use %device."
            )
        if request.kernel and request.kernel not in (*self._offered_kernels(), OWN_ENVIRONMENT):
            raise DeviceError(f"Use the kernel {request.kernel} from a cell first: %device {text}")
        if unfit := [name for name, value in settings.items() if not may_remember(name, value)]:
            raise DeviceError(
                f"The notebook's metadata asks for {some(unfit)}, which only a cell may set. "
                "Choose the device from the list instead."
            )
        return switch_for(replace(request, env=dict(settings)), self._session.process.preferences)

    def expect(self, text: str | None = None) -> None:
        """Note, from any thread, that the user may soon choose, and perhaps `text`."""
        named = None
        with contextlib.suppress(DeviceError):
            named = self._read(text, {}).request if text else None
        if named and not self._session.state.target:
            self._session.templates.note(elsewhere=named)
        self._session.templates.expect()
        self._idle.after_request(is_background=True)

    def retry(self) -> None:
        """Queue the refused command again, without what it could not move."""
        if self._view.data["retry"] and (retry := self._session.retry):
            self._queue(retry.refused.word or retry.refused.request.spec, retry)

    def recover(self) -> None:
        self._queue("recover", Recover(Request()))

    def park(self) -> None:
        self._queue("park", Park(Request()))

    def wake(self) -> "Future[None]":
        """Wake the notebook, from any thread. The future ends with the try, and the view has any error."""
        tried: Future[None] = Future()

        def wake() -> None:
            try:
                self._storage_commands.wake(CellOutput(self._kernel, None))
            except DeviceError:
                pass
            finally:
                tried.set_result(None)
            self._after_move()

        self._soon(0, wake)
        return tried

    def follow_setting(self, autosave: bool) -> None:
        self._storage_commands.follow_setting(autosave)
        self._idle.after_request()

    def dismiss_recovery(self) -> None:
        self._storage.dismiss_offer()

    def _queue(self, text: str, command: _Choice) -> None:
        with self._lock:
            self._waiting = (text, command)
            self._view.update(queued=text, error=None)
        self._soon(_SETTLE_SECONDS, self._apply_if_idle)

    def _soon(self, seconds: float, callback: Callable[[], None]) -> None:
        loop = self._kernel.io_loop
        loop.add_callback(loop.call_later, seconds, callback)

    def _apply_if_idle(self) -> None:
        if self._waiting and not self._cell_is_running():
            self._publish_state("busy")
            try:
                self.apply()
            finally:
                self._publish_state("idle")
            self._after_move()

    def _after_move(self) -> None:
        self._session.after_cell()
        self._storage.checkpoints.note_change()
        self._idle.note_activity()
        self._idle.after_request()
        self.after_cell()

    def repeat_busy(self) -> None:
        """Say again, from any thread, that the kernel is busy, if it is."""
        if self._is_busy():
            self._publish_state("busy")
            if not self._is_busy():  # the real idle may have gone out just before
                self._publish_state("idle")

    def _is_busy(self) -> bool:
        return self._cell_is_running() or self._view.data["switching"] is not None

    def _publish_state(self, state: str) -> None:
        self._kernel.session.send(self._kernel.iopub_socket, "status", {"execution_state": state})

    def apply(self) -> DeviceError | None:
        """Carry out the waiting choice, and return its failure, if any.

        The queued cells then stop, as they do after the magic.
        """
        failure = None
        while command := self._take():
            try:
                self._carry_out(command)
                failure = None
            except (Exception, KeyboardInterrupt) as error:
                failure = as_device_error(error)
            if failure and not self._waiting:
                internals.abort_queued_cells(self._kernel, None)
            self._view.update(switching=None, **({"error": str(failure)} if failure else {}))
        return failure

    def _carry_out(self, command: _Choice) -> None:
        nowhere = CellOutput(self._kernel, None)
        if isinstance(command, DeviceError):
            raise command
        if isinstance(command, Retry):
            self._try_again(command)
            return
        if isinstance(command, Switch):
            self._session.switch(command, nowhere)
            return
        self._storage_commands.carry_out(command, nowhere)
        if isinstance(command, Recover):  # which names what is missing
            self._storage.tell_next_cell("Earlier work", self._view.data["summary"])

    def _try_again(self, retry: Retry) -> None:
        """Go on without the refused variables.

        If a cell has run since the refusal, their names may now hold something that can move, so the whole
        command is tried first.
        """
        if retry.cell != self._kernel.shell.execution_count:
            try:
                self._carry_out(retry.refused)
                return
            except DeviceError:
                again = self._session.retry
                if again is None or again is retry or not set(again.names) <= set(retry.names):
                    raise
                retry = again
        self._carry_out(retry.command)

    def _take(self) -> _Choice | None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
            if waiting:
                spec, activity = waiting[0], _activity(waiting[1])
                switching = {
                    "spec": spec,
                    "step": "starting",
                    "activity": activity.value,
                    "doing": activity.doing(spec),
                }
                self._view.update(queued=None, switching=switching)
        return waiting[1] if waiting else None

    def after_cell(self) -> None:
        if self._waiting:
            self._soon(_SETTLE_SECONDS, self._apply_if_idle)
        if self._view.listeners and not self._measuring:
            self._measuring = True
            self._soon(_MEMORY_DELAY_SECONDS, self._measure)

    def _measure(self) -> None:
        self._measuring = False
        self._session.executor.ask_aside(GetMemory(), self._show_memory)
        self._view.update(kernels=self._offered_kernels())
        if self._listed_for != self._listing_key():
            self.refresh()
        for callback in self.after_measuring:
            callback()

    def _listing_key(self) -> object:
        preferences = self._session.process.preferences
        return self._session.state.target, preferences.plugins, preferences.groups

    def refresh(self) -> None:
        """Read the devices and their memory again. Nothing here waits for a framework."""
        self._listed_for = self._listing_key()
        self._session.executor.ask_aside(GetOffers(), self._show_offers)

    def _show_offers(self, offers: Offers) -> None:
        devices, memory = [device.to_dict() for device in offers.devices], self._shown(offers.memory)
        self._view.update(devices=devices, memory=memory, kernels=self._offered_kernels())

    def _show_memory(self, memory: MemoryInUse) -> None:
        self._view.update(memory=self._shown(memory))

    def _shown(self, memory: MemoryInUse) -> object:
        """Return the memory for the view, or None if the host has answered for a worker that is gone."""
        return msgspec.to_builtins(memory) if self._session.worker or self._session.runs_in_host else None

    def _offered_kernels(self) -> list[str]:
        target, env = self._session.state.target, self._session.process.preferences.worker_env()
        configured = env.get("DEVWIDGET_KERNELS", "").replace(",", " ").split()
        self._kernels.update(
            dict.fromkeys([*configured, *([target.kernel] if target and target.kernel else [])])
        )
        return list(self._kernels)


def _activity(command: _Choice) -> Activity:
    kind = type(command.refused if isinstance(command, Retry) else command)
    return _ACTIVITIES.get(kind, Activity.SWITCH)
