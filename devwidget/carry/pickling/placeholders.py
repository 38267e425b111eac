"""What takes the place of a value that could not move."""

from typing import Any, NoReturn

from ...core.errors import DeviceError
from ..api import LOADING, rebuilder

_USES = (
    *("call", "enter", "exit", "aenter", "aexit", "await", "iter", "next", "aiter", "anext", "len"),
    *("contains", "getitem", "setitem", "delitem", "index", "int", "float", "neg", "lt", "le", "gt", "ge"),
    *(side + name for name in ("add", "sub", "mul", "truediv", "matmul", "pow") for side in ("", "r")),
)


class LeftBehind(DeviceError, NameError):
    """A placeholder was used. It is a `NameError`, as for a variable that was dropped."""


class Placeholder:
    """A stand-in for a value that could not move. Any use raises an error that says what was there."""

    __slots__ = ("__weakref__", "_occasion", "_what")

    def __init__(self, what: str, occasion: str) -> None:
        object.__setattr__(self, "_what", what)
        object.__setattr__(self, "_occasion", occasion)

    def __repr__(self) -> str:
        return f"<placeholder for what was {self._story()}>"

    def __reduce__(self) -> Any:
        return placeholder, (self._what, self._occasion)

    def __bool__(self) -> bool:
        return True

    def _story(self) -> str:
        return f"left behind by {self._occasion or 'a switch'} ({self._what})"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise LeftBehind(f"This was {self._story()}. Run the code that makes it again.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # IPython and pickle look for hooks
            raise AttributeError(name)
        self._refuse()

    __setattr__ = _refuse


for _use in _USES:
    setattr(Placeholder, f"__{_use}__", Placeholder._refuse)


@rebuilder("python.placeholder")
def placeholder(what: str, occasion: str = "") -> Placeholder:
    loading = LOADING.get(None)  # none for `copy.deepcopy`
    return Placeholder(what, occasion or (loading.occasion if loading else ""))
