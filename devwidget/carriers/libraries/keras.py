"""The carrier of Keras 3, whose own pickling saves and reloads a model, and so loses all that it shares."""

import gc
from collections.abc import Iterable, Mapping
from typing import Any

from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common import global_state
from keras.src.saving import object_registration
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.utils.tracking import Tracker

from ...carry.api import RANDOM_STATE, Call, Carrier, Packing, Reducer, StateKey, blank, rebuilder
from ...core.errors import DeviceError

_SETTINGS, _SESSION = StateKey("settings", "Keras's settings"), StateKey("session", "Keras's session")
_CUSTOM = StateKey("custom_objects", "Keras's custom objects")
_SEEDS = StateKey(RANDOM_STATE, "Keras's random state")
_OPTIONS = ("_FLOATX", "_EPSILON", "_IMAGE_DATA_FORMAT", "_MAX_EPOCHS", "_MAX_STEPS_PER_EPOCH")
_REGISTRIES = ("GLOBAL_CUSTOM_OBJECTS", "GLOBAL_CUSTOM_NAMES")
_COMPILED = ("train_function", "test_function", "predict_function")
_BY_VARIABLE_ID = (
    *("_trainable_variables_indices", "_var_to_optimizer_idx"),
    *("_weight_decay_by_var_key", "_exclude_from_weight_decay", "_exclude_from_weight_decay_cache"),
)


class KerasCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if kind is Tracker:
            return _reduce_tracker
        return _reduce_saveable if kind.__reduce__ is KerasSaveable.__reduce__ else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {
            _SETTINGS: {name: value for name, value in vars(config).items() if name in _OPTIONS},
            _CUSTOM: {name: dict(getattr(object_registration, name)) for name in _REGISTRIES},
            _SESSION: _session(_SESSION),
            _SEEDS: _session(_SEEDS),
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _SETTINGS:
            vars(config).update(state)
        elif key == _CUSTOM:
            for name, entries in state.items():
                getattr(object_registration, name).update(entries)
        else:
            for name in _session(key):
                delattr(global_state.GLOBAL_STATE_TRACKER, name)
            vars(global_state.GLOBAL_STATE_TRACKER).update(state)


CARRIER = KerasCarrier()


def _session(key: StateKey) -> dict[str, Any]:
    """Return Keras's seeds for `_SEEDS`, and else its other global state, such as the dtype policy."""
    return {
        name: value
        for name, value in vars(global_state.GLOBAL_STATE_TRACKER).items()
        if ("seed" in name) == (key == _SEEDS) and not name.startswith("_")  # keyed by tensors' ids
    }


def _with_new_ids(table: Any, objects: Iterable[object]) -> Any:
    """Copy a set or dict of ids so that it loads with the ids that the objects have in the new process."""
    new_ids = {id(member): Call(id, member) for member in objects if id(member) in table}
    copy = type(table)()
    if isinstance(table, dict):
        copy.update({new_ids[key]: value for key, value in table.items() if key in new_ids})
    else:
        copy.update(new_ids.values())
    if hasattr(table, "tracker"):
        copy.tracker = table.tracker
    return copy


def _reduce_tracker(tracker: Any, packing: Packing) -> Any:
    stored = {name: _with_new_ids(ids, tracker.config[name][1]) for name, ids in tracker.stored_ids.items()}
    return blank, (Tracker,), {**vars(tracker), "stored_ids": stored}


def _reduce_saveable(saveable: Any, packing: Packing) -> Any:
    state = dict(vars(saveable))
    state |= {name: None for name in _COMPILED if name in state}  # made again at the next use
    for name in _BY_VARIABLE_ID:
        if state.get(name):
            state[name] = _with_new_ids(state[name], _variables(saveable, state[name]))
    if state.get("_loss_ids"):
        state["_loss_ids"] = _with_new_ids(state["_loss_ids"], state["_losses"])
    if "_nnx_op_mapping" in state:
        state["_nnx_op_mapping"] = _with_new_ids(state["_nnx_op_mapping"], state["_operations"])
    if "_nodes_by_depth" in state:
        operations = {str(id(operation)): operation for operation in state["_operations"]}
        keys = (key.partition("_") for key in state["_nodes"])
        nodes = [(operations[owner], rest) for owner, _, rest in keys if owner in operations]
        state["_nodes"] = Call(_node_keys, nodes)
    return _blank_on, (backend.backend(), type(saveable)), state, None, None, _set_state


@rebuilder("keras.blank")
def _blank_on(built_for: str, kind: type) -> Any:
    if backend.backend() != built_for:
        raise DeviceError(
            f"it was built on Keras's {built_for} backend, and the new worker has {backend.backend()}. "
            f"To keep it, add: --env KERAS_BACKEND={built_for}"
        )
    return blank(kind)


def _variables(optimizer: Any, ids: Iterable[int]) -> list[Any]:
    """Return Keras variables that include these ids. An optimizer may know a variable only by its id."""
    trainable = list(vars(optimizer).get("_trainable_variables", ()))
    if set(map(id, trainable)).issuperset(ids):
        return trainable
    return [candidate for candidate in gc.get_objects() if issubclass(type(candidate), backend.Variable)]


@rebuilder("keras.node_keys")
def _node_keys(nodes: list[tuple[object, str]]) -> set[str]:
    return {f"{id(operation)}_{rest}" for operation, rest in nodes}


@rebuilder("keras.set_state")
def _set_state(saveable: Any, state: dict[str, Any]) -> None:
    vars(saveable).update(state)
