"""One worker that calls functions. It starts by the same move as a switch, on a copy."""

import contextlib
import sys
import threading
import warnings
import weakref
from dataclasses import replace
from typing import Any, NoReturn

from ..carry import framework_options
from ..carry.setup import SearchPath, Setup
from ..core.environment import working_folder
from ..core.errors import DeviceError, DeviceTimeout, DeviceWarning, UnmovableVariables, WorkerDied, describe
from ..core.modules import current_shell
from ..core.target import Target
from ..core.text import and_then
from ..host.processes.executor import HostExecutor
from ..host.processes.link import Message
from ..host.processes.progress import Progress
from ..host.processes.worker import WorkerProcess
from ..host.session.destinations import Context, NewWorker
from ..host.session.move import Failed, Move, Origin
from ..host.session.states import InHost
from ..host.templates.source import Borrowed, TemplateSource
from ..selection import inventory
from ..selection.preferences import Preferences
from ..selection.request import OWN_ENVIRONMENT, Request
from ..worker.agent import current_agent
from ..worker.requests.calling import Call, CallWithSpool, Measurements, Returned
from ..worker.requests.releasing import Release
from .packing import sets_environment, unpack_result

_STOP_SECONDS = 2
_QUIET_SECONDS = 5


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its message is the traceback there."""


class _PrintedProgress(Progress):
    """A progress display that announces only a long wait for another kernel."""

    _has_told = False

    def waiting(self, kernel: str, seconds: float) -> None:
        if seconds > _QUIET_SECONDS and not self._has_told:
            self._has_told = True
            print(f"Waiting for the kernel {kernel}. Interrupt to give up.", file=sys.stderr)


def new_worker(request: Request, preferences: Preferences) -> NewWorker:
    agent = current_agent()
    templates = Borrowed(agent.templates_folder(), on_miss=agent.note_cold_call)
    return NewWorker(request, Context(preferences, working_folder(), _PrintedProgress(), templates=templates))


class Caller:
    def __init__(self, request: Request) -> None:
        current_agent().note_typed_command()  # so that there is a template for the next call
        preferences = current_agent().preferences
        request = preferences.expand(request)
        request = replace(request, kernel=None) if request.kernel == OWN_ENVIRONMENT else request
        self._destination = new_worker(request, preferences)
        self.env = self._destination.preferences.worker_env()
        self._worker: WorkerProcess | None = None
        self._lock = threading.RLock()
        self._closed = self._has_state = False
        weakref.finalize(self, self._destination.abandon).atexit = False
        try:
            self._destination.resolve()
        except BaseException as error:
            self._destination.abandon()
            self._refuse(error, None if request.kernel else inventory.usable_here(preferences))

    @property
    def target(self) -> Target:
        return self._destination.resolve()

    def _refuse(self, error: BaseException, usable: str | None = None) -> NoReturn:
        if not isinstance(error, DeviceError):
            raise error
        cause = and_then(describe(error), f"Usable here: {usable}.") if usable else describe(error)
        raise DeviceError(f"Cannot start a worker on {self._destination.request.spec}: {cause}") from None

    def start(self, *, with_variables: bool = False) -> WorkerProcess:
        """Start the worker if need be. `with_variables` gives it a copy of the notebook's variables."""
        with self._lock:
            if self._closed:
                raise DeviceError(f"This worker on {self.target.label} has ended. Make a new Worker.")
            if self._worker is None:
                agent = current_agent()
                origin = Origin(InHost(), HostExecutor(agent) if with_variables else None, agent.state())
                setup = Setup(SearchPath.here(), framework_options.capture(), sys.version_info[:2])
                for label, why in framework_options.losses(setup.options).items():
                    warnings.warn(f"Not carried: {label} ({why})", DeviceWarning, stacklevel=1)
                outcome = Move(origin, self._destination, as_copy=True, fresh_setup=setup).run()
                if isinstance(outcome, Failed):
                    self._refuse(outcome.error)
                self._worker = self._destination.worker
                self._has_state |= with_variables
            assert self._worker
            return self._worker

    def close(self) -> None:
        self._closed = True
        # A call that is still under way, on another thread, would hold up the worker's clean-up.
        if self._worker and self._worker.alive and self._lock.acquire(blocking=False):
            try:
                self._worker.release(Progress(), Release(is_copy=True))
            finally:
                self._lock.release()
        self._destination.abandon()

    def call(
        self, data: bytes, timeout: float | None, repeats: int | None = None
    ) -> tuple[Any, Measurements | None]:
        __tracebackhide__ = True
        self._prepare_for(data)
        return self._outcome(self._ask(Call(memoryview(data), repeats), timeout))

    def call_with_spool(self, data: bytes, path: str | None, timeout: float | None) -> Any:
        """Call a function whose first argument is a spool's path: this one, or that of the worker's own."""
        self._prepare_for(data)
        return self._outcome(self._ask(CallWithSpool(memoryview(data), None, path), timeout))[0]

    def _prepare_for(self, data: bytes) -> None:
        """Start from nothing for a first call that may set a variable and then import a library.

        A worker from a template has that library already, and the setting would come too late.
        """
        with self._lock:
            if not self._has_state and sets_environment(data):
                self._destination.context = replace(self._destination.context, templates=TemplateSource())
                if self._worker and self._worker.launch.spawn:
                    self._destination.abandon()
                    self._worker = None
            self._has_state = True

    def _outcome(self, returned: Returned) -> tuple[Any, Measurements | None]:
        __tracebackhide__ = True
        device = self.target.label
        if returned.traceback is None:
            try:
                return unpack_result(returned.data), returned.measurements
            except UnmovableVariables as error:
                raise DeviceError(f"Cannot load what came back from {device}: {error}") from None
        raised = None
        with contextlib.suppress(UnmovableVariables):
            raised = unpack_result(returned.data)
        trace = f"on {device}:\n{returned.traceback}"
        if raised is None or isinstance(raised, SystemExit):
            raised = DeviceError(f"The function raised {returned.error}, {trace}")
        raise raised from RemoteTraceback(trace)

    def _ask(self, call: Call, timeout: float | None) -> Returned:
        __tracebackhide__ = True
        with self._lock:
            worker = self.start()
            reply = worker.submit(call, listener=_show_output)
            try:
                return reply.result(timeout)
            except WorkerDied as death:
                self._closed = True
                raise WorkerDied(f"The call on {self.target.label} failed: {death}") from None
            except (DeviceTimeout, KeyboardInterrupt) as stop:
                worker.interrupt()
                try:
                    reply.future.exception(_STOP_SECONDS)
                except (TimeoutError, KeyboardInterrupt):  # native code that does not look for interrupts
                    self._closed = True
                    worker.kill()
                if isinstance(stop, KeyboardInterrupt):
                    raise
                raise DeviceTimeout(
                    f"The call on {self.target.label} was stopped after {timeout:g} s. "
                    "Raise timeout= for more."
                ) from None


def _show_output(message: Message) -> None:
    if message.kind == "stream":
        getattr(sys, message.content["name"]).write(message.content["text"])
    elif message.kind in ("display_data", "update_display_data"):
        content, shell = message.content, current_shell()
        # Nothing connects the front end to a widget of this worker.
        data = {kind: value for kind, value in content["data"].items() if "jupyter.widget" not in kind}
        if shell:
            shell.display_pub.publish(
                data,
                content["metadata"],
                transient=content.get("transient"),
                update=message.kind != "display_data",
            )
        elif message.kind == "display_data":
            print(data.get("text/plain", ""))
