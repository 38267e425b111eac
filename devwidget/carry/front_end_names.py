"""The names that a front end's own code leaves in the notebook. They follow it, but are no variables."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from .. import frameworks
from ..core.modules import users_code

_SHELLS = re.compile(r"_+|_i+|_i?\d+|_[iod]h|_exit_code|In|Out|get_ipython|exit|quit|open")
_SPECIAL = re.compile(r"__\w+__")
_KNOWN = re.compile(r"__file__|_+(?i:vsc(ode)?)_\w+")
_SHELLS_LABELS = ("__name__", "__doc__", "__package__", "__session__")


def values(shell: Any) -> dict[str, object]:
    """Return the hidden values, also those of %pylab and of start-up files, which %who does not list."""
    return {
        name: value
        for name, value in _still_hidden(shell).items()
        if not (_SHELLS.fullmatch(name) or _SPECIAL.fullmatch(name))
    }


def labels(shell: Any) -> dict[str, str]:
    """Return the texts such as `__file__`. They say where the notebook is open, so a save omits them."""
    return {name: value for name, value in _still_hidden(shell).items() if _is_label(name, value)}


def _still_hidden(shell: Any) -> dict[str, Any]:
    return {
        name: value for name, value in shell.user_ns_hidden.items() if shell.user_ns.get(name, shell) is value
    }


def _is_label(name: str, value: object) -> bool:
    return type(value) is str and bool(_SPECIAL.fullmatch(name)) and name not in _SHELLS_LABELS


def private_variables(shell: Any) -> set[str]:
    return {
        name
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str) and name.startswith("_")
        if shell.user_ns_hidden.get(name, shell) is not value and not _SHELLS.fullmatch(name)
        if _is_label(name, value) or not _SPECIAL.fullmatch(name)
    }


def hide_made_by(shell: Any, code: str, earlier: Collection[str]) -> None:
    """Hide the names that a front end's request has added, but not those from a user's thread meanwhile."""
    added = private_variables(shell).difference(earlier)
    _hide(shell, added.intersection(re.findall(r"\w+", code)) if added else ())


def hide_earlier(shell: Any) -> None:
    """Hide a front end's names from before devwidget was loaded. Only their form tells them from %run's."""
    if names := list(filter(_KNOWN.fullmatch, private_variables(shell))):
        code = users_code(shell)
        _hide(shell, (name for name in names if not re.search(rf"\b{name} *=(?!=)", code)))


def _hide(shell: Any, names: Iterable[str]) -> None:
    adapters = list(frameworks.imported())
    for name in names:
        if not any(adapter.owns_global(name) for adapter in adapters):
            shell.user_ns_hidden[name] = shell.user_ns[name]
