"""The files that a save's arrays are mapped from. They are not in the save, so they may change."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import xxhash

from ...core.environment import working_folder
from ...core.platform.maps import named_maps, shared_files
from ..snapshot.writer import Snapshot

_LARGEST_READ = 64 << 20


def fingerprints(snapshot: Snapshot) -> dict[str, str]:
    """Return the fingerprint of each mapped file that the snapshot refers to, by its path."""
    of_items = {item.mapped[0] for item in snapshot.manifest.items if item.mapped}
    by_path = {}
    for path in shared_files():
        if path in of_items or snapshot.has_text(os.path.basename(path)):
            with contextlib.suppress(OSError):
                by_path[path] = _fingerprint(path)
    return by_path


def changed(saved: Mapping[str, str]) -> Iterator[str]:
    """Yield the paths of the mapped files that are not as they were saved."""
    for path, fingerprint in saved.items():
        with contextlib.suppress(OSError):  # a missing one is named by the array that needs it
            if os.path.isfile(path) and _fingerprint(path) != fingerprint:
                yield path


def temporary(snapshot: Snapshot) -> list[str]:
    """Return a snapshot's mapped files in the temporary folder, unless the notebook works there."""
    folder, working = Path(tempfile.gettempdir()).resolve(), working_folder() or "/"
    mapped = {path for _, _, path in named_maps() or () if Path(path).is_relative_to(folder)}
    return sorted(
        path for path in mapped if not Path(path).is_relative_to(working) and snapshot.has_text(path)
    )


def _fingerprint(path: str) -> str:
    """Return a small file's checksum, or else its size and time. A write to a map may not change the time."""
    with open(path, "rb") as file:
        facts = os.fstat(file.fileno())
        if facts.st_size > _LARGEST_READ:
            return f"{facts.st_size} {facts.st_mtime_ns}"
        return xxhash.xxh3_64_hexdigest(file.read())
