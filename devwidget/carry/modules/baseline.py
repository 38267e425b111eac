"""What each library held when its import had ended, to tell what has changed there since."""

import atexit
import collections
import contextlib
import functools
import itertools
import operator
import sys
import threading
import time
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any, cast

from ...compat import module_loading
from ...core.installation import is_installed
from ...core.modules import is_library, is_users
from ...core.patches import Patches
from ..garbage_collector import without_collections
from ..pickling.instances import is_native
from .sources import MISSING, Address
from .state_holders import Change, Holder, sides

_KERNELS = frozenset(
    {"IPython", "ipykernel", "ipywidgets", "traitlets", "comm", "jupyter_client", "jupyter_core", "zmq"}
    | {"tornado", "prompt_toolkit", "jedi", "parso", "debugpy", "devwidget", "cloudpickle", "psutil"}
    | {"typing", "typing_extensions", "importlib", "encodings", "asyncio", "threading"}
)
_RECORDS_OF_IMPORTS = frozenset(
    {
        "sys.modules",
        "sys.path_importer_cache",
        "inspect._filesbymodname",
        "inspect.modulesbyfile",
        "re._cache",
    }
)
"""Python's own tables that grow with every import. Judging their entries would be most of a switch's work."""
_MAX_DEPTH, _MAX_ENTERED = 5, 200
_SLOW_IMPORT_SECONDS = 0.3
_DISPATCHER = cast(Any, functools.singledispatch(len)).__code__

HOLDERS: dict[tuple[int, bool], Holder] = {}
"""The holders, by their object's id and by whether they are for its items rather than its attributes."""
_sized_holders: list[Holder] = []
"""The holders whose length shows cheaply whether an import has added to them."""
_modules: dict[str, object] = {}
_state: dict[str, bool] = {}
_lock, _this_thread = threading.RLock(), threading.local()


@atexit.register
def let_go() -> None:
    """Forget the libraries. Held to the very end, they would be emptied before their objects' clean-up."""
    for table in (HOLDERS, _sized_holders, _modules):
        table.clear()


def watch(patches: Patches) -> None:
    """Note the libraries that are here, and each later one as its import ends."""
    if is_watching():
        return
    note_new_modules()
    if module_loading.LOADING.works():
        module_loading.surround(patches, _importing)
        patches.set(_state, "is_watching", True)


def is_watching() -> bool:
    return "is_watching" in _state


def changes() -> list[Change]:
    with _lock:
        changed = list(itertools.filterfalse(Holder.is_as_it_was, list(HOLDERS.values())))
    changed = [holder for holder in changed if str(holder.address) not in _RECORDS_OF_IMPORTS]
    return [
        change for holder in changed if holder.address.value() is holder.value for change in holder.changes()
    ]


@contextlib.contextmanager
def _importing(spec: ModuleSpec) -> Iterator[None]:
    package = spec.name.partition(".")[0]
    is_users_file = spec.has_location and not is_installed(str(spec.origin))
    if vars(_this_thread) or is_users_file or package in _KERNELS:
        yield
        return
    earlier = [] if package in sys.stdlib_module_names else _sized_holders.copy()
    sizes, began, _this_thread.is_importing = _sizes(earlier), time.monotonic(), True
    try:
        yield
    finally:
        del _this_thread.is_importing
        with _lock, without_collections():
            is_slow, imported = time.monotonic() - began > _SLOW_IMPORT_SECONDS, note_new_modules()
            for holder, before, after in zip(earlier, sizes, _sizes(earlier), strict=True):
                if after > before or (is_slow and not holder.is_table and not holder.is_as_it_was()):
                    _accept(holder, after - before, imported)


def _sizes(holders: list[Holder]) -> list[int]:
    return list(map(len, map(operator.attrgetter("live"), holders)))


def _accept(holder: Holder, added: int, imported: set[str]) -> None:
    """Add to the baseline what an import has added or patched in a holder, as the next import will too."""
    baseline_rows, rows = holder.rows(as_it_was=True), holder.rows(as_it_was=False)
    new_keys = set([key for key in rows if key not in baseline_rows][-added:] if added > 0 else ())
    accepted = {key: row for key, row in rows.items() if key in new_keys or home_of(row[1]) in imported}
    holder.remember((baseline_rows | accepted).values())


def home_of(value: object) -> str:
    """Return the module that has defined a function, a class, or else the value's class."""
    if type(value) is types.FunctionType:  # functools.wraps changes its `__module__`
        return str(value.__globals__.get("__name__"))
    return str((value if issubclass(type(value), type) else type(value)).__module__)


@without_collections()
def note_new_modules() -> set[str]:
    """Add the newly imported modules to the baseline, and return their names."""
    new = {
        name: module
        for name, module in list(sys.modules.items())
        if _modules.get(name, MISSING) is not module
    }
    is_in_progress = functools.cache(
        lambda name: Address(name, ("__spec__", "_initializing")).value() is True
    )
    # Another thread may still be importing a package.
    new = {name: module for name, module in new.items() if not is_in_progress(name.partition(".")[0])}
    _modules.update(new)
    waiting: collections.deque[tuple[Any, Address, tuple[bool, ...]]] = collections.deque(
        (module, Address(name), (False,))
        for name, module in new.items()
        if issubclass(type(module), types.ModuleType) and name.partition(".")[0] not in _KERNELS
        if not ((name.startswith("_") and name in sys.stdlib_module_names) or "pydev" in name)
        and is_library(name)
    )
    sides_of = functools.cache(lambda kind: () if _is_carried_elsewhere(kind) else sides(kind))
    while waiting:
        value, address, its_sides = waiting.popleft()
        for is_table in its_sides:
            if (id(value), is_table) in HOLDERS:
                continue
            holder = HOLDERS[id(value), is_table] = Holder(value, address, is_table)
            if holder.live is not None and address.package not in ("sys", "inspect", "linecache", "re"):
                _sized_holders.append(holder)  # those four only keep track of imports, in large tables
            if len(address.path) < _MAX_DEPTH and not (is_table and len(holder.keys) > _MAX_ENTERED):
                waiting += _inside(holder, sides_of)
    return set(new)


def _inside(holder: Holder, sides_of: Any) -> Iterator[tuple[Any, Address, tuple[bool, ...]]]:
    rows = zip(holder.keys, holder.values, strict=False)
    for key, value in itertools.compress(rows, map(sides_of, map(type, holder.values))):
        its_sides = sides_of(kind := type(value))
        is_new = (
            (id(value), its_sides[0]) not in HOLDERS
            and type(key) in (str, int)
            and not str(key).endswith("_")
        )
        if is_new and not (issubclass(kind, type) and (is_native(value) or _is_carried_elsewhere(value))):
            yield value, holder.address.inside((key,) if holder.is_table else key), its_sides
    for key, value in zip(holder.keys, holder.values, strict=False) if not holder.address.path else ():
        if type(value) is types.FunctionType and value.__code__ is _DISPATCHER:
            yield vars(value)["registry"], holder.address.inside(key).inside("registry"), (True,)


def _is_carried_elsewhere(cls: type) -> bool:
    """Whether a class's state moves in another way, as the user's, the kernel's and loggers' does."""
    return _is_carried_elsewhere_module(str(cls.__module__))


@functools.cache
def _is_carried_elsewhere_module(name: str) -> bool:
    return is_users(name) or name.partition(".")[0] in (*_KERNELS, "logging")
