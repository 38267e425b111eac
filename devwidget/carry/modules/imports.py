"""What the notebook has imported, and importing it in the next process."""

import contextlib
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import psutil

from ... import frameworks
from ...core import cache
from ...core.errors import DeviceError
from ...core.modules import IN_EVERY_WORKER, is_library, is_users, users_modules
from ...core.walk import ATOMS, own_dict
from ..api import LOADING, Call, rebuilder
from ..ownership import handles
from ..pickling import definitions
from . import compiled, own_modules
from .sources import Address, Code

_GLANCE_DEPTH, _MAX_GLANCED, _MAX_PARTS = 4, 2000, 50


def by_reference(
    codes: Sequence[Code], variables: Mapping[str, object], *, with_definitions: bool = False
) -> dict[str, Call]:
    """Return look-ups for the variables that are a library's own objects, such as `rcParams`."""
    return _by_reference(codes[0], variables, _patched(codes), with_definitions)


def by_reference_in(modules: own_modules.Modules, codes: Sequence[Code]) -> dict[str, Call]:
    """Do what `by_reference` does for the user's modules, by path. `codes` has the cells and each module."""
    patched = _patched(codes) if modules else set()
    return {
        f"{key}.{name}": call
        for (key, module), code in zip(modules.items(), codes[1:], strict=True)
        if not compiled.among({key: module})
        for name, call in _by_reference(code, vars(module), patched, False).items()
    }


def _patched(codes: Sequence[Code]) -> set[Address]:
    return {address for code in codes for address in code.assigned()}


def _by_reference(
    code: Code, variables: Mapping[str, object], patched: set[Address], with_definitions: bool
) -> dict[str, Call]:
    lookups = {}
    for name in variables.keys() & code.imported_names():
        value = variables[name]
        is_definition = issubclass(type(value), type | types.FunctionType | types.ModuleType)
        if type(value) not in ATOMS and (with_definitions or not is_definition):
            address = code.origin(name)
            if address and address not in patched:
                lookups[name] = Call(_same_attribute, type(value).__name__, address.module, *address.path)
    return lookups


@rebuilder("python.same_attribute")
def _same_attribute(kind: str, module: str, *names: str) -> object:
    value = definitions.attribute(module, *names)
    if type(value).__name__ != kind and not LOADING.get().is_other_python:
        raise DeviceError(f"it is {'.'.join((module, *names))}, which is no {kind} until code has made it so")
    return value


def forget_edited_modules() -> None:
    """Forget the user's modules whose files are newer than this process, as a worker may have loaded them."""
    started = psutil.Process().create_time() * 1e9
    files = {name: str(sys.modules[name].__file__) for name in users_modules()}
    own_modules.forget(
        [name for name, file in files.items() if file.endswith(".py") and cache.stamp(file) > started]
    )


def close_modules_files() -> None:
    """Close the user's modules' files in a host that the notebook has left.

    Should the notebook come back, a module that had open files is imported afresh.
    """
    for name in users_modules():
        held = handles.files_in(list(vars(sys.modules[name]).values()))
        if files := [file for file in held if not getattr(file, "closed", False)]:
            handles.close_files(files)
            own_modules.forget([name])


def libraries_in_use(
    codes: Sequence[Code], variables: Mapping[str, object], carried: Collection[str], noted: Iterable[str]
) -> list[str]:
    """Return the modules to import, in the order of their first import, which some libraries depend on.

    `noted` are the modules that a template may have imported already.
    """
    wanted = [*noted, *(module for code in codes for uses in code.uses for module in uses.imports)]
    wanted += frameworks.PRELOADABLE  # so that a cold start and a warm one have the same imported
    wanted += [value.__name__ for value in variables.values() if type(value) is types.ModuleType]
    wanted += worth_preloading(homes_of(variables))
    return [name for name in dict.fromkeys(wanted) if name not in carried and is_imported_again(name)]


def is_imported_again(name: str) -> bool:
    """Whether the next process gets one of this one's modules by an import. The user's go by value."""
    package = name.partition(".")[0]
    if name not in sys.modules or name == "__main__":
        return False
    if is_users(name):
        return own_modules.is_part_of_installation(package)
    return issubclass(type(sys.modules[name]), types.ModuleType) or name not in own_modules.replacements()


def homes_of(variables: Mapping[str, object]) -> list[str]:
    """Return the modules of the classes and functions near the top of the variables.

    A lazy package imports such modules unannounced.
    """
    level, definitions = list(itertools.islice(variables.values(), _MAX_GLANCED)), dict[int, Any]()
    for _ in range(_GLANCE_DEPTH):
        for value in level:
            definition = value if issubclass(type(value), type | types.FunctionType) else type(value)
            definitions[id(definition)] = definition
        level = list(itertools.islice(itertools.chain(*map(_first_parts, level)), _MAX_GLANCED))
    lines = (
        definition.__mro__ if isinstance(definition, type) else [definition]
        for definition in definitions.values()
    )
    return list(
        dict.fromkeys(str(getattr(ancestor, "__module__", "")) for line in lines for ancestor in line)
    )


def _first_parts(value: Any) -> list[object]:
    kind = type(value)
    if kind in (list, tuple):
        return list(value[:_MAX_PARTS])
    if issubclass(kind, type | types.ModuleType):
        return []
    table = value if issubclass(kind, dict) else own_dict(value)
    return [] if table is None else list(itertools.islice(dict.values(table), _MAX_PARTS))


def worth_preloading(modules: Iterable[str]) -> list[str]:
    """Return the installed libraries among some modules, without those that any worker has."""
    return [name for name in modules if name.partition(".")[0] not in IN_EVERY_WORKER and is_library(name)]


def packages_among(variables: Mapping[str, object]) -> set[str]:
    return {
        value.__name__.partition(".")[0] for value in variables.values() if type(value) is types.ModuleType
    }


def import_all(modules: Iterable[str], after_each: Callable[[str], object] = lambda _: None) -> None:
    for name in modules:
        with contextlib.suppress(Exception):  # a variable that needs it is named when it fails to load
            importlib.import_module(name)
        after_each(name)
