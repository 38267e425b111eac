"""A place for JAX's persistent compilation cache, for as long as the user has named none.

JAX makes the keys and the entries. Its option for the folder stays unset: JAX reads that only once, so it
would win over the user's later choice, and it warns or fails whenever the folder cannot be written.
"""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ...compat.tricks import self_test
from ...core.import_hooks import when_imported
from ...core.patches import Patches
from ..compiled_code import CompiledCode

_CACHE = "jax._src.compilation_cache"
_FIRST_PARAMETERS = {
    "_get_cache": ["backend"],
    "get_executable_and_time": ["cache_key", "compile_options"],
    "put_executable_and_time": [],
    "combine_executable_and_time": ["serialized_executable", "compile_time"],
}
_BYTES_PER_SECOND = 8 << 20
"""The largest program worth keeping, for each second of its compilation. JAX compresses some 30 MB in one."""


@self_test("JAX's compilation cache", otherwise="JAX compiles again after a restart")
def HOOKS() -> bool:
    return _CACHE not in sys.modules or all(
        list(inspect.signature(getattr(sys.modules[_CACHE], name)).parameters)[: len(first)] == first
        for name, first in _FIRST_PARAMETERS.items()
    )


def install(kept: CompiledCode, patches: Patches) -> None:
    def wrap() -> None:
        if (module := sys.modules.get(_CACHE)) and HOOKS.works():
            ours = SimpleNamespace(get=kept.read, put=kept.write)
            patches.wrap(module, "_get_cache", functools.partial(_choose, ours))
            patches.wrap(module, "get_executable_and_time", _read)
            patches.wrap(module, "put_executable_and_time", _write)
            patches.wrap(module, "combine_executable_and_time", _refuse_if_large)

    patches.later(when_imported("jax", wrap))


def _is_users_choice() -> bool:
    config = sys.modules["jax"].config
    has_begun = getattr(sys.modules[_CACHE], "_cache", None) is not None
    return (
        has_begun or config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache
    )


def _choose(ours: object, original: Callable[..., Any], backend: Any) -> Any:
    if _is_users_choice():
        return original(backend)
    # A custom partitioning is in the key by its address, which another function may have in the next worker.
    partitionings = getattr(sys.modules.get("jax._src.custom_partitioning"), "_sharding_callbacks", None)
    # Processes that compile together would wait for the one that has had a hit.
    is_alone = backend.device_count() == backend.local_device_count()
    return ours if is_alone and not partitionings and not _logs_hits(backend.platform) else None


def _logs_hits(platform: str) -> bool:
    """Whether XLA may log a false alarm at each hit: of the processor's features, or of its own version."""
    version: tuple[int, ...] = sys.modules["jaxlib.version"].__version_info__
    return (0, 8, 2) <= version < (0, 10, 2) if platform == "cpu" else (0, 9, 1) <= version < (0, 10)


def _read(original: Callable[..., Any], key: str, options: Any, *more: Any, **named: Any) -> Any:
    __tracebackhide__ = True
    if _is_users_choice():
        return original(key, options, *more, **named)
    with contextlib.suppress(Exception):  # a missing or damaged entry, of which JAX would warn
        # Only a compilation writes a dump.
        if "xla_dump" not in f"{os.environ.get('XLA_FLAGS')} {options.env_option_overrides}":
            return original(key, options, *more, **named)
    return None, None


def _write(original: Callable[..., None], *arguments: Any, **named: Any) -> None:
    __tracebackhide__ = True
    with contextlib.nullcontext() if _is_users_choice() else contextlib.suppress(Exception):
        original(*arguments, **named)


def _refuse_if_large(original: Callable[..., Any], program: bytes, seconds: int, *more: Any) -> Any:
    """Stop a write before its slow part. A program may hold every array that its function closes over."""
    if not _is_users_choice() and len(program) > _BYTES_PER_SECOND * max(seconds, 1):
        raise ValueError("not worth keeping")
    return original(program, seconds, *more)
