"""Loading around the parts that fail, for a snapshot that cannot be saved again without them."""

from collections.abc import Mapping
from typing import Any

from ...core.walk import is_plumbing, reachable
from .. import drop_paths, paths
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
        faults = (reasons.get(id(part)) for part in reachable(value, skip=is_plumbing))
        return next(filter(None, faults), None)

    def settle(
        self, values: Mapping[str, object], drop: Mapping[str, str], namespace: dict[str, Any]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return the reasons for the damaged paths that are left behind, and for those that stop the load."""
        reasons, left, stopping = self.unpickler.reasons, {}, {}
        damaged = {name: why for name, why in self._damaged.items() if name in values}
        for path, why in by_path(damaged, values, reasons).items():
            if why in self.unpickler.gone:
                is_part = path in values and id(values[path]) not in reasons
                left[f"a part of {path}" if is_part else path] = why
            elif dropped := [
                prefix for prefix in drop if path == prefix or path.startswith((f"{prefix}.", f"{prefix}["))
            ]:
                left |= {prefix: drop[prefix] for prefix in dropped}
            else:
                stopping[path] = why
            if path not in stopping:
                self.incomplete.add(paths.root_of(path))
        stopping = drop_paths.widened(stopping, values)
        for name in damaged:
            for place in list(paths.find([paths.named(name, values[name])], reasons)):
                if type(place.value) is not Placeholder:  # it was made, but never finished
                    paths.cut(place, reasons[id(place.value)], namespace)
        return left, stopping
