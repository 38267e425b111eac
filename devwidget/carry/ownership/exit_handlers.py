"""The handlers of `atexit`, which itself tells neither whose they are nor their arguments."""

import atexit
import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ...compat import exit_table
from ...core.modules import frames_outwards, is_users, module_of
from ...core.patches import Patches

_KERNELS_PACKAGES = ("ipykernel", "IPython", "zmq", "debugpy", "jupyter_client")


@dataclass(eq=False)
class ExitHandler:
    """An exit handler of the user's, which is registered with `atexit` in the place of its function."""

    function: Callable[..., object]
    arguments: tuple[Any, ...] | None
    keywords: dict[str, Any]
    on_withdrawal: Callable[[], object] | None = None
    is_from_import: bool = False

    @property
    def name(self) -> str:
        return str(getattr(unwrapped(self.function), "__name__", type(self.function).__name__))

    def __call__(self) -> None:
        self.function(*self.arguments or (), **self.keywords)

    def __eq__(self, other: object) -> bool:
        """Compare as the function, so that `atexit.unregister(function)` finds this handler."""
        return NotImplemented if isinstance(other, exit_table.Matcher) else self.function == other

    def register_once(self) -> None:
        """Register this handler, unless the import of one of the user's modules has done so here already."""
        if not any(self._is_repeated_by(other) for other in users()):
            atexit.register(self)

    def _is_repeated_by(self, other: "ExitHandler") -> bool:
        with contextlib.suppress(Exception):  # arrays refuse to be compared so
            same = (self.function, self.arguments, self.keywords) == (
                other.function,
                other.arguments,
                other.keywords,
            )
            return other.is_from_import and same
        return False

    def withdraw(self) -> None:
        if self.on_withdrawal:
            self.on_withdrawal()
        exit_table.unregister(lambda handler: handler is self)


def unwrapped(function: Any) -> Any:
    return unwrapped(function.func) if type(function) is functools.partial else function


def watch(patches: Patches) -> None:
    register: Callable[..., Any] = atexit.register

    @functools.wraps(register)
    def watched(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        caller = sys._getframe(1)
        if callable(function) and is_users(module_of(caller)):
            register(ExitHandler(function, arguments, keywords, is_from_import=_is_importing(caller)))
        else:
            register(function, *arguments, **keywords)
        return function

    patches.set(atexit, "register", watched)


def _is_importing(frame: FrameType) -> bool:
    return "importlib._bootstrap" in map(module_of, frames_outwards(frame))


def users() -> list[ExitHandler]:
    """Return the user's exit handlers, in the order of their registration."""
    return [
        handler if isinstance(handler, ExitHandler) else _seen_late(handler)
        for handler in exit_table.handlers()
        if isinstance(handler, ExitHandler) or is_users(getattr(unwrapped(handler), "__module__", None))
    ]


def _seen_late(function: Callable[..., object]) -> ExitHandler:
    arguments = None if inspect.signature(function).parameters else ()
    return ExitHandler(
        function, arguments, {}, lambda: exit_table.unregister(lambda handler: handler is function)
    )


def run_users() -> None:
    for handler in reversed(users()):
        if handler.arguments is not None:
            handler.withdraw()
            try:
                handler()
            except Exception:
                traceback.print_exc()


def run_all_but_kernels() -> None:
    """Run all exit handlers but the kernel's, which would close the sockets on which it has yet to reply."""
    exit_table.unregister(
        lambda handler: str(getattr(unwrapped(handler), "__module__", "")).startswith(_KERNELS_PACKAGES)
    )
    atexit._run_exitfuncs()
