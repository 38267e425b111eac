"""Reducing and rebuilding tensors. Each storage is one item, so views and tied weights keep sharing it."""

import functools
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...bridge.xla import layouts as xla_layouts
from ...bridge.xla import views as xla_views
from ...carry import outputs
from ...carry.api import (
    FOLDED_ONTO_FEWER,
    LOADING,
    ArrayFacts,
    Cause,
    Item,
    Landing,
    Memory,
    Packing,
    Purpose,
    Reason,
    Traits,
    memory_at,
    rebuilder,
    remark_on_arrival,
)
from ...core.target import card_number, device_type, folded
from ...core.walk import is_plumbing, reachable, walk
from ...frameworks.torch.adapter import cards_here, started_backend
from ...frameworks.torch.device_types import NO_CARDS
from ...frameworks.torch_xla.eager import run_pending_work
from . import lost_graphs, transfers
from .random_states import is_generators_state

Layout = tuple[tuple[int, ...], tuple[int, ...], int]
"""A tensor's shape, strides and offset."""
Family = tuple[int, Layout, bool]
"""The identity and layout of a tensor's base, and whether the tensor is a view of it or the base itself.

Sharing memory is not enough: a gradient passes from a write in a view to its base and the other views.
"""

_HISTORY = "_devwidget_history"
_WAS_PINNED = "_devwidget_was_pinned"
_HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")
_RANDOM_STATE = Reason("random states stay on the host", Cause.RANDOM_STATE)
_homes = WeakIdKeyDictionary()
"""For the tensors that have no storage of their own, the card that each has left."""


def is_ordinary(kind: Any) -> bool:
    """Whether a class of tensors neither wraps other tensors nor pickles itself."""
    reducers = (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
    return kind.__reduce_ex__ in reducers and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _is_dense(tensor: Any) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return tensor.layout is torch.strided and not special and is_ordinary(type(tensor))


def storage_key(tensor: Any) -> Hashable:
    with torch._C.DisableTorchFunction():  # a lazy module's parameter refuses most questions
        if _is_dense(tensor):
            return ("torch", tensor.untyped_storage()._cdata)
    return ("torch", "whole", id(tensor))


def tensor_keys(root: object) -> set[Hashable]:
    return {
        storage_key(part)
        for part in reachable(root, skip=is_plumbing)
        if issubclass(type(part), torch.Tensor)
    }


def keep_on_host(root: object, packing: Packing, reason: str) -> None:
    packing.host_data.update(dict.fromkeys(tensor_keys(root), Reason(reason)))


def trainable_keys(module: Any) -> set[Hashable]:
    return {storage_key(parameter) for parameter in module.parameters() if parameter.requires_grad}


def facts(tensor: Any) -> ArrayFacts:
    if not _is_dense(tensor):
        return ArrayFacts("torch", storage_key(tensor), str(tensor.device), 0)
    storage = tensor.untyped_storage()
    reason = getattr(storage, _HISTORY, Landing()).reason.text
    return ArrayFacts("torch", storage_key(tensor), str(tensor.device), storage.nbytes(), reason)


def traits(tensor: Any) -> Traits:
    """Describe a tensor for the check after loading."""
    with torch._C.DisableTorchFunction():
        grad = _gradient(tensor)
        described = None if grad is None else (_shape(grad), str(grad.dtype))
        return _shape(tensor), str(tensor.dtype), tensor.requires_grad, described


def _shape(tensor: Any) -> tuple[int, ...]:
    """Return a tensor's shape, or only the length of a nested one, whose other sizes are ragged."""
    return (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)


def _gradient(tensor: Any) -> Any:
    """Return a tensor's gradient.

    Any tensor may have been assigned one, but torch warns if a result has none.
    """
    if tensor.retains_grad or lost_graphs.node_name(tensor) is None:
        return tensor.grad
    with warnings.catch_warnings(action="ignore"):
        return tensor.grad


def reduce_tensor(tensor: Any, packing: Packing) -> Any:
    packing.note_array(tensor)
    with torch._C.DisableTorchFunction():
        rebuild, data = _values(tensor, packing)
        node, grad = lost_graphs.node_name(tensor), _gradient(tensor)
        learns = tensor.requires_grad and node is None
        if grad is not None:
            packing.follows[storage_key(grad)] = storage_key(tensor)
            if grad.is_sparse and rebuild is _dense:
                # Listed as a dtype, it keeps the tensor off a device that could not hold its gradient.
                packing.items[data[0]].dtypes.add("sparse")
        # What a call takes or returns is only a value.
        has_graph = node is not None and not packing.is_call
        if node is not None:
            _note_graph(tensor, node, packing)
        # The tables themselves, since a hook's handle removes it from there.
        hooks = {name: table for name in _HOOK_TABLES if learns and (table := getattr(tensor, name))}
        state = (grad, dict(vars(tensor)), hooks, has_graph and tensor.retains_grad)
        reduced: tuple[Any, ...] = (_tensor, (type(tensor), learns, rebuild, data))
        if has_graph:
            reduced = (_result, (type(tensor), node, rebuild, data))
        return (*reduced, state, None, None, _set_state) if grad is not None or any(state[1:]) else reduced


def note_unusual(tensor: Any, packing: Packing) -> Any:
    """Add the gradient to a subclass's own pickling, which leaves it out as torch's does."""
    packing.note_array(tensor)
    with torch._C.DisableTorchFunction():
        if (grad := _gradient(tensor)) is not None:
            packing.after_load(_set_state, tensor, (grad, {}, {}))
    return NotImplemented


def _values(tensor: Any, packing: Packing) -> tuple[Any, tuple[Any, ...]]:
    """Return a function and its arguments, which make a plain tensor with the same values."""
    if _is_dense(tensor):
        index, view = (_add_xla if tensor.is_xla else _add_storage)(tensor, packing)
        item, layout = packing.items[index], _layout(view)
        item.users += 1
        item.dtypes.add(str(tensor.dtype).removeprefix("torch."))
        if item.shape is None and _is_whole(item, tensor.dtype, *layout):
            item.shape = layout[0]
        return _dense, (index, tensor.dtype, layout, view.is_conj(), view.is_neg(), _family(tensor, view))
    if tensor.is_meta or (tensor.is_cpu and tensor not in _homes):
        return _parts_on_host(tensor.detach(), packing)
    return _special, (tensor.detach().cpu(), _homes.get(tensor, str(tensor.device)), packing.variable)


def _layout(tensor: Any) -> Layout:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _family(tensor: Any, view: Any) -> Family | None:
    """Return a tensor's place among the views of one base. `view` has the tensor's layout in its item."""
    if tensor.requires_grad:  # a leaf has its own gradient, and a result's graph stays behind
        return None
    base = view._base
    has_base = base is not None and base.dtype == view.dtype and _is_dense(tensor._base)
    # An assignment to `.data` takes a view out of its base's memory, and leaves `_base` as it was.
    if has_base and torch._C._is_alias_of(base, view):
        return tensor._base._cdata, _layout(base), True
    return tensor._cdata, _layout(view), False


def _note_graph(tensor: Any, node: str, packing: Packing) -> None:
    if node == lost_graphs.INVALID:  # no gradient could flow through it before either
        return
    if tensor.dim() and not lost_graphs.is_left_behind(tensor) and not outputs.is_result(packing.variable):
        packing.remark("Without their autograd graph")
    is_untied = packing.purpose is Purpose.PARKING and packing.variable not in packing.ties
    if is_untied and lost_graphs.is_usable(tensor):
        packing.ties[packing.variable] = (
            "has an autograd graph that backward() has not used (detach or delete it)"
        )


def _parts_on_host(tensor: Any, packing: Packing) -> tuple[Any, tuple[Any, ...]]:
    """Reduce a sparse or quantized tensor in torch's own way, and keep its parts together on the CPU."""
    rebuild, data = tensor.__reduce_ex__(5)
    for part in walk([data], lambda part: part if isinstance(part, tuple) else ()):
        if isinstance(part, torch.Tensor):
            packing.host_data[storage_key(part)] = Reason("sparse and quantized tensors stay on the host")
    return rebuild, data


def _item(tensor: Any, nbytes: int) -> Item:
    history = getattr(tensor.untyped_storage(), _HISTORY, Landing())
    item = Item("torch", nbytes, str(tensor.device), history.home, history.reason)
    # Away from a card, nothing can tell that card's states any more.
    if history.reason.cause is Cause.RANDOM_STATE or is_generators_state(tensor):
        item.host_data = _RANDOM_STATE
    return item


def _add_storage(tensor: Any, packing: Packing) -> tuple[int, Any]:
    """List a tensor's storage as an item. Return its index, and a tensor with the layout in that item."""
    key, storage = storage_key(tensor), tensor.untyped_storage()
    if key not in packing.index:
        item = _item(tensor, storage.nbytes())
        item.pinned = hasattr(storage, _WAS_PINNED) or _is_pinned(tensor)
        packing.add(key, item, _memory_of(storage))
    return packing.index[key], tensor


def _memory_of(storage: Any) -> Memory:
    kind = storage.device.type
    if kind in NO_CARDS and kind != "cpu":
        return Memory(storage, fetch=functools.partial(transfers.fetch, _tensor_over(storage, torch.uint8)))
    address = storage.data_ptr()
    source = Memory(storage, has_moved=lambda: storage.data_ptr() != address)
    if kind == "cpu":
        source.address = address
    else:
        source.fetch_part = functools.partial(transfers.fetch_part, _tensor_over(storage, torch.uint8))
    return source


def _is_pinned(tensor: Any) -> bool:
    try:  # before torch has started on a card, nothing is pinned, and asking might start it
        return bool(tensor.is_cpu and started_backend(torch) and tensor.is_pinned())
    except RuntimeError:  # the runtime is broken
        return False


def _add_xla(tensor: Any, packing: Packing) -> tuple[int, Any]:
    """List the values of an XLA tensor's base as an item. Return what `_add_storage` does."""
    packing.once("XLA's pending work", run_pending_work)  # in one graph, not one for each tensor
    base, layout = xla_views.locate(tensor)
    key, own_key = storage_key(base), ("torch", "whole", id(base))
    if own_key in packing.index or (
        key in packing.index and not xla_views.are_aliases(packing.sources[packing.index[key]].owner, base)
    ):
        key = own_key  # a detached view, whose layout is lost
    if key not in packing.index:
        packing.add(
            key,
            _item(base, base.numel() * base.element_size()),
            Memory(base, fetch=functools.partial(transfers.fetch, base)),
        )
    return packing.index[key], layout


def _tensor_over(storage: Any, dtype: Any, *layout: Any) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    return tensor.set_(storage, layout[2], layout[0], layout[1]) if layout else tensor.set_(storage)


def _is_whole(item: Item, dtype: Any, shape: tuple[int, ...], stride: tuple[int, ...], offset: int) -> bool:
    step = 1
    for length, actual in zip(reversed(shape), reversed(stride), strict=True):
        if length != 1 and actual != step:
            return False
        step *= length
    return offset == 0 and bool(step * dtype.itemsize == item.nbytes)


@rebuilder("torch.tensor")
def _tensor(kind: Any, learns: bool, rebuild: Any, data: tuple[Any, ...]) -> Any:
    tensor = rebuild(*data)
    if kind is torch.Tensor:
        return tensor.requires_grad_(learns)
    instance = torch.Tensor._make_subclass(kind, tensor, learns)
    if tensor in _homes:
        _homes[instance] = _homes[tensor]
    return instance


@rebuilder("torch.result")
def _result(kind: Any, node: str, rebuild: Any, data: tuple[Any, ...]) -> Any:
    """Rebuild a tensor that an autograd graph has computed."""
    with torch._C.DisableTorchFunction():
        values = rebuild(*data)
        tensor = values.detach() if kind is torch.Tensor else torch.Tensor._make_subclass(kind, values)
        if values in _homes:
            _homes[tensor] = _homes[values]
        return lost_graphs.attach(node, tensor)


@rebuilder("torch.without_graph")
def _plain_result(node: str, rebuild: Any, data: tuple[Any, ...]) -> Any:
    """Rebuild a computed tensor of an older save."""
    return _result(torch.Tensor, node, rebuild, data)


@rebuilder("torch.set_tensor_state")
def _set_state(tensor: Any, state: tuple[Any, ...]) -> None:
    grad, attributes, hooks, *retains_grad = state  # older saves lack the last
    vars(tensor).update(attributes)
    if grad is not None:
        _set_gradient(tensor, grad.to(tensor.device))
    if any(retains_grad):
        tensor.retain_grad()
    for name, table in hooks.items():
        setattr(tensor, name, table)


def _set_gradient(tensor: Any, grad: Any) -> None:
    """Assign a gradient, which may date from before an assignment to `.data` changed the shape or dtype."""
    if not _is_dense(grad) or (grad.shape, grad.dtype) == (tensor.shape, tensor.dtype):
        tensor.grad = grad
        return
    values, tensor.data = tensor.data, grad.detach()
    tensor.grad, tensor.data = grad, values


@rebuilder("torch.special")
def _special(on_cpu: Any, home: str, variable: str = "") -> Any:
    """Rebuild a tensor that is not dense. Other devices may lack its layout, so it waits on the CPU there."""
    on_cpu = on_cpu.detach()  # the check expects the saved one to stay as it is
    if home == "cpu":
        return on_cpu
    is_back = device_type(home) == device_type(LOADING.get().destination("torch"))
    tensor = on_cpu.to(present(home, variable)) if is_back else on_cpu
    if not is_back:
        remark_on_arrival(f"On the CPU until the notebook is back on {device_type(home)}", variable)
    if str(tensor.device) != home:
        _homes[tensor] = home
    return tensor


@rebuilder("torch.dense")
def _dense(
    index: int, dtype: Any, layout: Layout, conjugated: bool, negated: bool, family: Family | None = None
) -> Any:
    landing = LOADING.get().landings[index]
    with torch.enable_grad():  # a view that is made without it refuses every write that needs a gradient
        if device_type(landing.device) == "xla":
            tensor = _on_xla(index, dtype, layout, family)
            xla_layouts.note_arrival(tensor, *layout)
        else:
            tensor = _in_storage(index, dtype, layout, family)
    if landing.home or landing.reason:
        setattr(tensor.untyped_storage(), _HISTORY, landing)
    tensor = tensor.conj() if conjugated else tensor
    return torch._neg_view(tensor) if negated else tensor


def _in_storage(index: int, dtype: Any, layout: Layout, family: Family | None) -> Any:
    loading = LOADING.get()
    device = present(loading.landings[index].device, loading.items[index].variable)
    storage = loading.once(index, lambda: _storage(index, device))
    if family is None:
        return _tensor_over(storage, dtype, *layout)
    base_id, base_layout, is_view = family
    # With the layout in the key, not even an identity that a temporary has passed on gives other values.
    base = loading.once(
        (index, base_id, dtype, base_layout), lambda: _tensor_over(storage, dtype, *base_layout)
    )
    return base.as_strided(*layout) if is_view else base


def _storage(index: int, device: str) -> Any:
    loading = LOADING.get()
    item, shared = loading.items[index], loading.shared(index)
    wants_pinning = item.pinned and device == "cpu"
    is_pinned = wants_pinning and shared is None and device_type(loading.destination("torch")) not in NO_CARDS
    ends = (item.origin, loading.landings[index].device)
    if shared is not None:
        memory = torch.frombuffer(shared, dtype=torch.uint8)
    elif any(end != "cpu" and device_type(end) in NO_CARDS for end in ends):
        # It passes through the host whole, so no other is read ahead.
        memory = torch.empty(item.nbytes, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        loading.read(index, memory_at(memory.data_ptr(), len(memory)))
    elif device == "cpu":
        memory = loading.receive(index, functools.partial(transfers.OnHost, is_pinned=is_pinned))
    else:
        memory = loading.receive(index, functools.partial(transfers.OnCard, device=device))
    storage = memory.to(device).untyped_storage()
    if wants_pinning and not is_pinned:
        setattr(storage, _WAS_PINNED, True)
        remark_on_arrival("Not in pinned memory here", item.variable)
    return storage


def _on_xla(index: int, dtype: Any, layout: Layout, family: Family | None) -> Any:
    loading = LOADING.get()
    item = loading.items[index]
    device = present(loading.landings[index].device, item.variable)
    if len(item.dtypes) > 1 and item.nbytes:
        remark_on_arrival("No longer sharing memory with its views of another dtype", item.variable)
    if item.users == 1 or len(item.dtypes) > 1 or not item.nbytes:
        return _tensor_over(_storage(index, "cpu"), dtype, *layout).contiguous().to(device)
    shape = (-1,) if item.shape is None else item.shape
    base = loading.once(index, lambda: _tensor_over(_storage(index, "cpu"), dtype).view(shape).to(device))
    covers_item = layout[0] == item.shape and _is_whole(item, dtype, *layout)
    if family and _is_whole(item, dtype, *family[1]):
        base_id, _, is_view = family
        base = loading.once((index, base_id), base.detach)
        if covers_item:
            return base.view(shape) if is_view else base
    elif covers_item:
        return base.detach()
    # A write through an axis of stride 0 would otherwise compete with the old values of its repeats.
    unexpanded = [length if step else min(length, 1) for length, step in zip(*layout[:2], strict=True)]
    return base.view(-1).as_strided(unexpanded, *layout[1:]).expand(layout[0])


def present(device: str, variable: str) -> str:
    """Return the device, or the one that takes its place if this process has fewer cards."""
    kind = device_type(device)
    available = folded(device, cards_here(torch, kind)) if kind == "xla" or card_number(device) else device
    if available != device:
        remark_on_arrival(FOLDED_ONTO_FEWER, variable)
    return available
