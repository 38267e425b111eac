"""The interface between carriers and snapshots.

A carrier says how one library's objects and global state move to another process. Its reducers return reduce
values, as `__reduce__` does, and note in a `Packing` whatever else the snapshot needs. Those reduce values
call rebuilders, which run in the new process and reach the snapshot through `LOADING`.

Pickling writes only the skeleton of the object graph. The memory of each array is listed as an `Item`, and is
written afterwards, one item at a time.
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
"""A function that returns an object's reduce value, or NotImplemented to leave it to the next reducer."""
Step = tuple[Callable[..., object], tuple[Any, ...]]
"""A function and the arguments to call it with."""
Traits = tuple[tuple[int, ...], str, bool, tuple[tuple[int, ...], str] | None]
"""An array's shape and dtype, whether it requires a gradient, and the shape and dtype of its gradient."""
Describer = Callable[[Any], Traits]
HOST = "host"
"""The home of an array that belongs on the CPU, and so stays there in later switches."""
RANDOM_STATE = "random_state"
"""The `StateKey.kind` of every library's random state, which a comparison of devices needs."""
REBUILDERS: dict[str, Callable[..., Any]] = {}
"""The functions marked with `rebuilder`, by the name that snapshots store."""
FOLDED_ONTO_FEWER = "Folded onto fewer cards, until their own are back"


class Alive(Exception):
    """Raised by a reducer for an object that is tied to this process, which then becomes a placeholder.

    Its argument is a noun for the object, such as "thread".
    """


class Gone(DeviceError):
    """Raised by a rebuilder if a file or the like has vanished since the save. A placeholder stands in."""


class Purpose(enum.StrEnum):
    """What a snapshot is for."""

    SWITCH = "switch"
    PARKING = "parking"
    """The snapshot is loaded once, as in a switch, but at a later time."""
    SAVE = "save"
    """The snapshot is a copy, which any kernel may load at any time. Checkpoints count as saves."""

    @property
    def lasts(self) -> bool:
        """Whether the snapshot is kept for later, so that files and databases may change before it loads."""
        return self is not Purpose.SWITCH


def rebuilder(name: str) -> Callable[[F], F]:
    """Register a function that pickles may call, under a name of the form `carrier.function`.

    Stored snapshots go on calling it by that name: the function may move, but the name and the arguments must
    not change.
    """

    def register(function: F) -> F:
        REBUILDERS[name] = function
        vars(function)["rebuilder"] = name
        return function

    return register


@dataclass(frozen=True)
class StateKey:
    """The key of one piece of a library's global state. Saves store `kind` and `which`, so keep those."""

    kind: str
    label: str = field(compare=False)
    """What messages call the piece. It must differ from every other label, and may be reworded."""
    which: str = ""
    """What tells apart several pieces of one kind, such as a figure's number."""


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
    """Why an array is on its device. People read the `text`, and code reads only the `cause`."""

    text: str = ""
    cause: Cause | None = None

    def __bool__(self) -> bool:
        return bool(self.text)


NO_REASON = Reason()


class Item(Struct, omit_defaults=True):
    """One storage or array in a snapshot, with the facts that decide which device it lands on."""

    framework: str
    nbytes: int
    origin: str = "cpu"
    """The device that the array was on when the snapshot was made."""
    home: str | None = None
    """HOST, or the device that the array left in an earlier switch. None if it has no such history."""
    reason: Reason = NO_REASON
    """Why the array is at `origin`."""
    host_data: Reason = NO_REASON
    """Why the array should not leave the CPU unasked."""
    kept: bool = False
    """Whether the user has named the array with --keep."""
    pinned: bool = False
    """Whether the array is in page-locked memory wherever there is an accelerator."""
    follows: int | None = None
    """The index of the item whose device this one shares, as a gradient shares its parameter's."""
    dtypes: set[str] = set()
    users: int = 0
    """How many tensors view this memory."""
    shape: tuple[int, ...] | None = None
    """The shape of a tensor that covers all of the memory."""
    mapped: tuple[str, int] | None = None
    """The file and the offset, if the memory is a writable map of a file."""
    variable: str = ""
    """The variable in which the array was first met."""
    block: int = 0
    offset: int = 0
    """Where the bytes begin within `block`, which items with overlapping memory share."""


@dataclass(frozen=True, slots=True)
class Landing:
    """The device that an item goes to, what to remember as its home, and the reason."""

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
    """An alternative to `fetch` that copies only a stretch, given by its offset and length."""
    has_moved: Callable[[], bool] | None = None
    """Tells whether the owner has given up this memory since, as a tensor does when it is resized."""


class Receiver(Protocol):
    """A new array, which several threads fill with an item's bytes."""

    array: Any
    nbytes: int

    def part(self, offset: int, nbytes: int) -> contextlib.AbstractContextManager[memoryview]:
        """Give memory to read a stretch into. The bytes are in the array once the `with` block ends."""


@dataclass(frozen=True)
class ArrayFacts:
    """What a carrier reports of one live array."""

    framework: str
    key: Hashable
    """The identity of the array's memory, as in `Packing.index`."""
    device: str
    nbytes: int
    reason: str = ""


@dataclass(frozen=True)
class DeviceHolder:
    """A library's object that is set up for one device, in more ways than by naming it."""

    label: str
    parts: tuple[Any, ...]
    """The object, then its helper objects. Nothing but `follow` may change a device in any of them."""
    device: str
    follow: Callable[[Any, str], None]
    """A function that sets the object up for another device."""
    obstacle: Callable[[Any, str], str | None] | None = None
    """A function that says why the object cannot be set up for a type of device, or returns None."""


@dataclass(frozen=True)
class FollowUp:
    """A call to make once all variables are loaded, if `subject` is among what they hold."""

    variable: str
    subject: object
    step: Step


@dataclass(frozen=True)
class StandIn:
    """The value that a placeholder replaces."""

    value: object
    what: str
    """A noun for the value if it `is_alive`, and otherwise the error from pickling it."""
    is_alive: bool


class Call:
    """An object that pickles as a call, and so loads as the result of that call."""

    def __init__(self, function: Callable[..., object], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> Any:
        return self._call


class MakesOnce:
    """A cache for the values that the objects of one snapshot share while it is packed or loaded."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value for a key, which only the first call makes."""
        if key not in self._made:
            self._made[key] = make()
        value: T = self._made[key]
        return value


class Packing(MakesOnce):
    """What the reducers collect while one snapshot is pickled."""

    def __init__(self, purpose: Purpose = Purpose.SWITCH, *, is_call: bool = False) -> None:
        super().__init__()
        self.purpose = purpose
        self.is_call = is_call
        """Whether these are a call's arguments or results. As copies, views take only what they cover."""
        self.is_trial = False
        """Whether these pickles only show what the variables hold. Only those of pure carriers get loaded."""
        self.trials: Packing | None = None
        """While a snapshot's own pickles are made, what the trials of all its variables have collected."""
        self.items: list[Item] = []
        self.sources: list[Memory] = []
        """The memory of each of `items`."""
        self.index: dict[Hashable, int] = {}
        """The position in `items`, by the key of an array's memory."""
        self.arrays: dict[str, list[object]] = {}
        """The arrays to check after loading, under the variable in which each was first met."""
        self.host_data: dict[Hashable, Reason] = {}
        """By an array's key, why it should stay on the CPU."""
        self.follows: dict[Hashable, Hashable] = {}
        """By an array's key, the key of the array whose device it shares."""
        self.after_pickling: list[Callable[[Packing], object]] = []
        """Callbacks that run once all is pickled, for decisions that depend on the whole notebook."""
        self.device_holders: list[DeviceHolder] = []
        self.follow_ups: list[FollowUp] = []
        self.destructible: list[object] = []
        """The objects that have a `__del__`."""
        self.on_release: list[Callable[[], object]] = []
        """Callbacks that run in this process once the snapshot has arrived, to give up what has moved."""
        self.variable = ""
        """The variable that is being pickled."""
        self.subject: object = None
        """The object that is being reduced."""
        self.placeholders: dict[str, dict[int, StandIn]] = {}
        """For each variable, the values that placeholders replace, by their ids."""
        self.remarks: dict[str, dict[str, None]] = {}
        """By the opening words of a line in the summary, the variables that the line names."""
        self.files: set[str] = set()
        """The files of the code that is pickled by value."""
        self.environment_setters: set[str] = set()
        """For a call, the names in that code with which it may set an environment variable."""
        self.codes: dict[bytes, tuple[types.CodeType, str]] = {}
        """For a save, each code object by its marshalled bytes, with a variable that holds it."""
        self.ties: dict[str, str] = {}
        """By variable, why parking would cost it something although it is kept, such as a file's lock."""
        self.packages: dict[str, str] = {}
        """The packages that loading will import, each with a variable that needs it."""
        self.inner_code: dict[str, dict[str, None]] = {}
        """For each package, the variables that take its code along, as a closure made by it does."""

    def add(self, key: Hashable, item: Item, source: Memory) -> int:
        """List an array's memory as an item of the snapshot, and return the item's index."""
        item.variable = self.variable
        self.index[key] = len(self.items)
        self.items.append(item)
        self.sources.append(source)
        return len(self.items) - 1

    def note_array(self, array: object) -> None:
        """Have an array checked after loading."""
        self.arrays.setdefault(self.variable, []).append(array)

    def remark(self, opening: str) -> None:
        """Name the current variable in the summary, in the line that begins with `opening`."""
        self.remarks.setdefault(opening, {})[self.variable] = None

    def note_package(self, module: object) -> None:
        self.packages.setdefault(str(module).partition(".")[0], self.variable)

    def after_load(self, function: Callable[..., object], *arguments: Any) -> None:
        """Have a function called in the new process, once all variables are loaded."""
        self.follow_ups.append(FollowUp(self.variable, self.subject, (function, arguments)))

    def note_device(
        self,
        device: object,
        follow: Callable[[Any, str], None],
        *parts: Any,
        obstacle: Callable[[Any, str], str | None] | None = None,
        name: str | None = None,
    ) -> None:
        """Note that `parts[0]` is set up for a device. `DeviceHolder` explains the arguments."""
        label = f"{self.variable} ({name or type(parts[0]).__name__})"
        self.device_holders.append(DeviceHolder(label, parts, str(device), follow, obstacle))
        self.after_load(_note_holder, label, parts, str(device), follow, obstacle)


class Loading(Protocol):
    """What a rebuilder can ask of the snapshot that is being loaded, and note in it."""

    items: list[Item]
    landings: list[Landing]
    namespace: dict[str, Any]
    modules: dict[str, types.ModuleType]
    """The user's modules that come by value."""
    expectations: list[Any]
    """What the check after loading compares the loaded objects with."""
    reordered: dict[str, list[object]]
    """For the first entry of each record, the sets whose order has changed."""
    remarks: dict[str, list[str]]
    """By the opening words of a line in the summary, the names that the line lists."""
    comms: dict[str, str]
    """The target of each comm that this process will answer, by its id."""
    need_bridge: list[str]
    """The variables that have stayed on the CPU although code may have meant them for the device."""
    device_holders: list[DeviceHolder]
    duties: list[Callable[[], object]]
    """Callbacks that make this process own a file or a clean-up. They run only if the objects stay."""
    to_host: bool
    """Whether these are a called function's results, which must not start a runtime in the caller."""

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
        """Whether the snapshot's bytecode is from another version of Python."""

    def code_sources(self) -> bytearray:
        """Return the source texts of a save's code, as JSON."""

    def destination(self, framework: str) -> str: ...
    def source(self, framework: str) -> str: ...
    def read(self, index: int, into: memoryview) -> None: ...
    def receive(self, index: int, allocate: Callable[[int], Receiver]) -> Any:
        """Return a new array with an item's bytes. `allocate` may also be called for similar later items."""

    def shared(self, index: int) -> memoryview | None:
        """Return an item's memory if it overlaps another item's that also stays on the CPU, else None."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T: ...


LOADING: contextvars.ContextVar[Loading] = contextvars.ContextVar("loading")


def will_return(home: str | None) -> bool:
    """Whether an array with this home has left a device, to which a later switch brings it back."""
    return home not in (None, HOST)


def remark_on_arrival(opening: str, name: str) -> None:
    """Add a name to the summary's line that begins with `opening`, while a snapshot is loaded."""
    names = LOADING.get().remarks.setdefault(opening, [])
    if name not in names:
        names.append(name)


@rebuilder("python.device_holder")
def _note_holder(*fields: Any) -> None:
    LOADING.get().device_holders.append(DeviceHolder(*fields))


class Carrier:
    """How one library's objects are pickled and described, and how its global state moves."""

    is_pure = False
    """Whether the reducers note nothing in the packing but code, packages and remarks."""
    is_vouched_for = True
    """Whether the objects that this carrier rebuilds are spared the general check after loading."""
    is_notebooks_own = False
    """Whether the state is the notebook's alone, and not for a function called in another process."""

    def reducer(self, kind: type) -> Reducer | None:
        """Return the reducer for a class's instances, or None if this carrier has none."""
        return None

    def reduce_function(self, function: Any) -> Any:
        """Return a reduce value if the function is a wrapper that the library has made, else None."""
        return None

    def skips_class_hooks(self, cls: type) -> bool:
        """Whether a library's hooks would get a class wrong for good, if they saw it while it is empty."""
        return False

    def registrations(self, cls: type) -> list[Step]:
        """Return the calls that register a class with the library again, if the class goes by value."""
        return []

    def is_value(self, kind: type) -> bool:
        """Whether two variables may each get their own copy of an instance, with nobody able to tell."""
        return False

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        """Return the pieces of the library's global state, as whole values and not as changes."""
        return {}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        """Apply a piece of state from `capture`, once the variables are loaded and the library imported."""

    def holds_work(self, key: StateKey) -> bool:
        """Whether a switch must stop rather than go on without this piece of state."""
        return False

    def release(self) -> list[str]:
        """Let go of what belongs to the notebook, which has left. Return what the user will miss."""
        return []

    def facts(self, value: Any) -> ArrayFacts | None:
        """Return the facts of a value if it is one of the library's arrays, else None."""
        return None

    def describer(self, kind: type) -> Describer | None:
        """Return the function that gives the traits of this class's arrays, for the check after loading.

        The reducer of such arrays must call `Packing.note_array`.
        """
        return None

    def outline(self, value: Any) -> dict[str, str]:
        """Return cheap facts of any object as the library sees it, which a switch must not change."""
        return {}

    def touch(self, array: Any) -> None:
        """Read from an array, which raises if its device is broken."""


def memory_at(address: int, nbytes: int) -> memoryview:
    """Return a view of the memory at an address. The caller must keep the memory's owner alive."""
    return (
        memoryview((ctypes.c_ubyte * nbytes).from_address(address)).cast("B")
        if nbytes
        else memoryview(bytearray())
    )


@rebuilder("python.blank")
def blank(kind: type, *arguments: Any) -> Any:
    """Make an instance without running its class's Python code. `arguments` fill an immutable type."""
    return _native_new(kind)(kind, *arguments)


@for_each_class
def _native_new(kind: type) -> Callable[..., Any]:
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    return next(maker for maker in makers if isinstance(maker, types.BuiltinFunctionType))
