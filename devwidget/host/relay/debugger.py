"""One debugger for the front end, wherever the cells run.

It is attached to one process at a time: the worker if there is one, or else the host. A host that stayed
attached could stop at a breakpoint while the front end's requests go to the worker.
"""

import asyncio
import contextlib
import copy
import itertools
from collections.abc import Awaitable, Callable

from ...core.errors import DeviceError, WorkerDied
from ...core.patches import Patches
from ...core.protocol import Json
from ...worker.ipykernel.kernel_debugger import KernelDebugger
from .forwarding import Forwarder

_SECONDS = 60
_SUBJECTS: dict[str, Callable[[Json], object]] = {
    **dict.fromkeys(("initialize", "attach", "setExceptionBreakpoints"), lambda _: None),
    "dumpCell": lambda arguments: arguments.get("code"),
    "setBreakpoints": lambda arguments: arguments.get("source", {}).get("path"),
    "setPydevdSourceMap": lambda arguments: str(arguments.get("pydevdSourceMaps")),
}
"""The requests that set a debugger up. Each replaces an earlier one with the same subject."""


class DebuggerSession:
    """Notes the requests that set a debugger up, to repeat them in each process that the cells move to.

    Its coroutines run on the kernel's control thread, as do the front end's requests.
    """

    def __init__(self, host: KernelDebugger, forwarder: Callable[[], Forwarder | None]) -> None:
        self._host, self._forwarder = host, forwarder
        self._requests: dict[tuple[str, object], Json] = {}
        self._attached: Forwarder | None = None
        """The forwarder of the worker that the debugger is attached to, or None for the host."""
        self._is_moving = False
        self._turn = asyncio.Lock()
        self._numbers = itertools.count(10**6)

    def install(self, patches: Patches) -> None:
        self._host.filter_events(lambda: not (self._attached or self._is_moving), patches)

    async def handle(self, request: Json, answer: Callable[[Forwarder | None], Awaitable[None]]) -> None:
        """Handle a request of the front end, which `answer` passes to a worker, or else to the host."""
        # ipykernel adds its own port to the arguments.
        command, arguments = request.get("command", ""), copy.deepcopy(request.get("arguments") or {})
        async with self._turn:
            while True:
                await self._catch_up()
                with contextlib.suppress(WorkerDied):  # as at the end of a switch
                    await answer(self._attached)
                    self._note(command, arguments)
                    return

    def follow(self, *, runs_in_host: bool) -> None:
        """Attach after a move. While no process has the cells, the host stands in once the front end asks."""
        if self._is_on() and (runs_in_host or self._living_forwarder()):
            self._set_up()
            if runs_in_host:
                self._host.trace_this_thread()

    def place_body(self, cell: str, body: str) -> None:
        """Map the breakpoints of a `%%device` cell to its body, which runs as a cell of its own."""
        if self._is_on():
            lines = {"line": 2, "endLine": len(cell.splitlines()), "runtimeLine": 2}
            mapping = {**lines, "runtimeSource": {"path": self._host.path_of(body)}}
            whole = {"source": {"path": self._host.path_of(cell)}, "pydevdSourceMaps": [mapping]}
            self._set_up(("dumpCell", {"code": body}), ("setPydevdSourceMap", whole))

    def _living_forwarder(self) -> Forwarder | None:
        forwarder = self._forwarder()
        return forwarder if forwarder and forwarder.worker.death is None else None

    def _is_on(self) -> bool:
        return bool(self._requests) or self._host.is_on

    def _set_up(self, *more: tuple[str, Json]) -> None:
        """Wait until the process that has the cells has had all requests so far, and these."""

        async def in_turn() -> None:
            async with self._turn:
                await self._catch_up()
                for command, arguments in more:
                    await self._ask(command, arguments)
                    self._note(command, arguments)

        with contextlib.suppress(DeviceError, TimeoutError):
            self._host.on_control_thread(in_turn()).result(_SECONDS)

    def _note(self, command: str, arguments: Json) -> None:
        if command == "disconnect":
            self._requests.clear()
        elif command in _SUBJECTS and (self._requests or command == "initialize"):
            self._requests[command, _SUBJECTS[command](arguments)] = arguments

    async def _catch_up(self) -> None:
        if not self._requests:  # it may have been turned on before there was a relay
            for command, arguments in self._host.set_up_so_far():
                self._note(command, arguments)
        while self._attached is not (forwarder := self._living_forwarder()):
            self._is_moving = True
            try:
                with contextlib.suppress(DeviceError, TimeoutError):  # the front end can start it again
                    await self._move_to(forwarder)
            finally:
                self._attached, self._is_moving = forwarder, False
                if forwarder:
                    forwarder.is_debugged = True

    async def _move_to(self, forwarder: Forwarder | None) -> None:
        if self._attached is None and self._host.is_on:
            await self._ask("disconnect", {"restart": False, "terminateDebuggee": False})
        self._attached = forwarder
        if self._requests and not forwarder:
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
