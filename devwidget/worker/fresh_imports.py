"""The process of carry/modules/fresh_copy.py: it imports libraries, and tells what they hold then."""

import os
import sys
from typing import Any

from .. import frameworks
from ..carry.modules.fresh_copy import tokens
from ..carry.modules.sources import MISSING, Address
from ..carry.modules.state_holders import Holder, sides
from ..frameworks import probe_main
from .template.preloading import Preloading


def answer(question: dict[str, Any]) -> dict[str, Any]:
    sys.path[:] = question["path"]
    for adapter in frameworks.ADAPTERS.values():
        os.environ.update({name: value for name, value in adapter.hands_off_env.items() if value})
    barred = frameworks.asking_at_import()
    for wanted in (question["packages"], sys.modules):  # the second round is for their dependencies
        for name in question["modules"]:
            package = name.partition(".")[0]
            is_due = name not in sys.modules and package in wanted and package not in barred
            if is_due and Preloading(barred, has_accelerator=False).run([name], lambda: False):
                barred.append(package)
    return {"tokens": [_tokens(*holder) for holder in question["holders"]]}


def _tokens(module: str, path: list[Any], is_table: bool) -> object:
    address = Address(module, tuple(step if type(step) is str else tuple(step) for step in path))
    if module not in sys.modules:
        return None
    value = address.value()
    is_there = value is not MISSING and (not path or path[-1] == "registry" or is_table in sides(type(value)))
    return tokens(Holder(value, address, is_table)) if is_there else "absent"


if __name__ == "__main__":
    probe_main.main(answer)
