"""What a snapshot needs, and must not have, if it is to outlive this kernel."""

import copy
import functools
import os
import sys
from collections.abc import Collection
from typing import Any

import msgspec

from ..core import secret_values
from . import code_sources
from .modules import sources
from .setup import Package, version_of
from .snapshot.writer import Snapshot


def prepare_save(snapshot: Snapshot, shell: Any, setup_cells: Collection[str]) -> dict[str, list[str]]:
    """Returns remarks for the one who saves."""
    manifest, texts = snapshot.manifest, sources.notebooks_texts(shell)
    secrets = secret_values.recognisable(os.environ, texts)
    notes, mask = manifest.notes, functools.partial(secret_values.masked, secrets=secrets)
    notes.sources = {file: (list(map(mask, lines)), None) for file, (lines, _) in notes.sources.items()}
    notes.earlier_cells = copy.deepcopy(sources.EARLIER_CELLS)
    for text in texts:
        notes.earlier_cells.add(sources.uses(mask(text)))
    found, sourceless = code_sources.gather(snapshot.packing.codes, _timed_texts(shell), mask)
    manifest.code_sources = snapshot.attach(found.encode())
    assert manifest.setup
    imported = {name.partition(".")[0] for name in manifest.setup.modules} - sys.stdlib_module_names
    packages = {name: Package("", version_of(name)) for name in sorted(imported)} | manifest.setup.packages
    manifest.setup = msgspec.structs.replace(
        manifest.setup, python=sys.version_info[:2], packages=packages, is_saved=True
    )
    return {
        "Loads only under Python {}.{}, for lack of source".format(*sys.version_info): sourceless,
        "In it all the same, since a variable or your code has the value": [
            name
            for value, name in secrets.items()
            if snapshot.has_text(value) or any(value in text for text in setup_cells)
        ],
    }


def _timed_texts(shell: Any) -> list[str]:
    cells = (cell.lstrip() for cell in shell.history_manager.input_hist_raw)
    return [shell.transform_cell(cell.partition("\n")[2]) for cell in cells if cell.startswith("%%time")]
