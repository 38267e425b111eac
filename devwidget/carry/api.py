"""What a library's carrier and a snapshot know of each other.

Pickling writes only the skeleton of the object graph. The memory of each array is listed as an item,
and is written afterwards, one item at a time.
"""

import contextlib
import contextvars
import ctypes
import enum
import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from ..core.errors import DeviceError
from ..core.walk import for_each_class

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Reducer = Callable[[Any, "Packing"], Any]
Step = tuple[Callable[..., object], tuple[Any, ...]]
Traits = tuple[tuple[int, ...], str, bool, tuple[tuple[int, ...], str] | None]
"""An array's shape and dtype, whether it requires a gradient, and the shape and dtype of its gradient."""
Describer = Callable[[Any], Traits]
HOST = "host"
RANDOM_STATE = "random_state"
"""The kind of each piece of library state that a comparison needs."""
REBUILDERS: dict[str, Callable[..., Any]] = {}
FOLDED_ONTO_FEWER = "Folded onto fewer cards, until their own are back"


class Alive(Exception):
    """Raised by a reducer, with a noun, for what lives in this process. A placeholder takes its place."""


class Gone(DeviceError):
    """Raised by a rebuilder, for what has vanished since it was saved. A placeholder takes its place."""


class Purpose(enum.StrEnum):
    """What a snapshot is for."""

    SWITCH = "switch"
    PARKING = "parking"
    """It is loaded once, but later."""
    SAVE = "save"
    """It is a copy, which any kernel may load at any time. A checkpoint is one too."""

    @property
    def lasts(self) -> bool:
        """Whether files and databases may change before it is loaded."""
        return self is not Purpose.SWITCH


def rebuilder(name: str) -> Callable[[F], F]:
    """Snapshots call the function by this name, which starts with its carrier's.

    Stored ones go on doing so: the function may move, but its name and its arguments must not change.
    """

    def register(function: F) -> F:
        REBUILDERS[name] = function
        vars(function)["rebuilder"] = name
        return function

    return register


@dataclass(frozen=True)
class StateKey:
    """Identifies one piece of a library's global state. Saves store `kind` and `which`, so keep those."""

    kind: str
    label: str = field(compare=False)
    """What messages call the piece. It must differ from every other label, and may be reworded."""
    which: str = ""
    """Tells apart several pieces of one kind, such as figures."""


class Piece(NamedTuple):
    """A piece of library state, with the name of the carrier that has captured it."""

    carrier: str
    key: StateKey
    state: object


Pieces = dict[str, Piece]
"""Pieces of library state by their labels, which a snapshot lists beside the variables' names."""


class Cause(enum.StrEnum):
    """The reasons for an array's place that code acts on. Saves store these values."""

    KEPT = "kept"
    MISSING_DTYPE = "missing_dtype"
    FOLDED = "folded"
    LOADERS_MODEL = "loaders_model"
    RANDOM_STATE = "random_state"


class Reason(Struct, frozen=True, omit_defaults=True):
    """Why an array is where it is. Only people read the `text`."""

    text: str = ""
    cause: Cause | None = None

    def __bool__(self) -> bool:
        return bool(self.text)


NO_REASON = Reason()


class Item(Struct, omit_defaults=True):
    """One storage or array."""

    framework: str
    nbytes: int
    origin: str = "cpu"
    home: str | None = None
    """HOST, or the device that it left; None if it has no history."""
    reason: Reason = NO_REASON
    """Why it is at `origin`."""
    host_data: Reason = NO_REASON
    """Why it should not leave the CPU unasked."""
    kept: bool = False
    pinned: bool = False
    """Whether it is in page-locked memory wherever there is an accelerator."""
    follows: int | None = None
    dtypes: set[str] = set()
    users: int = 0
    shape: tuple[int, ...] | None = None
    """The shape of a tensor that covers all of it."""
    mapped: tuple[str, int] | None = None
    """The file and the offset that its memory is a writable map of."""
    variable: str = ""
    block: int = 0
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Landing:
    """Where an item goes, what to remember as its home, and why."""

    device: str = "cpu"
    home: str | None = None
    reason: Reason = NO_REASON


@dataclass(slots=True)
class Memory:
    """An item's memory: at an address of this process, or to be fetched from a device."""

    owner: object
    address: int | None = None
    fetch: Callable[[], memoryview] | None = None
    fetch_part: Callable[[int, int], memoryview] | None = None
    """Instead of `fetch`, if a stretch can be copied alone. It takes an offset and a length."""
    has_moved: Callable[[], bool] | None = None
    """For memory that its owner can give up, as a tensor does when it is resized."""


class Receiver(Protocol):
    """A new array, which several threads fill with an item's bytes."""

    array: Any
    nbytes: int

    def part(self, offset: int, nbytes: int) -> contextlib.AbstractContextManager[memoryview]:
        """Memory to read a stretch into. It is in the array once the block has ended."""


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


@dataclass(frozen=True)
class FollowUp:
    """A call to make once all variables are loaded, if `subject` is among what they hold."""

    variable: str
    subject: object
    step: Step


@dataclass(frozen=True)
class StandIn:
    """What a placeholder stands for."""

    value: object
    what: str
    is_alive: bool


class Call:
    """Pickled, it stands for the result of this call."""

    def __init__(self, function: Callable[..., object], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> Any:
        return self._call


class MakesOnce:
    """A base for what packs or loads a snapshot, whose objects share values that are made only once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made


class Packing(MakesOnce):
    """What the reducers collect while one snapshot is pickled."""

    def __init__(self, purpose: Purpose = Purpose.SWITCH, *, is_call: bool = False) -> None:
        super().__init__()
        self.purpose = purpose
        self.is_call = is_call
        """A call's arguments and results are copies. So a view takes along only the part that it covers."""
        self.items: list[Item] = []
        self.sources: list[Memory] = []
        self.index: dict[Hashable, int] = {}
        self.arrays: dict[str, list[object]] = {}
        """The arrays to check after loading, under the variable in which each was first met."""
        self.host_data: dict[Hashable, Reason] = {}
        self.follows: dict[Hashable, Hashable] = {}
        self.after_pickling: list[Callable[[Packing], object]] = []
        """Run once all is pickled, for a carrier's decisions that depend on the whole notebook."""
        self.device_holders: list[DeviceHolder] = []
        self.follow_ups: list[FollowUp] = []
        self.destructible: list[object] = []
        """The objects that have a `__del__`."""
        self.on_release: list[Callable[[], object]] = []
        """Run in this process once the snapshot has arrived, to give up what it took over."""
        self.variable = ""
        self.subject: object = None
        """The object that is being reduced."""
        self.placeholders: dict[str, dict[int, StandIn]] = {}
        """For each variable, by the id of what is replaced."""
        self.remarks: dict[str, dict[str, None]] = {}
        """The variables of which the summary says something."""
        self.files: set[str] = set()
        """The files of the code that is pickled by value."""
        self.codes: dict[bytes, tuple[types.CodeType, str]] = {}
        """For a save, that code by its bytes, with a variable that holds it."""
        self.ties: dict[str, str] = {}
        """What each of some variables has that parking would cost it, although the variable is kept."""
        self.packages: dict[str, str] = {}
        """The packages that loading will import, each with a variable that needs it."""
        self.inner_code: dict[str, dict[str, None]] = {}
        """For each package, the variables that take code of it along, as a closure that it made does."""

    def add(self, key: Hashable, item: Item, source: Memory) -> int:
        item.variable = self.variable
        self.index[key] = len(self.items)
        self.items.append(item)
        self.sources.append(source)
        return len(self.items) - 1

    def note_array(self, array: object) -> None:
        self.arrays.setdefault(self.variable, []).append(array)

    def remark(self, opening: str) -> None:
        self.remarks.setdefault(opening, {})[self.variable] = None

    def note_package(self, module: object) -> None:
        self.packages.setdefault(str(module).partition(".")[0], self.variable)

    def after_load(self, function: Callable[..., object], *arguments: Any) -> None:
        self.follow_ups.append(FollowUp(self.variable, self.subject, (function, arguments)))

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
        self.after_load(_note_holder, label, parts, str(device), follow, obstacle)


class Loading(Protocol):
    """The snapshot being loaded."""

    items: list[Item]
    landings: list[Landing]
    namespace: dict[str, Any]
    modules: dict[str, types.ModuleType]
    """Those that come by value."""
    expectations: list[Any]
    """For the check after loading."""
    reordered: dict[str, list[object]]
    """For the first entry of each record, the sets whose order has changed."""
    remarks: dict[str, list[str]]
    """What the summary says of each of some things."""
    comms: dict[str, str]
    """The target of each comm that this process will answer, by its id."""
    need_bridge: list[str]
    """The variables that have stayed on the CPU although code may have meant them for the device."""
    device_holders: list[DeviceHolder]
    duties: list[Callable[[], object]]
    """What makes this process the owner of a clean-up. They run only if the objects are here to stay."""
    to_host: bool
    """True for a function's results, which must not start a runtime in the caller."""

    @property
    def purpose(self) -> Purpose: ...
    @property
    def occasion(self) -> str:
        """What messages call this move."""

    @property
    def is_selected(self) -> bool:
        """Whether a device was selected for this process."""

    @property
    def is_other_python(self) -> bool:
        """Whether its bytecode is another version's."""

    def code_sources(self) -> bytearray:
        """A save's, as JSON."""

    def destination(self, framework: str) -> str: ...
    def source(self, framework: str) -> str: ...
    def read(self, index: int, into: memoryview) -> None: ...
    def receive(self, index: int, allocate: Callable[[int], Receiver]) -> Any:
        """An array with the item's bytes. `allocate` may be asked for later items that are like it too."""

    def shared(self, index: int) -> memoryview | None:
        """The item's memory, if it overlaps another item's that also stays on the CPU."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T: ...


LOADING: contextvars.ContextVar[Loading] = contextvars.ContextVar("loading")


def will_return(home: str | None) -> bool:
    """Whether an array with this home has left a device, to which a later switch brings it back."""
    return home not in (None, HOST)


def remark_on_arrival(opening: str, name: str) -> None:
    names = LOADING.get().remarks.setdefault(opening, [])
    if name not in names:
        names.append(name)


@rebuilder("python.device_holder")
def _note_holder(*fields: Any) -> None:
    LOADING.get().device_holders.append(DeviceHolder(*fields))


class Carrier:
    """How one library's objects are pickled and described, and how its global state moves."""

    is_pure = False
    """True if its reducers note nothing in the packing but code, packages and remarks."""
    is_vouched_for = True
    """If not, what it rebuilds is checked after loading like any other object."""
    is_notebooks_own = False
    """True if a function that is called in another process should not get its state."""

    def reducer(self, kind: type) -> Reducer | None:
        return None

    def reduce_function(self, function: Any) -> Any:
        """A reduce value for a wrapper that the library made, else None."""
        return None

    def skips_class_hooks(self, cls: type) -> bool:
        """Whether a library's hooks would get a class wrong for good, if they saw it while it is empty."""
        return False

    def registrations(self, cls: type) -> list[Step]:
        """What to do in the next process for a class that is pickled by value."""
        return []

    def is_value(self, kind: type) -> bool:
        """Whether two variables may each have a copy of such an object, with nobody able to tell."""
        return False

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        """Return the pieces of the library's global state, as whole values and not as changes."""
        return {}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        """Runs once the variables are loaded, and the library is imported."""

    def holds_work(self, key: StateKey) -> bool:
        """Whether a switch must stop rather than go on without this piece of its state."""
        return False

    def release(self) -> list[str]:
        """Let go of what belongs to the notebook, which has left. Returns what the user will miss."""
        return []

    def facts(self, value: Any) -> ArrayFacts | None:
        """None unless `value` is one of the library's arrays."""
        return None

    def describer(self, kind: type) -> Describer | None:
        """What describes a class of arrays for the check after loading. Their reducer calls `note_array`."""
        return None

    def outline(self, value: Any) -> dict[str, str]:
        """Cheap facts of any object as the library sees it, which must be the same after a switch."""
        return {}

    def touch(self, array: Any) -> None:
        """Read from an array's device, which raises if that is broken."""


def memory_at(address: int, nbytes: int) -> memoryview:
    """The caller keeps the owner of this memory alive."""
    return (
        memoryview((ctypes.c_ubyte * nbytes).from_address(address)).cast("B")
        if nbytes
        else memoryview(bytearray())
    )


@rebuilder("python.blank")
def blank(kind: type, *arguments: Any) -> Any:
    """An instance that no Python code of its class has seen. `arguments` are an immutable one's contents."""
    return _native_new(kind)(kind, *arguments)


@for_each_class
def _native_new(kind: type) -> Callable[..., Any]:
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    return next(one for one in makers if isinstance(one, types.BuiltinFunctionType))
