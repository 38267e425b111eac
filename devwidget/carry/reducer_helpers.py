"""What the carriers of files, locks, databases and the like have in common.

Saving leaves the original as it is, and loading touches nothing outside the process. The old process lets go
in `on_release`, and only after that does the new one get to write.
"""

import contextlib
import dis
import os
import pickle
import tempfile
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ..core.errors import DeviceError, describe
from ..core.modules import library_names
from ..core.platform import files
from .api import LOADING, Alive, Carrier, Gone, Packing, Reducer, blank, rebuilder

Location = tuple[str, files.Identity]


class TableCarrier(Carrier):
    """Its reducers are listed under `package.Class`, which imports nothing. They also serve subclasses."""

    def __init__(self, reducers: Mapping[str, Reducer]) -> None:
        self._reducers = reducers

    def reducer(self, kind: type) -> Reducer | None:
        return next(filter(None, map(self._reducers.get, library_names(kind))), None)


@dataclass(frozen=True)
class Stays:
    """A part of a resource that cannot follow it. Pickling this is what gets it named in the summary."""

    noun: str


def reduce_staying(part: Stays, packing: Packing) -> NoReturn:
    raise Alive(part.noun)


def by_attributes(value: object, packing: Packing | None = None, /, **changes: object) -> Any:
    """Leaves out the class's own pickling, and changes those of the named attributes that it has."""
    state = {name: changes.get(name, one) for name, one in vars(value).items()}
    return built(blank, (type(value),), state)


def built(
    make: Callable[..., Any],
    arguments: tuple[Any, ...],
    state: Any,
    finish: Callable[[Any, Any], object] | None = None,
) -> Any:
    """A reduce value. Only the state may lead back to the object, and by default it is the attributes."""
    return make, arguments, state, None, None, finish or set_attributes


@rebuilder("io.set_attributes")
def set_attributes(value: object, state: dict[str, Any]) -> None:
    vars(value).update(state)


def added_attributes(value: object, *bases: type) -> dict[str, Any]:
    """Those that no method of `bases` sets, and so are a subclass's or the user's."""
    methods = [one for base in bases for one in vars(base).values() if isinstance(one, types.FunctionType)]
    steps = [step for method in methods for step in dis.get_instructions(method)]
    theirs = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {name: one for name, one in vars(value).items() if name not in theirs}


def refuse_in_call(packing: Packing, noun: str) -> None:
    """A call gets a copy, while what is being written can have only one owner."""
    if packing.is_call:
        raise Alive(noun)


def refuse_later_replay(packing: Packing) -> None:
    """For an open transaction on a file. Written again later, it would undo what others have committed."""
    if packing.purpose.lasts:
        raise DeviceError("its open transaction cannot be kept for later; commit it or roll it back")


def on_release(packing: Packing, let_go: Callable[[], object], *, first: bool = False) -> None:
    def release() -> None:
        with contextlib.suppress(Exception):  # the move is certain, so the others must still let go
            let_go()

    packing.on_release.insert(0 if first else len(packing.on_release), release)


def on_take_over(what: str, duty: Callable[[], object], unsaved: object = None) -> None:
    """By then there is no way back, so a failure is only reported, and puts the `unsaved` work in a file."""

    def take_over() -> None:
        try:
            duty()
        except Exception as error:
            message = f"not carried: {what} ({describe(error)})"
            if unsaved:
                with tempfile.NamedTemporaryFile(prefix="unsaved-", suffix=".pickle", delete=False) as file:
                    pickle.dump(unsaved, file)
                message += f". Its uncommitted data is in {file.name}"
            raise DeviceError(message) from None

    LOADING.get().duties.append(take_over)


def locate(path: str) -> Location:
    return path, files.identity(path)


def find(location: Location) -> str:
    """Its path, if that leads to the same file here. For a snapshot that lasts, any file will do."""
    path, identity = location
    if LOADING.get().purpose.lasts:
        if not os.path.exists(path):
            raise Gone(f"the file {path} is missing")
        return path
    try:
        is_same = files.is_same(identity, files.identity(path))
    except OSError:
        raise DeviceError(f"it has {path} open, which does not exist there") from None
    if not is_same:
        raise DeviceError(f"it has {path} open, which is another file there")
    return path
