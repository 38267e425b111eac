"""What a `lazy import` statement leaves in a namespace until the name is used, from Python 3.15 on."""

import gc
import re
import sys
from typing import Any

from .tricks import self_test


def statement_of(lazy: Any) -> tuple[str, str]:
    """A text that makes the same lazy import, and the name that it assigns. This imports nothing."""
    (path,) = re.findall(r"'([\w.]+)'", repr(lazy))
    origins = [part for part in gc.get_referents(lazy) if type(part) is type(lazy)]
    if origins and repr(origins[0]).endswith("...'>"):
        module, _, name = path.rpartition(".")
        return f"lazy from {module} import {name}", name
    if origins:
        return f"lazy import {path} as module", "module"
    # Of several imports from one package, the variable has only the last.
    package = path.partition(".")[0]
    siblings = sorted(name for name in vars(sys)["lazy_modules"] if name.startswith(f"{package}."))
    return f"lazy import {', '.join([*siblings, path])}", package


def made_by(statement: str, name: str) -> Any:
    """Run an import statement, and return what it assigns to `name`."""
    scope: dict[str, Any] = {}
    exec(statement, scope)
    return scope[name]


@self_test("an unused lazy import", otherwise="one stops a switch until it has been used")
def LAZY_IMPORTS() -> bool:
    samples = [
        ("lazy from devwidget_sample import part", "part"),
        ("lazy import devwidget_sample.part as module", "module"),
        ("lazy import devwidget_other", "devwidget_other"),
    ]
    return sys.version_info < (3, 15) or all(statement_of(made_by(*sample)) == sample for sample in samples)
