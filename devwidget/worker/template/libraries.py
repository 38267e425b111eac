"""The libraries in a template: importing more, and telling whether they are still what an import gives."""

import gc
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec

from ... import carriers, frameworks, hardware
from ...carriers import watches
from ...carry import framework_options
from ...carry.garbage_collector import without_collections
from ...carry.modules import baseline
from ...compat.tricks import TRICKS
from ...core import cache, environment
from ...core.meter import METER
from ...core.patches import Patches
from ...core.platform import kept_forks
from .heritage import HERITAGE
from .messages import Answer, Contents, Grow, Grown, Outdated, Spoilt
from .preloading import Preloading
from .seeds import Seeds

_LEFT_TO_WORKERS = ("OMP_NUM_THREADS",)
"""The variables of the options that would start threads, after which a template cannot fork."""


class Libraries:
    def __init__(self, own_files: Collection[str], on_module: Callable[[], object]) -> None:
        """`own_files` have shaped the process so far. `on_module` is called as each module is sought."""
        self._seeds, self._on_module = Seeds(), on_module
        self._contents: Contents | None = None
        self._stamps = {file: cache.stamp(file) for file in own_files}
        self._sought: set[str] = set()
        """The top-level names that imports have looked for, found or not."""
        self._shared_at_first = kept_forks.shared_resources()
        lasting = Patches()
        baseline.watch(lasting)
        watches.install(lasting, untouched=True)
        framework_options.track(lasting, untouched=True)

    @property
    def has_contents(self) -> bool:
        return self._contents is not None

    @property
    def contents(self) -> Contents:
        assert self._contents
        return self._contents

    def grow(self, request: Grow) -> Answer:
        start = request.start
        # The owner's first request has the start for which it has launched this process.
        self._contents = self._contents or Contents(start.env, start.folder, cache.installation(start.env))
        if self._is_outdated(start.imports.path):
            return Outdated()
        if request.modules or not self.contents.path:
            return self._import(request) or Grown(self.contents)
        self._contents = msgspec.structs.replace(self.contents, path=start.imports.path)
        return Grown(self.contents)

    def after_fork(self) -> None:
        self._seeds.renew()
        for adapter in frameworks.imported():
            adapter.after_fork()

    def _is_outdated(self, path: Sequence[str]) -> bool:
        earlier = self.contents.path or path
        is_reordered = [entry for entry in earlier if entry in path] != [
            entry for entry in path if entry in earlier
        ]
        return (
            is_reordered
            or any(map(self._matters_to_imports, set(earlier) ^ set(path)))
            or any(cache.stamp(file) != stamp for file, stamp in self._stamps.items())
            or not all(map(os.path.isdir, HERITAGE.temporary_folders))
        )

    def _matters_to_imports(self, entry: str) -> bool:
        """Whether an entry of the search path has a module that was sought, or a package's entry points."""
        try:
            files = os.listdir(entry or ".")
        except OSError:
            return os.path.exists(entry)  # an archive
        names = {file.partition(".")[0] for file in files} & self._sought
        return any(file.endswith(cache.METADATA) for file in files) or not all(
            map(frameworks.is_generated, names)
        )

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """Note a search for a module, as the first of Python's finders."""
        self._sought.add(name.partition(".")[0])
        self._on_module()

    def _import(self, request: Grow) -> Spoilt | None:
        start, contents, patches = request.start, self.contents, Patches()
        barred = frameworks.asking_at_import() if request.has_accelerator else []
        preloading = Preloading(barred, has_accelerator=request.has_accelerator)
        passing = environment.difference(contents.env, start.seen_by_libraries)
        for adapter in frameworks.ADAPTERS.values():
            adapter.before_import(start.target)
            passing |= adapter.hands_off_env if request.has_accelerator else {}
        # The libraries that set these do so again, and may first look whether someone else has.
        passing = {name: value for name, value in passing.items() if name not in start.set_by_imports}
        before = {name: os.environ.get(name) for name in passing}
        environment.apply(passing)
        env_before = dict(os.environ)
        patches.set(sys, "path", list(start.imports.path))
        sys.meta_path.insert(0, self)
        patches.later(lambda: sys.meta_path.remove(self))
        patches.wrap(tempfile, "mkdtemp", _note_folder)
        self._seeds.watch(patches)
        # The options hold only for the imports. Each switch sets its own, and makes the remarks.
        overruled = [*start.overruled, *start.target.env, *_LEFT_TO_WORKERS]
        patches.later(framework_options.apply(start.imports.options, overruled, lambda remark: None))
        with without_collections(), METER.counting(start.imports.module_count, modules=True):
            culprit = preloading.run(request.modules, _has_started)
            patches.undo()
            if culprit:
                return Spoilt(culprit, str(preloading.fault))
            carriers.present()
            for trick in TRICKS:  # or each worker would test it again
                trick.works()
            has_arrays = frameworks.TORCH.is_among(gc.get_objects())
            # The libraries' objects live for good, and a search of them would copy their pages into a fork.
            gc.freeze()
        written = environment.difference(env_before, os.environ)
        environment.apply({name: value for name, value in before.items() if name not in written})
        self._note_files()
        seen = start.seen_by_libraries
        self._contents = msgspec.structs.replace(
            contents,
            modules=[*contents.modules, *request.modules],
            path=start.imports.path,
            settings_read={name: seen.get(name) for name in preloading.settings_read}
            | contents.settings_read,
            set_by_imports=environment.changed(contents.set_by_imports, written),
            has_arrays=contents.has_arrays or has_arrays,
            why_no_forks=kept_forks.why_unsafe(self._shared_at_first),
            temporary_folders=list(filter(os.path.isdir, HERITAGE.temporary_folders)),
        )
        HERITAGE.temporary_folders[:] = self.contents.temporary_folders
        return None

    def _note_files(self) -> None:
        # A generated module may come from the present worker's temporary folder, which goes with it.
        lasting = (module for name, module in list(sys.modules.items()) if not frameworks.is_generated(name))
        for file in (getattr(module, "__dict__", {}).get("__file__") for module in lasting):
            if isinstance(file, str) and file not in self._stamps:
                self._stamps[file] = cache.stamp(file)


def _note_folder(make: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    HERITAGE.temporary_folders.append(os.fsdecode(folder := make(*arguments, **options)))
    return folder


def _has_started() -> bool:
    has_driver = any(vendor.started() for vendor in hardware.VENDORS.values())
    return has_driver or any(adapter.started() for adapter in frameworks.imported())
