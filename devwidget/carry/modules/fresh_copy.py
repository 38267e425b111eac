"""The baseline of libraries that were in use before devwidget came, from an import in another process."""

import ast
import collections
import contextlib
import enum
import itertools
import os
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

from ... import frameworks
from ...core.errors import DeviceError
from ...core.patches import Patches
from ...core.walk import ATOMS
from ...frameworks.probes import Probe
from . import baseline
from .sources import Code, imported_packages
from .state_holders import Holder

CAN_GIVE_WAY = False  # see worker/giving_way.py
UNKNOWN = object()
"""The marker for a value that a library had at first, and that is gone."""
_SECONDS = 300

unmeasured: set[str] = set()
"""The packages that the user has imported, and that the other process could not."""
_doubtful: list[Holder] = []
_env: dict[str, str] = {}
_probes: list[Probe] = []


def watch(patches: Patches, *, is_untouched: bool) -> None:
    """Begin to measure. Unless the libraries that are here are untouched, their baseline is in doubt."""
    earlier_count = len(baseline.HOLDERS)
    baseline.watch(patches)
    if not is_untouched:
        _doubtful.extend(list(baseline.HOLDERS.values())[earlier_count:])
        _env.update(os.environ)


def begin(codes: Sequence[Code]) -> None:
    """Start the fresh import in another process, if any baseline is in doubt."""
    if not baseline.is_watching():
        watch(Patches(), is_untouched=False)
    if _probes or not _doubtful:
        return
    packages = imported_packages(codes) & {holder.address.package for holder in _doubtful}
    unused = sys.stdlib_module_names - packages - {"builtins"}
    _doubtful[:] = [holder for holder in _doubtful if packages and holder.address.package not in unused]
    if packages:
        question = {
            "path": list(map(os.fspath, sys.path)),
            "packages": list(packages),
            "modules": list(dict.fromkeys(holder.address.module for holder in _doubtful)),
            "holders": [(*holder.address, holder.is_table) for holder in _doubtful],
        }
        _probes.append(Probe("A fresh import", question, _env, main="devwidget.worker.fresh_imports"))


def compare(codes: Sequence[Code]) -> None:
    """Correct the baseline, so that it has only what an import makes."""
    begin(codes)
    ours, theirs = list(map(tokens, _doubtful)), list[Any]()
    named = imported_packages(codes).difference(frameworks.PACKAGES)
    with contextlib.suppress(DeviceError, KeyError):
        theirs = _probes.pop().answer(_SECONDS)["tokens"] if _probes else []
    for holder, current, fresh in itertools.zip_longest(_doubtful, ours, theirs):
        if fresh == "absent":
            baseline.HOLDERS.pop((id(holder.value), holder.is_table), None)
        elif fresh is None:
            unmeasured.update({str(holder.address)} & named)
        elif current != fresh:
            _correct(holder, current, fresh)
    _doubtful.clear()


def _correct(holder: Holder, current: list[list[str]], fresh: list[list[str]]) -> None:
    same, at_first = set(zip(*fresh, strict=True)), dict(zip(*fresh, strict=True))
    rows = [
        (key, value if token in same else _value_of(at_first[token[0]]))
        for key, value, token in zip(holder.keys, holder.values, zip(*current, strict=True), strict=True)
        if token[0] in at_first
    ]
    gone = ((_value_of(key), _value_of(at_first[key])) for key in at_first.keys() - set(current[0]))
    holder.remember([*rows, *(row for row in gone if type(row[0]) is str or holder.kind is list)])


def tokens(holder: Holder) -> list[list[str]]:
    """Return texts for a holder's keys and for its values, which are the same in each process."""
    keys = list(map(_token, holder.keys))
    if len(set(keys)) < len(keys):  # as for two objects of one class in a list
        counts = collections.defaultdict[str, Iterator[int]](itertools.count)
        keys = [f"{key}#{next(counts[key]) or ''}".removesuffix("#") for key in keys]
    return [keys, list(map(_token, holder.values))]


def _token(value: Any) -> str:
    kind = type(value)
    if kind in ATOMS:
        return hex(value) if kind is int else repr(value)
    if kind is tuple:
        return f"({''.join(f'{_token(part)},' for part in value)})"
    if kind is types.FunctionType:
        return f"{value.__code__.co_qualname} in {baseline.home_of(value)}"
    if issubclass(kind, type) or kind is types.BuiltinFunctionType:
        return f"the {value.__qualname__}"
    return f"a {kind.__qualname__} {value._name_ if issubclass(kind, enum.Enum) else ''}"


def _value_of(token: str) -> object:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(token)
    return UNKNOWN
