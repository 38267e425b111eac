"""`Worker` and `run`: the same launch, check and carry as a switch, for one function."""

import contextlib
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar

from ..core.errors import DeviceError
from ..core.status import Status
from ..selection.request import request_for
from ..worker.agent import current_agent
from ..worker.requests.queries import GetState
from .caller import Caller
from .packing import pack_call

T = TypeVar("T")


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
        self._caller = Caller(request_for(spec, count, env, kernel))
        self._settings_from: int | None = -1
        """The cell whose settings the process has. Finding them is too slow for each call of a loop."""

    @property
    def device(self) -> str:
        """The canonical spec."""
        return self._caller.target.label

    def __repr__(self) -> str:
        return f"Worker({self.device!r})"

    def __enter__(self) -> Self:
        self._caller.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """Stop the process. When this returns, its device is free."""
        self._caller.close()

    def status(self) -> Status:
        return self._caller.start().ask(GetState()).status

    def run(self, fn: Callable[..., T], /, *args: Any, timeout: float | None = None, **kwargs: Any) -> T:
        """Call `fn` there. Its tensor arguments move to the device, and results come back on the host."""
        cell = getattr(current_agent().shell, "execution_count", None)
        data = pack_call(fn, args, kwargs, settings=cell != self._settings_from)
        result: T = self._caller.call(data, timeout)[0]
        self._settings_from = cell
        return result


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
    if on is None and current_agent().preferences.default_group is None:
        raise DeviceError('Say where to run it, as in: devwidget.run(fn, on="cpu")')
    request = request_for("default" if on is None else on, count, env, kernel)
    data = pack_call(fn, args, kwargs)
    with contextlib.closing(Caller(request)) as caller:
        result: T = caller.call(data, timeout)[0]
        return result
