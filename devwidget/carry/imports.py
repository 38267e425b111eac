"""What the notebook has imported, and importing it in the next process."""

import ast
import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import psutil

from .. import frameworks
from ..core import cache
from ..core.modules import is_library, users_modules
from ..frameworks.carrier import rebuilder
from . import clean_up, handles


class Imported:
    """A library's own object, such as `rcParams`, of which a copy would be useless."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def __reduce__(self) -> Any:
        return _attribute, (self.module, self.name)


@rebuilder("python.attribute")
def _attribute(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


@functools.lru_cache(maxsize=4096)
def _statements(cell: str) -> list[tuple[str, str | None, str | None]]:
    """The module, imported name and variable of each import in a cell."""
    found: list[tuple[str, str | None, str | None]] = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(cell)) if "import" in cell else ():
            if isinstance(node, ast.Import):
                found += [(alias.name, None, None) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                found += [(node.module, alias.name, alias.asname or alias.name) for alias in node.names]
    return found


def by_reference(cells: Iterable[str], variables: Mapping[str, object]) -> dict[str, Imported]:
    found: dict[str, Imported] = {}
    for cell in cells:
        for module, name, variable in _statements(cell):
            if name and variable and variable in variables and is_library(module):
                value = variables[variable]
                is_own = getattr(sys.modules.get(module), "__dict__", {}).get(name, found) is value
                if is_own and not isinstance(value, type | types.FunctionType | types.ModuleType):
                    found[variable] = Imported(module, name)
    return found


def own_modules_state(cells: Iterable[str], variables: Mapping[str, object]) -> dict[str, object]:
    """Keep what was imported from the user's modules one with those modules, changes included."""
    pieces: dict[str, object] = {}
    for module, name, variable in {statement for cell in cells for statement in _statements(cell)}:
        home = sys.modules.get(module)
        if not (home and name and variable and variable in variables) or is_library(module):
            continue
        value = variables[variable]
        if vars(home).get(name, home) is not value or isinstance(
            value, types.FunctionType | types.ModuleType
        ):
            continue
        if not isinstance(value, type):
            pieces[f"the value of {module}.{name}"] = (module, {name: value})
        elif type(value) is type:
            plain = {key: one for key, one in vars(value).items() if type(one) in (int, float, str, bool)}
            public = {key: one for key, one in plain.items() if not key.startswith("_")}
            pieces[f"the attributes of {module}.{name}"] = (value, public)
    return pieces


def restore_in_module(owner: str | type, attributes: Mapping[str, object]) -> None:
    """`owner` is a class, or the name of a module."""
    found = sys.modules.get(owner) if isinstance(owner, str) else owner
    for name, value in attributes.items() if found else ():
        if (twin := vars(found).get(name, value)) is not value:
            clean_up.disown(twin)
        setattr(found, name, value)


def forget_edited_modules() -> None:
    """The user's modules whose files are newer than this process, which a worker may have loaded since."""
    started = psutil.Process().create_time() * 1e9
    for name in users_modules():
        file = str(sys.modules[name].__file__)
        if file.endswith(".py") and cache.stamp(file) > started:
            _forget(name)


def close_modules_files() -> None:
    """In a host that the notebook has left. Should it come back, such a module is imported afresh."""
    for name in users_modules():
        held = handles.files_in(list(vars(sys.modules[name]).values()))
        if files := [file for file in held if not getattr(file, "closed", False)]:
            handles.close_files(files)
            _forget(name)


def _forget(module: str) -> None:
    del sys.modules[module]
    parent, _, child = module.rpartition(".")
    getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)


def modules_in_use(cells: Iterable[str], variables: Mapping[str, object]) -> list[str]:
    """In the order of their first import, which some libraries depend on."""
    wanted = [module for cell in cells for module, _, _ in _statements(cell)]
    wanted += frameworks.PRELOADABLE  # so that a cold start and a warm one have the same imported
    packages = [value.__name__ for value in variables.values() if type(value) is types.ModuleType]
    # `import a.b` in a script that %run has run binds only `a`.
    own = {name for name in packages if not is_library(name)}
    wanted += [*packages, *(name for name in list(sys.modules) if name.partition(".")[0] in own)]
    return [name for name in dict.fromkeys(wanted) if name in sys.modules and name != "__main__"]


def import_all(modules: Iterable[str]) -> None:
    for name in modules:
        with contextlib.suppress(Exception):  # a variable that needs it is named when it fails to load
            importlib.import_module(name)
