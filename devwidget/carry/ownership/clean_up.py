"""Exactly one process owns an object's clean-up: its `__del__`, its finalizers and the user's exit handlers.

A snapshot's source gives these up once the move is certain, and only then does its reader take them over.
"""

import ctypes
import functools
import gc
import os
import sys
import tempfile
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ...compat import exit_table
from ...core.errors import DeviceError
from ...core.modules import is_users, users_modules
from ...core.walk import is_plumbing, reachable
from ..api import LOADING, Carrier, Packing, Purpose, Reducer, StateKey, blank, rebuilder
from . import exit_handlers
from .exit_handlers import ExitHandler
from .staying_behind import stays_behind

_saves_finalizers: list[Any] = []
_saves_handlers: list[ExitHandler] = []
"""The exit handlers that a save has brought, which wait like its finalizers for `settle_save`."""


class CleanUpCarrier(Carrier):
    is_notebooks_own = True

    def reducer(self, kind: type) -> Reducer | None:
        if kind is ExitHandler:
            return _reduce_exit_handler
        return _note_destructible if _destructors_class(kind) else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        exit_table.EXIT_HANDLERS.require()
        numbered = enumerate(exit_handlers.users(), 1)
        return {
            StateKey("handler", f"exit handler {number}, {handler.name}", str(number)): handler
            for number, handler in numbered
        }


CARRIER = CleanUpCarrier()


def _destructors_class(kind: type) -> type | None:
    """Return the class that defines `__del__`, or None if that is built in and so frees only its own."""
    owner = next((cls for cls in kind.__mro__ if "__del__" in vars(cls)), None)
    return owner if owner and type(vars(owner)["__del__"]) is not types.WrapperDescriptorType else None


def _note_destructible(value: object, packing: Packing) -> Any:
    packing.destructible.append(value)
    if gc.is_finalized(value):  # a copy, whose original is still someone else's
        packing.after_load(disarm, [value])
    return NotImplemented


@rebuilder("atexit.disarm")
def disarm(objects: Iterable[object]) -> None:
    """Keep the objects' `__del__` from ever running.

    Python calls it once, so that call is spent on nothing.
    """
    by_kind: dict[type, list[object]] = {}
    for value in objects:
        by_kind.setdefault(type(value), []).append(value)
    for kind, instances in by_kind.items():
        if owner := _destructors_class(kind):
            _finalize_silently(owner, instances)


def _finalize_silently(owner: type, instances: list[object]) -> None:
    destructor, spared = vars(owner)["__del__"], set(map(id, instances))
    finalize = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))
    type.__setattr__(owner, "__del__", lambda self: id(self) in spared or destructor(self))
    try:
        for value in instances:
            finalize(value)
    finally:
        type.__setattr__(owner, "__del__", destructor)


def has_destructor(value: object) -> bool:
    return any(map(_destructors_class, set(map(type, reachable(value, skip=is_plumbing)))))


def _living_finalizers() -> Iterator[tuple[Any, object, object]]:
    """Yield each living `weakref.finalize` with its object and its function."""
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        if alive := finalizer.peek():
            yield finalizer, alive[0], exit_handlers.unwrapped(alive[1])


def disown(twin: object, *, is_exact: bool = False) -> None:
    """Cancel the clean-up of an object that an import or a load has made again, beside the notebook's.

    The temporary files of an import have names of their own, so they are nobody else's unless the twin
    `is_exact`.
    """
    parts = {id(part): part for part in reachable(twin, skip=is_plumbing)}
    disarm(parts.values())
    for finalizer, subject, _ in _living_finalizers():
        if id(subject) in parts and (is_exact or not isinstance(subject, tempfile.TemporaryDirectory)):
            finalizer.detach()
    for part in parts.values() if is_exact else ():
        if _is_temporary_closer(part):
            vars(part)["delete"] = False
    for handler in exit_handlers.users():
        bound_to = getattr(exit_handlers.unwrapped(handler.function), "__self__", None)
        if any(id(held) in parts for held in (bound_to, *(handler.arguments or ()))):
            handler.withdraw()


def disown_imports() -> None:
    """Cancel the clean-up of the user's modules, in a worker that has only run beside the notebook."""
    disown([list(vars(sys.modules[name]).values()) for name in users_modules()])
    for handler in exit_handlers.users():
        if handler.is_from_import:
            handler.withdraw()


def users_finalizers(variables: Iterable[object]) -> dict[int, list[object]]:
    """Return the user's finalizers by their object's id. A library's count only if bound to a variable."""
    by_subject: dict[int, list[object]] = {}
    held = set(map(id, variables))
    for finalizer, subject, function in _living_finalizers():
        module, bound_to = getattr(function, "__module__", None), getattr(function, "__self__", None)
        is_standard = str(module).partition(".")[0] in sys.stdlib_module_names
        if is_users(module) or is_standard or (bound_to is not None and id(bound_to) in held):
            by_subject.setdefault(id(subject), []).append(finalizer)
    return by_subject


def reduce_finalizer(finalizer: Any, packing: Packing, can_move: Callable[[object], bool]) -> Any:
    """Reduce a finalizer. If it needs what cannot move, it stays, and runs when its process ends."""
    alive = finalizer.peek()
    if alive is None or stays_behind(alive[0]) or not can_move(alive[1:]):
        return blank, (weakref.finalize,)
    packing.on_release.append(finalizer.detach)
    return blank, (weakref.finalize,), (*alive, finalizer.atexit), None, None, _set_finalizer


@rebuilder("atexit.set_finalizer")
def _set_finalizer(finalizer: Any, state: tuple[Any, ...]) -> None:
    subject, function, arguments, keywords, at_exit = state

    def take_over() -> None:
        finalizer.__init__(subject, function, *arguments, **keywords)
        finalizer.atexit = at_exit

    loading = LOADING.get()
    loading.duties.append(take_over)
    if loading.purpose is Purpose.SAVE:
        loading.duties.append(functools.partial(_saves_finalizers.append, finalizer))


def _reduce_exit_handler(handler: ExitHandler, packing: Packing) -> Any:
    if handler.arguments is None:
        raise DeviceError("it was registered before devwidget was loaded, so its arguments are not known")
    packing.on_release.append(handler.withdraw)
    return _exit_handler, (handler.function, handler.arguments, handler.keywords)


@rebuilder("atexit.exit_handler")
def _exit_handler(function: Callable[..., object], arguments: Any, keywords: Any) -> None:
    loading, handler = LOADING.get(), ExitHandler(function, arguments, keywords)
    if loading.purpose is Purpose.SAVE:
        loading.duties.append(functools.partial(_saves_handlers.append, handler))
    else:
        loading.duties.append(handler.register_once)


def settle_save(values: list[object], *, is_owner: bool) -> bool:
    """Take on or give up the clean-up of a save that has just been loaded. Returns whether it has any.

    An owner's exit handlers make room for the save's of the same name.
    """
    finalizers, handlers = _saves_finalizers[:], _saves_handlers[:]
    del _saves_finalizers[:], _saves_handlers[:]
    if is_owner:
        for earlier in exit_handlers.users():
            if earlier.name in {handler.name for handler in handlers}:
                earlier.withdraw()
        for handler in handlers:
            handler.register_once()
        return bool(finalizers or handlers)
    for finalizer in finalizers:
        finalizer.detach()
    held = with_class_attributes(values)
    disown(held, is_exact=True)
    return bool(finalizers or handlers) or has_destructor(held)


def with_class_attributes(values: list[object]) -> list[object]:
    """Return the values, and the attributes of the user's classes among them, which no walk enters."""
    classes = [value for value in values if issubclass(type(value), type) and is_users(value.__module__)]
    return [*values, *(list(vars(cls).values()) for cls in classes)]


def temporary_files(packing: Packing) -> list[str]:
    """Return the paths that `TemporaryDirectory` and `NamedTemporaryFile` objects here remove at exit."""
    folders = [
        subject.name
        for finalizer, subject, _ in _living_finalizers()
        if isinstance(subject, tempfile.TemporaryDirectory) and finalizer.atexit
    ]
    closers: list[Any] = [part for part in packing.destructible if _is_temporary_closer(part)]
    files = [closer.name for closer in closers if closer.delete and not closer.file.closed]
    return [os.path.abspath(os.fsdecode(path)) for path in (*folders, *files)]


def _is_temporary_closer(value: object) -> bool:
    return type(value).__name__ == "_TemporaryFileCloser"
