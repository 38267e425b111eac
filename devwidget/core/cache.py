"""Remembered answers of probe processes, keyed by everything that could change them."""

import contextlib
import functools
import hashlib
import json
import os
import site
import sys
import tempfile
import time
import zlib
from collections.abc import Mapping
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

from .platform import machine

METADATA = (".dist-info", ".egg-info", ".egg-link", ".pth")
"""The endings of what installers write beside the packages."""
_FORMAT = 1
_KEEP_SECONDS = 7 * 24 * 3600
# These differ between two kernels without a runtime ever reading them.
_IRRELEVANT = ("JPY_", "JUPYTER_", "IPYTHONDIR", "PYTEST_", "DEVWIDGET_", "OLDPWD", "SHLVL")
_remembered: dict[str, dict[str, Any]] = {}


def stamp(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def installation(env: Mapping[str, str]) -> list[tuple[str, int]]:
    """Return a value that changes whenever a package is installed, upgraded or removed."""
    folders = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        *env.get("PYTHONPATH", "").split(os.pathsep),
    ]
    return [(folder, _digest_of_packages(folder, stamp(folder))) for folder in folders if folder]


@functools.lru_cache(maxsize=64)
def _digest_of_packages(folder: str, changed_at: int) -> int:
    """Sum up what can be imported from a folder. A project's own also gets data files and autosaves."""
    try:
        found = [entry for entry in os.scandir(folder) if _may_be_imported(entry)]
    except OSError:  # absent, or an archive
        return changed_at
    marks = [(entry.name, entry.name.endswith(METADATA) and stamp(entry.path)) for entry in found]
    return zlib.crc32(json.dumps(sorted(marks)).encode())


def _may_be_imported(entry: os.DirEntry[str]) -> bool:
    is_package = entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir()
    return is_package or entry.name.endswith((*all_suffixes(), *METADATA))


def key(question: Mapping[str, Any], env: Mapping[str, str]) -> str:
    relevant = {name: value for name, value in env.items() if not name.startswith(_IRRELEVANT)}
    facts = [_FORMAT, sys.executable, sys.version, machine.identity(), installation(env), relevant, question]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def recall(cache_key: str) -> dict[str, Any] | None:
    if cache_key not in _remembered:
        with contextlib.suppress(OSError, ValueError):
            stored = json.loads((_folder() / cache_key).read_text())
            if isinstance(stored, dict):
                _remembered[cache_key] = stored
    return _remembered.get(cache_key)


def remember(cache_key: str, answer: dict[str, Any], *, on_disk: bool) -> None:
    _remembered[cache_key] = answer
    if not on_disk:
        return
    with contextlib.suppress(OSError):  # a read-only home only costs time
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump(answer, file)
        os.replace(file.name, folder / cache_key)
        for entry in folder.iterdir():
            if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                entry.unlink()


def _folder() -> Path:
    return machine.cache_folder() / "probes"
