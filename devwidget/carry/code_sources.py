"""The source of a save's code. Bytecode runs under one minor version of Python; others compile this."""

import __future__

import ast
import contextlib
import dataclasses
import functools
import json
import linecache
import marshal
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
import xxhash
from msgspec import Struct

from ..core.errors import DeviceError
from ..frameworks.carrier import LOADING, rebuilder

_FUTURE = __future__.annotations.compiler_flag
_GENERATED = "<a dataclass's method>"
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_loaded_texts: dict[str, str] = {}
"""Those that a save has brought, whose files may be missing here or edited."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where one code object comes from."""

    name: str
    free_variables: tuple[str, ...]
    kind: Literal["text", "named tuple", "dataclass", "unknown"]
    file: str = ""
    text: int = 0
    line: int = 0
    rank: int = 0
    """Among those of that name which begin in that line, from the left."""
    flags: int = 0
    fields: tuple[str, ...] = ()


class Sources(Struct):
    texts: list[str]
    origins: dict[str, Origin]
    """By the checksum of the bytecode."""

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()


def gather(
    codes: Mapping[bytes, tuple[types.CodeType, str]], timed: Sequence[str], mask: Callable[[str], str]
) -> tuple[Sources, list[str]]:
    """And the variables with code that has none. `timed` are the texts that %%time has run, under no file."""
    sources, without = Sources([], {}), []
    for data, (code, variable) in codes.items():
        file = code.co_filename
        candidates = [
            _text_of(file),
            _loaded_texts.get(file, ""),
            *(timed if file.startswith("<timed") else ()),
        ]
        origin = sources.origins[_key(data)] = _origin(
            code, map(mask, filter(None, candidates)), sources.texts
        )
        without += [variable] if origin.kind == "unknown" else []
    return sources, list(dict.fromkeys(without))


def _key(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _origin(code: types.CodeType, candidates: Iterable[str], texts: list[str]) -> Origin:
    """A text counts only if it compiles to this very code: its file may have been edited since."""
    origin = functools.partial(Origin, code.co_name, code.co_freevars)
    file, line, flags = code.co_filename, code.co_firstlineno, code.co_flags & _FUTURE
    if file == "<string>" and code.co_qualname.startswith("__create_fn__."):
        return origin("dataclass")
    if file == "<string>" and code.co_names == ("_tuple_new",):
        return origin("named tuple", fields=code.co_varnames[1:])
    for text in candidates:
        for by_statement in (True, False):  # as IPython compiles a cell, and as Python does a file
            if code in (
                namesakes := _compiled(text, file, flags, by_statement).get((code.co_name, line), [])
            ):
                texts += [] if text in texts else [text]
                return origin("text", file, texts.index(text), line, namesakes.index(code), flags)
    return origin("unknown")


@functools.lru_cache(maxsize=1024)
def _compiled(text: str, file: str, flags: int, by_statement: bool) -> dict[tuple[str, int], list[Any]]:
    """Its code objects, by their name and first line."""
    found: dict[tuple[str, int], list[Any]] = {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        body = ast.parse(text).body
        for statements in ([one] for one in body) if by_statement else [body]:
            module = ast.Module(statements, [])
            whole = compile(module, file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            for code in _nested(whole):
                found.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return {key: sorted(codes, key=_start) for key, codes in found.items()}


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for inner in code.co_consts:
        if type(inner) is types.CodeType:
            yield inner
            yield from _nested(inner)


def _start(code: types.CodeType) -> tuple[int, int]:
    places = ((line, column) for line, _, column, _ in code.co_positions() if line and column)
    return min(places, default=(0, 0))


@rebuilder("python.code")
def load(data: bytes) -> Any:
    loading = LOADING.get()
    sources = loading.once("sources", lambda: msgspec.convert(json.loads(loading.code_sources()), Sources))
    origin = sources.origins[_key(data)]
    if origin.kind == "text":
        _loaded_texts[origin.file] = sources.texts[origin.text]
    if not loading.is_other_python:
        return marshal.loads(data)
    if origin.kind == "named tuple":
        fields = "".join(f"{name}, " for name in origin.fields)
        return next(
            _nested(compile(f"lambda _cls, {fields}: _tuple_new(_cls, ({fields}))", "<string>", "eval"))
        )
    if origin.kind == "dataclass":  # it only holds the place until `remake_generated`
        return (lambda: None).__code__.replace(co_filename=_GENERATED, co_freevars=origin.free_variables)
    if origin.kind == "text":
        compiled = _compiled(sources.texts[origin.text], origin.file, origin.flags, True)
        for code in compiled.get((origin.name, origin.line), [])[origin.rank :][:1]:
            if code.co_freevars == origin.free_variables:
                return code
    why = "does not compile the same under this one" if origin.kind == "text" else "has no source"
    raise DeviceError(f"the function {origin.name} was saved under another version of Python, and {why}")


def remake_generated(cls: Any) -> dict[str, Any]:
    """Under another Python, the methods that `dataclass` had written, and the options that it keeps."""
    stale = [name for name, value in vars(cls).items() if _is_generated(value)]
    if not stale:
        return {}
    body: dict[str, Any] = {"__annotations__": {}}
    for name, old in cls.__dataclass_fields__.items():
        if old._field_type.name != "_FIELD_CLASSVAR":
            is_init_only = old._field_type.name == "_FIELD_INITVAR"
            body["__annotations__"][name] = dataclasses.InitVar if is_init_only else object
            body[name] = dataclasses.field(**{one: getattr(old, one) for one in _FIELD_OPTIONS})
    body |= {"__post_init__": None} if hasattr(cls, "__post_init__") else {}
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    twin: Any = dataclasses.dataclass(**options)(
        type(cls.__name__, (), {**body, "__qualname__": cls.__qualname__})
    )
    methods = {name: vars(twin)[name] for name in stale}
    for cell in (cell for method in methods.values() for cell in method.__closure__ or ()):
        if cell.cell_contents is twin:
            cell.cell_contents = cls
    return {**methods, "__dataclass_params__": twin.__dataclass_params__}


def _is_generated(value: object) -> bool:
    inner = vars(value).get("__wrapped__", value) if type(value) is types.FunctionType else None
    return type(inner) is types.FunctionType and inner.__code__.co_filename == _GENERATED
