"""The table of `%device saves`."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...carry.snapshot.file.reader import index_of
from ...core.platform import command_lines
from ...core.text import MimeBundle, duration, size, table
from .notebook_place import CHECKPOINTS, SAVE, NotebookPlace
from .offers import largest
from .series import RETAINED_DAYS, RETAINED_SERIES, Series, all_in, expire


def listing(place: NotebookPlace, env: Mapping[str, str], own: Series | None) -> MimeBundle:
    folder = place.folder(env)
    expire(folder.parent)
    rows = list(_rows(folder, own))
    unclaimed = [
        [f"{kind}, perhaps another notebook's", *facts]
        for other_folder in place.unclaimed_folders(env)
        for kind, *facts in _rows(other_folder, own)
    ]
    above = "" if rows else "Nothing is stored for this notebook. Run: %device save, or %device autosave on"
    if not (rows or unclaimed):
        return table([], [], above)
    below = (
        "To load one, run: %device load PATH\n"
        f"Of earlier checkpoints, the last {RETAINED_SERIES} and the largest "
        f"are kept for {RETAINED_DAYS} days.\n"
        "To delete one, remove its path."
    )
    below += f" To delete all of this notebook's, run: !{command_lines.removing(folder)}" if rows else ""
    header = ["Stored", "Written", "After cell", "Variables", "Size", "Path"]
    return table(header, rows + unclaimed, above, below)


def _rows(folder: Path, own: Series | None) -> Iterator[list[str]]:
    if (save := folder / SAVE).exists():
        yield ["save", *_written(save), size(save.stat().st_size), str(save)]
    for series in all_in(folder / CHECKPOINTS):
        if newest := series.newest():
            running = "of this kernel" if series == own else "of a running kernel"
            kind = f"checkpoint {running}" if series.is_running() else "earlier checkpoint"
            yield [kind, *_written(newest), size(series.nbytes()), str(series.folder)]


def _written(path: Path) -> list[str]:
    if (index := index_of(path)) is None:
        return ["unreadable", "", ""]
    about = index.about
    return [
        f"{duration(time.time() - about.time)} ago",
        str(about.cell),
        largest(about) or str(about.variables),
    ]
