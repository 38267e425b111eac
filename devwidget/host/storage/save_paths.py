"""From the path that the user has typed after `save` or `load` to the file that it means."""

import os
from collections.abc import Mapping
from pathlib import Path

from ...carry.snapshot.file.format import SUFFIX
from ...core.errors import Refused
from .notebook_place import SAVE, NotebookPlace, expanded
from .series import Series

SEE_LIST = "To see what is stored, run: %device saves"


def to_write(typed: str, place: NotebookPlace, env: Mapping[str, str], working_folder: Path) -> Path:
    if not typed:
        return _own_save(place, env, create=True)
    _require_local(typed)
    return _file_at(working_folder / expanded(typed, env), typed, place)


def to_load(typed: str, place: NotebookPlace, env: Mapping[str, str], working_folder: Path) -> Path:
    """Return a path that exists. The folder of a series stands for its newest checkpoint."""
    if typed:
        _require_local(typed)
        # A dollar sign may be part of a name.
        is_literal = "$" in typed and os.path.isfile(working_folder / typed)
        path = _file_at(working_folder / (typed if is_literal else expanded(typed, env)), typed, place)
    else:
        path = _own_save(place, env, create=False)
    if os.path.lexists(path):
        return path
    if (series := Series.at(path.parent)) and (checkpoint := series.newest()):
        return checkpoint
    missing = f"there is no file {path}" if typed else "this notebook has no save of its own"
    raise Refused(f"Cannot load: {missing}. {SEE_LIST}")


def _own_save(place: NotebookPlace, env: Mapping[str, str], *, create: bool) -> Path:
    try:
        return place.folder(env, create=create) / SAVE
    except OSError as error:
        raise Refused(
            f"Cannot use the notebook's folder {error.filename}: {error.strerror}. "
            "For another, run: %env DEVWIDGET_SAVES=FOLDER"
        ) from None


def _require_local(typed: str) -> None:
    if "\0" in typed or "://" in typed:
        raise Refused(f"{typed!r} is not a path on this machine. Mount that storage, and name its folder.")


def _file_at(path: Path, typed: str, place: NotebookPlace) -> Path:
    """Resolve the path. A folder stands for this notebook's file in it."""
    path = Path(os.path.realpath(path))
    is_folder = os.path.isdir(path) or typed.endswith(("/", os.sep))
    return path / f"{place.name}{SUFFIX}" if is_folder else path
