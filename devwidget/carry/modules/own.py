"""The user's own modules. They go by value, as the notebook does, so their code is not run again.

One that holds what cannot move is imported again from its file instead, and then given its values.
"""

import collections
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from ...core.modules import users_modules
from ...core.patches import Patches
from ...core.walk import own_dict, reachable_by_code
from ...frameworks.carrier import rebuilder
from .. import carriers, clean_up, definitions

Modules = dict[str, types.ModuleType]
"""By their key, which is the name in `sys.modules` for those that are listed there."""

_MAX_MODULES = 300  # a larger package is a library that happens to be installed from its source
_PART_OF_INSTALLATION = ("sitecustomize", "usercustomize")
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
    """With those that were loaded by their path, or made by hand, if a variable holds them."""
    packages: dict[str, Modules] = collections.defaultdict(dict)
    for name in users_modules():
        if vars(sys.modules[name]).get("__name__") == name:
            packages[name.partition(".")[0]][name] = sys.modules[name]
    found: Modules = {}
    for package, modules in packages.items():
        if len(modules) <= _MAX_MODULES and not (package in _PART_OF_INSTALLATION or carriers.knows(package)):
            found |= {parent: sys.modules[parent] for name in modules for parent in _lineage(name)}
    held: list[Any] = [*variables, *(value for one in found.values() for value in vars(one).values())]
    for module in held:
        if type(module) is types.ModuleType and module not in found.values() and _is_loose(module):
            key = module.__name__
            while key in found or sys.modules.get(key, module) is not module:
                key += "'"
            found[key] = module
    return found


def _lineage(name: str) -> list[str]:
    """A folder without `__init__.py` is a package too, though it has no file."""
    parent = name.rpartition(".")[0]
    return [*(_lineage(parent) if parent in sys.modules else []), name]


def _is_loose(module: types.ModuleType) -> bool:
    name, scope = vars(module).get("__name__", "__main__"), vars(module)
    is_by_hand = not (scope.get("__spec__") or "." in name or name == "__main__")
    return is_by_hand or (sys.modules.get(name) is not module and "__file__" in scope)


def need_importing(modules: Modules) -> set[str]:
    """Those that Python cannot make without their file, such as compiled extensions."""
    return {
        key
        for key, module in modules.items()
        if type(module) is not types.ModuleType
        or not str(vars(module).get("__file__") or ".py").endswith(".py")
    }


def reached(roots: Iterable[object], modules: Modules) -> Modules:
    """The whole packages that these objects come from or use."""
    keys, packages = {id(vars(module)): key for key, module in modules.items()}, set[str]()
    seen: set[int] = set()
    waiting = list(roots)
    while waiting:
        names: set[object] = set()
        for one in reachable_by_code(waiting.pop(), seen):
            if type(one) is types.FunctionType:
                names.update(one.__code__.co_names)  # it may import one itself
                # A closure takes along the globals that it reads, and needs no module.
                names.add(keys.get(id(one.__globals__)) if definitions.is_importable(one) else None)
            elif issubclass(type(one), type):
                names.update(cls.__module__ for cls in one.__mro__)  # type: ignore[attr-defined]
            elif issubclass(type(one), types.ModuleType):
                names.add(keys.get(id(vars(one))))
        new = {str(name).partition(".")[0] for name in names if name in modules} - packages
        packages |= new
        waiting += [module for key, module in modules.items() if key.partition(".")[0] in new]
    return {key: module for key, module in modules.items() if key.partition(".")[0] in packages}


def globals_of(modules: Mapping[str, types.ModuleType]) -> dict[str, tuple[str, object]]:
    """By its path, each value with the key of its module."""
    return {
        f"{key}.{name}": (key, value)
        for key, module in modules.items()
        for name, value in list(vars(module).items())
        if name not in _IMPORT_SYSTEMS
    }


def make_empty(files: Mapping[str, ModuleFile], patches: Patches) -> Modules:
    """One that is here already is filled anew. `patches` can take it all back."""
    made = {}
    for key, one in files.items():
        module = sys.modules.get(one.name) if one.is_listed else None
        if module is not None and vars(module).get("__file__") == one.file:
            patches.later(_restorer(vars(module)))
        else:
            module = importlib.util.module_from_spec(one.spec())
            if not (one.file or one.folders is not None):
                module.__spec__ = None  # it was made by hand
            vars(module)["__builtins__"] = vars(sys.modules["builtins"])
            if one.is_listed:
                patches.set(sys.modules, one.name, module)
        made[key] = module
    return made


def _restorer(scope: dict[str, Any]) -> Callable[[], None]:
    before = dict(scope)

    def restore() -> None:
        scope.clear()
        scope.update(before)

    return restore


def values_of(modules: Modules) -> dict[str, tuple[Any, str, object]]:
    """By its path, what a cell may have changed since the import: its owner, its name and its value."""
    found: dict[str, tuple[Any, str, object]] = {}
    for path, (key, value) in globals_of(modules).items():
        name, is_class = path[len(key) + 1 :], issubclass(type(value), type)
        is_defined_here = (is_class or callable(value)) and _home(value) == key
        if is_defined_here and type(value) is type:
            plain = {one: part for one, part in vars(value).items() if not hasattr(type(part), "__get__")}
            found |= {f"{path}.{one}": (value, one, plain[one]) for one in plain if not one.startswith("__")}
        elif not (
            is_defined_here or name.startswith(("__", "@")) or issubclass(type(value), types.ModuleType)
        ):
            found[path] = (key, name, value)
    return found


def _home(definition: Any) -> object:
    is_definition = issubclass(type(definition), type | types.FunctionType)
    return definition.__module__ if is_definition else (own_dict(definition) or {}).get("__module__")


@rebuilder("python.restore_value")
def restore_value(owner: str | type, name: str, value: object) -> None:
    """`owner` is a class, or the name of a module."""
    found = sys.modules[owner] if isinstance(owner, str) else owner
    if (twin := vars(found).get(name, value)) is not value:
        clean_up.disown(twin)
    setattr(found, name, value)


@rebuilder("python.keep_only")
def keep_only(module: str, names: Collection[str]) -> None:
    """The import has brought back what a cell had deleted."""
    scope = vars(sys.modules[module])
    for name in scope.keys() - {*names}:
        if not (name.startswith("_") or type(scope[name]) is types.ModuleType):
            del scope[name]


def forget(names: Collection[str]) -> None:
    """In a host that they have left."""
    for name in names:
        sys.modules.pop(name, None)
        parent, _, child = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
