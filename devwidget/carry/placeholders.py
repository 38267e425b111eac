"""What takes the place of a value that could not move."""

from typing import Any, NoReturn

from ..core.errors import DeviceError
from ..frameworks.carrier import LOADING, rebuilder

_USES = (
    *("call", "enter", "exit", "aenter", "aexit", "await", "iter", "next", "aiter", "anext", "len"),
    *("contains", "getitem", "setitem", "delitem", "index", "int", "float", "neg", "lt", "le", "gt", "ge"),
    *(side + name for name in ("add", "sub", "mul", "truediv", "matmul", "pow") for side in ("", "r")),
)


class LeftBehind(DeviceError, NameError):
    """A placeholder was used. It is a `NameError`, as for a variable that was dropped."""


class Placeholder:
    """Says what was there whenever it is used."""

    __slots__ = ("__weakref__", "_what", "_where")

    def __init__(self, what: str, where: str) -> None:
        object.__setattr__(self, "_what", what)
        object.__setattr__(self, "_where", where)

    def __repr__(self) -> str:
        return f"<placeholder for what was {self._story()}>"

    def __reduce__(self) -> Any:
        return placeholder, (self._what, self._where)

    def __bool__(self) -> bool:
        return True

    def _story(self) -> str:
        return (
            f"left behind by {f'the switch to {self._where}' if self._where else 'a switch'} ({self._what})"
        )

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
def placeholder(what: str, where: str = "") -> Placeholder:
    loading = LOADING.get(None)  # none for `copy.deepcopy`
    return Placeholder(what, where or (loading.place if loading else ""))
