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
    """What some code imports, assigns and calls, as far as its text shows."""

    imports: list[str] = field(default_factory=list)
    listed_modules: list[str] = field(default_factory=list)
    """The names that the code puts in `sys.modules`."""
    scripts: list[str] = field(default_factory=list)
    star_imports: list[str] = field(default_factory=list)
    imported_as: dict[str, Dotted] = field(default_factory=dict)
    """For each name that an import binds, the module and then the name in it."""
    aliases: dict[str, Dotted] = field(default_factory=dict)
    """The names that are bound to a dotted name, as by `table = library.TABLE`."""
    assigned: list[Dotted] = field(default_factory=list)
    for_effect: list[Dotted] = field(default_factory=list)
    """The calls whose result is not used."""
    given_values: list[Dotted] = field(default_factory=list)
    """The calls for effect that have arguments, with their keywords, and the tables whose items are set."""

    def add(self, other: "Uses") -> None:
        for name, ours in vars(self).items():
            theirs = getattr(other, name)
            setattr(self, name, list(dict.fromkeys(ours + theirs)) if type(ours) is list else ours | theirs)


EARLIER_CELLS = Uses()
"""The uses in other kernels' cells, whose work a save has brought. Their patches count here too."""


@functools.lru_cache(maxsize=4096)
def uses(text: str) -> Uses:
    collected = Uses()
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in _nodes(text):
            _note_imports(node, collected)
            _note_changes(node, collected, text)
    return collected


def _nodes(text: str) -> Iterator[ast.AST]:
    """Yield the syntax nodes of a text, and of the code in it that a magic such as %%time runs."""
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


def _note_imports(node: ast.AST, collected: Uses) -> None:
    match node:
        case ast.Import(names):
            for alias in names:
                collected.imports.append(alias.name)
                package = alias.name.partition(".")[0]
                collected.imported_as[alias.asname or package] = (alias.name if alias.asname else package,)
        case ast.ImportFrom(str(module), names, 0):
            collected.imports += [module, *(f"{module}.{alias.name}" for alias in names)]
            collected.star_imports += [module for alias in names if alias.name == "*"]
            collected.imported_as |= {alias.asname or alias.name: (module, alias.name) for alias in names}
        case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("pylab"), *_]):
            collected.star_imports += _PYLAB
        case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("run"), ast.Constant(str(line))]):
            collected.scripts += [word for word in line.split() if word.endswith(".py")][:1]
        case ast.Assign([ast.Name(name)], ast.Attribute() as value) if dotted := _dotted(value):
            collected.aliases[name] = dotted


def _note_changes(node: ast.AST, collected: Uses, text: str) -> None:
    match node:
        case ast.Attribute(ctx=ast.Store()):
            collected.assigned.append(_dotted(node))
        case ast.Subscript(ast.Attribute(attr="modules"), ast.Constant(str(name)), ast.Store()):
            collected.listed_modules.append(name)
        case ast.Subscript(table, ctx=ast.Store() | ast.Del()):
            collected.given_values.append(_table(table))
        case ast.Expr(ast.Call(function, arguments, keywords)) if called := _dotted(function):
            collected.for_effect.append(called)
            if arguments or keywords:
                collected.given_values.append(
                    (*called, *(keyword.arg for keyword in keywords if keyword.arg))
                )
        case ast.Call(ast.Name("setattr") | ast.Attribute(attr="object" | "setattr"), [owner, name, *_]):
            # A name that is computed is likely to be among the strings around it.
            names = [name.value] if isinstance(name, ast.Constant) else re.findall(r"""['"](\w+)['"]""", text)
            collected.assigned += [(*_dotted(owner), str(attribute)) for attribute in names if _dotted(owner)]
        case ast.Call(ast.Name("patch") | ast.Attribute(attr="patch"), [ast.Constant(str(target)), *_]):
            collected.assigned.append(tuple(target.split(".")))
            collected.imported_as.setdefault(collected.assigned[-1][0], collected.assigned[-1][:1])


def _table(node: ast.AST) -> Dotted:
    return _table(node.value) if isinstance(node, ast.Subscript) else _dotted(node)


def _dotted(node: ast.AST) -> Dotted:
    """Return the names in `a.b.c`, or an empty tuple for any other expression."""
    if isinstance(node, ast.Attribute) and (holder := _dotted(node.value)):
        return (*holder, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


class Address(NamedTuple):
    """Where something is kept in a library, so that any process can find it."""

    module: str
    path: tuple[Any, ...] = ()
    """The steps from the module, each an attribute's name or a tuple with a table's key."""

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
        """Return the value at this address, or MISSING, without running any code such as a lazy import."""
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
    """Return the address of a library's module, class or function, or None."""
    if issubclass(type(definition), types.ModuleType):
        address = Address(str(vars(definition).get("__name__")))
    elif issubclass(type(definition), type | types.FunctionType):
        address = Address(str(definition.__module__), tuple(definition.__qualname__.split(".")))
    else:
        return None
    return address if is_library(address.module) and address.value() is definition else None


def _stands_at(value: object, address: Address) -> bool:
    """Whether a value is at an address, or is a module since replaced there, as transformers does."""
    is_former_module = isinstance(value, types.ModuleType) and vars(value).get("__name__") == address.module
    return address.value() is value or (is_former_module and not address.path)


class Code:
    """Texts that run with the same globals."""

    def __init__(self, texts: Iterable[str], scope: Mapping[str, object], *earlier: Uses) -> None:
        self.texts, self.scope = list(texts), scope
        self.uses = [*earlier, *map(uses, self.texts)]
        self._imported_as = {
            name: way for text_uses in self.uses for name, way in text_uses.imported_as.items()
        }
        self._aliases = {name: way for text_uses in self.uses for name, way in text_uses.aliases.items()}
        self._star_imports = [
            name for text_uses in self.uses for name in text_uses.star_imports if is_library(name)
        ]

    def imported_names(self) -> set[str]:
        starred = (name for module in self._star_imports for name in vars(sys.modules.get(module, sys)))
        return {*self._imported_as, *self._aliases, *starred}

    def assigned(self) -> Iterator[Address]:
        """Yield the places in libraries that the code assigns to."""
        for dotted in dict.fromkeys(
            dotted for text_uses in self.uses for dotted in text_uses.assigned if dotted
        ):
            if address := self._follow(self.origin(dotted[0]), dotted[1:]):
                yield address

    def origin(self, name: str, *, through_alias: bool = True) -> Address | None:
        """Return where a name's value is from.

        A name that is not in the scope may be a function's own import.
        """
        value = self.scope.get(name, MISSING)
        candidates = [Address(module, (name,)) for module in reversed(self._star_imports)]
        if (way := self._imported_as.get(name)) and is_library(way[0]):
            candidates.insert(0, Address(way[0], way[1:]))
        if through_alias and (way := self._aliases.get(name)):
            candidates += filter(None, [self._follow(self.origin(way[0], through_alias=False), way[1:])])
        present = (candidate for candidate in candidates if candidate.value() is not MISSING)
        address = next(
            (candidate for candidate in present if value is MISSING or _stands_at(value, candidate)), None
        )
        return address_of(address.value() if address else value) or address

    @staticmethod
    def _follow(address: Address | None, names: Dotted) -> Address | None:
        for name in names:
            if address is None or address.value() is MISSING:
                return None
            holder = address_of(address.value()) or address
            address, submodule = holder.inside(name), f"{holder.module}.{name}"
            # A package's new module lacks the submodules that were imported before it.
            if address.value() is MISSING and not holder.path and submodule in sys.modules:
                address = Address(submodule, ())
        return address


def of_notebook(shell: Any, modules: Iterable[types.ModuleType]) -> list[Code]:
    """Return the code of the cells, which is empty in a script, and then that of each module."""
    files = [Code([_text(str(scope.get("__file__")))], scope) for scope in map(vars, modules)]
    return [Code(notebooks_texts(shell), shell.user_ns, EARLIER_CELLS) if shell else Code((), {}), *files]


def notebooks_texts(shell: Any) -> list[str]:
    """Return the texts of the cells, and of the scripts that they have run."""
    cells = list(shell.history_manager.input_hist_parsed)
    return [*cells, *(_text(os.path.abspath(file)) for cell in cells for file in uses(cell).scripts)]


def imported_packages(codes: Iterable[Code]) -> set[str]:
    return {name.partition(".")[0] for code in codes for text_uses in code.uses for name in text_uses.imports}


def names_by_package(codes: Iterable[Code], pick: Callable[[Uses], list[Dotted]]) -> dict[str, str]:
    """Return for each library the names, in lower case, by which a list of `Uses` reaches into it."""
    by_package: dict[str, str] = {}
    for code in codes:
        for first, *rest in {dotted for text_uses in code.uses for dotted in pick(text_uses) if dotted}:
            if origin := code.origin(first):
                names = " ".join([*origin.path, *rest]).lower()
                by_package[origin.package] = f"{by_package.get(origin.package, '')} {names}"
    return by_package


def is_written_for_xla(codes: Iterable[Code]) -> bool:
    return frameworks.ends_steps(names_by_package(codes, lambda text_uses: text_uses.for_effect))


@functools.cache
def asks_for_pid(module: str) -> bool:
    return "getpid" in _text(str(stored(sys.modules.get(module), "__file__")))


def only_imports(shell: Any) -> bool:
    """Whether the cells have done nothing but import, up to the line that loads devwidget."""
    before = "\n".join(shell.history_manager.input_hist_parsed).rpartition("devwidget")
    code = before[0].rpartition("\n")[0] if before[1] and "devwidget" not in before[0] else "".join(before)
    with contextlib.suppress(SyntaxError, ValueError):
        return all(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(code).body)
    return False


def _text(file: str) -> str:
    return "".join(linecache.getlines(file))
