"""The carrier of torch, with the reducers for datasets, optimizers and compiled functions.

Tensors and the other kinds of objects have their own modules in this package.
"""

import contextlib
import copyreg
import functools
import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...carry.api import (
    RANDOM_STATE,
    ArrayFacts,
    Carrier,
    Describer,
    Packing,
    Reason,
    Reducer,
    StateKey,
    rebuilder,
)
from ...core.unreadable import read_each
from ...core.walk import reachable_by_code
from ...frameworks.torch.adapter import started_backend
from .. import library_singletons
from . import (
    defaults,
    device_holders,
    generators,
    graphs,
    hooks,
    iterators,
    modes,
    operators,
    scripts,
    streams,
    tensors,
)
from .random_states import RandomStates
from .tensors import storage_key, tensor_keys, trainable_keys
from .training import DATASET_CONTENTS, Training

_ALLOWS_ITS_OWN = re.compile(r"torch\.(nested|distributed|_dynamo)\b")
_OPERATORS = StateKey("operators", "your operators from torch.library")
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


class TorchCarrier(Carrier):
    def __init__(self) -> None:
        random, card, self._default = RandomStates(), defaults.CurrentCard(), defaults.DefaultDevice()
        self._pieces: dict[StateKey, tuple[Callable[[], object], Callable[[Any], object]]] = {
            StateKey("hook_count", "torch's count of hooks"): (
                lambda: torch.utils.hooks.RemovableHandle.next_id,
                _continue_hook_ids,
            ),
            StateKey(RANDOM_STATE, "torch's random state"): (random.read, random.write),
            StateKey("current_card", "torch's current card"): (card.read, card.write),
            defaults.KEY: (self._default.read, self._default.write),
            StateKey("global_hooks", "torch's global hooks"): (hooks.read, hooks.write),
            StateKey("autocast", "torch's autocast"): (modes.read_autocast, modes.write_autocast),
            StateKey("compiler_stance", "torch.compile's stance"): (modes.read_stance, modes.write_stance),
            StateKey("safe_globals", "the classes that torch.load allows"): (
                _safe_globals,
                torch.serialization.add_safe_globals,
            ),
        }

    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, torch.Tensor):
            return tensors.reduce_tensor if tensors.is_ordinary(kind) else tensors.note_unusual
        if issubclass(kind, torch.optim.Optimizer):
            return _reduce_optimizer
        if issubclass(
            kind, torch.utils.data.Dataset | torch.utils.data.DataLoader | torch.utils.data.Sampler
        ):
            return _reduce_dataset
        if kind is torch._C.Generator:
            return generators.reduce
        if getattr(vars(kind).get("__getstate__"), "__module__", None) == "torch.nn.utils.parametrize":
            return _reduce_parametrized
        if kind is torch.nn.utils.rnn.PackedSequence:
            return _note_packed_sequence
        if issubclass(kind, torch.autograd.graph.Node | torch.autograd.function.BackwardCFunction):
            return library_singletons.alive("node of an autograd graph")
        if kind in (torch.finfo, torch.iinfo):
            return lambda limits, _: (kind, (getattr(torch, limits.dtype),))
        if kind is torch._C._profiler._ExperimentalConfig:  # torch cannot load what it pickles of one
            return library_singletons.alive("profiler's configuration")
        reducers = (
            part.reducer(kind)
            for part in (iterators, device_holders, scripts, graphs, operators, hooks, modes, streams)
        )
        return next(filter(None, reducers), None) or library_singletons.native(kind, "torch._C", "torch")

    def reduce_function(self, function: Any) -> Any:
        original = vars(function).get("_torchdynamo_orig_callable")
        if original is None or "torch._dynamo" not in function.__globals__.get("__name__", ""):
            return None
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        context = cells["self"].cell_contents
        if type(context).__name__ == "DisableContext":
            return torch.compiler.disable, (original,)
        backend = context.callback
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        options = {
            "fullgraph": context.fullgraph,
            "dynamic": backend.dynamic,
            "backend": backend.compiler_name,
        }
        if backend.compiler_name == "inductor":
            options["options"] = backend.config or None
        else:
            options.update(backend.kwargs)
            if backend.compiler_name not in torch.compiler.list_backends(exclude_tags=()):
                options["backend"] = backend.compiler_fn
        return _compile, (original, options)

    def is_value(self, kind: type) -> bool:
        return kind in (torch.dtype, torch.layout, torch.device)

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        readers = {key: read for key, (read, _) in self._pieces.items()}
        return read_each({**readers, _OPERATORS: operators.users_registrations})

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        write = operators.expect_registrations if key == _OPERATORS else self._pieces[key][1]
        write(state)

    def release(self) -> list[str]:
        self._default.write(None)
        # A switch would wait while torch, at its exit, takes its operators out of the dispatcher.
        for finalizer in list(getattr(weakref.finalize, "_registry", ())):
            if (details := finalizer.peek()) and getattr(details[1], "__module__", "") == "torch.library":
                finalizer.atexit = False
        if (started := started_backend(torch)) and hasattr(started[1], "empty_cache"):
            with contextlib.suppress(RuntimeError):  # the runtime is broken
                started[1].empty_cache()
        return []

    def facts(self, value: Any) -> ArrayFacts | None:
        return tensors.facts(value) if issubclass(type(value), torch.Tensor) else None

    def describer(self, kind: type) -> Describer | None:
        return tensors.traits if issubclass(kind, torch.Tensor) else None

    def touch(self, array: Any) -> None:
        array.detach().reshape(-1)[:1].cpu()


def _continue_hook_ids(next_id: int) -> None:
    """Continue the count by which hooks are stored. From 0 again, a new hook would replace an old one."""
    handle = torch.utils.hooks.RemovableHandle
    handle.next_id = max(handle.next_id, next_id)


def _safe_globals() -> list[object]:
    """Return what `torch.load` allows, but for what torch's own parts add: naming that would import them."""
    allowed = torch.serialization.get_safe_globals()
    return [entry for entry in allowed if not _ALLOWS_ITS_OWN.match(str(getattr(entry, "__module__", "")))]


CARRIER = TorchCarrier()


@rebuilder("torch.compile")
def _compile(function: Any, options: dict[str, Any]) -> Any:
    return torch.compile(function, **options)


def _reduce_dataset(dataset: Any, packing: Packing) -> Any:
    training = Training.of(packing)

    def is_trainable(value: object) -> bool:
        return issubclass(type(value), torch.nn.Module) and bool(trainable_keys(value))

    def is_not_data(value: object) -> bool:
        if is_trainable(value) and id(value) not in training.searched:
            training.searched.add(id(value))
            training.loaders_models.append((trainable_keys(value), tensor_keys(value)))
        return issubclass(type(value), torch.optim.Optimizer) or is_trainable(value)

    for value in reachable_by_code(dataset, training.searched, skip=is_not_data):
        if issubclass(type(value), torch.Tensor):
            packing.host_data[storage_key(value)] = DATASET_CONTENTS
    if vars(dataset).get("_iterator") is not None and isinstance(dataset, torch.utils.data.DataLoader):
        # Persistent workers start again at the next epoch.
        return _NEW, (type(dataset),), {**vars(dataset), "_iterator": None}
    return NotImplemented


def _note_packed_sequence(packed: Any, packing: Packing) -> Any:
    packing.host_data[storage_key(packed.batch_sizes)] = Reason("batch sizes stay on the host")
    return NotImplemented


def _reduce_optimizer(optimizer: Any, packing: Packing) -> Any:
    for group in optimizer.param_groups:
        counts_on_device = group.get("capturable") or group.get("fused")
        for parameter in group["params"]:
            Training.of(packing).trained.add(storage_key(parameter))
            for name, value in optimizer.state.get(parameter, {}).items():
                if not isinstance(value, torch.Tensor):
                    continue
                if name == "step" and not counts_on_device:
                    packing.host_data[storage_key(value)] = Reason("step counters stay on the host")
                else:
                    packing.follows[storage_key(value)] = storage_key(parameter)
    if type(optimizer).__getstate__ is not torch.optim.Optimizer.__getstate__:
        return NotImplemented
    # Optimizer.__getstate__ would drop hooks and the attributes of subclasses.
    state = dict(vars(optimizer))
    scheduled = hasattr(state.get("step"), "_wrapped_by_lr_sched")
    if scheduled:
        del state["step"]
    return _NEW, (type(optimizer),), (state, scheduled), None, None, _set_optimizer_state


@rebuilder("torch.set_optimizer_state")
def _set_optimizer_state(optimizer: Any, saved: tuple[dict[str, Any], bool]) -> None:
    state, scheduled = saved
    optimizer.__setstate__(state)
    if not scheduled:
        return
    # A scheduler warns of misuse unless it finds the wrapper that it put around `step`.
    reference = weakref.ref(optimizer)

    @functools.wraps(type(optimizer).step)
    def step(*args: Any, **kwargs: Any) -> Any:
        owner: Any = reference()
        owner._opt_called = True
        return type(owner).step(owner, *args, **kwargs)

    vars(step)["_wrapped_by_lr_sched"] = True
    optimizer.step = step


def _reduce_parametrized(module: Any, packing: Packing) -> Any:
    """Reduce a module with weight norm or the like, whose generated class refuses to be pickled."""
    base: Any = type(module).__bases__[0]
    return _parametrized, (base, list(module.parametrizations)), base.__getstate__(module)


@rebuilder("torch.parametrized")
def _parametrized(base: Any, names: list[str]) -> Any:
    module = base.__new__(base)
    torch.nn.utils.parametrize._inject_new_class(module)
    for name in names:
        torch.nn.utils.parametrize._inject_property(module, name)
    return module
