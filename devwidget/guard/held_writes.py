"""Telling a library's late writes for its own child processes from those that it makes for the user.

Only what follows shows the difference: dask starts a process next, and python-dotenv does not.
"""

import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.modules import frames_outwards, module_of
from ..core.patches import Patches
from .writes import Write

_GO_BETWEENS = sys.stdlib_module_names | {"devwidget"}


class Held(NamedTuple):
    write: Write
    old: str | None


class HeldWrites:
    """The writes that await a verdict. Starts of processes are watched only while there are any."""

    def __init__(self, on_inherited: Callable[[Held], None]) -> None:
        self._on_inherited = on_inherited
        self._held: dict[str, Held] = {}
        self._patches: Patches | None = None

    def hold(self, write: Write, old: str | None) -> None:
        self._held[write.name] = Held(write, old)
        if self._patches is None:
            # Imported late: once it is there, logging calls it, and the debugger stops in it after each cell.
            import multiprocessing.process

            self._patches = Patches()
            self._patches.wrap(multiprocessing.process.BaseProcess, "start", self._start_process)
            self._patches.wrap(subprocess.Popen, "__init__", self._start_process)

    def supersede(self, name: str, old: str | None) -> str | None:
        """Forget a held write, since another follows. Returns the value before both."""
        held = self._held.pop(name, None)
        return held.old if held else old

    def release(self) -> list[Held]:
        """The writes that no child process of their library has inherited."""
        if self._patches is None:
            return []
        self._patches.undo()
        held, self._held, self._patches = self._held, {}, None
        return list(held.values())

    def _start_process(self, start: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        callers = (module_of(frame).partition(".")[0] for frame in frames_outwards(sys._getframe()))
        starter = next((package for package in callers if package not in _GO_BETWEENS), None)
        for name, held in list(self._held.items()):
            if held.write.package == starter:
                self._held.pop(name, None)
                self._on_inherited(held)
        return start(*args, **kwargs)
