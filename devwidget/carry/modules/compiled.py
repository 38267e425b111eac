"""The user's compiled modules, which only an import can make. The Python modules around them go by value.

A save from devwidget 0.1.0 may list Python modules among them, whose code it does not have.
"""

import contextlib
import importlib
import importlib.machinery
import os
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...core.errors import DeviceError, describe
from ...core.walk import own_dict
from ..api import rebuilder
from ..ownership import clean_up
from . import own_modules
from .own_modules import ModuleFile, Modules

IMPORTED_AGAIN = "Imported again, so their own start-up code has run once more"


def among(modules: Modules) -> Modules:
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    return {
        key: module
        for key, module in modules.items()
        if (ModuleFile.of(module).file or "").endswith(suffixes)
    }


def is_from(value: object, names: Collection[str]) -> bool:
    """Whether loading a module, a definition or an instance imports one of the named modules."""
    if issubclass(type(value), types.ModuleType):
        return vars(value).get("__name__") in names
    kind: Any = value if issubclass(type(value), type) else type(value)
    return _home(value) in names or any(str(cls.__module__) in names for cls in kind.__mro__)


def values_of(modules: Modules) -> dict[str, tuple[str, str, object]]:
    """Return by path the module, name and value of each global that a cell may have changed."""
    return {
        path: (key, name, value)
        for path, (key, value) in own_modules.globals_of(modules).items()
        if not (name := path[len(key) + 1 :]).startswith("__") and _home(value) != key
    }


def _home(definition: Any) -> str:
    """Return the module of a function or a class, also of a native one."""
    if not callable(definition):
        return ""
    is_wrapper = own_dict(definition) is not None and "__module__" in vars(definition)
    has_hook = hasattr(type(definition), "__getattr__") and not is_wrapper
    return "" if has_hook else str(getattr(definition, "__module__", ""))


@rebuilder("python.restore_value")
def restore_value(owner: str | type, name: str, value: object) -> None:
    """Give an imported module, by its name, or one of its classes the value that it had."""
    target = sys.modules[owner] if isinstance(owner, str) else owner
    if (twin := vars(target).get(name, value)) is not value:
        clean_up.disown(twin)
    setattr(target, name, value)


@rebuilder("python.keep_only")
def keep_only(module: str, names: Collection[str]) -> None:
    """Delete what the import has brought back, although a cell had deleted it."""
    scope = vars(sys.modules[module])
    for name in scope.keys() - {*names}:
        if not (name.startswith("_") or type(scope[name]) is types.ModuleType):
            del scope[name]


class _SameFiles:
    """A finder for after `%cd` or a change of the search path, when a name may lead to another file."""

    def __init__(self, files: Mapping[str, ModuleFile]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        module = self._files.get(name)
        places = [module.file] if module and module.file else (module and module.folders) or []
        return module.spec() if module and any(map(os.path.exists, places)) else None


@contextlib.contextmanager
def found_in(files: Mapping[str, ModuleFile]) -> Iterator[None]:
    """Let imports inside this block find the modules in their old files.

    Each is imported when it is first needed, by which time the Python modules that it uses are filled.
    """
    sys.meta_path.insert(0, finder := _SameFiles(files))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def import_rest(names: Collection[str]) -> None:
    """Import the compiled modules that no value has needed."""
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            raise DeviceError(
                f"your module {name} cannot be imported there ({describe(error)}). "
                "If its package must prepare for it, import that under %%device setup"
            ) from None
