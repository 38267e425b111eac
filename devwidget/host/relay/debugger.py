"""One debugger for the front end, wherever the cells run.

It is attached to one process at a time: the worker if there is one, or else the host. A host that stayed
attached could stop at a breakpoint while the front end's requests go to the worker.
"""

import asyncio
import contextlib
import copy
import itertools
from collections.abc import Awaitable, Callable

from ...core.errors import DeviceError
from ...core.patches import Patches
from ...core.protocol import Json
from ...worker.kernel_debugger import KernelDebugger
from .forwarding import Forwarder

_SECONDS = 60
_SET_UP = (
    "initialize",
    "attach",
    "setExceptionBreakpoints",
    "dumpCell",
    "setBreakpoints",
    "setPydevdSourceMap",
)


class DebuggerSession:
    """Notes the requests that set a debugger up, to repeat them in each process that the cells move to.

    Its coroutines run on the kernel's control thread, as do the front end's requests.
    """

    def __init__(self, host: KernelDebugger, forwarder: Callable[[], Forwarder | None]) -> None:
        self._host, self._forwarder = host, forwarder
        self._requests: dict[tuple[str, str], Json] = {}
        self._attached: Forwarder | None = None
        """None stands for the host."""
        self._is_moving = False
        self._turn = asyncio.Lock()
        self._numbers = itertools.count(10**6)

    def install(self, patches: Patches) -> None:
        self._host.filter_events(lambda: not (self._attached or self._is_moving), patches)

    async def handle(self, request: Json, answer: Callable[[], Awaitable[None]]) -> None:
        """For a request of the front end, which `answer` passes to the process that has the cells."""
        # ipykernel adds its own port to the arguments.
        command, arguments = request.get("command", ""), copy.deepcopy(request.get("arguments") or {})
        async with self._turn:
            await self._catch_up()
            await answer()
            self._note(command, arguments)

    def follow(self, *, runs_in_host: bool) -> None:
        """After a move. While no process has the cells, the host stands in once the front end asks."""
        if self._is_on() and (runs_in_host or self._forwarder()):
            self._wait_for(None)
            if runs_in_host:
                self._host.trace_this_thread()

    def place_body(self, cell: str, body: str) -> None:
        """The body of a `%%device` cell runs as a cell of its own. Its breakpoints are set in the whole."""
        if self._is_on():
            lines = {"line": 2, "endLine": len(cell.splitlines()), "runtimeLine": 2}
            mapping = {**lines, "runtimeSource": {"path": self._host.path_of(body)}}
            self._wait_for({"source": {"path": self._host.path_of(cell)}, "pydevdSourceMaps": [mapping]})

    def _is_on(self) -> bool:
        return bool(self._requests) or self._host.is_on

    def _wait_for(self, source_map: Json | None) -> None:
        async def in_turn() -> None:
            async with self._turn:
                await self._catch_up()
                if source_map:
                    await self._ask("setPydevdSourceMap", source_map)
                    self._note("setPydevdSourceMap", source_map)

        with contextlib.suppress(DeviceError, TimeoutError):
            self._host.on_control_thread(in_turn()).result(_SECONDS)

    def _note(self, command: str, arguments: Json) -> None:
        if command == "disconnect":
            self._requests.clear()
        elif command in _SET_UP and (self._requests or command == "initialize"):
            subject = arguments.get("code") or arguments.get("source", {}).get("path", "")
            self._requests[command, subject] = arguments

    async def _catch_up(self) -> None:
        if not self._requests:  # it may have been turned on before there was a relay
            for command, arguments in self._host.set_up_so_far():
                self._note(command, arguments)
        while self._attached is not (forwarder := self._forwarder()):
            self._is_moving = True
            try:
                with contextlib.suppress(DeviceError, TimeoutError):  # the front end can start it again
                    await self._move_to(forwarder)
            finally:
                self._attached, self._is_moving = forwarder, False
                if forwarder:
                    forwarder.muted = ()

    async def _move_to(self, forwarder: Forwarder | None) -> None:
        """The front end must not see one debugger end and another begin."""
        if self._attached is None and self._host.is_on:
            await self._ask("disconnect", {"restart": False, "terminateDebuggee": False})
        self._attached = forwarder
        if forwarder:
            forwarder.muted = ("debug_event",)
        elif self._requests:
            self._host.listen()
        for (command, _), arguments in self._requests.items():
            await self._ask(command, arguments)

    async def _ask(self, command: str, arguments: Json) -> None:
        request = {"type": "request", "seq": next(self._numbers), "command": command, "arguments": arguments}
        async with asyncio.timeout(_SECONDS):
            if self._attached:
                link = self._attached.worker.link
                await asyncio.wrap_future(link.request("control", link.session.msg("debug_request", request)))
            else:
                await self._host.answer(copy.deepcopy(request))
