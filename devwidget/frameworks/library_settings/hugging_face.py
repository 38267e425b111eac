"""The settings that Hugging Face's libraries read once. transformers takes them from huggingface_hub."""

import functools
import os
import sys

from ...core import values
from ...core.setting import Setting

_HUB, _DATASETS = "huggingface_hub:import", "datasets:import"
# `import huggingface_hub` is lazy, and reads nothing by itself.
IMPORTS = {_HUB: "huggingface_hub.constants", _DATASETS: "datasets.config"}

_FOLDER = values.Values(meaning=lambda value: os.path.normpath(os.path.expanduser(value)) if value else "")
_ADDRESS = values.Values(meaning=lambda value: (value or "").rstrip("/"))
_CACHE_STAYS = "The next switch puts it in force, but moves no files: what is in {} is then fetched again."
_LOGIN_STAYS = f"{_CACHE_STAYS} A login that is stored there stays behind too."


def _constant(deadline: str, name: str) -> str | None:
    value = getattr(sys.modules.get(IMPORTS[deadline]), name, None)
    return None if value is None else str(value)


def _row(
    name: str, deadlines: tuple[str, ...], kind: values.Values, constant: str, caution: str = ""
) -> Setting:
    return Setting(
        name,
        deadlines,
        kind,
        read_in_python_by=deadlines[0].partition(":")[0],
        in_force=functools.partial(_constant, deadlines[0], constant),
        caution=caution,
    )


ROWS = (
    _row("HF_HOME", (_HUB, _DATASETS), _FOLDER, "HF_HOME", _LOGIN_STAYS),
    _row("HF_HUB_CACHE", (_HUB,), _FOLDER, "HF_HUB_CACHE", _CACHE_STAYS),
    _row("HUGGINGFACE_HUB_CACHE", (_HUB,), _FOLDER, "HUGGINGFACE_HUB_CACHE", _CACHE_STAYS),
    _row("HF_DATASETS_CACHE", (_DATASETS,), _FOLDER, "HF_DATASETS_CACHE", _CACHE_STAYS),
    _row("HF_ENDPOINT", (_HUB, _DATASETS), _ADDRESS, "ENDPOINT"),
    _row("HF_HUB_OFFLINE", (_HUB,), values.FLAG, "HF_HUB_OFFLINE"),
    _row("TRANSFORMERS_OFFLINE", (_HUB,), values.FLAG, "HF_HUB_OFFLINE"),
    _row("HF_DATASETS_OFFLINE", (_DATASETS,), values.FLAG, "HF_HUB_OFFLINE"),
)
