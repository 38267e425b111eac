"""Keeping secrets out of a save: out of the cells' text, and for a checkpoint out of the variables."""

import ast
import contextlib
import gc
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ...core import secret_values
from ...core.errors import DeviceError
from ...core.walk import is_plumbing, reachable
from .. import paths
from ..modules import changes, sources
from ..snapshot.writer import Snapshot

REASON = "a secret"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_PROMPT = re.compile(r"(?m)^\s*(\w+) *= *(?:\w+\.)?getpass\(")
_LONGEST_TOKEN = 500


class Secrets:
    """A notebook's secrets. A known one may be left out of the data, and a suspected one is only named."""

    def __init__(self, shell: Any, variables: Mapping[str, object], typed: Collection[str]) -> None:
        self._shell, self._variables, cells = shell, variables, sources.notebooks_texts(shell)
        texts = {name: text for name, text in variables.items() if type(text) is str}
        short = (text for text in texts.values() if len(text) < _LONGEST_TOKEN)
        self._known = secret_values.known(os.environ, typed, [*cells, *short])
        # A prompt may have been answered before devwidget was loaded.
        asked = {texts[name]: name for cell in cells for name in _PROMPT.findall(cell) if texts.get(name)}
        self._all = {**secret_values.suspected(os.environ, cells), **asked, **self._known}
        self.masked: dict[str, None] = {}
        """The labels of the secrets that `mask` has removed."""
        self._staying: dict[str, None] = {}

    def mask(self, source: str) -> str:
        """Return the source without secrets, except in its functions and classes, which must run."""
        if not any(value in source for value in self._all):
            return source
        lines = source.split("\n")
        try:
            nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, _DEFINITIONS)]
        except (SyntaxError, ValueError):
            nodes = []
        running = {number for node in nodes for number in _lines_of(node)}
        for number, line in enumerate(lines):
            for value, label in self._all.items():
                if value not in line or secret_values.masked(line, {value: label}) == line:
                    continue
                if number not in running:
                    lines[number] = secret_values.masked(lines[number], {value: label})
                    self.masked[label] = None
                elif not secret_values.is_plain(value):
                    self._staying[label] = None
        return "\n".join(lines)

    def without_any(self, text: str) -> str:
        """Return the text without secrets even in its functions, for uses that do not run it."""
        return secret_values.masked(text, self._all)

    def remaining(self, snapshot: Snapshot, setup_cells: Collection[str]) -> list[str]:
        """Return the labels of the secrets that the save still has."""
        # A plain word is in most data by chance, so it counts only as a variable's whole value.
        saved = [self._variables.get(name) for name in snapshot.manifest.variables]
        whole = {value for value in saved if type(value) is str}
        labels = [
            label
            for value, label in self._all.items()
            if value in whole
            or any(secret_values.masked(cell, {value: label}) != cell for cell in setup_cells)
            or (not secret_values.is_plain(value) and snapshot.has_text(value))
        ]
        return list(dict.fromkeys([*labels, *self._staying]))

    def variables(self) -> list[str]:
        """Return the variables whose whole value has a known secret."""
        return [name for name, value in self._variables.items() if self._has_secret(value)]

    def pieces(self, snapshot: Snapshot) -> list[str]:
        """Return the labels of the changes to libraries that have a known secret."""
        records = {
            entry.record
            for entry in snapshot.manifest.entries
            if entry.carrier and changes.has_piece(entry.name)
        }
        if not self._records_with_secrets(snapshot, records):
            return []
        captured = changes.CARRIER.capture(self._shell, self._variables).items()
        return [
            key.label
            for key, piece in captured
            if changes.has_piece(key.label) and any(map(self._has_secret, _with_parts(piece)))
        ]

    def _records_with_secrets(self, snapshot: Snapshot, among: Iterable[int]) -> set[int]:
        texts = [value.encode(errors="surrogatepass") for value in self._known]
        return {number for number in among if texts and snapshot.record_buffers[number].has_any(*texts)}

    def places(self, snapshot: Snapshot) -> list[paths.Place]:
        """Return the places in the snapshot's values that have a known secret and can be replaced."""
        records = self._records_with_secrets(snapshot, range(len(snapshot.record_buffers)))
        candidates: list[paths.Place] = []
        for entry in snapshot.manifest.entries:
            if entry.record in records and not entry.carrier:
                with contextlib.suppress(DeviceError):  # no path leads to it
                    start = paths.resolve(entry.name, self._variables)
                    wanted = set(map(id, filter(self._has_secret, _with_parts(start.value))))
                    candidates += paths.find([start], wanted) if wanted else ()
        whole = {id(self._variables[name]) for name in self.variables()}
        certain = []
        for place in candidates:
            # A password that is a word may also be in a vocabulary, which must stay whole.
            is_setting = place.step and isinstance(place.step.key, str)
            if secret_values.is_plain(place.value) and not (is_setting or id(place.value) in whole):
                self._staying[str(place)] = None
            elif place.holder and place.cuttable() is place:
                certain.append(place)
        return certain

    def _has_secret(self, text: object) -> bool:
        """Whether a text is a known secret or contains one, as a URL may. A long text counts as data."""
        if type(text) is not str or not self._known:
            return False
        return text in self._known or (
            len(text) < _LONGEST_TOKEN
            and any(value in text and not secret_values.is_plain(value) for value in self._known)
        )


def _lines_of(node: Any) -> Iterable[int]:
    """Return the line numbers of a definition with its decorators, counted from 0."""
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first - 1, node.end_lineno)


def _with_parts(value: object) -> Iterator[object]:
    """Yield the value and all that it holds, with the strings that a walk passes over."""
    yield value
    for holder in reachable(
        list(vars(value).values()) if isinstance(value, type) else value, skip=is_plumbing
    ):
        yield from gc.get_referents(holder)


@contextlib.contextmanager
def hidden(places: Iterable[paths.Place], variables: dict[str, Any]) -> Iterator[None]:
    """Put a placeholder in each of the places, for the time of this block."""
    restorers = []
    try:
        for place in places:
            restorers.append(paths.cut(place, REASON, variables))
        yield
    finally:
        try:
            _restore(restorers)
        except BaseException:  # a checkpoint may give way at any point, but only once
            _restore(restorers)
            raise


def _restore(restorers: list[Callable[[], object]]) -> None:
    for restore in reversed(restorers):
        restore()
