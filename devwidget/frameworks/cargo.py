"""What a framework's carrier and a snapshot know of each other.

Pickling writes only the skeleton of the object graph. The memory of each array is listed as an item,
and is written afterwards, one item at a time.
"""

import contextvars
import ctypes
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Reducer = Callable[[Any, "Hold"], Any]
Step = tuple[Callable[..., object], tuple[Any, ...]]
HOST = "host"
LOADERS_MODEL = "a data loader runs this model, on the host"


@dataclass(slots=True)
class Item:
    """One storage or array."""

    framework: str
    nbytes: int
    origin: str = "cpu"
    home: str | None = None
    """HOST, or the device that it left; None if it has no history."""
    reason: str = ""
    """Why it is at `origin`."""
    host_data: str = ""
    """Why it should not leave the CPU unasked."""
    kept: bool = False
    follows: int | None = None
    dtypes: set[str] = field(default_factory=set)
    users: int = 0
    shape: tuple[int, ...] | None = None
    """The shape of a tensor that covers all of it."""
    variable: str = ""
    block: int = 0
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Berth:
    """Where an item goes, what to remember as its home, and why."""

    device: str = "cpu"
    home: str | None = None
    reason: str = ""


@dataclass(slots=True)
class Source:
    """An item's memory: at an address of this process, or to be fetched from a device."""

    owner: object
    address: int | None = None
    fetch: Callable[[], memoryview] | None = None


@dataclass(frozen=True)
class ArrayFacts:
    framework: str
    key: Hashable
    device: str
    nbytes: int
    reason: str = ""


@dataclass(frozen=True)
class DeviceHolder:
    """A library's object that is set up for one device, in more ways than by naming it."""

    label: str
    parts: tuple[Any, ...]
    """The object, then others of its own, in which nothing but `follow` may change a device."""
    device: str
    follow: Callable[[Any, str], None]
    """Sets the object up for another device."""
    obstacle: Callable[[Any, str], str | None] | None = None
    """Says why it cannot be set up for a type of device."""


class Hold:
    """The items of one snapshot, collected while it is pickled."""

    def __init__(self, as_copy: bool) -> None:
        self.as_copy = as_copy
        self.items: list[Item] = []
        self.sources: list[Source] = []
        self.index: dict[Hashable, int] = {}
        self.host_data: dict[Hashable, str] = {}
        self.follows: dict[Hashable, Hashable] = {}
        self.walked: set[int] = set()
        self.trained: set[Hashable] = set()
        """The parameters that an optimizer or a trainer updates."""
        self.loaders_models: list[tuple[set[Hashable], set[Hashable]]] = []
        """The parameters and all arrays of each model that data loading can reach."""
        self.device_holders: list[DeviceHolder] = []
        self.after_load: list[Step] = []
        self.on_release: list[Callable[[], object]] = []
        """Run in this process once the snapshot has arrived, to give up what it took over."""
        self.variable = ""
        self.cut_graphs: dict[str, None] = {}
        """The variables that hold more than a number whose autograd graph stays behind."""
        self.files: set[str] = set()
        """The files of the code that is pickled by value."""
        self.packages: dict[str, str] = {}
        """The packages that loading will import, each with a variable that needs it."""

    def add(self, key: Hashable, item: Item, source: Source) -> int:
        item.variable = self.variable
        self.index[key] = len(self.items)
        self.items.append(item)
        self.sources.append(source)
        return len(self.items) - 1

    def note_device(
        self,
        device: object,
        follow: Callable[[Any, str], None],
        *parts: Any,
        obstacle: Callable[[Any, str], str | None] | None = None,
        name: str | None = None,
    ) -> None:
        label = f"{self.variable} ({name or type(parts[0]).__name__})"
        self.device_holders.append(DeviceHolder(label, parts, str(device), follow, obstacle))


class Unloading(Protocol):
    """The snapshot being loaded."""

    items: list[Item]
    berths: list[Berth]
    namespace: dict[str, Any]
    to_host: bool
    """True for a function's results, which must not start a runtime in the caller."""

    def destination(self, framework: str) -> str: ...
    def source(self, framework: str) -> str: ...
    def read(self, index: int, into: memoryview) -> None: ...
    def shared(self, index: int) -> memoryview | None:
        """The item's memory, if it overlaps another item's that also stays on the CPU."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T: ...


UNLOADING: contextvars.ContextVar[Unloading] = contextvars.ContextVar("unloading")


class Carrier:
    """How one library's objects are pickled, found and described."""

    def reducer(self, kind: type) -> Reducer | None:
        return None

    def reduce_function(self, function: Any) -> Any:
        """A reduce value for a wrapper that the library made, else None."""
        return None

    def registrations(self, cls: type) -> list[Step]:
        """What to do in the next process for a class that is pickled by value."""
        return []

    def global_state(self) -> list[Step]:
        """What to do in the next process once the variables have arrived."""
        return []

    def facts(self, value: Any) -> ArrayFacts | None:
        """None unless `value` is one of the library's arrays."""
        return None

    def touch(self, array: Any) -> None:
        """Read from an array's device, which raises if that is broken."""


def memory_at(address: int, nbytes: int) -> memoryview:
    """The caller keeps the owner of this memory alive."""
    return (
        memoryview((ctypes.c_ubyte * nbytes).from_address(address)).cast("B")
        if nbytes
        else memoryview(bytearray())
    )


def blank(kind: type) -> Any:
    """For a reduce value that leaves out a class's own pickling, and its `__init__`."""
    return object.__new__(kind)


def device_type(device: str) -> str:
    return device.partition(":")[0]
