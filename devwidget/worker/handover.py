"""Stopping a cell at a switch, and going on with it afterwards, perhaps in another process.

Both parts are run from the cell's whole text, so that line numbers and breakpoints stay true.
"""

import ast
import contextlib
import itertools
import linecache
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from msgspec import Struct

from ..core.errors import DeviceError
from ..core.patches import Patches
from ..core.status import Place
from ..guard.cells import Cells
from ..selection.commands import Command, StorageCommand

_MISPLACED = (
    "A switch must be a top-level statement of a cell, or the last action of a top-level if or try. "
    "It cannot be in a loop, a function or another magic, whose code lives in the process being replaced.\n"
    'To run code on several devices, use: devwidget.run(fn, on="cpu")'
)
_MISPLACED_STORAGE_COMMAND = (
    "This command must be a top-level statement of a cell, or the last action of a top-level if or try. "
    "A running loop or function cannot be saved, so put it after that."
)


class Resume(Struct, frozen=True):
    """Go on after the statement at this position. Line 0 stands before the first."""

    line: int = 0
    column: int | None = 0
    is_captured: bool = False
    """Whether the position is in the body of %%capture."""
    error: str | None = None
    """The error of a failed switch, which the statement then raises."""


class Handover(Struct, frozen=True):
    """A command that a cell leaves to the host. A worker sends it in the metadata of the cell's reply."""

    command: Command
    resume: Resume
    has_more: bool
    is_in_try: bool = False
    body: str | None = None
    """The body of a %%device cell."""
    place: Place | None = None


class CellContext(Struct, frozen=True):
    """What a worker must know of a cell. The host sends it in the metadata of each cell."""

    number: int = 0
    status: dict[str, Any] = {}
    """The parts of the status that only the host knows."""
    resume: Resume | None = None


class Handovers:
    def __init__(self, shell: Any, cells: Cells) -> None:
        self._shell, self._cells = shell, cells
        self._waiting: Handover | None = None

    def request(self, command: Command, body: str | None = None) -> None:
        """Leave the magic's command to the host, and skip the cell's remaining statements here."""
        frames, cell = self._cells.top_level_callers(), self._cells.current
        misplaced = DeviceError(
            _MISPLACED_STORAGE_COMMAND if isinstance(command, StorageCommand) else _MISPLACED
        )
        if cell is None or not 1 <= len(frames) <= (2 if body is None else 1):
            raise misplaced
        line, _, column, _ = list(frames[-1].f_code.co_positions())[frames[-1].f_lasti // 2]
        resume, statements = Resume(line or 0, column, len(frames) == 2), _statements(frames[-1])
        chain = _chain(statements, resume)
        if not chain or not isinstance(getattr(chain[-1], "value", None), ast.Call):
            raise misplaced
        if not all(itertools.starmap(_ends_with, itertools.pairwise(chain))):
            raise misplaced
        has_more, is_in_try = chain[0] is not statements[-1], bool(_guarding_tries(chain))
        if resume.is_captured:
            # If a front end names the cell, the body has taken its place in the cache of sources.
            is_hidden = frames[0].f_code.co_filename == frames[1].f_code.co_filename
            text = self._shell.transform_cell(cell.text) if is_hidden else None
            outer = ast.parse(text).body if text else _statements(frames[0])
            _check_capture(outer, runs_twice=has_more or is_in_try)
        self._waiting = Handover(command, resume, has_more, is_in_try, body, self._cells.here())
        cell.abandoned = True

    def take(self) -> Handover | None:
        waiting, self._waiting = self._waiting, None
        return waiting

    @contextlib.contextmanager
    def resuming(self, resume: Resume, number: int) -> Iterator[None]:
        """Have the next cell to run, with store_history off, go on as cell `number`."""
        shell, skipper = self._shell, _SkipStatements(resume)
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


def _statements(frame: FrameType) -> list[ast.stmt]:
    return ast.parse("".join(linecache.getlines(frame.f_code.co_filename))).body


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.Try):
        return [
            statement.body,
            *(handler.body for handler in statement.handlers),
            statement.orelse,
            statement.finalbody,
        ]
    return [statement.body, statement.orelse] if isinstance(statement, ast.If) else []


def _chain(statements: Sequence[ast.stmt], at: Resume) -> list[ast.stmt]:
    """Return the statement at a position, after each `if` and `try` around it, or nothing if ambiguous."""

    def covers(statement: ast.stmt) -> bool:
        if at.column is None:  # Python was told to keep no columns
            return statement.lineno <= at.line <= (statement.end_lineno or 0)
        return (
            (statement.lineno, statement.col_offset)
            <= (at.line, at.column)
            < (statement.end_lineno or 0, statement.end_col_offset or 0)
        )

    covering = list(filter(covers, statements))
    return (
        [*covering, *_chain(list(itertools.chain(*_blocks(covering[0]))), at)] if len(covering) == 1 else []
    )


def _ends_with(outer: ast.stmt, inner: ast.stmt) -> bool:
    """Whether nothing of `outer` is left to run once `inner` has succeeded."""
    if isinstance(outer, ast.Try):
        if outer.finalbody:
            return inner is outer.finalbody[-1]
        if outer.orelse and inner in outer.body:
            return False
    return any(block[-1:] == [inner] for block in _blocks(outer))


def _guarding_tries(chain: Sequence[ast.stmt]) -> list[ast.Try]:
    return [
        outer
        for outer, inner in itertools.pairwise(chain)
        if isinstance(outer, ast.Try) and inner in outer.body
    ]


def _check_capture(outer: Sequence[ast.stmt], *, runs_twice: bool) -> None:
    """Raise unless the outer cell is a %%capture that can be resumed, by running that magic again."""
    match outer:
        case [ast.Expr(ast.Call(args=[ast.Constant("capture"), ast.Constant(str(line)), _]))]:
            if runs_twice and any(not word.startswith("-") for word in line.split()):
                raise DeviceError(
                    "%%capture would keep only the output after the switch. "
                    "Put the switch last, or in a cell of its own."
                )
        case _:
            raise DeviceError(_MISPLACED)


class _SkipStatements(ast.NodeTransformer):
    def __init__(self, resume: Resume) -> None:
        self._resume, self._cells_to_pass = resume, int(resume.is_captured)

    def visit(self, node: Any) -> Any:
        self._cells_to_pass -= 1
        # Cells that this one runs stay whole.
        if self._cells_to_pass == -1 and (chain := _chain(node.body, self._resume)):
            rest = node.body[node.body.index(chain[0]) + 1 :]
            node.body = rest if self._resume.error is None else [_raising(chain, self._resume.error), *rest]
        return node


def _raising(chain: Sequence[ast.stmt], message: str) -> ast.stmt:
    """Build the statement that raises the switch's error, inside the handlers written around it."""
    (statement,) = ast.parse(f"raise __import__('devwidget').DeviceError({message!r})").body
    for node in ast.walk(statement):
        ast.copy_location(node, chain[-1])
    for outer in reversed(_guarding_tries(chain)):
        outer.body, statement = [statement], outer
    return statement
