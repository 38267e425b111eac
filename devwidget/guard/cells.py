"""Which cell, and which line of it, is running."""

import inspect
import itertools
import linecache
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from ..core import debugger
from ..core.patches import Patches
from ..core.status import Place
from ..core.text import shortened

_TRACE_BUDGET = 4000
_SHELL_PACKAGES = ("devwidget", "IPython", "ipykernel", "decorator")
LineCheck = Callable[[], Callable[[], bool] | None]
"""A source of functions to call at each line of a compound statement, until one returns True."""


@dataclass
class Cell:
    number: int
    text: str
    cell_id: str | None = None
    statement: CodeType | None = None
    abandoned: bool = False
    """Whether the cell's remaining statements run elsewhere."""
    refusal: Exception | None = None
    """The last error of the magic."""
    swallowed_refusal: bool = False
    """Whether another magic has caught that error, as %%capture does. The cell ends all the same."""


class Cells:
    """The running cell, followed on the shell's main thread from one top-level statement to the next."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.current: Cell | None = None
        self._depth = 0
        self._traced_line: int | None = None

    def install(self, patches: Patches, after_statement: Callable[[], None], line_check: LineCheck) -> None:
        shell, run_code = self._shell, self._shell.run_code

        async def watched_run_code(code: CodeType, *args: Any, **kwargs: Any) -> Any:
            cell = self.current
            if cell and (cell.abandoned or cell.swallowed_refusal) and _on_main_thread():
                return False
            if cell is None or not self.outermost:
                return await run_code(code, *args, **kwargs)
            cell.statement = code
            tracer = None
            try:
                self._depth = 1
                if not debugger.engine():  # there can be only one tracer
                    tracer = self._trace_lines(code, line_check())
                has_failed = await run_code(code, *args, **kwargs)
                cell.swallowed_refusal |= not has_failed and _is_caught_by_ipython(cell.refusal)
                return has_failed
            finally:
                self._depth = 0  # before any call, at which an interrupt could strike
                if tracer and sys.gettrace() is tracer:
                    sys.settrace(None)
                with debugger.unseen():
                    after_statement()

        patches.set(shell, "run_code", watched_run_code)
        if self.current is None and (frames := self._statement_frames()):  # the cell that loads devwidget
            history, running = shell.history_manager, linecache.getlines(frames[-1].f_code.co_filename)
            in_history = "".join(running).strip() == history.input_hist_parsed[-1].strip()
            self.begin(history.input_hist_raw[-1] if in_history else "")

    @property
    def outermost(self) -> bool:
        """False for the shell's events about a cell that another cell runs, or about a subshell."""
        return not self._depth and _on_main_thread()

    @property
    def is_in_statement(self) -> bool:
        """Whether a top-level statement is running, even the one that loaded devwidget and began unseen."""
        return bool(self._statement_frames())

    def begin(self, text: str = "", cell_id: str | None = None) -> None:
        self.current = Cell(self._shell.displayhook.prompt_count, text, cell_id)

    def here(self) -> Place | None:
        cell = self.current
        if cell is None:
            return None
        frames = self._statement_frames() if _on_main_thread() else []
        code = frames[-1].f_code if frames else cell.statement
        if code is None:
            return Place(cell.number, 1, cell_id=cell.cell_id)
        line = self._traced_line or (frames[-1].f_lineno if frames else min(_lines(code), default=1))
        # IPython drops a cell's leading blank lines before it numbers them.
        raw = cell.text.splitlines()
        line += max(_leading_blanks(raw) - _leading_blanks(linecache.getlines(code.co_filename)), 0)
        source = raw[line - 1].strip() if line <= len(raw) else ""
        return Place(cell.number, line, shortened(source), cell.cell_id)

    def top_level_callers(self) -> list[FrameType]:
        """The frames of the running cell and of cells within it, if only magics lead from them to here."""
        frames = self._statement_frames()
        if not frames or self.current is None or not _on_main_thread():
            return []
        frame: FrameType | None = sys._getframe()
        while frame and frame is not frames[-1]:
            if frame not in frames and not self._is_shells_own(frame):
                return []
            frame = frame.f_back
        return frames[::-1]

    def _is_shells_own(self, frame: FrameType) -> bool:
        """Whether a frame is the shell's or a subclass's, and not the user's code beside it in `__main__`."""
        hook = getattr(self._shell.run_cell, "__func__", self._shell.run_cell)  # a front end may replace it
        if frame.f_code is getattr(hook, "__code__", None):
            return True
        if frame.f_code.co_filename.startswith("<decorator-gen-"):  # older versions compile a magic's wrapper
            return True
        module = str(frame.f_globals.get("__name__"))
        return module.partition(".")[0] in _SHELL_PACKAGES or any(
            module == kind.__module__
            and (module != "__main__" or frame.f_code.co_qualname.startswith(f"{kind.__qualname__}."))
            for kind in type(self._shell).__mro__
        )

    @staticmethod
    def _statement_frames() -> list[FrameType]:
        """The frames of top-level statements on this thread's stack, innermost first."""
        frames = []
        frame = sys._getframe()
        while caller := frame.f_back:
            if is_top_level(frame.f_code) and caller.f_code.co_name == "run_code":
                frames.append(frame)
            frame = caller
        return frames

    def _trace_lines(self, code: CodeType, check: Callable[[], bool] | None) -> Any:
        """Call `check` at each line of a statement, and return the tracer if one is set.

        Tracing is slow, so it lasts a few milliseconds at most, and only while someone asks for it.
        """
        if check is None or sys.gettrace() or len(_lines(code)) < 2:
            return None
        budget, previous = _TRACE_BUDGET, None

        def trace(frame: FrameType, event: str, arg: object) -> Any:
            nonlocal budget, previous
            budget -= 1
            if frame.f_code is code and event != "call":
                self._traced_line = previous
                budget = 0 if check() else budget
                self._traced_line, previous = None, frame.f_lineno
            if budget <= 0:
                sys.settrace(None)
            return trace if frame.f_code is code and budget > 0 else None

        sys.settrace(trace)
        return trace


def is_top_level(code: CodeType) -> bool:
    """Whether code is a module's or a cell's. Some versions of IPython call it `<cell line: 3>`."""
    return code.co_name.startswith("<") and not code.co_flags & inspect.CO_OPTIMIZED


def _is_caught_by_ipython(error: Exception | None) -> bool:
    """Whether IPython has caught an error. Version 7's %time shows it, and returns as if all were well."""
    traceback = error.__traceback__ if error else None
    return traceback is not None and str(traceback.tb_frame.f_globals.get("__name__")).startswith("IPython.")


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _lines(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line}


def _leading_blanks(lines: list[str]) -> int:
    return len(list(itertools.takewhile(lambda line: not line.strip(), lines)))
