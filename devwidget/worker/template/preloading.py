"""Importing libraries before it is known which device this process will have.

That is as good as importing them later, unless one starts a runtime, runs a module of the user's, uses the
kernel, or looks at a setting that the device decides. The last is noted, and the others are stopped in time.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

from ... import frameworks
from ...core.errors import describe
from ...core.import_hooks import when_imported
from ...core.modules import frames_outwards, is_users, module_of
from ...core.patches import Patches

_GO_BETWEENS = ("os", "collections.abc", "_collections_abc", __name__, Patches.__module__)
_under_way: list["Preloading"] = []


class _Stopped(BaseException):
    """Not an `Exception`, which many libraries catch around an import."""


def stop(fault: str) -> None:
    """Stop the import that is under way, if there is one. A library may have kept one of the wrappers."""
    for preloading in _under_way:
        preloading.fault = preloading.fault or fault
        raise _Stopped


class Preloading:
    def __init__(self, barred: Collection[str], *, has_accelerator: bool) -> None:
        """`barred` names the modules that must not be imported."""
        self._barred, self._has_accelerator = barred, has_accelerator
        self.settings_read: set[str] = set()
        self.fault: str | None = None
        """What an import has tried. The process is then of no use, since that import is half done."""
        self._listed: object = None

    def run(self, modules: Sequence[str], has_started: Callable[[], bool]) -> str | None:
        """Import the modules. Return the module whose import is at fault, if there is one."""
        with self._watching():
            for name in modules:
                try:
                    importlib.import_module(name)
                except (_Stopped, Exception) as error:
                    self.fault = self.fault or f"fails outside a kernel ({describe(error)})"
                if self.fault or has_started():
                    self.fault = self.fault or "starts a runtime"
                    return name
        return None

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        is_users("os")  # its first call imports a module, which would come back here
        patches = Patches()
        for loader in (SourceFileLoader, SourcelessFileLoader):
            patches.wrap(loader, "exec_module", self._run_module)
        patches.wrap(type(os.environ), "__getitem__", self._read_setting)
        patches.wrap(type(os.environ), "__iter__", self._list_settings)
        for name in frameworks.ADAPTERS:
            patches.later(when_imported(name, functools.partial(self._hold_back, name, patches)))
        _under_way.append(self)
        try:
            yield
        finally:
            _under_way.remove(self)
            patches.undo()

    def _hold_back(self, framework: str, patches: Patches) -> None:
        def start(original: Any, *arguments: Any, **options: Any) -> Any:
            stop("starts a runtime")
            return original(*arguments, **options)

        adapter = frameworks.ADAPTERS[framework]
        for owner, name in adapter.starters(has_accelerator=self._has_accelerator) if adapter.module else ():
            patches.wrap(owner, name, start)

    def _run_module(self, original: Any, loader: object, module: ModuleType) -> Any:
        name = module.__name__
        if name in self._barred:
            stop("asks about the accelerator")
        if is_users(name) and not frameworks.is_generated(name):
            stop(f"runs your module {name}")
        return original(loader, module)

    def _list_settings(self, original: Any, env: object) -> Iterator[object]:
        """Note a listing, which is no read.

        Some libraries go through all variables, to find those with a prefix of their own.
        """
        for self._listed in original(env):
            yield self._listed
        self._listed = None

    def _read_setting(self, original: Any, env: object, name: Any) -> Any:
        if name is not self._listed and isinstance(name, str | bytes) and _is_librarys_doing():
            self.settings_read.add(os.fsdecode(name))
        return original(env, name)


def _is_librarys_doing() -> bool:
    """Whether a library other than a framework reads the setting.

    What a framework reads at its own import is in the table of settings, or is read again.
    """
    frames = [frame for frame in frames_outwards(sys._getframe()) if module_of(frame) not in _GO_BETWEENS]
    importing = (module_of(frame) for frame in frames if frame.f_code.co_name == "<module>")
    is_ours = not frames or module_of(frames[0]).startswith("devwidget.")
    return not is_ours and frameworks.ADAPTERS.keys().isdisjoint(importing)
