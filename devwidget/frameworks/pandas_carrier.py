"""pandas objects that share memory under copy-on-write.

The sharing comes along with their arrays. Without pandas' own record of it, a write to one would show in all.
"""

import sys
from typing import Any

from .cargo import Carrier, Hold, Reducer


class PandasCarrier(Carrier):
    def __init__(self) -> None:
        self._sharers: dict[int, list[tuple[Any, int | None]]] = {}

    def reducer(self, kind: type) -> Reducer | None:
        pandas = sys.modules["pandas"]
        return self._note if issubclass(kind, pandas.DataFrame | pandas.Series | pandas.Index) else None

    def _note(self, value: Any, hold: Hold) -> Any:
        if hasattr(value, "_mgr"):
            records = {place: getattr(block, "refs", None) for place, block in enumerate(value._mgr.blocks)}
        else:
            records = {None: vars(value).get("_references")}  # type: ignore[dict-item]
        for place, record in records.items():
            if record is not None:
                sharers = self._sharers.setdefault(id(record), [])
                sharers.append((value, place))
                if len(sharers) == 2:
                    hold.after_load.append((_link, (sharers,)))
        return NotImplemented


def _link(sharers: list[tuple[Any, int | None]]) -> None:
    record = sys.modules["pandas._libs.internals"].BlockValuesRefs()
    for value, place in sharers:
        if place is None:
            value._references = record
            record.add_index_reference(value)
        else:
            value._mgr.blocks[place].refs = record
            record.add_reference(value._mgr.blocks[place])
