"""Preparing a snapshot to outlive this kernel: adding the source of its code, and taking out secrets."""

import collections
import copy
import functools
import sys
from collections.abc import Collection
from typing import Any

import msgspec

from ..modules import sources
from ..setup import Package, version_of
from ..snapshot.format import Manifest
from ..snapshot.writer import Snapshot
from . import code_sources
from .secrets import Secrets

_MOST_NAMED = 4


def prepare_save(snapshot: Snapshot, shell: Any, secrets: Secrets) -> dict[str, list[str]]:
    """Give the snapshot its code's source, and take secrets out of that. Returns remarks for the summary."""
    manifest, notes = snapshot.manifest, snapshot.manifest.notes
    mask = functools.cache(secrets.mask)  # a text comes up once for each of its functions
    notes.sources = {
        file: (mask("".join(lines)).splitlines(keepends=True), None)
        for file, (lines, _) in notes.sources.items()
    }
    notes.earlier_cells = copy.deepcopy(sources.EARLIER_CELLS)
    for text in sources.notebooks_texts(shell):
        notes.earlier_cells.add(sources.uses(secrets.without_any(text)))
    gathered, sourceless = code_sources.gather(snapshot.packing.codes, _timed_texts(shell), mask)
    manifest.code_sources = snapshot.attach(gathered.encode())
    assert manifest.setup
    imported = {name.partition(".")[0] for name in manifest.setup.modules} - sys.stdlib_module_names
    packages = {name: Package("", version_of(name)) for name in sorted(imported)} | manifest.setup.packages
    manifest.setup = msgspec.structs.replace(
        manifest.setup, python=sys.version_info[:2], packages=packages, is_saved=True
    )
    return {"Loads only under Python {}.{}, for lack of source".format(*sys.version_info): sourceless}


def largest_variables(manifest: Manifest, definitions: Collection[str]) -> list[str]:
    """Return the names of the few variables that have the most data."""
    data, sizes = set(manifest.variables).difference(definitions), collections.Counter[str]()
    for entry in manifest.entries:
        if entry.name in data and not entry.name.startswith("_"):
            sizes[entry.name] = manifest.records[entry.record].nbytes
    for item in manifest.items:
        if item.variable in sizes:
            sizes[item.variable] += item.nbytes
    return [name for name, _ in sizes.most_common(_MOST_NAMED)]


def _timed_texts(shell: Any) -> list[str]:
    cells = (cell.lstrip() for cell in shell.history_manager.input_hist_raw)
    return [shell.transform_cell(cell.partition("\n")[2]) for cell in cells if cell.startswith("%%time")]
