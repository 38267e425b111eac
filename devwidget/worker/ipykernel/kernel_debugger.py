"""The private parts of ipykernel's debugger, through which a host turns its own on and off."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ...core.debugger import engine
from ...core.errors import DeviceError, describe
from ...core.patches import Patches
from ...core.protocol import Json
from .internals import cell_folder

_INITIALIZE = {
    "clientID": "devwidget",
    "adapterID": "python",
    "pathFormat": "path",
    "linesStartAt1": True,
    "columnsStartAt1": True,
}
_EXCEPTION_FILTERS = {
    "raised": "break_on_caught_exceptions",
    "uncaught": "break_on_uncaught_exceptions",
    "userUnhandled": "break_on_user_uncaught_exceptions",
}


class KernelDebugger:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._debugger: Any = getattr(kernel, "debugger", None)
        """ipykernel's debugger, or None without debugpy."""

    @property
    def is_on(self) -> bool:
        return bool(self._debugger and self._debugger.is_started)

    def set_up_so_far(self) -> Iterator[tuple[str, Json]]:
        """Yield the requests that would make another debugger like this one."""
        if self.is_on:
            yield "initialize", _INITIALIZE
        if self.is_on and not self._debugger.debugpy_client.wait_for_attach:
            yield "attach", {}
            filters = [name for name, table in _EXCEPTION_FILTERS.items() if getattr(engine(), table, None)]
            yield "setExceptionBreakpoints", {"filters": filters}
            for path, points in self._debugger.breakpoint_list.items():
                yield "setBreakpoints", {"source": {"path": path}, "breakpoints": points}

    def has_sent(self, request: Json) -> bool:
        """Whether a request is the cell that the debugger sends to its own kernel in order to start."""
        return bool(request["header"].get("session") == self._kernel.session.session)

    def listen(self) -> None:
        """Start debugpy without that cell, which would wait behind the one that brings the notebook back."""
        if self._debugger and not self._debugger.debugpy_initialized:
            import debugpy

            Path(cell_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
            host, port = self._debugger.debugpy_client.get_host_port()
            try:
                debugpy.listen((host, int(port)))
            except RuntimeError as error:
                raise DeviceError(f"The debugger cannot start: {describe(error)}") from None
            self._debugger.debugpy_initialized = True

    def trace_this_thread(self) -> None:
        if engine():
            import debugpy

            debugpy.debug_this_thread()

    async def answer(self, request: Json) -> None:
        await self._kernel.do_debug_request(request)

    def on_control_thread(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._kernel.control_thread.io_loop.asyncio_loop)

    def filter_events(self, allow: Callable[[], bool], patches: Patches) -> None:
        if self._debugger:
            patches.wrap(self._debugger, "event_callback", lambda publish, event: allow() and publish(event))

    def path_of(self, cell: str) -> str:
        return str(self._kernel.shell.compile.get_code_name(cell, cell, 0))
