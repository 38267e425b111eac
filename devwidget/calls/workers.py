"""`Worker` and `run`: the same launch, check and carry as a switch, for one function."""

import contextlib
import importlib.machinery
import io
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, Self, TypeVar

import cloudpickle

from .. import frameworks
from ..carry import imports, interpreter, options
from ..carry.placement import Site
from ..carry.snapshot import Culprits, Snapshot
from ..carry.spool import Spool
from ..carry.unloading import Unloader
from ..core.errors import DeviceError, DeviceTimeout, WorkerDied, describe
from ..core.modules import is_library
from ..core.preferences import PREFERENCES
from ..core.request import request_for
from ..core.status import Status
from ..hardware import inventory
from ..host import seat as seats
from ..host.arrival import Arrival
from ..host.link import Json, Message
from ..host.process import result_of
from ..worker.agent import Agent, current_agent, working_folder

T = TypeVar("T")
_STOP_SECONDS = 2


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its message is the traceback there."""


class Worker:
    """A process on one device, which keeps its runtime warm between calls.

    `spec` is a device or a group, with options if need be: `Worker("cpu --count 4")`.
    """

    def __init__(
        self,
        spec: object,
        *,
        count: int | None = None,
        env: Mapping[str, object] | None = None,
        kernel: str | None = None,
    ) -> None:
        self._request = PREFERENCES.expand(request_for(spec, count, env, kernel))
        if self._request.kernel == "local":
            self._request = replace(self._request, kernel=None)
        self._arrival = Arrival(self._request, working_folder())
        self._lock = threading.RLock()
        self._started = self._closed = False
        weakref.finalize(self, self._arrival.abandon).atexit = False
        with self._refusals(usable=not self._request.kernel):
            self._arrival.resolve()

    @property
    def device(self) -> str:
        """The canonical spec."""
        return self._arrival.target.label

    def __repr__(self) -> str:
        return f"Worker({self.device!r})"

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """Stop the process. When this returns, its device is free."""
        self._closed = True
        if worker := self._arrival.worker:
            worker.stop(wait=True)

    def status(self) -> Status:
        self._start()
        assert self._arrival.worker
        return Status.from_dict(self._arrival.worker.call("state")["status"])

    def run(self, fn: Callable[..., T], /, *args: Any, timeout: float | None = None, **kwargs: Any) -> T:
        """Call `fn` there. Its tensor arguments move to the device, and results come back on the host."""
        result: T = self._call(pack_call(fn, args, kwargs), timeout)[0]
        return result

    @contextlib.contextmanager
    def _refusals(self, usable: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._arrival.abandon()
            if not isinstance(error, DeviceError):
                raise
            cause = describe(error)
            advice = (
                f"{'' if cause.endswith('?') else '.'} Usable here: {inventory.usable_here()}."
                if usable
                else ""
            )
            raise DeviceError(f"Cannot start a worker on {self._request.spec}: {cause}{advice}") from None

    def _start(self, notebook: Agent | None = None) -> None:
        """With `notebook`, the worker gets a copy of its variables."""
        with self._lock:
            if self._closed:
                raise DeviceError(f"This worker on {self.device} has ended. Make a new Worker.")
            if self._started:
                return
            arrival = self._arrival
            with self._refusals(), contextlib.ExitStack() as cleanup:
                setup, spool = _caller_setup(), None
                if notebook:
                    own = seats.OwnSeat(notebook)
                    cleanup.callback(own.call, "discard")
                    packed = seats.checked(own.call("pack", drop=[], keep=[], as_copy=True))
                    setup, here = packed["setup"], arrival.worker is None or arrival.worker.shares_files
                    spool = Spool(packed["nbytes"], PREFERENCES.worker_env(), loaded_here=here)
                    cleanup.callback(spool.close)
                    seats.save(own, spool, lambda _: None)
                arrival.start([adapter.name for adapter in frameworks.imported()])
                arrival.begin_setup(setup, None)
                arrival.finish()
                if spool and arrival.worker:
                    seats.load(arrival.worker, spool, setup, lambda _: None)
            self._started = True

    def _call(self, data: bytes, timeout: float | None, repeats: int | None = None) -> tuple[Any, Json]:
        __tracebackhide__ = True
        with self._lock:
            self._start()
            worker = self._arrival.worker
            assert worker
            reply = worker.submit("call", data=data, listener=_show_output, repeats=repeats)
            try:
                answer = result_of(reply, timeout)
            except WorkerDied as death:
                self._closed = True
                raise WorkerDied(f"The call on {self.device} failed: {death}") from None
            except (DeviceTimeout, KeyboardInterrupt) as stop:
                worker.interrupt()
                try:
                    reply.exception(_STOP_SECONDS)
                except (TimeoutError, KeyboardInterrupt):  # native code that does not look for interrupts
                    self._closed = True
                    worker.kill()
                if isinstance(stop, KeyboardInterrupt):
                    raise
                raise DeviceTimeout(
                    f"The call on {self.device} was stopped after {timeout:g} s. Raise timeout= for more."
                ) from None
        if "traceback" not in answer:
            try:
                return _unpack(answer["data"]), answer
            except Culprits as error:
                raise DeviceError(f"Cannot load what came back from {self.device}: {error}") from None
        raised = None
        with contextlib.suppress(KeyError, Culprits):
            raised = _unpack(answer["data"])
        trace = f"on {self.device}:\n{answer['traceback']}"
        if raised is None or isinstance(raised, SystemExit):
            raised = DeviceError(f"The function raised {answer['error']}, {trace}")
        raise raised from RemoteTraceback(trace)


def run(
    fn: Callable[..., T],
    /,
    *args: Any,
    on: object = None,
    timeout: float | None = None,
    count: int | None = None,
    env: Mapping[str, object] | None = None,
    kernel: str | None = None,
    **kwargs: Any,
) -> T:
    """Call `fn` in a new process on the device `on`, or else on the default group.

    Other keywords go to `fn`. For several calls, a `Worker` saves the start each time.
    """
    __tracebackhide__ = True
    if on is None and PREFERENCES.default_group is None:
        raise DeviceError('Say where to run it, as in: devwidget.run(fn, on="cpu")')
    data = pack_call(fn, args, kwargs)
    with Worker("default" if on is None else on, count=count, env=env, kernel=kernel) as worker:
        result: T = worker._call(data, timeout)[0]
        return result


def pack_call(
    fn: object, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, random_states: bool = False
) -> bytes:
    """The arguments are copied here, so the caller may change them at once."""
    if not callable(fn):
        raise DeviceError(
            f"Expected a function, got {type(fn).__name__}. Pass it uncalled: run(fn, x), not run(fn(x))."
        )
    agent = current_agent()
    # To the worker's device go all tensors, wherever they are here.
    objects = {"the function": fn, "the arguments": args, "the keywords": dict(kwargs)}
    try:
        with _by_value_unless_importable(getattr(fn, "__module__", None)):
            snapshot = Snapshot(
                objects, Site(name="cpu"), last_steps=interpreter.random_states() if random_states else ()
            )
    except Culprits as error:
        raise DeviceError(f"Cannot send {error}. Make such an object inside the function instead.") from None
    for item in snapshot.manifest.items:
        item.home = None
    snapshot.manifest.extra["sources"] = interpreter.sources(snapshot.hold.files, agent.shell)
    return snapshot.to_bytes()


@contextlib.contextmanager
def _by_value_unless_importable(name: str | None) -> Iterator[None]:
    """pytest can load a test file from a folder that is not on the path."""
    module = sys.modules.get(name or "")
    top = (name or "").partition(".")[0]
    findable = name == "__main__" or top in sys.stdlib_module_names or _is_findable(top, tuple(sys.path))
    if module is None or findable or name in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_findable(package: str, path: tuple[str, ...]) -> bool:
    spec = getattr(sys.modules.get(package), "__spec__", None)
    found = importlib.machinery.PathFinder.find_spec(package, path) if package else None
    return bool(found and spec and found.origin == spec.origin) or is_library(package)


def _caller_setup() -> Json:
    return {
        "path": imports.search_path(),
        "modules": [],
        "options": options.changed(),
        "shell": None,
        "packages": {},
        "python": list(sys.version_info[:2]),
    }


def _unpack(data: memoryview) -> Any:
    loaded: dict[str, Any] = {}
    Unloader(io.BytesIO(data), Site(name="cpu"), loaded, to_host=True).load()
    return next(iter(loaded.values()))


def _show_output(message: Message) -> None:
    if message.kind == "stream":
        getattr(sys, message.content["name"]).write(message.content["text"])
    elif message.kind in ("display_data", "update_display_data"):
        content, shell = message.content, getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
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
