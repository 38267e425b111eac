"""The user's own modules. They go by value, as the notebook does, so their code is not run again."""

import collections
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from ... import carriers, frameworks
from ...core.installation import is_installed
from ...core.modules import users_modules
from ...core.patches import Patches
from ...core.walk import reachable_by_code
from ..api import rebuilder
from ..pickling import definitions

Modules = dict[str, types.ModuleType]
"""Modules by their key, which is the name in `sys.modules` for those that are listed there."""

_CUSTOMIZERS = ("sitecustomize", "usercustomize")
_IMPORT_SYSTEMS = frozenset(
    {"__name__", "__spec__", "__loader__", "__builtins__", "__cached__", "__path__", "__warningregistry__"}
)


class ModuleFile(Struct, frozen=True, omit_defaults=True):
    name: str
    file: str | None = None
    folders: list[str] | None = None
    """Where a package's submodules are."""
    is_listed: bool = True

    @classmethod
    def of(cls, module: types.ModuleType) -> "ModuleFile":
        scope = vars(module)
        folders = list(map(str, scope["__path__"])) if "__path__" in scope else None
        name, file = scope["__name__"], scope.get("__file__")
        return cls(name, file and str(file), folders, sys.modules.get(name) is module)

    def spec(self) -> importlib.machinery.ModuleSpec:
        spec = self.file and importlib.util.spec_from_file_location(self.name, self.file)
        spec = spec or importlib.machinery.ModuleSpec(self.name, None)
        spec.submodule_search_locations = self.folders
        return spec


def find(variables: Iterable[object]) -> Modules:
    """Return the user's modules, also those loaded by path or made by hand if a variable holds them."""
    packages: dict[str, Modules] = collections.defaultdict(dict)
    for name in users_modules():
        if vars(sys.modules[name]).get("__name__") == name and not frameworks.is_generated(name):
            packages[name.partition(".")[0]][name] = sys.modules[name]
    by_key: Modules = {}
    for package, modules in packages.items():
        if not is_part_of_installation(package):
            by_key |= {parent: sys.modules[parent] for name in modules for parent in _lineage(name)}
    held: list[Any] = [*variables, *(value for owner in by_key.values() for value in vars(owner).values())]
    for module in held:
        if type(module) is types.ModuleType and module not in by_key.values() and _is_loose(module):
            key = module.__name__
            while key in by_key or sys.modules.get(key, module) is not module:
                key += "'"
            by_key[key] = module
    return by_key


@functools.cache
def is_part_of_installation(package: str) -> bool:
    """Whether a package is one of those whose files only look like the user's.

    A framework that is installed from its source is one, since its carrier needs it imported.
    """
    if package in _CUSTOMIZERS:
        return True
    return carriers.knows(package) and package in importlib.metadata.packages_distributions()


def _lineage(name: str) -> list[str]:
    """Return a module's name after its packages' names. A folder without `__init__.py` is a package too."""
    parent = name.rpartition(".")[0]
    return [*(_lineage(parent) if parent in sys.modules else []), name]


def _is_loose(module: types.ModuleType) -> bool:
    name, scope = vars(module).get("__name__", "__main__"), vars(module)
    is_by_hand = not (scope.get("__spec__") or "." in name or name == "__main__")
    return is_by_hand or (sys.modules.get(name) is not module and "__file__" in scope)


def reached(roots: Iterable[object], modules: Modules) -> Modules:
    """Return the modules of the whole packages that the roots come from or use."""
    keys, packages = {id(vars(module)): key for key, module in modules.items()}, set[str]()
    seen: set[int] = set()
    waiting = list(roots)
    while waiting:
        names: set[object] = set()
        for part in reachable_by_code(waiting.pop(), seen):
            if type(part) is types.FunctionType:
                names.update(part.__code__.co_names)  # it may import one itself
                # A closure takes along the globals that it reads, and needs no module.
                names.add(keys.get(id(part.__globals__)) if definitions.is_importable(part) else None)
            elif issubclass(type(part), type):
                names.update(cls.__module__ for cls in part.__mro__)  # type: ignore[attr-defined]
            elif issubclass(type(part), types.ModuleType):
                names.add(keys.get(id(vars(part))))
        new_packages = {str(name).partition(".")[0] for name in names if name in modules} - packages
        packages |= new_packages
        waiting += [module for key, module in modules.items() if key.partition(".")[0] in new_packages]
    return {key: module for key, module in modules.items() if key.partition(".")[0] in packages}


def globals_of(modules: Mapping[str, types.ModuleType]) -> dict[str, tuple[str, object]]:
    """Return each global of some modules by its path, as its module's key and its value."""
    by_path = {
        f"{key}.{name}": (key, value)
        for key, module in modules.items()
        for name, value in list(vars(module).items())
        if name not in _IMPORT_SYSTEMS
    }
    kinds = {key: type(module) for key, module in modules.items() if type(module) is not types.ModuleType}
    return by_path | {f"{key}.__class__": (key, kind) for key, kind in kinds.items()}


def assign(module: types.ModuleType, name: str, value: object) -> None:
    """Store a value from `globals_of` in its module."""
    if name == "__class__":  # a lazy or a callable module has one of its own
        object.__setattr__(module, name, value)
    else:
        vars(module)[name] = value


def replacements() -> dict[str, object]:
    """Return the objects that the user's modules have put in their own place in `sys.modules`."""
    candidates = {
        name: value
        for name, value in list(sys.modules.items())
        if type(value).__module__ == name and not issubclass(type(value), types.ModuleType)
    }
    return {name: value for name, value in candidates.items() if _is_defined_by_user(type(value), name)}


def _is_defined_by_user(cls: type, module: str) -> bool:
    package, functions = module.partition(".")[0], vars(cls).values()
    files = (method.__code__.co_filename for method in functions if type(method) is types.FunctionType)
    spec = importlib.machinery.PathFinder.find_spec(package)
    file = next(files, None) or (spec and spec.origin)
    return bool(file) and package not in sys.stdlib_module_names and not is_installed(str(file))


@rebuilder("python.list_module")
def list_module(name: str, value: Any) -> None:
    sys.modules[name] = value


def make_empty(files: Mapping[str, ModuleFile], patches: Patches) -> Modules:
    """Make the modules that loading fills, reusing any that is here already. `patches` can undo it all."""
    modules = {}
    for key, module_file in files.items():
        module = sys.modules.get(module_file.name) if module_file.is_listed else None
        if module is not None and vars(module).get("__file__") == module_file.file:
            patches.later(_restorer(vars(module)))
        else:
            module = importlib.util.module_from_spec(module_file.spec())
            if not (module_file.file or module_file.folders is not None):
                module.__spec__ = None  # it was made by hand
            if module_file.folders and not any(map(os.path.isdir, module_file.folders)):
                module.__path__ = [*module_file.folders, *_folders_here(module_file.name)]
            vars(module)["__builtins__"] = vars(sys.modules["builtins"])
            if module_file.is_listed:
                patches.set(sys.modules, module_file.name, module)
        modules[key] = module
    return modules


def _folders_here(package: str) -> list[str]:
    """Return where this machine has a package's folder, for the submodules yet to be imported."""
    folders = (os.path.abspath(os.path.join(entry, *package.split("."))) for entry in sys.path)
    return list(filter(os.path.isdir, folders))[:1]


def _restorer(scope: dict[str, Any]) -> Callable[[], None]:
    before = dict(scope)

    def restore() -> None:
        scope.clear()
        scope.update(before)

    return restore


def forget(names: Collection[str]) -> None:
    """Remove modules from `sys.modules` and from their packages, in a host that they have left."""
    for name in names:
        sys.modules.pop(name, None)
        parent, _, child = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
