"""Which device each variable is on, and why."""

from collections.abc import Hashable, Mapping

from msgspec import Struct

from ... import carriers


class Location(Struct, frozen=True):
    name: str
    framework: str
    device: str
    nbytes: int
    why: str


def locate(variables: Mapping[str, object]) -> list[Location]:
    """Return one row for each variable and device, the largest first."""
    rows = []
    present = carriers.present().values()
    for name, value in variables.items():
        sizes: dict[tuple[str, str], dict[Hashable, int]] = {}
        reasons: dict[tuple[str, str], dict[str, None]] = {}
        for _, _, facts in carriers.arrays_in(value, present):
            place = (facts.framework, facts.device)
            sizes.setdefault(place, {})[facts.key] = facts.nbytes
            reasons.setdefault(place, {})[facts.reason or "made there"] = None
        for (framework, device), by_storage in sizes.items():
            why = "; ".join(reasons[framework, device])
            rows.append(Location(name, framework, device, sum(by_storage.values()), why))
    return sorted(rows, key=lambda row: (-row.nbytes, row.name))
