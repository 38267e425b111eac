"""The carrier of JAX's arrays, keys, devices, meshes and pytree classes."""

import contextlib
import dataclasses
import functools
import math
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from ...carry.api import (
    FOLDED_ONTO_FEWER,
    LOADING,
    Alive,
    ArrayFacts,
    Call,
    Carrier,
    Describer,
    Item,
    Landing,
    Memory,
    Packing,
    Reducer,
    StateKey,
    Step,
    Traits,
    rebuilder,
    remark_on_arrival,
)
from ...core.errors import DeviceError
from ...core.unreadable import read_each
from ...frameworks.host_buffers import aligned_bytes
from ...frameworks.jax.adapter import backend_name, backends
from ..libraries.numpy import as_bytes, dtype_name
from . import contexts, programs, pytrees

_CONTEXTS = StateKey("contexts", "JAX's entered contexts")
_PYTREES = StateKey("pytrees", "the classes registered as pytrees")
# By id, since arrays are not hashable: where each array came from, and the index it was committed to.
_history: dict[int, tuple[Landing, int | None]] = {}
# The shape and device indices that each shrunken mesh had.
_full_meshes: weakref.WeakKeyDictionary[Mesh, tuple[Any, ...]] = weakref.WeakKeyDictionary()


def _is_array(kind: type) -> bool:
    return kind.__name__ in ("ArrayImpl", "PRNGKeyArray") and kind.__module__.startswith("jax")


def _is_key(array: Any) -> bool:
    return type(array).__name__ == "PRNGKeyArray"


def _data(array: Any) -> Any:
    return array._base_array if _is_key(array) else array


def _backend(array: Any) -> str:
    return backend_name(next(iter(array.sharding.device_set)).client)


class JaxCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if _is_array(kind):
            return _reduce_array
        if kind.__name__ == "SingleDeviceSharding" and kind.__module__.startswith("jax"):
            return lambda sharding, packing: _with_memory_kind(
                (_single_device_sharding, tuple(sharding.device_set)), sharding, packing
            )
        reducers: dict[type, Reducer] = {
            jax.Device: lambda device, _: (_device, (backend_name(device.client), _position(device))),
            Mesh: _reduce_mesh,
            NamedSharding: lambda sharding, packing: _with_memory_kind(
                (NamedSharding, (sharding.mesh, sharding.spec)), sharding, packing
            ),
            jax.tree_util.PyTreeDef: pytrees.reduce_structure,
        }
        return reducers.get(kind) or programs.reducer(kind)

    def skips_class_hooks(self, cls: type) -> bool:
        # flax and equinox register such a class's fields with JAX at once, and for good.
        return dataclasses.is_dataclass(cls) and pytrees.is_registered(cls)

    def outline(self, value: Any) -> dict[str, str]:
        flatten = jax.tree_util.default_registry.flatten_one_level
        with contextlib.suppress(Exception):  # from the class's own function for flattening
            if flatten(value) is not None:
                return {"number of pytree leaves": str(len(jax.tree.leaves(value)))}
        return {}

    def registrations(self, cls: type) -> list[Step]:
        return pytrees.registration(cls)

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return read_each(
            {
                StateKey("mesh", "JAX's mesh"): _mesh_in_use,
                _CONTEXTS: contexts.entered,
                _PYTREES: lambda: pytrees.of_library_classes(variables.values()),
            }
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _CONTEXTS:
            contexts.enter(state)
        elif key == _PYTREES:
            pytrees.register(state)
        elif state is not None:
            jax.set_mesh(state)
        elif _mesh_in_use() is not None:
            jax.set_mesh(Mesh(np.empty((), object), ()))

    def release(self) -> list[str]:
        with contextlib.suppress(AttributeError, KeyError):  # the status says so, and the move is certain
            if backends():
                jax.clear_caches()
        return []

    def facts(self, value: Any) -> ArrayFacts | None:
        if not _is_array(type(value)) or value.is_deleted():
            return None
        data = _data(value)
        count = len(data.sharding.device_set)
        where = f"{count} devices" if count > 1 else str(next(iter(data.sharding.device_set)).id)
        reason = _history.get(id(data), (Landing(), None))[0].reason.text
        return ArrayFacts("jax", ("jax", id(data)), f"{_backend(data)}:{where}", data.nbytes, reason)

    def describer(self, kind: type) -> Describer | None:
        return _traits if _is_array(kind) else None

    def touch(self, array: Any) -> None:
        np.asarray(_data(array).ravel()[:1])


CARRIER = JaxCarrier()


def _traits(array: Any) -> Traits:
    return array.shape, dtype_name(array.dtype), False, None


def _mesh_in_use() -> Any:
    mesh = sys.modules["jax._src.mesh"].get_concrete_mesh()
    return None if mesh is None or mesh.empty else mesh


def _position(device: Any) -> int:
    return int(device.client.local_devices().index(device))


def _devices(backend: str) -> list[Any]:
    return list(jax.local_devices(backend=backend or None))


def _successor(backend: str) -> str:
    """Return the backend that takes over from an old one. A CPU picked beside an accelerator stays."""
    loading = LOADING.get()
    return "cpu" if backend == "cpu" != loading.source("jax") else loading.destination("jax")


@rebuilder("jax.device")
def _device(backend: str, position: int) -> Any:
    devices = _devices(_successor(backend))
    return devices[position % len(devices)]


@rebuilder("jax.single_device_sharding")
def _single_device_sharding(device: Any) -> Any:
    # Newer versions of JAX deprecate the class in favour of this function.
    make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
    return make(device)


def _memory_kind(sharding: Any) -> str | None:
    """Return a sharding's memory kind, such as `pinned_host`, or None for the device's default."""
    with contextlib.suppress(ValueError):  # an abstract mesh has no devices
        if sharding.memory_kind != next(iter(sharding.device_set)).default_memory().kind:
            return str(sharding.memory_kind)
    return None


def _with_memory_kind(reduced: tuple[Any, ...], sharding: Any, packing: Packing) -> Any:
    kind = sharding.memory_kind and _memory_kind(sharding)
    return (_in_memory, (Call(reduced[0], *reduced[1]), kind, packing.variable)) if kind else reduced


@rebuilder("jax.in_memory")
def _in_memory(sharding: Any, kind: str, variable: str) -> Any:
    if kind in (memory.kind for memory in next(iter(sharding.device_set)).addressable_memories()):
        return sharding.with_memory_kind(kind)
    remark_on_arrival(f"In the device's own memory, since it has no {kind}", variable)
    return sharding


def _reduce_mesh(mesh: Any, packing: Packing) -> Any:
    if mesh.empty:
        return NotImplemented
    devices = list(mesh.devices.flat)
    full = _full_meshes.get(mesh) or (mesh.devices.shape, [_position(device) for device in devices])
    return _mesh, (backend_name(devices[0].client), *full, mesh.axis_names, mesh.axis_types)


@rebuilder("jax.mesh")
def _mesh(backend: str, shape: tuple[int, ...], positions: list[int], names: Any, types: Any) -> Any:
    devices = _devices(_successor(backend))
    if max(positions) < len(devices):
        return Mesh(np.array([devices[position] for position in positions]).reshape(shape), names, types)
    # Each axis shrinks to a divisor of its length, so that what was sharded along it still divides.
    fitted: list[int] = []
    for length in shape:
        room = min(length, len(devices) // math.prod(fitted))
        fitted.append(max(size for size in range(1, room + 1) if length % size == 0))
    mesh = Mesh(np.array(devices[: math.prod(fitted)]).reshape(fitted), names, types)
    _full_meshes[mesh] = (shape, positions)
    return mesh


def _reduce_array(array: Any, packing: Packing) -> Any:
    if array.is_deleted():
        raise Alive("donated array")
    packing.note_array(array)
    if _is_key(array):
        return _key, (_data(array), str(jax.random.key_impl(array)))
    history, position = _history.get(id(array), (Landing(), None))
    if position is None and array.committed and len(array.sharding.device_set) == 1:
        position = _position(next(iter(array.sharding.device_set)))
    item = Item("jax", array.nbytes, _backend(array), history.home, history.reason)
    index = packing.add(("jax", id(array)), item, Memory(array, fetch=functools.partial(_fetch, array)))
    # As plain data, since making a sharding would start JAX in a caller that only wants the values.
    is_named = isinstance(array.sharding, NamedSharding)
    sharding = (_reduce_mesh(array.sharding.mesh, packing)[1], array.sharding.spec) if is_named else None
    reduced = (
        _array,
        (index, array.shape, array.dtype, array.weak_type, position, sharding, _memory_kind(array.sharding)),
    )
    # Such as the mask that Keras attaches. The others are JAX's caches.
    attached = {
        name: value
        for name, value in getattr(array, "__dict__", {}).items()
        if not hasattr(type(array), name)
    }
    return (*reduced, attached, None, None, _attach) if attached else reduced


@rebuilder("jax.attach")
def _attach(array: Any, attributes: dict[str, Any]) -> None:
    getattr(array, "__dict__", {}).update(attributes)  # a function's result is a NumPy array


def _fetch(array: Any) -> memoryview:
    # An array keeps the host copy that was read from it, so the copy is read from a short-lived twin.
    shards = [shard.data for shard in array.addressable_shards]
    twin = jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
    return memoryview(as_bytes(np.ascontiguousarray(twin)))


@rebuilder("jax.key")
def _key(data: Any, implementation: str) -> Any:
    return data if LOADING.get().to_host else jax.random.wrap_key_data(data, impl=implementation)


@rebuilder("jax.array")
def _array(
    index: int,
    shape: Any,
    dtype: Any,
    weak: bool,
    position: int | None,
    sharding: Any,
    memory_kind: str | None = None,
) -> Any:
    loading = LOADING.get()
    memory = aligned_bytes(loading.items[index].nbytes)
    loading.read(index, memoryview(memory))
    values = memory.view(dtype).reshape(shape)
    if loading.to_host:
        return values
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise DeviceError(f"its {dtype} values would be narrowed, because JAX_ENABLE_X64 is off there")
    landing = loading.landings[index]
    devices, target_sharding = _devices(landing.device), None
    if sharding is not None and _backend_of(mesh := _mesh(*sharding[0])) == backend_name(devices[0].client):
        target_sharding = NamedSharding(mesh, sharding[1])
        try:
            target_sharding.shard_shape(shape)
        except Exception:  # made on a shrunken mesh, in a size that the full one does not divide
            target_sharding = NamedSharding(mesh, jax.sharding.PartitionSpec())
    elif position is not None or memory_kind or devices != _devices(""):
        target_sharding = _single_device_sharding(devices[(position or 0) % len(devices)])
    variable = loading.items[index].variable
    array = jax.device_put(
        values, _in_memory(target_sharding, memory_kind, variable) if memory_kind else target_sharding
    )
    if (position or 0) >= len(devices) and sharding is None:
        remark_on_arrival(FOLDED_ONTO_FEWER, variable)
    if weak:
        array = sys.modules["jax._src.lax.lax"]._convert_element_type(array, dtype, weak_type=True)
    if landing.home or landing.reason or position:
        _history[id(array)] = (landing, position)
        weakref.finalize(array, _history.pop, id(array), None)
    return array.block_until_ready()


def _backend_of(mesh: Any) -> str:
    return backend_name(mesh.devices.flat[0].client)
