"""One notebook's own folder. Loading devwidget looks there, so this imports little."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir


@dataclass(frozen=True)
class NotebookPlace:
    started_in: str
    notebook: str | None
    """Its path, if the front end has told."""

    @classmethod
    def of(cls, shell: Any) -> "NotebookPlace":
        told = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        return cls(shell.starting_dir, os.path.join(shell.starting_dir, str(told)) if told else None)

    @property
    def name(self) -> str:
        stem = Path(self.notebook).stem if self.notebook else Path(self.started_in).name
        return re.sub(r"[^\w.-]+", "-", stem)[:40].strip(".-") or "notebook"

    def folder(self, env: Mapping[str, str]) -> Path:
        """Not beside the notebook, where a save would be committed, or come along with a clone."""
        chosen = os.path.expanduser(env.get("DEVWIDGET_SAVES", "").strip())
        root = Path(self.started_in, chosen) if chosen else Path(jupyter_data_dir(), "devwidget")
        key = hashlib.sha256(os.fsencode(os.path.realpath(self.notebook or self.started_in))).hexdigest()
        return root / f"{self.name}-{key[:10]}"

    def own_save(self, env: Mapping[str, str]) -> Path:
        return self.folder(env) / "save.devwidget"

    def checkpoints(self, env: Mapping[str, str]) -> Path:
        return self.folder(env) / "checkpoints"


def make_private(folder: Path) -> None:
    """With the folders above it that are missing."""
    for one in reversed([folder, *folder.parents]):
        if not one.is_dir():
            one.mkdir(0o700, exist_ok=True)
