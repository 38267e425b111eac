"""What makes a new worker the same notebook: its count, its history and its cells' paths."""

from typing import Any

from msgspec import Struct

from .ipykernel import internals


class ShellHistory(Struct, frozen=True):
    execution_count: int
    raw: list[str]
    parsed: list[str]
    session: int
    cell_folder: str
    first_folder: str

    @classmethod
    def of(cls, shell: Any) -> "ShellHistory":
        history = shell.history_manager
        for text in history.input_hist_raw[len(history.input_hist_parsed) :]:
            try:
                history.input_hist_parsed.append(
                    shell.input_transformer_manager.transform_cell(text).rstrip("\n")
                )
            except Exception:
                history.input_hist_parsed.append(text)
        history.writeout_cache()
        raw, parsed = history.input_hist_raw, history.input_hist_parsed
        folders = internals.cell_folder(), shell.starting_dir
        return cls(shell.execution_count, raw, parsed, history.session_number, *folders)

    def give_to(self, shell: Any) -> None:
        history = shell.history_manager
        shell.execution_count, shell.starting_dir = self.execution_count, self.first_folder
        history.input_hist_raw[:], history.input_hist_parsed[:] = self.raw, self.parsed
        history.session_number = history.session_number or self.session
        recent = dict(zip(("_i00", "_i", "_ii", "_iii"), reversed(self.raw), strict=False))
        vars(history).update(recent)
        numbered = {f"_i{number}": text for number, text in enumerate(self.raw) if number}
        shell.push(
            {**numbered, **{name: recent[name] for name in recent.keys() - {"_i00"}}}, interactive=False
        )
        internals.use_cell_folder(self.cell_folder)
