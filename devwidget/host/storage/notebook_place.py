"""One notebook's own folder. Loading devwidget looks there, so this imports little."""

import contextlib
import functools
import hashlib
import json
import os
import re
import secrets
import string
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from jupyter_core.paths import jupyter_data_dir

from ...core.errors import Refused
from .jupyter_server import JupyterServer
from .notebook_identity import NotebookIdentity

SAVE, CHECKPOINTS, _RECORD = "save.devwidget", "checkpoints", "notebook.json"


class NotebookPlace:
    """Finds a notebook's folder.

    A folder keeps the name that it got first. A record in it says which notebook it belongs to.
    """

    def __init__(self, shell: Any) -> None:
        self._shell, self.started_in = shell, shell.starting_dir
        self._connection_file = Path(getattr(shell.kernel.parent, "abs_connection_file", "kernel"))
        # A kernel's key is drawn at random, and stays when it restarts.
        key = shell.kernel.session.key or secrets.token_bytes()
        self._kernel = hashlib.sha256(key + os.fsencode(self._connection_file)).hexdigest()[:16]
        self._server = JupyterServer(self._connection_file)
        self._told = os.environ.get("JPY_SESSION_NAME")
        self._is_told_by_editor = False
        self._notebook: NotebookIdentity | None = None
        self._folder: Path | None = None
        self._lock = threading.RLock()

    def notebook(self) -> NotebookIdentity | None:
        """Return the notebook as it is now, or None if the front end has not told it."""
        with self._lock:
            if (told := self._shell.user_ns.get("__vsc_ipynb_file__")) and told != self._told:
                self._told, self._is_told_by_editor, self._notebook = str(told), True, None
            self._notebook = self._follow()
            return self._notebook

    def _follow(self) -> NotebookIdentity | None:
        previous = self._notebook or self._as_told()
        if not self._is_told_by_editor and (path := self._server.notebook_path()):
            served = NotebookIdentity.at(path, self._kernel)
            if served.inode is not None or previous is None or previous.inode is None:
                return served
        if previous is None or self._notebook is None:
            return previous
        at_path = NotebookIdentity.at(previous.path, self._kernel)
        if previous.inode is None:
            return previous if previous.is_untitled else at_path
        is_there = at_path.inode is not None and previous.is_continued_by(at_path)
        return at_path if is_there else previous.renamed() or previous

    def _as_told(self) -> NotebookIdentity | None:
        if not self._told:
            return None
        notebook = NotebookIdentity.at(os.path.join(self.started_in, self._told), self._kernel)
        # The name is from the kernel's start, and the next new notebook may have taken it since.
        if notebook.is_untitled and _is_born_after(notebook, self._connection_file):
            return NotebookIdentity(notebook.path, self._kernel)
        return notebook

    @property
    def name(self) -> str:
        notebook = self.notebook()
        return _plain(Path(notebook.path).stem if notebook else Path(self.started_in).name)

    def root(self, env: Mapping[str, str]) -> Path:
        """Return the folder of all notebooks' folders.

        Beside a notebook, a save would be committed or cloned.
        """
        chosen = expanded(env.get("DEVWIDGET_SAVES", "").strip(), env)
        return Path(self.started_in, chosen) if chosen else Path(jupyter_data_dir(), "devwidget")

    def folder(self, env: Mapping[str, str], *, create: bool = False) -> Path:
        """Return the notebook's folder. Without `create`, it may not exist."""
        with self._lock:
            root, notebook = self.root(env), self.notebook()
            if notebook is None:
                return root / _folder_name(Path(self.started_in).name, self.started_in)
            if folder := self._find(root, notebook):
                with contextlib.suppress(OSError):  # a folder that is read-only can still be loaded from
                    _write_record(folder, notebook)
                self._folder = folder
                return folder
            folder = root / _folder_name(Path(notebook.path).stem, notebook.path)
            if folder.exists():
                folder = folder.with_name(f"{folder.name}-{secrets.token_hex(3)}")
            if create:
                make_private(folder)
                _write_record(folder, notebook)
            return folder

    def _find(self, root: Path, notebook: NotebookIdentity) -> Path | None:
        last = self._folder if self._folder and self._folder.parent == root else None
        if last and (record := _read_record(last)) and record.is_same_file(notebook):
            return last
        matches = [
            (record.is_same_file(notebook), record.kernel == notebook.kernel, folder)
            for folder, record in _records(root)
            if record.is_continued_by(notebook)
        ]
        return max(matches)[-1] if matches else self._without_record(root, notebook)

    def _without_record(self, root: Path, notebook: NotebookIdentity) -> Path | None:
        """Find the folder of an earlier version, which went by the path that the kernel was told."""
        told = self._as_told()
        for named in (notebook, told) if told and told.inode is None else (notebook,):
            folder = root / _folder_name(Path(named.path).stem, named.path)
            is_anothers = named.is_untitled and _is_born_after(notebook, folder)
            if folder.is_dir() and not (is_anothers or _read_record(folder)):
                return folder
        return None

    def unclaimed_folders(self, env: Mapping[str, str]) -> list[Path]:
        """Return the folders that may be this notebook's, although nothing proves it.

        Their notebook has had its path, or has vanished from beside it.
        """
        root, own_folder, notebook = self.root(env), self.folder(env), self.notebook()
        if notebook is None:
            return []
        beside = os.path.dirname(notebook.path)
        folders = [
            folder
            for folder, record in _records(root)
            if os.path.dirname(record.path) == beside and not record.renamed()
            if record.path == notebook.path or not os.path.exists(record.path)
        ]
        for stem in (Path(notebook.path).stem, "Untitled"):
            folder = root / _folder_name(stem, os.path.join(beside, f"{stem}.ipynb"))
            folders += [folder] if folder.is_dir() and not _read_record(folder) else []
        return sorted(set(folders) - {own_folder})


@functools.cache
def place_of(shell: Any) -> NotebookPlace:
    """Return the one place of a shell, which remembers the notebook's file from the first look at it."""
    return NotebookPlace(shell)


def expanded(path: str, env: Mapping[str, str]) -> str:
    """Return the path with `~`, `$NAME` and `${NAME}` filled in. Raise if a variable is not set."""
    template = string.Template(path)
    for name in template.get_identifiers():
        if not env.get(name):
            raise Refused(
                f"The path {path} needs the environment variable {name}, which is not set. "
                "Set it with %env, or write the path out."
            )
    return os.path.expanduser(template.safe_substitute(env))


def make_private(folder: Path) -> None:
    """Make a folder that only this user can open, with the folders above it that are missing."""
    for level in reversed([folder, *folder.parents]):
        if not level.is_dir():
            level.mkdir(0o700, exist_ok=True)


def _plain(stem: str) -> str:
    return re.sub(r"[^\w.-]+", "-", stem)[:40].strip(".-") or "notebook"


def _folder_name(stem: str, path: str) -> str:
    return f"{_plain(stem)}-{hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:10]}"


def _is_born_after(notebook: NotebookIdentity, written: Path) -> bool:
    try:
        return (notebook.born or 0) > written.stat().st_mtime
    except OSError:
        return False


def _records(root: Path) -> Iterator[tuple[Path, NotebookIdentity]]:
    for file in root.glob(f"*/{_RECORD}"):
        if record := _read_record(file.parent):
            yield file.parent, record


def _read_record(folder: Path) -> NotebookIdentity | None:
    try:
        return msgspec.convert(json.loads((folder / _RECORD).read_bytes()), NotebookIdentity)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def _write_record(folder: Path, notebook: NotebookIdentity) -> None:
    earlier = _read_record(folder)
    if earlier == notebook or (earlier and earlier.inode and not notebook.inode):
        return
    partial = folder / f".{_RECORD}.{os.getpid()}"
    partial.touch(0o600)
    partial.write_text(json.dumps(msgspec.to_builtins(notebook)))
    partial.replace(folder / _RECORD)
