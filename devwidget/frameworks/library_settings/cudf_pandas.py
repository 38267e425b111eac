"""cudf.pandas replaces pandas for later imports only, so it can come too late."""

import sys
import types
from collections.abc import Callable

from ...core.notices import Notice
from ...core.patches import Patches
from ...core.text import some

MODULE = "cudf.pandas"


def watch(on_late: Callable[[Notice], None], patches: Patches) -> None:
    module = sys.modules[MODULE]

    def install(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        # cudf imports pandas itself, so only the variables show who came first.
        if not getattr(module, "LOADED", False) and (names := _variables_from_pandas()):
            message = f"{MODULE} has no effect on {some(names)}: pandas was imported before it."
            advice = "To have it take effect everywhere, restart the kernel and load it before pandas."
            on_late(Notice("late", MODULE, message, advice))
        return original(*args, **kwargs)

    if hasattr(module, "install"):
        patches.wrap(module, "install", install)


def _variables_from_pandas() -> list[str]:
    variables = dict(vars(sys.modules["__main__"]))
    return [name for name, value in variables.items() if _is_from_pandas(value) and name[:1] != "_"]


def _is_from_pandas(value: object) -> bool:
    if type(value) is types.ModuleType:
        module_name = vars(value).get("__name__")
    else:
        module_name = (
            value if issubclass(type(value), type | types.FunctionType) else type(value)
        ).__module__
    return str(module_name).partition(".")[0] == "pandas"
