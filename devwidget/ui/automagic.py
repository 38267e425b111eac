"""Keeping IPython's automagic from running the magic where `device`, a common variable, is undefined."""

import ast
import functools
from typing import Any

from IPython.core.prefilter import AutoMagicChecker, PrefilterChecker

from ..core.patches import Patches


class _PythonFirst(PrefilterChecker):  # type: ignore[misc]
    def check(self, line_info: Any) -> Any:
        if line_info.ifun.partition(".")[0] != "device":
            return None
        try:
            ast.parse(line_info.line.strip())
        except (SyntaxError, ValueError):
            return None  # as `device cpu`, which can only mean the magic
        return self.prefilter_manager.get_handler_by_name("normal")


def let_python_go_first(shell: Any, patches: Patches) -> None:
    manager = shell.prefilter_manager
    priority = AutoMagicChecker.priority.default_value - 1
    checker = _PythonFirst(shell=shell, prefilter_manager=manager, priority=priority)
    patches.later(functools.partial(manager.unregister_checker, checker))
