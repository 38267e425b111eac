"""What the user's code says about libraries: the cells' text, and the files of the user's modules."""

import ast
import contextlib
import functools
import linecache
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ... import frameworks
from ...core.modules import is_library
from ...core.walk import attributes

Dotted = tuple[str, ...]
_RUNS_CODE = ("time", "timeit", "capture", "prun", "device")
_LEAVES = frozenset({ast.Name, ast.Load, ast.Store, ast.Constant})  # most nodes, and of no interest alone
_PYLAB = ("numpy", "matplotlib.pylab", "IPython.core.pylabtools")
MISSING: Any = object()


@dataclass
class Uses:
    imports: list[str] = field(default_factory=list)
    listed_modules: list[str] = field(default_factory=list)
    """The names that it puts in `sys.modules`."""
    scripts: list[str] = field(default_factory=list)
    star_imports: list[str] = field(default_factory=list)
    imported_as: dict[str, Dotted] = field(default_factory=dict)
    """For each name that an import binds, the module and then the name in it."""
    aliases: dict[str, Dotted] = field(default_factory=dict)
    """As from `table = library.TABLE`."""
    assigned: list[Dotted] = field(default_factory=list)
    for_effect: list[Dotted] = field(default_factory=list)
    """The calls whose result is not used."""
    given_values: list[Dotted] = field(default_factory=list)
    """Those of them that have arguments, with their keywords, and the tables whose items it changes."""

    def add(self, other: "Uses") -> None:
        for name, own in vars(self).items():
            theirs = getattr(other, name)
            setattr(self, name, list(dict.fromkeys(own + theirs)) if type(own) is list else own | theirs)


EARLIER_CELLS = Uses()
"""Those of other kernels, whose work a save has brought. Without them, their patches would be overlooked."""


@functools.lru_cache(maxsize=4096)
def uses(text: str) -> Uses:
    found = Uses()
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in _nodes(text):
            _note_imports(node, found)
            _note_changes(node, found, text)
    return found


def _nodes(text: str) -> Iterator[ast.AST]:
    """Also of the code that a magic such as %%time runs."""
    for node in ast.walk(ast.parse(text)):
        if type(node) in _LEAVES:
            continue
        yield node
        match node:
            case ast.Call(
                ast.Attribute(attr="run_cell_magic" | "run_line_magic"),
                [ast.Constant(name), *_, ast.Constant(str(body))],
            ):
                with contextlib.suppress(SyntaxError):
                    if name in _RUNS_CODE:
                        yield from _nodes(
                            sys.modules["IPython.core.inputtransformer2"]
                            .TransformerManager()
                            .transform_cell(body)
                        )


def _note_imports(node: ast.AST, found: Uses) -> None:
    match node:
        case ast.Import(names):
            for one in names:
                found.imports.append(one.name)
                package = one.name.partition(".")[0]
                found.imported_as[one.asname or package] = (one.name if one.asname else package,)
        case ast.ImportFrom(str(module), names, 0):
            found.imports += [module, *(f"{module}.{one.name}" for one in names)]
            found.star_imports += [module for one in names if one.name == "*"]
            found.imported_as |= {one.asname or one.name: (module, one.name) for one in names}
        case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("pylab"), *_]):
            found.star_imports += _PYLAB
        case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("run"), ast.Constant(str(line))]):
            found.scripts += [word for word in line.split() if word.endswith(".py")][:1]
        case ast.Assign([ast.Name(name)], ast.Attribute() as value) if dotted := _dotted(value):
            found.aliases[name] = dotted


def _note_changes(node: ast.AST, found: Uses, text: str) -> None:
    match node:
        case ast.Attribute(ctx=ast.Store()):
            found.assigned.append(_dotted(node))
        case ast.Subscript(ast.Attribute(attr="modules"), ast.Constant(str(name)), ast.Store()):
            found.listed_modules.append(name)
        case ast.Subscript(table, ctx=ast.Store() | ast.Del()):
            found.given_values.append(_table(table))
        case ast.Expr(ast.Call(function, arguments, keywords)) if called := _dotted(function):
            found.for_effect.append(called)
            if arguments or keywords:
                found.given_values.append((*called, *(one.arg for one in keywords if one.arg)))
        case ast.Call(ast.Name("setattr") | ast.Attribute(attr="object" | "setattr"), [owner, name, *_]):
            # A name that is computed is likely to be among the strings around it.
            names = [name.value] if isinstance(name, ast.Constant) else re.findall(r"""['"](\w+)['"]""", text)
            found.assigned += [(*_dotted(owner), str(one)) for one in names if _dotted(owner)]
        case ast.Call(ast.Name("patch") | ast.Attribute(attr="patch"), [ast.Constant(str(target)), *_]):
            found.assigned.append(tuple(target.split(".")))
            found.imported_as.setdefault(found.assigned[-1][0], found.assigned[-1][:1])


def _table(node: ast.AST) -> Dotted:
    return _table(node.value) if isinstance(node, ast.Subscript) else _dotted(node)


def _dotted(node: ast.AST) -> Dotted:
    """Empty for anything but `a.b.c`."""
    if isinstance(node, ast.Attribute) and (holder := _dotted(node.value)):
        return (*holder, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


class Address(NamedTuple):
    """Where something is kept in a library, so that any process can find it."""

    module: str
    path: tuple[Any, ...] = ()
    """Each step is an attribute's name, or a tuple with a table's key."""

    def __str__(self) -> str:
        return self.module + "".join(f".{step}" if type(step) is str else str([*step]) for step in self.path)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def holder(self) -> "Address":
        return Address(self.module, self.path[:-1])

    def inside(self, step: object) -> "Address":
        return Address(self.module, (*self.path, step))

    def value(self) -> Any:
        """Without running any code, such as a lazy import."""
        return functools.reduce(stored, self.path, sys.modules.get(self.module, MISSING))


def stored(owner: Any, name: Any) -> Any:
    if type(name) is tuple:
        return dict.get(owner, name[0], MISSING) if issubclass(type(owner), dict) else MISSING
    is_class = issubclass(type(owner), type)
    for holder in owner.__mro__ if is_class else (owner, *type(owner).__mro__):
        scope = vars(holder) if issubclass(type(holder), type | types.ModuleType) else attributes(holder)
        if name in scope:
            return scope[name]
    return MISSING


def address_of(definition: Any) -> Address | None:
    """Of a library's module, class or function."""
    if issubclass(type(definition), types.ModuleType):
        found = Address(str(vars(definition).get("__name__")))
    elif issubclass(type(definition), type | types.FunctionType):
        found = Address(str(definition.__module__), tuple(definition.__qualname__.split(".")))
    else:
        return None
    return found if is_library(found.module) and found.value() is definition else None


def _stands_at(value: object, address: Address) -> bool:
    """A package may since have put a new module in its own place, as transformers does for each model."""
    is_former_module = isinstance(value, types.ModuleType) and vars(value).get("__name__") == address.module
    return address.value() is value or (is_former_module and not address.path)


class Code:
    """Texts that run with the same globals."""

    def __init__(self, texts: Iterable[str], scope: Mapping[str, object], *earlier: Uses) -> None:
        self.texts, self.scope = list(texts), scope
        self.uses = [*earlier, *map(uses, self.texts)]
        self._imported_as = {name: way for one in self.uses for name, way in one.imported_as.items()}
        self._aliases = {name: way for one in self.uses for name, way in one.aliases.items()}
        self._star_imports = [name for one in self.uses for name in one.star_imports if is_library(name)]

    def imported_names(self) -> set[str]:
        starred = (name for module in self._star_imports for name in vars(sys.modules.get(module, sys)))
        return {*self._imported_as, *self._aliases, *starred}

    def assigned(self) -> Iterator[Address]:
        """The places in libraries that it assigns to."""
        for dotted in dict.fromkeys(dotted for one in self.uses for dotted in one.assigned if dotted):
            if found := self._follow(self.origin(dotted[0]), dotted[1:]):
                yield found

    def origin(self, name: str, *, through_alias: bool = True) -> Address | None:
        """Where a name's value is from. One that is not in the scope may be a function's own import."""
        value = self.scope.get(name, MISSING)
        candidates = [Address(module, (name,)) for module in reversed(self._star_imports)]
        if (way := self._imported_as.get(name)) and is_library(way[0]):
            candidates.insert(0, Address(way[0], way[1:]))
        if through_alias and (way := self._aliases.get(name)):
            candidates += filter(None, [self._follow(self.origin(way[0], through_alias=False), way[1:])])
        present = (one for one in candidates if one.value() is not MISSING)
        found = next((one for one in present if value is MISSING or _stands_at(value, one)), None)
        return address_of(found.value() if found else value) or found

    @staticmethod
    def _follow(found: Address | None, names: Dotted) -> Address | None:
        for name in names:
            if found is None or found.value() is MISSING:
                return None
            holder = address_of(found.value()) or found
            found, submodule = holder.inside(name), f"{holder.module}.{name}"
            # A package's new module lacks the submodules that were imported before it.
            if found.value() is MISSING and not holder.path and submodule in sys.modules:
                found = Address(submodule, ())
        return found


def of_notebook(shell: Any, modules: Iterable[types.ModuleType]) -> list[Code]:
    """The cells come first. A script has none."""
    files = [Code([_text(str(scope.get("__file__")))], scope) for scope in map(vars, modules)]
    return [Code(notebooks_texts(shell), shell.user_ns, EARLIER_CELLS) if shell else Code((), {}), *files]


def notebooks_texts(shell: Any) -> list[str]:
    """The cells, and the scripts that they have run."""
    cells = list(shell.history_manager.input_hist_parsed)
    return [*cells, *(_text(os.path.abspath(file)) for cell in cells for file in uses(cell).scripts)]


def imported_packages(codes: Iterable[Code]) -> set[str]:
    return {name.partition(".")[0] for code in codes for one in code.uses for name in one.imports}


def names_by_package(codes: Iterable[Code], pick: Callable[[Uses], list[Dotted]]) -> dict[str, str]:
    """For each library, the names by which one of the lists of `Uses` reaches into it, in lower case."""
    found: dict[str, str] = {}
    for code in codes:
        for first, *rest in {dotted for one in code.uses for dotted in pick(one) if dotted}:
            if origin := code.origin(first):
                names = " ".join([*origin.path, *rest]).lower()
                found[origin.package] = f"{found.get(origin.package, '')} {names}"
    return found


def is_written_for_xla(codes: Iterable[Code]) -> bool:
    return frameworks.ends_steps(names_by_package(codes, lambda found: found.for_effect))


@functools.cache
def asks_for_pid(module: str) -> bool:
    return "getpid" in _text(str(stored(sys.modules.get(module), "__file__")))


def only_imports(shell: Any) -> bool:
    """Whether the cells have done nothing else, up to the line that loads devwidget."""
    before = "\n".join(shell.history_manager.input_hist_parsed).rpartition("devwidget")
    code = before[0].rpartition("\n")[0] if before[1] and "devwidget" not in before[0] else "".join(before)
    with contextlib.suppress(SyntaxError, ValueError):
        return all(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(code).body)
    return False


def _text(file: str) -> str:
    return "".join(linecache.getlines(file))
