"""The places in the user's code that call `hash`, whose value for a text depends on the process's seed."""

import ast
import contextlib
import functools
import linecache
import re
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .modules import sources
from .snapshot.format import Notes

CAN_GIVE_WAY = True  # see worker/giving_way.py

_OPENING = "Python's hash() of text differs from now on (zlib.crc32 never does), and is called in"
_SAMPLE = "devwidget"
_MENTION = re.compile(r"\bhash\b")
_RUN_CODE = ("time", "capture", "prun", "device")


def note(notes: Notes, shell: Any, modules: Iterable[types.ModuleType], told: Sequence[str]) -> None:
    """Give a snapshot's notes what its reader needs. `told` are the places that a summary has named."""
    scopes = [(shell.user_ns, "a cell", sources.notebooks_texts(shell))]
    for scope in map(vars, modules):
        scopes.append(
            (scope, str(scope.get("__name__")), ["".join(linecache.getlines(str(scope.get("__file__"))))])
        )
    places = (
        function or top_level
        for scope, top_level, texts in scopes
        if "hash" not in scope  # which would be the user's own
        for text in texts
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
    """Their names. An empty one stands for the top level."""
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
        ) if magic in _RUN_CODE:
            yield from (function or inner for inner in _hashing_functions(body))
    for child in ast.iter_child_nodes(node):
        yield from _search(child, function)
