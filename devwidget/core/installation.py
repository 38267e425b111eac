"""Which files belong to Python's installation, by its own records."""

import functools
import os
import re
import site
import sys
import sysconfig
from pathlib import Path

# Building a project leaves an egg-info beside its source too, but without this list.
_RECORDS = ("*.dist-info/RECORD", "*.dist-info/top_level.txt", "*.egg-info/installed-files.txt")


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a file lies in one of the installation's folders, or an installer has recorded it elsewhere."""
    if not os.path.isabs(file):
        return False
    spellings = (os.path.normcase(spell(file)) for spell in (os.path.normpath, os.path.realpath))
    return any(spelling.startswith(_folders()) for spelling in spellings) or _is_recorded(Path(file))


def _is_recorded(file: Path) -> bool:
    """Whether an installer has recorded a file as a module, or a folder above it as a package."""
    if file.name.partition(".")[0] in _recorded_in(file.parent):
        return True
    return any(folder.name in _recorded_in(folder.parent) for folder in file.parents[:-1])


@functools.cache
def _folders() -> tuple[str, ...]:
    """The folders of the standard library and of the installed packages, each with its closing separator."""
    paths = sysconfig.get_paths()
    folders = {paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders |= {*site.getsitepackages(), site.getusersitepackages(), os.path.join(sys.base_prefix, "DLLs")}
    folders.discard(sys.prefix)  # Windows lists it, and it may be the project's own folder
    spellings = (spell(folder) for folder in folders for spell in (os.path.normpath, os.path.realpath))
    return tuple({os.path.join(os.path.normcase(spelling), "") for spelling in spellings})


def _recorded_in(folder: Path) -> frozenset[str]:
    """The names that installers have put into a folder, as `pip install --target` does."""
    try:
        return _read_records(folder, folder.stat().st_mtime_ns)
    except OSError:
        return frozenset()


@functools.cache
def _read_records(folder: Path, mtime_ns: int) -> frozenset[str]:
    """Return the top-level names in a folder's installation records.

    A folder of data is slow to list, so the result is cached until `mtime_ns` changes.
    """
    records = (record for pattern in _RECORDS for record in folder.glob(pattern))
    return frozenset().union(*map(_top_level_names, records))


def _top_level_names(record: Path) -> frozenset[str]:
    try:
        rows = record.read_text(errors="replace").replace("\\", "/").splitlines()
    except OSError:
        return frozenset()
    # The older kind of record gives each path from its own folder.
    prefix = "../" if record.parent.suffix == ".egg-info" else ""
    return frozenset(re.split(r"[,/.]", row.removeprefix(prefix))[0] for row in rows) - {""}
