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
    """A carrier with reducers listed under `package.Class`, which imports nothing.

    They serve subclasses too.
    """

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
    """Reduce an object by its attributes instead of its own pickling. `changes` replace those that it has."""
    state = {name: changes.get(name, attribute) for name, attribute in vars(value).items()}
    return built(blank, (type(value),), state)


def built(
    make: Callable[..., Any],
    arguments: tuple[Any, ...],
    state: Any,
    finish: Callable[[Any, Any], object] | None = None,
) -> Any:
    """Return a reduce value that calls `make`, and then `finish` with the object and the state.

    Only the state may lead back to the object. Without `finish`, the state is the object's attributes.
    """
    return make, arguments, state, None, None, finish or set_attributes


@rebuilder("io.set_attributes")
def set_attributes(value: object, state: dict[str, Any]) -> None:
    vars(value).update(state)


def added_attributes(value: object, *bases: type) -> dict[str, Any]:
    """Return the attributes that no method of `bases` sets, and so are a subclass's or the user's."""
    methods = [
        attribute
        for base in bases
        for attribute in vars(base).values()
        if isinstance(attribute, types.FunctionType)
    ]
    steps = [step for method in methods for step in dis.get_instructions(method)]
    set_by_bases = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {name: attribute for name, attribute in vars(value).items() if name not in set_by_bases}


def refuse_in_call(packing: Packing, noun: str) -> None:
    """Raise `Alive` in a call, which gets a copy, while what is being written can have only one owner."""
    if packing.is_call:
        raise Alive(noun)


def refuse_later_replay(packing: Packing) -> None:
    """Refuse to keep a file's open transaction for later, when it would undo what others have committed."""
    if packing.purpose.lasts:
        raise DeviceError("its open transaction cannot be kept for later; commit it or roll it back")


def on_release(packing: Packing, let_go: Callable[[], object], *, first: bool = False) -> None:
    """Have the old process let go of a resource once the move is certain."""

    def release() -> None:
        with contextlib.suppress(Exception):  # the move is certain, so the others must still let go
            let_go()

    packing.on_release.insert(0 if first else len(packing.on_release), release)


def on_take_over(what: str, duty: Callable[[], object], unsaved: object = None) -> None:
    """Have a duty run when the new process takes over.

    By then there is no way back, so a failure is only reported, and puts the `unsaved` work in a file.
    """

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
    """Return a location's path, if that leads to the same file here.

    For a lasting snapshot, any file will do.
    """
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
