"""Telling a misspelt setting from another program's variable."""

import functools

from .. import hardware
from ..selection.settings import ENVIRONMENT_SETTINGS, SETTINGS

# Real variables within reach of a known one.
_OTHERS = frozenset(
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
    if name in ENVIRONMENT_SETTINGS or name in _OTHERS or name in hardware.OTHER_MASKS:
        return None
    typed = name.strip().upper().replace("-", "_")
    if typed in _GUESSES:
        return _GUESSES[typed]
    vendor = typed.partition("_")[0]
    best: list[tuple[int, str]] = []
    for known in ENVIRONMENT_SETTINGS:
        limit = 2 if len(known) > 12 else 1
        if abs(len(known) - len(typed)) > limit:
            continue
        # TPU_NUM_DEVICES is not a slip for CPU_NUM_DEVICES: a short first word names another vendor.
        known_vendor = known.partition("_")[0]
        if len(vendor) == len(known_vendor) <= 3 and sorted(vendor) != sorted(known_vendor):
            continue
        if (distance := _distance(typed, known)) <= (limit if vendor == known_vendor else 1):
            best.append((distance, known))
    return min(best)[1] if best else None


def _distance(one: str, other: str) -> int:
    """Insertions, deletions, replacements and swaps of neighbours."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one, 1):
        row = [i]
        for j, expected in enumerate(other, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != expected))
            if i > 1 and j > 1 and letter == other[j - 2] and one[i - 2] == expected:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
