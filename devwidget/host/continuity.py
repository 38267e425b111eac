"""What makes a new worker the same notebook: its count, its history and its cells' paths."""

from typing import Any

from ..worker import internals
from .link import Json


def describe(shell: Any, place: Json | None) -> Json:
    history = shell.history_manager
    for text in history.input_hist_raw[len(history.input_hist_parsed) :]:
        try:
            history.input_hist_parsed.append(
                shell.input_transformer_manager.transform_cell(text).rstrip("\n")
            )
        except Exception:
            history.input_hist_parsed.append(text)
    history.writeout_cache()
    return {
        "execution_count": shell.execution_count,
        "raw": history.input_hist_raw,
        "parsed": history.input_hist_parsed,
        "history_session": history.session_number,
        "cell_folder": internals.cell_folder(),
        "place": place,
    }
