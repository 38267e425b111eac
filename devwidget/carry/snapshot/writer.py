"""Making a snapshot of named objects."""

import contextlib
import functools
import io
import sys
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import ShortOfMemory, UnmovableVariables, describe
from ...core.meter import METER
from ...core.platform import processes
from ...core.platform.maps import writable_maps
from ...core.target import device_type
from ...frameworks import TORCH
from ..api import Item, Memory, Packing, Piece, Purpose, memory_at
from ..checks import arrival, object_ids, set_order
from ..devices.placement import DeviceMap
from ..modules import compiled, own_modules
from ..modules.own_modules import ModuleFile
from ..ownership import clean_up
from ..pickling.pickler import Pickler, Rules, StandIns
from . import blocks, culprits
from .blocks import Sink
from .format import Block, Entry, Manifest, Record, body_bytes
from .groups import Groups
from .record_buffer import RecordBuffer

_COPIED = "Copied, so writes no longer reach the mapped file"
_STACK_PER_LEVEL = 512  # with more levels than the stack holds, the process would die instead of raising


class Snapshot:
    """A snapshot that is ready to be written.

    The objects are pickled at once. The arrays' memory is read only by `write`, and must not change before.
    """

    def __init__(
        self,
        variables: Mapping[str, object],
        source: DeviceMap,
        *,
        state: Mapping[str, Piece] = {},
        namespace: dict[str, Any] | None = None,
        modules: Mapping[str, types.ModuleType] = {},
        imported: Mapping[str, ModuleFile] = {},
        remade: Mapping[int, object] = {},
        kept: Iterable[Hashable] = (),
        is_call: bool = False,
        stand_ins: StandIns = StandIns.NONE,
        is_checked: bool = False,
        purpose: Purpose = Purpose.SWITCH,
    ) -> None:
        """Pickle the variables, the modules and the library `state`, a piece of which may fail alone."""
        in_modules = own_modules.globals_of(modules)
        values = {**{path: value for path, (_, value) in in_modules.items()}, **variables}
        if modules or namespace:
            ranks = {name: _rank(value, imported, name not in in_modules) for name, value in values.items()}
            values = {name: values[name] for name in sorted(values, key=ranks.__getitem__)}
        objects = {**values, **{label: piece.state for label, piece in state.items()}}
        finalizers = clean_up.users_finalizers(values.values())
        rules = Rules(namespace, stand_ins, modules, remade, finalizers, purpose)
        trials, self.packing = Packing(purpose, is_call=is_call), Packing(purpose, is_call=is_call)
        for shared in ("files", "environment_setters", "codes", "packages", "inner_code", "remarks"):
            setattr(self.packing, shared, getattr(trials, shared))
        trials.is_trial, self.packing.trials = True, trials
        with _recursion_limit(processes.stack_bytes() // _STACK_PER_LEVEL):
            groups = Groups(objects, trials, rules)
            if failures := {name: why for name, why in groups.failures.items() if name in values}:
                raise UnmovableVariables(
                    culprits.of_saving(failures, objects, rules) if is_checked else failures
                )
            checked = values if is_checked else None
            numbers, records, self.record_buffers = _pickle(objects, groups, self.packing, rules, checked)
        self.packing.trials = None  # they hold the copies that reducers have made
        _annotate(self.packing, kept)
        entries = [
            _entry(name, number, state.get(name), in_modules.get(name, (None,))[0])
            for name, number in numbers.items()
        ]
        layout, self._memories = _lay_out(self.packing)
        has_destructors = bool(self.packing.destructible)
        self.manifest = Manifest(
            _as_used(source, self.packing.items),
            entries,
            records,
            self.packing.items,
            layout,
            has_destructors,
            groups.failures,
            {key: ModuleFile.of(module) for key, module in modules.items()},
            dict(imported),
            purpose=purpose,
        )

    def attach(self, data: bytes) -> int:
        """Add bytes to the snapshot, and return the number of the block that will hold them."""
        self.manifest.blocks.append(Block(len(data)))
        self._memories.append((Memory(data, fetch=lambda: memoryview(data)), ""))
        return len(self._memories) - 1

    def has_text(self, text: str) -> bool:
        """Whether a text is in any pickled string or code."""
        return any(buffer.has_any(text.encode(errors="surrogatepass")) for buffer in self.record_buffers)

    @functools.cached_property
    def head(self) -> bytes:
        return self.manifest.encode()

    @property
    def nbytes(self) -> int:
        """The size of the whole snapshot. Once this is asked, the manifest is final."""
        return len(self.head) + body_bytes(self.manifest)

    def write(self, sink: Sink) -> None:
        """Write the snapshot. Device memory passes through the host at most one array at a time."""
        blocks.write_bytes(sink, self.head)
        for buffer in self.record_buffers:
            for piece in buffer.pieces():
                blocks.write_bytes(sink, piece)
                METER.add(len(piece))
        for number in range(len(self._memories)):
            blocks.write(sink, self.memory_of(number))

    def is_fetched(self, block: int) -> bool:
        """Whether reading a block may take a whole copy, as from a device."""
        return self._memories[block][0].fetch is not None

    def memory_of(self, block: int) -> blocks.Sliceable:
        (source, variable), nbytes = self._memories[block], self.manifest.blocks[block].nbytes
        if source.fetch_part:
            return _FetchedInParts(source, variable, nbytes)
        read = source.fetch or functools.partial(memory_at, source.address or 0, nbytes)
        return _checked(read, nbytes, source, variable)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        self.write(file)
        # This does not copy. A getbuffer() view that a traceback keeps can crash Python 3.12's collector.
        return file.getvalue()

    def give_up(self) -> None:
        """Give up the objects' clean-up and resources, which pass to the reader that takes over."""
        clean_up.disarm(self.packing.destructible)
        for give_up in self.packing.on_release:
            give_up()


@dataclass(frozen=True)
class _FetchedInParts:
    source: Memory
    variable: str
    nbytes: int

    def __getitem__(self, stretch: slice) -> memoryview:
        start, stop, _ = stretch.indices(self.nbytes)
        assert self.source.fetch_part
        read = functools.partial(self.source.fetch_part, start, stop - start)
        return _checked(read, stop - start, self.source, self.variable)


def _checked(read: Callable[[], memoryview], nbytes: int, source: Memory, variable: str) -> memoryview:
    """Read from an array's memory, and name its variable if that fails."""
    try:
        memory = None if source.has_moved and source.has_moved() else read()
    except Exception as error:
        reason = f"it cannot be read from its device ({describe(error)})"
        raise UnmovableVariables({variable: reason}) from None
    if memory is None or memory.nbytes != nbytes:
        raise UnmovableVariables({variable: "it changed its size while it was being saved"})
    return memory


def _entry(name: str, record: int, piece: Piece | None, module: str | None) -> Entry:
    if piece is None:
        return Entry(name, record, module=module)
    return Entry(name, record, piece.carrier, kind=piece.key.kind, which=piece.key.which)


def _rank(value: object, imported: Collection[str], is_variable: bool) -> int:
    """Return an entry's rank in the order of loading.

    Modules and definitions go first: loading an instance may run methods that use them. What is from an
    `imported` module goes after the other modules' globals, which its import may use.
    """
    kind = type(value)
    if imported and compiled.is_from(value, imported):
        return 3
    if issubclass(kind, types.ModuleType) or kind in (int, float, str, bool):
        return 0
    if kind in (types.FunctionType, types.BuiltinFunctionType) or issubclass(kind, type):
        return 1
    return 4 if is_variable else 2


@contextlib.contextmanager
def _recursion_limit(limit: int) -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _pickle(
    objects: Mapping[str, object],
    groups: Groups,
    packing: Packing,
    rules: Rules,
    checked: Mapping[str, object] | None,
) -> tuple[dict[str, int], list[Record], list[RecordBuffer]]:
    """Pickle the groups. Return the number of each entry's record, the records, and their bytes."""
    picklers: dict[str, Pickler] = {}

    def dump(name: str, value: object) -> None:
        packing.variable = name
        try:
            picklers[groups.first_of(name)].dump(value)
        except ShortOfMemory:
            raise
        except Exception as error:
            raise UnmovableVariables({name: describe(error)}) from None

    kinds = groups.pickler_of_each()
    for name in groups.leaders:
        first, kind = groups.first_of(name), kinds.get(name, Pickler)
        if name == first and type(trial := groups.finished.get(name)) is kind:
            picklers[name], trial.packing, trial.stops_at = trial, packing, ()
            continue
        if name == first:
            picklers[name] = kind(packing, rules)
        dump(name, objects[name])
    if checked:
        members: dict[str, dict[str, object]] = {first: {} for first in picklers}
        for name, value in checked.items():
            members[groups.first_of(name)][name] = value
        object_ids.note_holders([(picklers[first], members[first]) for first in picklers], packing)
    orders, with_sets = set_order.Orders(packing), set(map(groups.first_of, groups.with_sets))
    for first, pickler in picklers.items():
        packing.variable = first
        pickler.add_finalizers_of_sets()
        if checked and first in checked and first in with_sets:
            orders.note(pickler.held())
    if checked:
        written = (pickler.held() for pickler in picklers.values())
        arrival.Notes(checked, packing, rules.handled).note(rules.samples, written)
    follow_ups: dict[str, list[str]] = {first: [] for first in picklers}
    for follow_up in packing.follow_ups:  # pickling one may add others
        dump(follow_up.variable, (follow_up.subject, *follow_up.step))
        follow_ups[groups.first_of(follow_up.variable)].append(follow_up.variable)
    record_buffers = [pickler.stream for pickler in picklers.values()]
    records = [
        Record(
            buffer.nbytes, buffer.checksum().hex(), follow_ups[first], pickler.buffers, buffer.loaded_bytes()
        )
        for (first, pickler), buffer in zip(picklers.items(), record_buffers, strict=True)
    ]
    numbers = {first: number for number, first in enumerate(picklers)}
    return {name: numbers[groups.first_of(name)] for name in groups.leaders}, records, record_buffers


def _as_used(source: DeviceMap, items: Sequence[Item]) -> DeviceMap:
    """Return the source's devices. If none was selected, the tensors tell which one is in use."""
    used = next(
        (item.origin for item in items if item.framework == TORCH.name and item.origin != "cpu"), None
    )
    if source.name or used is None:
        return source
    return DeviceMap({**source.devices, TORCH.name: f"{device_type(used)}:0"})


def _annotate(packing: Packing, kept: Iterable[Hashable]) -> None:
    for finish in packing.after_pickling:
        finish(packing)
    for key, reason in packing.host_data.items():
        if key in packing.index:
            packing.items[packing.index[key]].host_data = reason
    for key, leader in packing.follows.items():
        if key in packing.index:
            packing.items[packing.index[key]].follows = packing.index.get(leader)
    maps = writable_maps() if any(source.address for source in packing.sources) else []
    for start, end, path, offset in maps:
        for item, source in zip(packing.items, packing.sources, strict=True):
            if not (source.address and start <= source.address <= end - item.nbytes):
                continue
            if offset is None:
                packing.remarks.setdefault(_COPIED, {})[path] = None
            else:
                item.mapped = (path, offset + source.address - start)
    for key in kept:
        if key in packing.index:
            packing.items[packing.index[key]].kept = True


def _lay_out(packing: Packing) -> tuple[list[Block], list[tuple[Memory, str]]]:
    """Give each item its block. The blocks stand in the order in which a reader first needs them."""
    overlapping: list[list[int]] = []
    end = 0
    for index in sorted(range(len(packing.items)), key=lambda index: packing.sources[index].address or 0):
        address = packing.sources[index].address or 0
        if not address or address >= end:
            overlapping.append([])
        overlapping[-1].append(index)
        end = max(end, address + packing.items[index].nbytes) if address else 0
    layout, memories = [], []
    for number, indices in enumerate(sorted(overlapping, key=min)):
        lowest = packing.sources[indices[0]]
        start, items = lowest.address or 0, [packing.items[index] for index in indices]
        for item, index in zip(items, indices, strict=True):
            item.block, item.offset = number, (packing.sources[index].address or 0) - start
        layout.append(Block(max(item.offset + item.nbytes for item in items), start % 64))
        memories.append((lowest, items[0].variable))
    return layout, memories
