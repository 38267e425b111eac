"""The checkpoints that are offered after a loss, with enough to tell them apart."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...carry.snapshot.file.format import About
from ...core.text import moment, plural, size, some
from .series import Series, all_in


@dataclass(frozen=True)
class Offer:
    series: Series
    about: About
    nbytes: int

    @classmethod
    def of(cls, series: Series) -> "Offer | None":
        return cls(series, index.about, index.nbytes) if (index := series.index()) else None

    @classmethod
    def of_earlier_kernel(cls, parent: Path) -> "Offer | None":
        """Return the newest ended series' offer, even if it was recovered: that kernel has ended too."""
        offers = _of_ended_series(parent)
        newest = [offer for offer in offers[:1] if not offer.series.is_dismissed()]
        return next(iter(newest + [offer for offer in offers if offer.series.is_untouched()]), None)

    @property
    def cells(self) -> str:
        numbers = self.series.cells_since(self.about.time)
        if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1)):
            return f"Cells {numbers[0]} to {numbers[-1]} ran after it"
        listed = some(map(str, numbers), 20)
        return (
            f"{'Cell' if len(numbers) == 1 else 'Cells'} {listed} ran after it"
            if numbers
            else "No cell ran after it"
        )

    @property
    def contents(self) -> str:
        about = self.about
        facts = ": ".join(filter(None, [size(self.nbytes), largest(about)]))
        return (
            f"{plural(about.variables, 'variable')} ({facts}), "
            f"from after cell {about.cell} ({moment(about.time)})"
        )

    def others(self) -> list["Offer"]:
        """Return the other checkpoints that nobody has recovered or dismissed, the newest first."""
        offers = _of_ended_series(self.series.folder.parent)
        return [offer for offer in offers if offer.series != self.series and offer.series.is_untouched()]

    def about_others(self) -> str:
        """Return a line for each of the `others`, each after a line break."""
        return "".join(
            f"\n{'An older' if other.about.time < self.about.time else 'A newer'} one, never recovered, has "
            f"{other.contents}. For that, run: %device load {_typed(other.series.folder)}"
            for other in self.others()
        )

    def __str__(self) -> str:
        return (
            f"A checkpoint has {self.contents}. {self.cells}. To bring them back, run: %device recover"
            + self.about_others()
        )


def largest(about: About) -> str:
    """List the names of a save's largest variables."""
    return ", ".join(about.largest) + (", \u2026" if 0 < len(about.largest) < about.variables else "")


def _of_ended_series(parent: Path) -> list[Offer]:
    ended = (series for series in all_in(parent) if not (series.is_running() or series.is_too_old()))
    return list(filter(None, map(Offer.of, ended)))


def _typed(path: Path) -> str:
    """Write a path as one word of a command."""
    text = str(path)
    return text if text.replace(os.sep, "").translate(dict.fromkeys(b"-_.:")).isalnum() else f'"{text}"'
