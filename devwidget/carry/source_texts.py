"""The text of cells and of the user's modules, which tracebacks and compilers read in the next process."""

import linecache
import os
from collections.abc import Iterable, Mapping
from typing import Any

CAN_GIVE_WAY = True  # see worker/giving_way.py


def cell_sources(files: Iterable[str], shell: Any) -> dict[str, tuple[list[str], int | None]]:
    """Return the text and cell number of the files that exist only in this process."""
    numbers = getattr(getattr(shell, "compile", None), "_filename_map", {})
    # IPython 7 gives its cells a time, as if they were files.
    dated = getattr(linecache, "_ipython_cache", ())
    entries: dict[str, Any] = {name: linecache.cache.get(name, ()) for name in files}
    return {
        name: (entry[2], numbers.get(name))
        for name, entry in entries.items()
        if len(entry) == 4 and (entry[1] is None or name in dated)
    }


def module_sources(files: Iterable[str | None]) -> dict[str, tuple[list[str], int | None]]:
    """Return the text of the user's modules, for a machine that has other files or none."""
    names = list(filter(None, files))
    for name in filter(os.path.isfile, names):
        linecache.checkcache(name)
    return {name: (linecache.getlines(name), None) for name in names}


def restore_sources(saved: Mapping[str, tuple[list[str], int | None]], shell: Any) -> None:
    for name, (lines, number) in saved.items():
        # A module's text counts until the file that has its name here is edited.
        file = os.stat(name) if number is None and os.path.isfile(name) else None
        size, edited = (file.st_size, file.st_mtime) if file else (sum(map(len, lines)), None)
        linecache.cache[name] = (size, edited, lines, name)
        if number is not None:
            getattr(shell.compile, "_filename_map", {})[name] = number
