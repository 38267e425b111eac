"""Manifests of version 1, which told pieces of state and reasons apart by their wording."""

import io
import json
import struct

import pytest

from devwidget import carriers
from devwidget.carry.api import Cause, Reason, StateKey
from devwidget.carry.snapshot import blocks, migrations
from devwidget.carry.snapshot.format import read_manifest


def of_version_1(**fields):
    record = {"nbytes": 0, "checksum": ""}
    blank = {"source": {}, "entries": [], "records": [record], "items": [], "blocks": [{"nbytes": 0}]}
    text = json.dumps({**blank, "has_destructors": False, "unsaved": {}, **fields}).encode()
    header = b"devwidget snapshot\n" + struct.pack("<IQ", 1, len(text)) + blocks.checksum(text)
    return read_manifest(io.BytesIO(header + text))[0]


def key_of(carrier, label):
    return of_version_1(entries=[{"name": label, "record": 0, "carrier": carrier}]).entries[0].key


def test_reasons_get_their_causes():
    reasons = {"reason": "kept on the host by --keep", "host_data": "step counters stay on the host"}
    (item,) = of_version_1(items=[{"framework": "torch", "nbytes": 0, **reasons}]).items
    assert item.reason == Reason(reasons["reason"], Cause.KEPT)
    assert item.host_data == Reason(reasons["host_data"])


def test_variables_without_their_graph_are_still_named():
    notes = of_version_1(notes={"cut_graphs": ["logits"]}).notes
    assert notes.remarks == {"Without their autograd graph": ["logits"]}


def test_changes_to_libraries_and_figures_get_their_kinds():
    assert key_of("changes", "the change to shelf.LIMIT") == StateKey("setting", "", "shelf.LIMIT")
    assert key_of("changes", "pyro.params") == StateKey("work", "", "pyro.params")
    assert key_of("matplotlib", "pyplot's figure 12") == StateKey("figure", "", "12")


@pytest.mark.parametrize("carrier", sorted(migrations._KINDS.keys() - {"keras"}))
def test_each_old_label_leads_to_a_key_that_its_carrier_knows(carrier, shell_in_process):
    libraries = {"matplotlib": "matplotlib.colors", "numpy": "numpy.random", "process": "csv"}
    if carrier != "python":
        pytest.importorskip(libraries.get(carrier, carrier))
    known = carriers.named(carrier).capture(shell_in_process, {"variable": 1})
    assert {key_of(carrier, label) for label in migrations._KINDS[carrier]} <= known.keys()
