"""The places in the user's code that call `hash`, whose value for a text depends on the process's seed."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

from ..modules.sources import Code
from ..snapshot.format import Notes

CAN_GIVE_WAY = True  # see worker/giving_way.py

_OPENING = "Python's hash() of text differs from now on (zlib.crc32 never does), and is called in"
_SAMPLE = "devwidget"
_MENTION = re.compile(r"\bhash\b")
_KEEP_RESULTS = ("time", "capture", "prun", "device")  # the magics that run code, but for %timeit


def note(notes: Notes, codes: Sequence[Code], told: Sequence[str]) -> None:
    """Note in a snapshot where `hash` is called. `told` are the places that a summary has named already."""
    cells = codes[0]
    places = (
        function or ("a cell" if code is cells else str(code.scope.get("__name__")))
        for code in codes
        if "hash" not in code.scope  # which would be the user's own
        for text in code.texts
        for function in _hashing_functions(text)
    )
    notes.hash_of_text, notes.hashing_told = hash(_SAMPLE), list(told)
    notes.hashing = [place for place in dict.fromkeys(places) if place not in told]


def remarks(notes: Notes) -> dict[str, list[str]]:
    return {_OPENING: notes.hashing} if notes.hashing and notes.hash_of_text != hash(_SAMPLE) else {}


def told_on_arrival(notes: Notes) -> list[str]:
    return [*notes.hashing_told, *remarks(notes).get(_OPENING, ())]


@functools.lru_cache(maxsize=4096)
def _hashing_functions(text: str) -> tuple[str, ...]:
    """Return the names of a text's functions that call `hash`. An empty name is the top level."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return tuple(_search(ast.parse(text), "")) if _MENTION.search(text) else ()
    return ()


def _search(node: ast.AST, function: str) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name="__hash__"):
            return  # sets and dicts are built anew, with the new hashes
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            function = function or name
        case ast.Call(ast.Name("hash"), [ast.Constant(int() | float())]):
            return
        case (
            ast.Call(ast.Name("hash"))
            | ast.Call(ast.Name("map") | ast.Attribute(attr="map" | "apply"), [ast.Name("hash"), *_])
            | ast.keyword("key", ast.Name("hash"))
        ):
            yield function
        case ast.Call(
            ast.Attribute(attr="run_cell_magic" | "run_line_magic"),
            [ast.Constant(magic), *_, ast.Constant(str(body))],
        ) if magic in _KEEP_RESULTS:
            yield from (function or inner for inner in _hashing_functions(body))
    for child in ast.iter_child_nodes(node):
        yield from _search(child, function)
