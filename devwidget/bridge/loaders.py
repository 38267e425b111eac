"""Keeping data loading on the host. A forked process that touches the device fails, or waits for ever."""

import os
import threading
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import dataloader

from ..core.errors import DeviceError
from ..core.patches import Patches
from ..core.platform import forks
from ..core.target import device_type
from ..core.walk import reachable_by_code
from . import stack
from .operands import moved, replaced

Copies = dict[int, tuple[Any, Any]]
"""By id: a device tensor, held so that the id stays its own, and its copy on the host."""

_loading = threading.local()


class OnHost(TorchFunctionMode):  # type: ignore[misc]
    """A function mode that replaces device tensors with host copies, and the device with the CPU."""

    def __init__(self, kind: str, copies: Copies) -> None:
        super().__init__()
        self._kind, self._copies, self._owner = kind, copies, os.getpid()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        args, kwargs = replaced((args, kwargs or {}), self._on_host)
        if func.__name__ == self._kind:  # as in tensor.cuda()
            return args[0]
        if func.__name__ in ("to", "_parse_to"):
            args = tuple(map(self._cpu_for_device, args))
        if "device" in kwargs:
            kwargs = {**kwargs, "device": self._cpu_for_device(kwargs["device"])}
        return func(*args, **kwargs)

    def _cpu_for_device(self, value: Any) -> Any:
        is_device = isinstance(value, str | torch.device) and device_type(str(value)) == self._kind
        return "cpu" if is_device else value

    def _on_host(self, tensor: Any) -> Any:
        if tensor.device.type != self._kind:
            return tensor
        if id(tensor) in self._copies:
            return self._copies[id(tensor)][1]
        if os.getpid() == self._owner:
            return tensor.cpu()
        raise DeviceError(
            f"A child process reached a tensor of shape {tuple(tensor.shape)} on {tensor.device}, which only "
            "the notebook's own process can use. Give it a .cpu() copy, or use num_workers=0."
        )


def protect_children(kind: str, patches: Patches, *, always: bool) -> None:
    """Keep child processes off the device.

    Unless `always`, a loader's workers that can reach no device tensor run as in plain torch.
    """
    in_child: list[OnHost] = [OnHost(kind, {})] if always else []
    patches.later(in_child.clear)

    def after_fork() -> None:
        if mode := getattr(_loading, "mode", None) or next(iter(in_child), None):
            patches.undo()  # so that the child's threads get no bridge and no default device
            stack.set_modes([mode])
            torch._GLOBAL_DEVICE_CONTEXT.device_context = None
            patches.wrap(
                threading.Thread, "_bootstrap_inner", lambda run, thread: _run_under(mode, run, thread)
            )

    def start_workers(start: Callable[..., None], iterator: Any, loader: Any) -> None:
        __tracebackhide__ = True
        copies = _host_copies(loader, kind)
        if not (copies or always):
            return start(iterator, loader)
        _loading.mode = OnHost(kind, copies)
        try:
            with stack.only([_loading.mode]):  # workers that are spawned get the copies by pickle
                return start(iterator, loader)
        finally:
            _loading.mode = None

    forks.after_fork(after_fork)
    patches.wrap(dataloader._MultiProcessingDataLoaderIter, "__init__", start_workers)


def _run_under(mode: OnHost, run: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    with mode:
        run(thread)


def _host_copies(loader: Any, kind: str) -> Copies:
    code = [loader.dataset, loader.collate_fn, loader.worker_init_fn]
    with torch._C.DisableTorchFunction():
        reached = reachable_by_code(code, skip=lambda value: issubclass(type(value), torch.optim.Optimizer))
        tensors: list[Any] = [value for value in reached if issubclass(type(value), torch.Tensor)]
        on_device = [tensor for tensor in tensors if tensor.device.type == kind]
        # A collator may hold a huge model and never touch its weights.
        room = psutil.virtual_memory().available // 2
        copies = {}
        for tensor in sorted(on_device, key=torch.numel):
            room -= tensor.numel() * tensor.element_size()
            if room >= 0:
                copies[id(tensor)] = (tensor, tensor.detach().cpu())
    return copies


def deliver_batches(device: str, patches: Patches) -> None:
    """Under a default device, a loader still works on the CPU, and moves each finished batch."""

    def on_cpu(method: Callable[..., Any], *args: Any) -> Any:
        __tracebackhide__ = True
        nested = getattr(_loading, "active", False)
        _loading.active = True
        try:
            with torch.device("cpu"):
                return method(*args)
        finally:
            _loading.active = nested

    def next_batch(method: Callable[[Any], Any], iterator: Any) -> Any:
        __tracebackhide__ = True
        batch = on_cpu(method, iterator)
        if getattr(_loading, "active", False):  # a dataset that reads from another loader
            return batch
        try:
            return moved(batch, device)
        except (NotImplementedError, TypeError):  # a layout or a dtype that the device lacks
            return batch

    patches.wrap(dataloader.DataLoader, "__iter__", on_cpu)
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", next_batch)
