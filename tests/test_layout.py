"""What keeps a framework, a vendor and the operating system each in its own folder."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import devwidget

PACKAGE = Path(devwidget.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize(
    ("pattern", "folders"),
    [
        (
            r"""(?m)^ *(import|from) (jax|torch)|["'](jax|torch)\w*["'.]""",
            ("frameworks/", "carriers/", "bridge/", "calls/layers/", "compat/private_names.py", "selftest/"),
        ),
        (
            r"""nvml|nvidia\b|_VISIBLE_DEVICES|["'](cuda|rocm|xpu|mps|npu)["']""",
            ("hardware/", "frameworks/", "carriers/", "bridge/", "selftest/cells/"),
        ),
        (
            r"\bresource\.|killpg|SIG(KILL|TERM|STOP)|/proc\b|/sys/|uname|sys\.platform|memfd|preadv|splice|RTLD|ipc://",
            ("core/platform/",),
        ),
    ],
    ids=["frameworks", "vendors", "operating system"],
)
def test_names_stay_in_their_folders(pattern, folders):
    folders += ("carry/modules/known_state.py", "carry/snapshot/migrations.py")  # tables about libraries
    outside = {name: text for name, text in SOURCES.items() if not name.startswith(folders)}
    assert {name: found[0] for name, text in outside.items() if (found := re.search(pattern, text))} == {}


def imported_by(name):
    """Also within functions and for type checking, but not the packages that merely enclose a module."""
    folder = name.split("/")[:-1]
    for node in ast.walk(ast.parse(SOURCES[name])):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*folder[: len(folder) - node.level + 1], *(node.module or "").split(".")]
            for alias in node.names:
                paths = ("/".join(filter(None, parts)) for parts in ([*base, alias.name], base))
                files = (f"{path}{ending}" for path in paths for ending in (".py", "/__init__.py"))
                yield from [file for file in files if file in SOURCES][:1]


def test_no_modules_import_each_other():
    graph = {name: set(imported_by(name)) for name in SOURCES}
    assert "host/session/move.py" in graph["calls/caller.py"]
    graphlib.TopologicalSorter(graph).prepare()
