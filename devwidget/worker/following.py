"""Following the notebook's imports as they happen, so that a template can make them alongside."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec

from .. import frameworks
from ..compat import module_loading
from ..core import environment
from ..core.installation import is_installed
from ..core.modules import IN_EVERY_WORKER, frames_outwards, is_users, module_of
from ..core.patches import Patches

_MACHINERY = ("importlib", "contextlib")


class Follower:
    def __init__(self, on_change: Callable[[], object]) -> None:
        self.libraries: list[str] = []
        """The libraries that the next process will import, and that a template may therefore have."""
        self.set_by_imports: dict[str, str] = {}
        self._on_change = on_change
        self._is_importing, self._process = False, os.getpid()

    def install(self, patches: Patches) -> None:
        if module_loading.LOADING.works():
            module_loading.surround(patches, self._importing)

    @contextlib.contextmanager
    def _importing(self, spec: ModuleSpec) -> Iterator[None]:
        # A fork, such as a data loader's, does not speak for the notebook.
        if self._is_importing or os.getpid() != self._process or not _is_library(spec):
            yield
            return
        is_followed, env = spec.name not in self.libraries and _is_asked_for(spec.name), dict(os.environ)
        self._is_importing = True
        try:
            if is_followed:
                earlier = (name for name in frameworks.PRELOADABLE if name in sys.modules)
                self.libraries[:] = dict.fromkeys([*self.libraries, *earlier, spec.name])
                self._on_change()
            yield
        except BaseException:
            if is_followed:
                self.libraries.remove(spec.name)
                self._on_change()
            raise
        else:
            if is_followed and (written := environment.difference(env, os.environ)):
                self.set_by_imports = environment.changed(self.set_by_imports, written)
                self._on_change()
        finally:
            self._is_importing = False


def _is_library(spec: ModuleSpec) -> bool:
    is_on_main_thread = threading.current_thread() is threading.main_thread()
    is_usual = spec.name.partition(".")[0] in IN_EVERY_WORKER
    return is_on_main_thread and not is_usual and spec.has_location and is_installed(str(spec.origin))


def _is_asked_for(name: str) -> bool:
    """Whether the user's code imports a module, itself or through a lazy package.

    What a library imports in the middle of its work may depend on the device, and is left to each worker.
    """
    go_betweens: list[str] = []
    for frame in frames_outwards(sys._getframe()):
        if is_users(module := module_of(frame)):
            return not go_betweens or "__getattr__" in go_betweens or name in frameworks.PRELOADABLE
        if (package := module.partition(".")[0]) in _MACHINERY or module in (
            __name__,
            module_loading.__name__,
        ):
            continue
        if package == "devwidget" and name not in frameworks.PRELOADABLE:
            break
        go_betweens.append(frame.f_code.co_name)
    return False
