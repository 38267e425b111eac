"""Loading around the parts that fail, for a snapshot that cannot be saved again without them."""

from collections.abc import Mapping
from typing import Any

from ...core.walk import is_plumbing, reachable
from .. import paths, whole_objects
from ..pickling.placeholders import Placeholder
from .culprits import TolerantUnpickler, by_path


class Salvage:
    """One record, read by an unpickler that goes on after a failure."""

    def __init__(self, unpickler: TolerantUnpickler) -> None:
        self.unpickler = unpickler
        self._damaged: dict[str, str] = {}
        self.incomplete: set[str] = set()
        """The variables of which `settle` has left something behind."""

    def load(self, name: str) -> Any:
        reasons = self.unpickler.reasons
        before, value = len(reasons), self.unpickler.load()
        if len(reasons) > before or id(value) in reasons:
            self._damaged[name] = reasons.get(id(value)) or next(reversed(reasons.values()))
        return value

    def fault_in(self, value: object) -> str | None:
        reasons = self.unpickler.reasons
        found = (reasons.get(id(one)) for one in reachable(value, skip=is_plumbing))
        return next(filter(None, found), None)

    def settle(
        self, values: Mapping[str, object], drop: Mapping[str, str], namespace: dict[str, Any]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Why each of some paths is left behind, and why each of the others stops the load."""
        reasons, left, stopping = self.unpickler.reasons, {}, {}
        damaged = {name: why for name, why in self._damaged.items() if name in values}
        for path, why in by_path(damaged, values, reasons).items():
            if why in self.unpickler.gone:
                is_part = path in values and id(values[path]) not in reasons
                left[f"a part of {path}" if is_part else path] = why
            elif dropped := [one for one in drop if path == one or path.startswith((f"{one}.", f"{one}["))]:
                left |= {one: drop[one] for one in dropped}
            else:
                stopping[path] = why
            if path not in stopping:
                self.incomplete.add(paths.root_of(path))
        stopping = whole_objects.widened(stopping, values)
        for name in damaged:
            for place in list(paths.find([paths.named(name, values[name])], reasons)):
                if type(place.value) is not Placeholder:  # it was made, but never finished
                    paths.cut(place, reasons[id(place.value)], namespace)
        return left, stopping
