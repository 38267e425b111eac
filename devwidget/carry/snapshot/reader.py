"""Loading a snapshot, or a part of one."""

import collections
import contextlib
import ctypes
import functools
import io
import itertools
import mmap
import os
import pickle
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ... import carriers
from ...core.errors import DeviceError, UnmovableVariables, describe
from ...core.meter import METER
from ...core.patches import Patches
from ...frameworks import ADAPTERS
from .. import drop_paths, paths
from ..api import LOADING, DeviceHolder, Item, Landing, MakesOnce, Purpose, Receiver
from ..devices import placement
from ..devices.placement import DeviceMap
from ..lasting import standard_fields
from ..modules import changes, compiled, own_modules
from ..ownership import clean_up
from ..pickling import identities
from . import batches, blocks, culprits
from .blocks import File
from .format import Entry, Record, read_manifest
from .pruning import prune
from .salvage import Salvage

_LARGE_RECORD = 1 << 20
_MOST_TRIED_ALONE = 30
_OUT_OF_MEMORY = re.compile(r"(?i)out of (device )?memory|OutOfMemory|RESOURCE_EXHAUSTED")


class SnapshotReader(MakesOnce):
    """The loader of one snapshot, which rebuilders see as `Loading`.

    After `load`, call `take_over` if the objects are here to stay, or `disown` if they are copies.
    """

    def __init__(self, file: File, namespace: dict[str, Any], *, to_host: bool = False) -> None:
        super().__init__()
        self._file, self.namespace, self.to_host = file, namespace, to_host
        self.manifest, start = read_manifest(file)
        self.items = self.manifest.items
        sizes = [record.nbytes for record in self.manifest.records]
        sizes += [blocks.stored_bytes(block.nbytes) for block in self.manifest.blocks]
        self._starts = list(itertools.accumulate(sizes, initial=start))
        self._members: dict[int, list[str]] = {}
        for entry in self.manifest.entries:
            self._members.setdefault(entry.record, []).append(entry.name)
        self.devices = DeviceMap()
        self.landings: list[Landing] = []
        self.device_holders: list[DeviceHolder] = []
        self.duties: list[Callable[[], object]] = []
        self.modules: own_modules.Modules = {}
        self.expectations: list[Any] = []
        self.reordered: dict[str, list[object]] = {}
        self.remarks: dict[str, list[str]] = {}
        self.comms: dict[str, str] = {}
        self.need_bridge: list[str] = []
        self.values: dict[str, object] = {}
        """The variables and the modules' globals that are loaded."""
        self.failures: dict[str, str] = {}
        """Why each entry that failed to load did so."""
        self.left: dict[str, str] = {}
        """By path, why there is a placeholder although the value was saved."""
        self.salvaged: set[str] = set()
        """The variables that hold such a placeholder."""
        self._spoilt: set[int] = set()
        self._salvages: dict[int, Salvage] = {}
        self._on_cpu: collections.Counter[int] = collections.Counter()
        self._unpicklers: dict[int, pickle.Unpickler] = {}
        self._patches, self._names = Patches(), list[str]()

    def load(
        self,
        devices: DeviceMap,
        *,
        pick: Collection[str] | None = None,
        drop: Mapping[str, str] = {},
        shell: Any = None,
        names_paths: bool = False,
    ) -> None:
        """Load the entries, and raise with every variable that cannot be loaded.

        With `names_paths`, the error has the parts that fail instead.
        """
        entries = self.manifest.entries
        wanted = {entry.name for entry in entries if pick is None or entry.name in pick} - set(drop)
        to_import = [name for name in self.manifest.imported if name not in sys.modules]
        with self._loading(devices), compiled.found_in(self.manifest.imported):
            pairs = zip(self.items, self.landings, strict=True)
            in_use = {item.framework: "cpu" for item in self.items}
            in_use |= {item.framework: landing.device for item, landing in pairs if landing.device != "cpu"}
            for adapter in ADAPTERS.values():
                adapter.before_arrays(in_use)
            # A failure spoils its record's memo, so each next one is found by starting again without it.
            while (pieces := self._attempt(wanted - self.failures.keys())) is None:
                self.unload()
            essential = (entry.name for entry in entries if not entry.carrier or entry.is_librarys_work)
            failed = {name: self.failures[name] for name in essential if name in self.failures}
            for salvage in self._salvages.values():
                left, stopping = salvage.settle(self.values, drop, self.namespace)
                self.left, failed = self.left | left, failed | stopping
                self.salvaged |= salvage.incomplete
            compiled.import_rest(to_import)
            if failed:
                raise self._refusal(failed, names_paths=names_paths)
            if to_import:
                self.remarks[compiled.IMPORTED_AGAIN] = to_import
            if self.is_other_python and (lacking := standard_fields.complete(self._loaded_objects())):
                self.remarks[standard_fields.INCOMPLETE] = lacking
            self._restore(pieces, shell)
            for entry in entries:
                if entry.carrier == "changes" and entry.name in self.failures:
                    self.failures[entry.name] = changes.with_cure(entry.key, self.failures[entry.name])

    def _loaded_objects(self) -> Iterator[object]:
        """Yield all that the records have made, the half-built objects too."""
        for unpickler in self._unpicklers.values():
            yield from unpickler.memo.copy().values()

    @contextlib.contextmanager
    def _loading(self, devices: DeviceMap) -> Iterator[None]:
        self.devices, self.landings = devices, placement.landings(self.items, self.manifest.source, devices)
        pairs = zip(self.items, self.landings, strict=True)
        self._on_cpu = collections.Counter(item.block for item, landing in pairs if landing.device == "cpu")
        token = LOADING.set(self)
        try:
            yield
        except BaseException:
            self.unload()
            raise
        finally:
            LOADING.reset(token)
            self._made.clear()

    def _attempt(self, wanted: set[str]) -> dict[Entry, object] | None:
        """Try to load the wanted entries.

        Return the pieces of library state, or None after noting a failure.
        """
        pieces: dict[Entry, object] = {}
        applying: dict[int, list[bool]] = {}
        number, name = 0, None
        self.modules = own_modules.make_empty(self.manifest.modules, self._patches)
        try:
            for entry in self.manifest.entries:
                number, name = entry.record, None
                if number not in self._unpicklers:
                    if wanted.isdisjoint(self._members[number]):
                        continue
                    applying[number] = self._open(number, wanted)
                name, salvage = entry.name, self._salvages.get(number)
                value = salvage.load(name) if salvage else self._unpicklers[number].load()
                if name in wanted and entry.carrier:
                    if fault := salvage and salvage.fault_in(value):
                        self.failures[name] = fault
                    else:
                        pieces[entry] = value
                elif name in wanted:
                    self._assign(entry, value)  # at once, since a later one's class may need it
            for number, unpickler in self._unpicklers.items():
                for place, applies in enumerate(applying[number]):
                    name = self.manifest.records[number].follow_ups[place]
                    (subject, function, arguments), salvage = unpickler.load(), self._salvages.get(number)
                    if applies and not (salvage and id(subject) in salvage.unpickler.reasons):
                        function(*arguments)
        except (Exception, SystemExit) as error:
            # A package's thousands of entries could not each be tried again.
            is_large = len(self._members.get(number, ())) > _MOST_TRIED_ALONE
            if (self.purpose.lasts or is_large) and number not in self._spoilt:
                self._spoilt.add(number)
            else:
                self.failures |= dict.fromkeys(self._blamed(number, name, wanted), culprits.explain(error))
            return None
        return pieces

    def _assign(self, entry: Entry, value: object) -> None:
        self.values[entry.name] = value
        if entry.module:
            own_modules.assign(self.modules[entry.module], entry.own_name, value)
        else:
            if entry.name in self.namespace:  # a host's patches may need it again, if the move fails
                self._patches.set(self.namespace, entry.name, value)
            else:
                self.namespace[entry.name] = value
                self._names.append(entry.name)

    def _refusal(self, failed: Mapping[str, str], *, names_paths: bool) -> UnmovableVariables:
        goes_to_device = any(landing.device != "cpu" for landing in self.landings)
        no_room = [path for path, why in failed.items() if goes_to_device and _OUT_OF_MEMORY.search(why)]
        others = {path: why for path, why in failed.items() if path not in no_room}
        # Which part of a variable no longer fitted is mere chance.
        variables = set(self.manifest.variables)
        too_large = {
            root if (root := paths.root_of(path)) in variables else path: failed[path] for path in no_room
        }
        return UnmovableVariables(
            (self._find_culprits(others) if names_paths else others) | too_large, too_large
        )

    def _find_culprits(self, failed: Mapping[str, str]) -> dict[str, str]:
        values, reasons = dict[str, object](), dict[int, str]()
        for number in {
            entry.record for entry in self.manifest.entries if entry.name in failed
        } - self._spoilt:
            with contextlib.suppress(Exception):  # then its variables are named whole
                buffers = map(self._buffer, self.manifest.records[number].buffers)
                unpickler = self._unpicklers[-1 - number] = culprits.TolerantUnpickler(
                    self._read(number), buffers
                )
                values |= {name: unpickler.load() for name in self._members[number]}
                reasons |= unpickler.reasons
        pieces = {entry.name for entry in self.manifest.entries if entry.carrier}  # no path leads into those
        values = {name: value for name, value in values.items() if name not in pieces}
        return drop_paths.widened(culprits.by_path(failed, values, reasons), values)

    def _blamed(self, number: int, name: str | None, wanted: set[str]) -> list[str]:
        """Return the wanted entries to blame for a failure in a record.

        An unwanted entry's pickle fails only in a part that wanted ones hold, so those are tried alone.
        """
        members = [member for member in self._members[number] if member in wanted]
        if name is None or len(members) == 1:
            return members
        if name in wanted:
            return [name]
        return [member for member in members if self._fails_alone(member)] or members

    def _fails_alone(self, name: str) -> bool:
        reader = SnapshotReader(self._file, dict(self.namespace), to_host=self.to_host)
        reader._spoilt = set(self._spoilt)
        with reader._loading(self.devices):
            failed = reader._attempt({name}) is None
        reader.unload()
        return failed

    def _open(self, number: int, wanted: set[str]) -> list[bool]:
        """Make a record's unpickler. Return for each of the record's follow-ups whether it applies."""
        record, chosen = self.manifest.records[number], [name in wanted for name in self._members[number]]
        applying, buffers = [True] * len(record.follow_ups), map(self._buffer, record.buffers)
        if all(chosen) and number not in self._spoilt and record.nbytes > _LARGE_RECORD:
            self._unpicklers[number] = identities.Unpickler(self._read_as_needed(number), buffers=buffers)
            return applying
        stream = self._read(number)
        METER.add(record.nbytes)
        applying = applying if all(chosen) else prune(stream, chosen)
        if number in self._spoilt:
            self._salvages[number] = Salvage(culprits.TolerantUnpickler(stream, buffers))
            self._unpicklers[number] = self._salvages[number].unpickler
        else:
            self._unpicklers[number] = identities.Unpickler(io.BytesIO(stream), buffers=buffers)
        return applying

    def _read(self, number: int) -> bytearray:
        record = self.manifest.records[number]
        stream = blocks.read_bytes(self._file, self._starts[number], record.nbytes)
        _require_whole(record, blocks.checksum(stream))
        return stream

    def _read_as_needed(self, number: int) -> io.BufferedReader:
        """Return a stream of a record. It is read twice, since none of it may run before all is checked."""
        record, start = self.manifest.records[number], self._starts[number]
        _require_whole(record, blocks.checksum_of(blocks.pieces_at(self._file, start, record.nbytes)))
        return io.BufferedReader(blocks.Span(self._file, start, record.nbytes), _LARGE_RECORD // 4)

    def _restore(self, pieces: Mapping[Entry, object], shell: Any) -> None:
        # Last, since loading may draw random numbers and change options.
        for entry, state in pieces.items():
            try:
                carriers.restore(entry.carrier or "", entry.key, state, shell)
            except Exception as error:
                if entry.is_librarys_work:
                    raise UnmovableVariables({entry.name: describe(error)}) from None
                self.failures[entry.name] = describe(error)

    def sharing_with(self, first: str) -> dict[str, object]:
        """Return the loaded values of the record that begins with this entry."""
        return {name: self.values[name] for name in self._groups[first] if name in self.values}

    @functools.cached_property
    def _groups(self) -> dict[str, list[str]]:
        return {members[0]: members for members in self._members.values()}

    def take_over(self) -> list[str]:
        """Become the owner of the objects' resources. Return remarks on failures, as there is no way back."""
        remarks = []
        for duty in self.duties:
            try:
                duty()
            except DeviceError as error:
                remarks.append(str(error))
        self._let_go()
        return remarks

    def disown(self) -> None:
        """Leave the loaded objects' clean-up with their originals."""
        if self.manifest.has_destructors:
            clean_up.disarm(self._loaded_objects())
        self._let_go()

    def unload(self) -> None:
        names, patches = self._names, self._patches
        self.disown()
        self.device_holders, self.comms, self.remarks, self.need_bridge = [], {}, {}, []
        self._made.clear()
        for name in names:
            self.namespace.pop(name, None)
        patches.undo()

    def _let_go(self) -> None:
        self._unpicklers, self.duties, self._patches, self._names = {}, [], Patches(), []
        self.values, self.expectations, self.reordered, self._salvages = {}, [], {}, {}

    def _buffer(self, index: int) -> bytearray:
        memory = bytearray(self.items[index].nbytes)
        self.read(index, memoryview(memory))
        return memory

    @property
    def purpose(self) -> Purpose:
        return self.manifest.purpose

    @property
    def occasion(self) -> str:
        if self.purpose.lasts:
            return "parking" if self.purpose is Purpose.PARKING else "the save"
        return f"the switch to {self.devices.name}" if self.devices.name else "a switch"

    @property
    def is_selected(self) -> bool:
        return self.devices.name is not None

    @property
    def is_other_python(self) -> bool:
        setup = self.manifest.setup
        return bool(setup and setup.python and setup.python != sys.version_info[:2])

    def code_sources(self) -> bytearray:
        return bytearray(self._read_block(self.manifest.code_sources or 0))

    def destination(self, framework: str) -> str:
        return self.devices.device(framework)

    def source(self, framework: str) -> str:
        return self.manifest.source.device(framework)

    def read(self, index: int, into: memoryview) -> None:
        item = self.items[index]
        if self._is_whole_block(item):
            blocks.read(self._file, self._block_start(item.block), into)
        elif item.nbytes:  # only a whole block can be checked
            into[:] = self._part_of_block(item)

    def receive(self, index: int, allocate: Callable[[int], Receiver]) -> Any:
        item, ahead = self.items[index], self.once("read ahead", dict[int, batches.Received])
        if index not in ahead and (item.nbytes < batches.SMALLEST or not self._is_whole_block(item)):
            with (receiver := allocate(item.nbytes)).part(0, item.nbytes) as memory:
                self.read(index, memory)
            return receiver.array
        if index not in ahead:
            batch = batches.batch_from(index, self.items, lambda later: self._are_alike(index, later))
            places = {
                later: (self._block_start(self.items[later].block), allocate(self.items[later].nbytes))
                for later in batch
                if later not in ahead
            }
            ahead |= batches.read(self._file, places)
        receiver, pieces = ahead.pop(index)
        for piece in pieces:
            piece.result()
        return receiver.array

    def _are_alike(self, first: int, other: int) -> bool:
        """Whether another item needs an array of its own, of the same kind as the first."""
        kinds = {
            (item.framework, item.origin, item.pinned, self.landings[index].device)
            for index, item in ((first, self.items[first]), (other, self.items[other]))
        }
        item = self.items[other]
        return (
            len(kinds) == 1
            and self._is_whole_block(item)
            and not item.mapped
            and self._on_cpu[item.block] < 2
        )

    def _is_whole_block(self, item: Item) -> bool:
        return item.nbytes == self.manifest.blocks[item.block].nbytes

    def shared(self, index: int) -> memoryview | None:
        item = self.items[index]
        if item.mapped and self.purpose.lasts and not os.path.exists(item.mapped[0]):
            self.remarks.setdefault("Now a copy in memory, since its file is missing", []).append(
                item.variable
            )
        elif item.mapped and item.nbytes and self.landings[index].device == "cpu" and not self.to_host:
            return _map(*item.mapped, item.nbytes)
        if self.landings[index].device != "cpu" or self._on_cpu[item.block] < 2 or not item.nbytes:
            return None
        return self._part_of_block(item)

    def _part_of_block(self, item: Item) -> memoryview:
        memory = self.once(("block", item.block), lambda: self._read_block(item.block))
        return memory[item.offset : item.offset + item.nbytes]

    def _read_block(self, number: int) -> memoryview:
        block = self.manifest.blocks[number]
        padded = bytearray(block.nbytes + 64)
        start = (block.misalignment - ctypes.addressof(ctypes.c_char.from_buffer(padded))) % 64
        memory = memoryview(padded)[start : start + block.nbytes]
        blocks.read(self._file, self._block_start(number), memory)
        return memory

    def _block_start(self, number: int) -> int:
        return self._starts[len(self.manifest.records) + number]


def _require_whole(record: Record, checksum: bytes) -> None:
    if checksum.hex() != record.checksum:
        raise DeviceError("its record in the snapshot is damaged")


def _map(path: str, offset: int, nbytes: int) -> memoryview:
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), skipped + nbytes, offset=offset - skipped))[skipped:]
