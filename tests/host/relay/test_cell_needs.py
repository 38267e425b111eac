"""What the host tells from a cell's text, before any process has run it."""

import pytest

from devwidget.host.relay import cell_text
from devwidget.selection.preferences import Preferences


@pytest.mark.parametrize(
    ("code", "only_looks"),
    [
        ("%load_ext devwidget\n\n# a note\n%device", True),
        ("%device STATUS --json", True),
        ("%device park # costs nothing", True),
        ("%device cuda --help", True),
        ("%%device --help\nx", True),
        ("%%device cpu\n# nothing", False),
        ("%device idle $minutes", False),
        ("%device where", False),
        ("%device save", False),
        ("%device status\nx", False),
    ],
)
def test_only_a_cell_that_needs_the_variables_wakes_the_notebook(code, only_looks):
    assert cell_text.only_looks(code) is only_looks


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("\n%device cpu\nx", 1),
        ("# a note\n%load_ext devwidget\n%device recover", 3),
        ("x\n%device cpu", None),
        ("%device {spec}", None),
        ("%device cpu --nonsense", None),
        ("%device save", None),
        ("# a note", None),
    ],
)
def test_a_cell_that_opens_with_a_move_needs_no_worker_first(code, line):
    handover = cell_text.opening_move(code, Preferences(), is_parked=False)
    assert (handover and handover.resume.line) == line
