"""Running code when a module has been imported, without importing it."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .errors import describe

failures: dict[str, str] = {}
"""Why the last import of a watched module failed."""


class _Finder:
    """An import finder that wraps the loaders of the modules for which callbacks wait."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], object]]] = {}
        self.single_files: set[str] = set()
        self._local = threading.local()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting or getattr(self._local, "searching", False):
            return None
        self._local.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._local.searching = False
        if (
            spec
            and spec.loader
            and (spec.submodule_search_locations is not None or name in self.single_files)
        ):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec

    def leave_if_idle(self) -> None:
        if not self.waiting and self in sys.meta_path:
            # A new list, since an import under way may be stepping through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


class _Loader:
    """A loader that runs the original one, and then the callbacks that wait for the module."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        assert module.__spec__
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._original
        try:
            self._original.exec_module(module)
        except Exception as error:
            failures[name] = describe(error)
            raise
        failures.pop(name, None)
        callbacks = _FINDER.waiting.pop(name, [])
        _FINDER.leave_if_idle()
        for callback in callbacks:
            callback()


_FINDER = _Finder()


def when_imported(
    package: str, callback: Callable[[], object], *, is_package: bool = True
) -> Callable[[], None]:
    """Call now, or at the end of the package's import. Returns a function that cancels the call."""
    if not is_package:
        _FINDER.single_files.add(package)
    if package in sys.modules:
        callback()
    else:
        _FINDER.waiting.setdefault(package, []).append(callback)
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)

    def cancel() -> None:
        if callback in _FINDER.waiting.get(package, []):
            _FINDER.waiting[package].remove(callback)
            if not _FINDER.waiting[package]:
                del _FINDER.waiting[package]
            _FINDER.leave_if_idle()

    return cancel
