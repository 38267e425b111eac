"""The snapshot as a container: its manifest, its records, its checksums, and reading a part of it."""

import ctypes
import io
import json
import os
import pickletools
import threading

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devwidget import DeviceError, carriers
from devwidget.carry.api import REBUILDERS, Piece, StateKey
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot import spool
from devwidget.carry.snapshot.format import read_manifest
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.compat import pickler_memo as memo
from devwidget.core.errors import UnmovableVariables

CPU = DeviceMap(name="cpu")


def saved(state=None, **variables):
    return Snapshot(variables, CPU, state=state or {}).to_bytes()


def loaded(data, **options):
    reader = SnapshotReader(io.BytesIO(data), {})
    reader.load(CPU, **options)
    return reader.namespace


def records(data):
    found = {}
    for entry in read_manifest(io.BytesIO(data))[0].entries:
        found.setdefault(entry.record, []).append(entry.name)
    return list(found.values())


class Bomb:
    """Saves, but does not load."""

    def __init__(self, part=None):
        self.part = part

    def __setstate__(self, state):
        raise ValueError("boom")


class Node:
    made = 0

    def __setstate__(self, state):
        Node.made += 1
        vars(self).update(state)


@pytest.mark.parametrize("memo_is_visible", [True, False])
def test_variables_share_a_record_only_if_they_share_objects(monkeypatch, memo_is_visible):
    monkeypatch.setattr(memo, "_IS_VISIBLE", memo_is_visible and memo._IS_VISIBLE)
    shared, array, word = [1], np.arange(4), "missing"
    hidden = np.empty(1, object)  # whose contents the garbage collector does not see
    hidden[0] = shared
    data = saved(
        a={"key": shared}, array=array, alone={"key": np.ones(2)}, b=hidden, view=array[1:], word=word, c=[word],
        state={"Python's random state": Piece("python", StateKey("random_state", "Python's random state"), (1, 2))},
    )  # fmt: skip
    assert records(data) == [
        ["a", "b"],
        ["array", "view"],
        ["alone"],
        ["word", "c"],
        ["Python's random state"],
    ]
    got = loaded(data)
    assert got["a"]["key"] is got["b"][0]
    assert got["view"].base is got["array"]
    assert got["c"][0] is got["word"]


def test_the_manifest_is_json_after_a_header_with_the_version():
    data = saved(x=np.arange(3))
    assert data.startswith(b"devwidget snapshot\n\x02\0\0\0")
    manifest = json.loads(data[39 : 39 + int.from_bytes(data[23:31], "little")])
    assert manifest["entries"] == [{"name": "x", "record": 0}]
    assert manifest["blocks"][0]["nbytes"] == 24
    with pytest.raises(DeviceError, match="has format 3, and this devwidget reads up to 2"):
        loaded(data[:19] + b"\x03" + data[20:])


def test_it_can_be_written_to_a_pipe():
    snapshot, (out, into) = Snapshot({"x": np.arange(3_000_000)}, CPU), os.pipe()

    def write():
        with io.FileIO(into, "w") as pipe:
            snapshot.write(pipe)

    threading.Thread(target=write).start()
    with open(out, "rb") as pipe:
        data = pipe.read()
    assert len(data) == snapshot.nbytes
    assert loaded(data)["x"][-1] == 2_999_999


WHOLE = saved(numbers=np.arange(50), words=["a", "b"])


@given(st.integers(0, len(WHOLE) - 1), st.integers(1, 255), st.booleans())
def test_any_damage_is_refused(position, change, is_cut):
    damaged = WHOLE[:position] + (
        b"" if is_cut else bytes([WHOLE[position] ^ change]) + WHOLE[position + 1 :]
    )
    with pytest.raises(DeviceError):
        loaded(damaged)


def test_a_damaged_block_is_named_and_the_rest_can_be_read():
    damaged = WHOLE[:-20] + b"?" + WHOLE[-19:]
    with pytest.raises(UnmovableVariables) as raised:
        loaded(damaged)
    assert raised.value.reasons == {"numbers": "its data in the snapshot is damaged"}
    assert loaded(damaged, drop=["numbers"]) == {"words": ["a", "b"]}


def test_all_that_cannot_load_are_named_and_can_be_dropped_although_they_share_objects():
    shared, bomb = [1], Bomb()
    bomb.part = shared
    data = saved(bomb=bomb, holder=[bomb], innocent={"it": shared}, other=Bomb(), alias=shared)
    with pytest.raises(UnmovableVariables) as raised:
        loaded(data)
    assert raised.value.reasons == dict.fromkeys(["bomb", "holder", "other"], "ValueError: boom")
    got = loaded(data, drop=raised.value.reasons)
    assert got == {"innocent": {"it": [1]}, "alias": [1]}
    assert got["innocent"]["it"] is got["alias"]


def test_a_piece_of_library_state_fails_alone():
    faulty = {"unsaved": ctypes.pointer(ctypes.c_int()), "unloaded": Bomb()}
    state = {label: Piece("python", StateKey(label, label), value) for label, value in faulty.items()}
    reader = SnapshotReader(io.BytesIO(saved(state, x=1)), {})
    reader.load(CPU)
    assert reader.namespace == {"x": 1}
    assert (list(reader.manifest.unsaved), reader.failures) == (["unsaved"], {"unloaded": "ValueError: boom"})


KINDS = {"list": list, "dict": dict, "set": set, "node": Node, "closure": Node}
plans = st.lists(
    st.tuples(st.sampled_from(list(KINDS)), st.lists(st.integers(0, 20), max_size=3)), min_size=1, max_size=8
)


def children(node):
    if isinstance(node, Node):
        return [edge() if callable(edge) else edge for name, edge in vars(node).items() if name != "tag"]
    return (
        [child for (child,) in node]
        if type(node) is list
        else list(node.values() if type(node) is dict else node)
    )


def shape(roots):
    """What the roots hold, with each object numbered at its first sight."""
    nodes, found = list(roots), []
    for node in nodes:
        nodes += [
            child
            for child in {id(other): other for other in children(node)}.values()
            if all(child is not other for other in nodes)
        ]
        links = [
            next(place for place, other in enumerate(nodes) if other is child) for child in children(node)
        ]
        found.append((type(node), links))
    return found


@given(plans, st.sets(st.integers(0, 7)))
def test_picking_makes_exactly_what_the_picked_variables_hold(plan, picked):
    nodes = [KINDS[kind]() for kind, _ in plan]
    for node, (kind, links) in zip(nodes, plan, strict=True):
        if isinstance(node, Node):
            node.tag = kind
        for key, child in enumerate(nodes[link % len(nodes)] for link in links):
            if kind == "list":
                node.append((child,))
            elif kind == "dict":
                node[key] = child
            elif kind == "set" and isinstance(child, Node) and not node:
                node.add(child)
            elif kind != "set":
                setattr(node, f"edge{key}", child if kind == "node" else (lambda it: lambda: it)(child))
    variables = {f"v{place}": node for place, node in enumerate(nodes)}
    names = [name for place, name in enumerate(variables) if place in picked]
    Node.made, expected = 0, shape(variables[name] for name in names)
    got = loaded(saved(**variables), pick=names)
    assert list(got) == names
    assert shape(got.values()) == expected
    assert Node.made == sum(kind is Node for kind, _ in expected)


def test_it_names_nothing_of_the_package_but_one_entry_point():
    torch = pytest.importorskip("torch")
    model = torch.nn.LSTM(2, 2)

    class Mine:
        def method(self):
            return model

    variables = {
        "mine": Mine(),
        "optimizer": torch.optim.Adam(model.parameters()),
        "cast": torch.autocast("cpu"),
    }
    stream = io.BytesIO(data := saved(carriers.capture(None, {}), view=np.arange(4)[1:], **variables))
    manifest, start = read_manifest(stream)
    stream.seek(start)
    texts = set()
    while stream.tell() < start + sum(record.nbytes for record in manifest.records):
        texts |= {argument for _, argument, _ in pickletools.genops(stream) if isinstance(argument, str)}
    assert {text for text in texts if text.startswith("devwidget")} == {"devwidget"}
    assert {"torch.dense", "numpy.view", "python.device_holder"} <= texts & REBUILDERS.keys()
    assert loaded(data, pick=["mine"])["mine"].method().hidden_size == 2


def test_arrays_that_stay_on_a_card_are_not_charged_to_the_hosts_memory(monkeypatch):
    torch = pytest.importorskip("torch")
    card = DeviceMap({"torch": "cuda:0"}, "cuda", "cuda")
    snapshot = Snapshot({"weights": [torch.zeros(1 << 18) for _ in range(16)]}, CPU)
    monkeypatch.setattr(spool, "host_memory", lambda: (8 << 20, 8 << 20))
    places = spool.Places("in memory", __file__)
    assert (
        places.choose(spool.Size.of(snapshot.manifest, snapshot.nbytes, card), loaded_here=True) == __file__
    )
    with pytest.raises(DeviceError, match=r"needs 16\.0 MiB of memory"):
        places.choose(spool.Size.of(snapshot.manifest, snapshot.nbytes, CPU), loaded_here=True)
    with pytest.raises(DeviceError, match=r"needs 16\.0 MiB of memory"):
        spool.Size.of(
            snapshot.manifest, snapshot.nbytes, msgspec.structs.replace(card, unified=True)
        ).require_memory()
