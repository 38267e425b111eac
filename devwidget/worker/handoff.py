"""Stopping a cell at a switch, and going on with it afterwards, perhaps in another process.

Both parts are run from the cell's whole text, so that line numbers and breakpoints stay true.
"""

import ast
import contextlib
import linecache
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..core.errors import DeviceError
from ..core.patches import Patches
from ..guard.cells import Cells


class Handoffs:
    def __init__(self, shell: Any, cells: Cells) -> None:
        self._shell, self._cells = shell, cells
        self._waiting: dict[str, Any] | None = None

    def request(self, words: Sequence[str], body: str | None = None) -> None:
        """Called by the magic. The cell's remaining statements are skipped here."""
        frame, cell = self._cells.top_level_caller(), self._cells.current
        statements = ast.parse("".join(linecache.getlines(frame.f_code.co_filename))).body if frame else []
        line = frame.f_lineno if frame else 0
        index = next(
            (i for i, one in enumerate(statements) if one.lineno <= line <= (one.end_lineno or 0)), None
        )
        if (
            cell is None
            or index is None
            or not isinstance(getattr(statements[index], "value", None), ast.Call)
        ):
            raise DeviceError(
                "A switch must be a top-level statement of a cell: it cannot be in a loop, a branch, "
                "a function or another magic, because that code lives in the process being replaced.\n"
                'To run code on several devices, use: devwidget.run(fn, on="cpu")'
            )
        place = self._cells.here()
        cell.abandoned = True
        self._waiting = {
            "words": list(words),
            "body": body,
            "resume": index + 1 if index + 1 < len(statements) else None,
            "place": asdict(place) if place else None,
        }

    def take(self) -> dict[str, Any] | None:
        waiting, self._waiting = self._waiting, None
        return waiting

    @contextlib.contextmanager
    def resuming(self, first_statement: int, number: int) -> Iterator[None]:
        """The next cell to run, with store_history off, goes on as cell `number` from that statement."""
        shell, skipper = self._shell, _SkipStatements(first_statement)
        count, patches, cache = shell.execution_count, Patches(), shell.compile.cache
        # Tracebacks name the cell by this number.
        patches.set(shell.compile, "cache", lambda code, _=0, **rest: cache(code, number, **rest))
        shell.execution_count += number - shell.displayhook.prompt_count
        shell.ast_transformers.insert(0, skipper)
        try:
            yield
        finally:
            patches.undo()
            shell.ast_transformers.remove(skipper)
            shell.execution_count = count


class _SkipStatements(ast.NodeTransformer):
    def __init__(self, count: int) -> None:
        self._count = count

    def visit(self, node: Any) -> Any:
        count, self._count = self._count, 0  # cells that this one runs stay whole
        if count:
            node.body = node.body[count:]
        return node
