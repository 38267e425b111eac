"""A private place for Inductor's cache, which by default anyone can read and nothing ever trims."""

import contextlib
import os
import sys
from collections.abc import Callable

from ...core import environment
from ...core.import_hooks import when_imported
from ...core.patches import Patches
from ..compiled_code import CompiledCode

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_FOLDERS = "torch._inductor.runtime.cache_dir_utils"
"""The module that torch imports just before it writes its own default to the variable."""


def install(
    kept: CompiledCode, patches: Patches, muted: Callable[[], contextlib.AbstractContextManager[None]]
) -> None:
    def move() -> None:
        # Where the folder is of no use, torch's own still outlasts the worker.
        with contextlib.suppress(OSError, AttributeError), muted():
            if not _is_users_choice(kept):
                os.environ[_VARIABLE] = str(kept.hold_folder("inductor"))

    patches.later(when_imported(_FOLDERS, move, is_package=False))
    patches.later(when_imported("torch._inductor.compile_fx", kept.trim_soon, is_package=False))


def _is_users_choice(kept: CompiledCode) -> bool:
    folder = os.environ.get(_VARIABLE)
    # An earlier worker's folder comes along if a cell has changed the variable and put it back.
    if folder is None or kept.contains(folder):
        return False
    return folder == environment.LAUNCH.get(_VARIABLE) or folder != sys.modules[_FOLDERS].default_cache_dir()
