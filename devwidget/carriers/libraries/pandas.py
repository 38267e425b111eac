"""The carrier of pandas' options, and of its objects that share memory under copy-on-write.

The sharing comes along with their arrays. Without pandas' own record of it, a write to one object would show
in all.
"""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

from ...carry.api import LOADING, Carrier, Describer, Packing, Reducer, StateKey, Traits, blank, rebuilder
from ...carry.reducer_helpers import built, set_attributes

_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_SMALLEST_WORTH_SHARING = 1 << 10


class PandasCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        pandas = sys.modules["pandas"]
        if issubclass(kind, pandas.DataFrame | pandas.Series | pandas.Index):
            return _note_sharing
        return _reduce_arrow_backed if _is_arrow_backed(kind) else None

    def describer(self, kind: type) -> Describer | None:
        return _traits if _is_arrow_backed(kind) else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {StateKey("options", "pandas' options"): _options()}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        for name, value in _options().items():
            if state.get(name, value) != value:
                with warnings.catch_warnings(action="ignore"):
                    sys.modules["pandas"].set_option(name, state[name])


CARRIER = PandasCarrier()


def _options() -> dict[str, Any]:
    config = sys.modules["pandas._config.config"]
    with warnings.catch_warnings(action="ignore"):  # reading a deprecated option warns
        return {name: config.get_option(name) for name in config._registered_options}


def _is_arrow_backed(kind: type) -> bool:
    """Whether a class is pandas' array around Arrow data, or a subclass that pickles in the same way."""
    base = getattr(sys.modules.get("pandas.arrays"), "ArrowExtensionArray", None)
    if base is None or not issubclass(kind, base):
        return False
    return all(getattr(kind, hook) is getattr(base, hook) for hook in _HOOKS)


def _traits(array: Any) -> Traits:
    return (len(array),), str(array.__arrow_array__().type), False, None


def _reduce_arrow_backed(array: Any, packing: Packing) -> Any:
    """Reduce an array to its own state without rows, and its Arrow data, which its pickling would copy."""
    if array.__arrow_array__().get_total_buffer_size() < _SMALLEST_WORTH_SHARING:
        return NotImplemented  # as for the labels of each frame's columns, which are quicker copied
    packing.note_array(array)
    chunked = sys.modules["pyarrow"].ChunkedArray
    data = {name: part for name, part in vars(array).items() if isinstance(part, chunked)}
    emptied = blank(type(array))
    vars(emptied).update(vars(array), **{name: part.slice(0, 0) for name, part in data.items()})
    return built(blank, (type(array),), (emptied.__getstate__(), data), _set_arrow_state)


@rebuilder("pandas.set_arrow_state")
def _set_arrow_state(array: Any, parts: tuple[Any, dict[str, Any]]) -> None:
    state, data = parts
    array.__setstate__(state)
    vars(array).update(data)


def _note_sharing(value: Any, packing: Packing) -> Any:
    if hasattr(value, "_mgr"):
        records = {place: getattr(block, "refs", None) for place, block in enumerate(value._mgr.blocks)}
    else:
        records = {None: vars(value).get("_references")}  # type: ignore[dict-item]
    shared = {place: id(record) for place, record in records.items() if record and record.has_reference()}
    # Its own pickling forgets an attribute such as `frame.name`.
    added = {
        name: attribute
        for name, attribute in vars(value).items()
        if name[0] != "_" and not hasattr(type(value), name)
    }
    for name in [name for name, attribute in added.items() if _declines_pickling(attribute)]:
        packing.remark(f"Without the attribute {name} of a frame, which cannot be saved")
        del added[name]
    if added:
        packing.after_load(set_attributes, value, added)
    if shared:
        packing.after_load(_link, value, shared)
    return NotImplemented


def _declines_pickling(value: object) -> bool:
    """Whether an object declines pickling, as patsy's note on the frames in a formula's model does."""
    try:
        value.__reduce_ex__(5)
    except Exception as error:
        return isinstance(error, NotImplementedError)
    return False


@rebuilder("pandas.link")
def _link(value: Any, shared: dict[int | None, int]) -> None:
    for place, key in shared.items():
        record = LOADING.get().once(("pandas", key), sys.modules["pandas._libs.internals"].BlockValuesRefs)
        if place is None:
            value._references = record
            record.add_index_reference(value)
        else:
            value._mgr.blocks[place].refs = record
            record.add_reference(value._mgr.blocks[place])
