"""Reducers for what finished work leaves: regex matches, spent generators, ended commands, folder entries."""

import inspect
import os
import re
from typing import Any

from ...carry.api import LOADING, Alive, Packing, Reducer, rebuilder
from ...carry.reducer_helpers import by_attributes
from ...core.errors import DeviceError


def _reduce_match(match: re.Match[Any], packing: Packing) -> Any:
    return _match, (match.re, match.string, match.pos, match.endpos, match.regs)


@rebuilder("io.match")
def _match(pattern: re.Pattern[Any], text: Any, start: int, end: int, spans: Any) -> re.Match[Any]:
    """Find a match again. The matches in one text share one search, which goes only as far as they do."""
    if spans[0] == (start, end) and (whole := pattern.fullmatch(text, start, end)) and whole.regs == spans:
        return whole
    seen, search, _ = LOADING.get().once(
        ("matches", pattern, id(text), start, end),
        lambda: (dict[Any, re.Match[Any]](), pattern.finditer(text, start, end), text),
    )
    while spans not in seen:
        if (match := next(search, None)) is None:
            raise DeviceError("it holds a match whose text has changed since")
        seen[match.regs] = match
    return seen[spans]


def _reduce_generator(generator: Any, packing: Packing) -> Any:
    if generator.gi_frame is not None:
        raise Alive("generator")
    return _exhausted, (generator.__name__, generator.__qualname__)


@rebuilder("io.exhausted")
def _exhausted(name: str, qualified_name: str) -> Any:
    generator: Any = (number for number in range(0))
    generator.close()
    generator.__name__, generator.__qualname__ = name, qualified_name
    return generator


def _reduce_context_manager(manager: Any, packing: Packing) -> Any:
    """Reduce a context manager that is not entered, such as a decorator. It makes its generator again."""
    if not inspect.isgeneratorfunction(vars(manager).get("func")):
        return NotImplemented
    packing.after_load(type(manager).__init__, manager, manager.func, manager.args, manager.kwds)
    return by_attributes(manager, gen=None)


def _reduce_command(process: Any, packing: Packing) -> Any:
    if process.poll() is None:
        raise Alive("process")
    return by_attributes(process, _handle=None)  # in another process, its number would close something else


def _reduce_entry(entry: os.DirEntry[Any], packing: Packing) -> Any:
    folder = os.path.dirname(entry.path)
    if not folder or not os.path.lexists(entry.path):  # only listing its folder can make one
        raise Alive("folder entry")
    return _entry, (folder, entry.name)


@rebuilder("io.entry")
def _entry(folder: Any, name: Any) -> Any:
    entries = LOADING.get().once(
        ("folder", folder), lambda: {entry.name: entry for entry in os.scandir(folder)}
    )
    if name not in entries:
        raise DeviceError(f"it holds an entry for {os.path.join(folder, name)}, which does not exist there")
    return entries[name]


REDUCERS: dict[str, Reducer] = {
    "re.Match": _reduce_match,
    "builtins.generator": _reduce_generator,
    "contextlib._GeneratorContextManager": _reduce_context_manager,
    "subprocess.Popen": _reduce_command,
    f"{os.name}.DirEntry": _reduce_entry,
}
