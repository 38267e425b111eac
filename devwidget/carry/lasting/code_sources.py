"""The source of a save's code. Bytecode runs under one minor version of Python; others compile this."""

import __future__

import ast
import contextlib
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

from ...core.errors import DeviceError
from ..api import LOADING, rebuilder
from ..pickling import generated_code

_FUTURE = __future__.annotations.compiler_flag
_loaded_texts: dict[str, str] = {}
"""By file, the source texts that a save has brought, since the file may be missing here or edited."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where one code object comes from."""

    name: str
    free_variables: tuple[str, ...]
    kind: Literal["text", "generated", "unknown"]
    file: str = ""
    text: int = 0
    line: int = 0
    rank: int = 0
    """The position from the left among the code objects of that name which begin in that line."""
    flags: int = 0
    statement: tuple[int, int] | None = None
    """The lines of the top-level statement. The rest of the text may have syntax that a Python lacks."""


class Sources(Struct):
    texts: list[str]
    origins: dict[str, Origin]
    """Each code object's origin, by the checksum of its bytecode."""

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()


def gather(
    codes: Mapping[bytes, tuple[types.CodeType, str]], timed: Sequence[str], mask: Callable[[str], str]
) -> tuple[Sources, list[str]]:
    """Return the sources of some code objects, and the variables with code that has no source.

    `timed` are the texts that %%time has run, under no file.
    """
    sources, sourceless = Sources([], {}), []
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
        sourceless += [variable] if origin.kind == "unknown" else []
    return sources, list(dict.fromkeys(sourceless))


def _key(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _origin(code: types.CodeType, candidates: Iterable[str], texts: list[str]) -> Origin:
    """Find the text that compiles to this very code. A file may have been edited since, so each is tried."""
    origin = functools.partial(Origin, code.co_name, code.co_freevars)
    file, line, flags = code.co_filename, code.co_firstlineno, code.co_flags & _FUTURE
    if generated_code.is_generated(code):
        return origin("generated")
    for text in candidates:
        for by_statement in (True, False):  # as IPython compiles a cell, and as Python does a file
            if code in (
                namesakes := _compiled(text, file, flags, by_statement).get((code.co_name, line), [])
            ):
                texts += [] if text in texts else [text]
                place = (texts.index(text), line, namesakes.index(code))
                return origin("text", file, *place, flags, _statement_at(text, line))
    return origin("unknown")


def _statement_at(text: str, line: int) -> tuple[int, int] | None:
    spans = [(first, last) for first, last in _statements(text) if first <= line <= last]
    return spans[0] if len(spans) == 1 else None


@functools.lru_cache(maxsize=1024)
def _statements(text: str) -> list[tuple[int, int]]:
    """Return the first and last line of each top-level statement, with its decorators."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(text).body
    starts = (min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) for node in body)
    return [(start, node.end_lineno or start) for start, node in zip(starts, body, strict=True)]


def _only(statement: tuple[int, int], text: str) -> str:
    """Return one statement of a text, at its own line numbers."""
    first, last = statement
    return "\n" * (first - 1) + "\n".join(text.split("\n")[first - 1 : last])


@functools.lru_cache(maxsize=1024)
def _compiled(text: str, file: str, flags: int, by_statement: bool) -> dict[tuple[str, int], list[Any]]:
    """Return a text's code objects, by their name and first line."""
    by_place: dict[tuple[str, int], list[Any]] = {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        body = ast.parse(text).body
        for statements in ([statement] for statement in body) if by_statement else [body]:
            module = ast.Module(statements, [])
            whole = compile(module, file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            for code in _nested(whole):
                by_place.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return {key: sorted(codes, key=_start) for key, codes in by_place.items()}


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
    if origin.kind == "generated" or origin.name == "_proto_hook":  # which earlier saves have as text
        return generated_code.stand_in(origin.free_variables)
    if origin.kind == "text":
        text = sources.texts[origin.text]
        compiled = _compiled(text, origin.file, origin.flags, True)
        if not compiled and origin.statement:
            compiled = _compiled(_only(origin.statement, text), origin.file, origin.flags, True)
        for code in compiled.get((origin.name, origin.line), [])[origin.rank :][:1]:
            if code.co_freevars == origin.free_variables:
                return code
    why = "does not compile the same under this one" if origin.kind == "text" else "has no source"
    raise DeviceError(f"the function {origin.name} was saved under another version of Python, and {why}")
