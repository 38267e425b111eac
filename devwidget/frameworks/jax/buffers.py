"""A NumPy array as a JAX array."""

import threading
import weakref
from typing import Any

from ..host_buffers import HostBufferSemantics, ReadOnly, aligned_copy, refuse_sharing


def to_device(jax: Any, array: Any, semantics: HostBufferSemantics) -> Any:
    canonical_dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    on_cpu = jax.default_backend() == "cpu"
    if semantics is HostBufferSemantics.ZERO_COPY:
        for is_obstacle, reason in (
            (not on_cpu, f"JAX is on {jax.default_backend()}, which has memory of its own"),
            (
                canonical_dtype != array.dtype,
                f"JAX would convert its {array.dtype} values to {canonical_dtype}",
            ),
            (not array.flags.c_contiguous, "it is not contiguous"),
            (array.ctypes.data % 64, "JAX needs it to start at a multiple of 64 bytes"),
        ):
            if is_obstacle:
                raise refuse_sharing(reason)
        lock = ReadOnly(array)
        result = jax.device_put(array, may_alias=True).block_until_ready()
        if array.size and result.unsafe_buffer_pointer() != array.ctypes.data:
            lock.release()
            raise refuse_sharing("this JAX backend copies it")
        weakref.finalize(result, lock.release)
        return result
    # On the CPU JAX may share aligned memory for good, whatever it is told. There the copy is the transfer.
    if on_cpu or semantics is HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL:
        return jax.device_put(aligned_copy(array))
    lock = ReadOnly(array)
    try:
        result = jax.device_put(array)
    except BaseException:
        lock.release()
        raise
    threading.Thread(target=_release_when_ready, args=(result, lock), daemon=True).start()
    return result


def _release_when_ready(result: Any, lock: ReadOnly) -> None:
    try:
        result.block_until_ready()
    finally:
        lock.release()
