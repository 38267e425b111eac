"""Settings that a cell seems to make, but that never reach the process."""

import ast
import os
import re
import shlex
from collections.abc import Callable, Iterator

from .. import hardware
from ..core.notices import Notice
from ..selection.settings import ENVIRONMENT_SETTINGS, SETTINGS
from .judge import device_asked_for

_MENTION = re.compile("|".join(ENVIRONMENT_SETTINGS))
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_SHELL_CALLS = ("system", "getoutput", "run", "call", "check_call", "check_output", "Popen")
_SHELL_MAGICS = ("bash", "sh", "sx", "system", "!", "script")
# These use a variable for nothing but showing it.
_HARMLESS = ("echo", "printenv", "env", "printf", "set", "grep", "true", hardware.USUAL.tool)


def ineffective(text: str, transform: Callable[[str], str]) -> list[Notice]:
    """Return a notice for each setting that a cell assigns in a passing shell, or as a Python variable."""
    if not _MENTION.search(text):
        return []
    try:
        tree = ast.parse(transform(text))
    except (SyntaxError, ValueError):
        return []
    assignments = [(*pair, "it is set in a shell that ends with the command") for pair in _in_shells(tree)]
    assignments += [
        (*pair, "it is a Python variable, not an environment variable") for pair in _in_python(tree, text)
    ]
    return [
        Notice(
            "ineffective",
            name,
            f"{name} does not reach this process: {why}.",
            f"To set it, run: %env {name}={value}",
            leads_to=device_asked_for(SETTINGS[name], value),
        )
        for name, value, why in assignments
        if name in ENVIRONMENT_SETTINGS and os.environ.get(name) != value
    ]


def _in_shells(tree: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        texts = [
            arg.value for arg in node.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)
        ]
        is_magic = node.func.attr in ("run_cell_magic", "run_line_magic")
        if texts and (texts[0] in _SHELL_MAGICS if is_magic else node.func.attr in _SHELL_CALLS):
            yield from _unused_assignments(texts[-1])


def _unused_assignments(script: str) -> list[tuple[str, str]]:
    """The assignments after which the script runs no program that could read them."""
    unused: list[tuple[str, str]] = []
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        commands: list[list[str]] = [[]]
        try:
            for word in lexer:
                if word and not word.strip(";&|"):
                    commands.append([])
                else:
                    commands[-1].append(word)
        except ValueError:
            return []
        for words in filter(None, commands):
            rest = words[1:] if words[0] in ("export", "set", "declare") else words
            matches = [_ASSIGNMENT.fullmatch(word) for word in rest if not word.startswith("-")]
            if matches and all(matches):
                unused += [(match[1], match[2]) for match in matches if match]
            elif words[0] not in _HARMLESS or {">", ">>"} & set(words):
                unused = []
    return unused


def _in_python(tree: ast.Module, text: str) -> Iterator[tuple[str, str]]:
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                # A second mention may be the code that passes it on.
                if isinstance(target, ast.Name) and len(re.findall(rf"\b{target.id}\b", text)) == 1:
                    values = node.value.elts if isinstance(node.value, ast.Tuple | ast.List) else [node.value]
                    texts = (
                        str(value.value) if isinstance(value, ast.Constant) else f"{{{target.id}}}"
                        for value in values
                    )
                    yield target.id, ",".join(texts)
