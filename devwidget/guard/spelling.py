"""Telling a misspelt setting from another program's variable."""

import functools

from .. import hardware
from ..selection.settings import ENVIRONMENT_SETTINGS, SETTINGS

# Real variables whose names are close to a setting's.
_LOOKALIKES = frozenset(
    {
        "XLA_USE_FP16",
        "XLA_DOWNCAST_FP16",
        "XLA_USE_F16",
        "DYLD_LIBRARY_PATH",
        "OMP_MAX_THREADS",
    }
)
_GUESSES = {guess: row.name for row in SETTINGS.values() for guess in row.guesses}


@functools.lru_cache(maxsize=1024)
def intended(name: str) -> str | None:
    """The setting that `name` is a near miss of."""
    if name in ENVIRONMENT_SETTINGS or name in _LOOKALIKES or name in hardware.OTHER_MASKS:
        return None
    typed = name.strip().upper().replace("-", "_")
    if typed in _GUESSES:
        return _GUESSES[typed]
    vendor = typed.partition("_")[0]
    candidates: list[tuple[int, str]] = []
    for setting_name in ENVIRONMENT_SETTINGS:
        limit = 2 if len(setting_name) > 12 else 1
        if abs(len(setting_name) - len(typed)) > limit:
            continue
        # TPU_NUM_DEVICES is not a slip for CPU_NUM_DEVICES: a short first word names another vendor.
        settings_vendor = setting_name.partition("_")[0]
        if len(vendor) == len(settings_vendor) <= 3 and sorted(vendor) != sorted(settings_vendor):
            continue
        if (distance := _distance(typed, setting_name)) <= (limit if vendor == settings_vendor else 1):
            candidates.append((distance, setting_name))
    return min(candidates)[1] if candidates else None


def _distance(typed: str, correct: str) -> int:
    """Count the insertions, deletions, replacements and swaps of neighbours between two names."""
    rows = [list(range(len(correct) + 1))]
    for i, letter in enumerate(typed, 1):
        row = [i]
        for j, expected in enumerate(correct, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != expected))
            if i > 1 and j > 1 and letter == correct[j - 2] and typed[i - 2] == expected:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
