"""Tracebacks as they would be without our wrappers."""

import itertools
from types import TracebackType

from .modules import module_of


def drop_wrappers(error: BaseException | None) -> None:
    """Remove the frames of our wrappers from an error's traceback. Our other frames stay.

    Hiding them is not enough: IPython reports how many frames it hides, and shows the last of them.
    """
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        kept: list[TracebackType] = []
        entry = error.__traceback__
        while entry:
            if not (kept and _is_wrapper(entry)):
                kept.append(entry)
            else:  # Python takes out an import's frames only if they lead straight to the module
                while len(kept) > 1 and module_of(kept[-1].tb_frame) == "importlib._bootstrap":
                    kept.pop()
            entry = entry.tb_next
        for outer, inner in itertools.zip_longest(kept, kept[1:]):
            outer.tb_next = inner
        error = error.__cause__ or error.__context__


def _is_wrapper(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    return module_of(frame).startswith("devwidget.") and "__tracebackhide__" in frame.f_code.co_varnames
