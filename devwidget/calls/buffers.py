"""Handing a host array to a framework, under an explicit contract about who may change it when."""

import enum
import importlib
import threading
import warnings
import weakref
from typing import Any

from ..core.errors import DeviceError


class HostBufferSemantics(enum.Enum):
    """What the caller promises about an array given to `to_device`. The names are PJRT's."""

    IMMUTABLE_ONLY_DURING_CALL = "immutable_only_during_call"
    """The array may be changed as soon as the call returns."""
    IMMUTABLE_UNTIL_TRANSFER_COMPLETES = "immutable_until_transfer_completes"
    """The array is read-only until the device has its copy."""
    ZERO_COPY = "zero_copy"
    """The memory is shared, and the array is read-only for as long as it is."""


class _ReadOnly:
    """Makes an array, and those that it is a view of, read-only until every holder has let go."""

    _lock = threading.RLock()
    _holders: dict[int, int] = {}  # noqa: RUF012

    def __init__(self, array: Any) -> None:
        self._arrays: list[Any] = []
        with self._lock:
            while hasattr(array, "flags"):
                if array.flags.writeable or id(array) in self._holders:
                    self._holders[id(array)] = self._holders.get(id(array), 0) + 1
                    self._arrays.append(array)
                    array.flags.writeable = False
                array = array.base

    def release(self) -> None:
        with self._lock:
            while self._arrays:  # a view cannot be writable before its base is
                array = self._arrays.pop()
                self._holders[id(array)] -= 1
                if not self._holders[id(array)]:
                    del self._holders[id(array)]
                    _reopen(array)


def _reopen(array: Any) -> None:
    base = array.base
    closed = hasattr(base, "flags") and not base.flags.writeable
    if closed:  # still shared through another view
        base.flags.writeable = True
    array.flags.writeable = True
    if closed:
        base.flags.writeable = False


def to_device(
    array: Any,
    framework: str = "jax",
    semantics: HostBufferSemantics = HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL,
) -> Any:
    """Put a NumPy array on this process's device, as a JAX array or a torch tensor."""
    import numpy as np

    if framework not in ("jax", "torch"):
        raise DeviceError(f'to_device knows the frameworks "jax" and "torch", not {framework!r}.')
    if not isinstance(semantics, HostBufferSemantics):
        names = ", ".join(one.name for one in HostBufferSemantics)
        raise DeviceError(f"{semantics!r} is not a devwidget.HostBufferSemantics. Choose from: {names}")
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSUMmT":
        what = f"dtype {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
        raise DeviceError(
            f"to_device takes a NumPy array of numbers, not {what}. Convert it with numpy.asarray."
        )
    try:
        module = importlib.import_module(framework)
    except ImportError as error:
        raise DeviceError(
            f"Cannot import {framework} ({error}). To install it, run: pip install {framework}"
        ) from None
    return (_to_jax if framework == "jax" else _to_torch)(module, array, semantics)


def _aligned_copy(array: Any) -> Any:
    from ..frameworks.numpy_carrier import aligned_bytes

    copy = aligned_bytes(array.nbytes).view(array.dtype.newbyteorder("=")).reshape(array.shape)
    copy[...] = array
    return copy


def _share(array: Any) -> Any:
    """A view to hand over. The framework holds it while it uses the memory, so its end unlocks `array`."""
    view = array.view()
    weakref.finalize(view, _ReadOnly(array).release)
    return view


def _refuse_sharing(reason: str) -> DeviceError:
    return DeviceError(
        f"Cannot share this array's memory: {reason}. Leave out semantics= to copy it instead."
    )


def _to_jax(jax: Any, array: Any, semantics: HostBufferSemantics) -> Any:
    kept = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    on_cpu = jax.default_backend() == "cpu"
    if semantics is HostBufferSemantics.ZERO_COPY:
        for wrong, reason in (
            (not on_cpu, f"JAX is on {jax.default_backend()}, which has memory of its own"),
            (kept != array.dtype, f"JAX would convert its {array.dtype} values to {kept}"),
            (not array.flags.c_contiguous, "it is not contiguous"),
            (array.ctypes.data % 64, "JAX needs it to start at a multiple of 64 bytes"),
        ):
            if wrong:
                raise _refuse_sharing(reason)
        lock = _ReadOnly(array)
        result = jax.device_put(array, may_alias=True).block_until_ready()
        if array.size and result.unsafe_buffer_pointer() != array.ctypes.data:
            lock.release()
            raise _refuse_sharing("this JAX backend copies it")
        weakref.finalize(result, lock.release)
        return result
    # On the CPU JAX may share aligned memory for good, whatever it is told. There the copy is the transfer.
    if on_cpu or semantics is HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL:
        return jax.device_put(_aligned_copy(array))
    lock = _ReadOnly(array)
    try:
        result = jax.device_put(array)
    except BaseException:
        lock.release()
        raise
    threading.Thread(target=_release_when_ready, args=(result, lock), daemon=True).start()
    return result


def _release_when_ready(result: Any, lock: _ReadOnly) -> None:
    try:
        result.block_until_ready()
    finally:
        lock.release()


def _to_torch(torch: Any, array: Any, semantics: HostBufferSemantics) -> Any:
    from ..worker.agent import current_agent

    target = current_agent().target
    device = target.torch_device if target else "cpu"
    try:
        if semantics is not HostBufferSemantics.ZERO_COPY:
            if device.startswith("xla"):
                importlib.import_module("torch_xla")
            return torch.from_numpy(_aligned_copy(array)).to(device)
        if device != "cpu":
            raise _refuse_sharing(f"torch is on {device}, which has memory of its own")
        if not array.flags.writeable and id(array) not in _ReadOnly._holders:
            raise _refuse_sharing("it is read-only, and a tensor never is")
        with warnings.catch_warnings(action="ignore"):  # of an array that is read-only because it is shared
            return torch.from_numpy(_share(array))
    except (TypeError, ValueError) as error:
        raise DeviceError(f"torch cannot take this array: {error}") from None
