"""Tab and --help after the magic, wherever the notebook is."""

import os
import threading

import psutil
import pytest

from devwidget.selection import inventory, syntax
from devwidget.selection.preferences import GUARD_MODES, RESERVED_COMMANDS, UNRESERVED_COMMANDS, Preferences
from devwidget.ui import completion

VARIABLES = """
import pathlib, types
learner = types.SimpleNamespace(log=1, loss=2, _own=3)
left, _private = 1, 2
pathlib.Path("runs").mkdir()
pathlib.Path("runs/first try.devwidget").touch()
"""
# What the line becomes with each offer. A bar marks the cursor, if that is not at the end.
COMPLETIONS = {
    "%device sa": ["%device save", "%device saves"],
    "%device INT": ["%device interpreter"],
    "x = 1\nif x:\n    %device inte| # why\ny = 2": ["x = 1\nif x:\n    %device interpreter # why\ny = 2"],
    "%device com": [],
    "\n%%device com|\nx": ["\n%%device compare\nx"],
    "%%device sa": [],
    "%%device compare cpu cp": [],
    "%%device compare cpu interpreter --r": ["%%device compare cpu interpreter --rtol"],
    "%device cpu --dr": ["%device cpu --drop", "%device cpu --dry-run"],
    "%%device cpu --dr": ["%%device cpu --drop"],
    "%device cpu --strict --st": [],
    "%device cpu --co": ["%device cpu --count"],
    "%device cuda:1 --co": [],
    "%device cpu --count ": [],
    "%device cpu le": [],
    "%device --strict inte": ["%device --strict interpreter"],
    "%device status ": ["%device status --json", "%device status --help"],
    "%device guard ": [f"%device guard {mode}" for mode in GUARD_MODES],
    "%device autosave of": ["%device autosave off"],
    "%device help rec": ["%device help recover"],
    "%device groups a=inte": ["%device groups a=interpreter"],
    "%device groups a=cpu default=": ["%device groups a=cpu default=a"],
    "%device cpu --kernel loc": ["%device cpu --kernel local"],
    "%device cpu --env XLA_FL": ["%device cpu --env XLA_FLAGS="],
    "%device cpu --env CUDA_VIS": [],
    "%device load ru": ["%device load runs/"],
    "%device load runs/": ["%device load 'runs/first try.devwidget'"],
    "%device load 'runs/first t": ["%device load 'runs/first try.devwidget'"],
    "%device cpu --drop le": ["%device cpu --drop learner", "%device cpu --drop left"],
    "%device cpu --keep=left,le": ["%device cpu --keep=left,learner"],
    "%device park --drop pathlib, lef": ["%device park --drop pathlib, left"],
    "%device cpu --drop _p": ["%device cpu --drop _private"],
    "%device cpu --drop nothing.": [],
    "%device cpu # --dr": [],
}
ATTRIBUTES = {
    "%device cpu --drop learner.": ["%device cpu --drop learner.log", "%device cpu --drop learner.loss"]
}
SINCE_THE_SWITCH = {
    "%device sm": ["%device small"],
    "%device cpu --drop only": ["%device cpu --drop only_here"],
}
HELP = {
    "%device --help": "%device doctor",
    "%device cuda -h": "--default-device",
    "%device interpreter --drop --help": "--default-device",
    "%device save file --help": "%device save [PATH]",
    "%device help park": "%device park",
    "%%device --help": "%%device compare",
    "%%device interpreter -h\nraise SystemExit": "switch back",
    "%%device setup --help\nraise SystemExit": "again in each new worker",
    "%%device compare cpu interpreter --help\n1": "--rtol",
}


def completed(kernel, text):
    before, _, after = text.partition("|")
    code = before + after
    reply = kernel.ask("complete_request", {"code": code, "cursor_pos": len(before)})
    return [code[: reply["cursor_start"]] + match + code[reply["cursor_end"] :] for match in reply["matches"]]


@pytest.fixture(scope="module", params=["host", "worker", "parked"])
def place(request):
    return request.param


@pytest.fixture(scope="module")
def kernel(start_shared_kernel, tmp_path_factory, place):
    to_a_worker = ["%device groups small=cpu default=small", "only_here = 1"]
    cells = {"host": [], "worker": to_a_worker, "parked": [*to_a_worker, "%device park"]}[place]
    return start_shared_kernel("%load_ext devwidget", VARIABLES, *cells, cwd=tmp_path_factory.mktemp(place))


def test_tab_offers_what_fits_at_the_cursor(kernel, place):
    expected = {
        "host": COMPLETIONS | ATTRIBUTES | {"lef": ["left"]},
        "worker": COMPLETIONS | ATTRIBUTES | SINCE_THE_SWITCH,
        "parked": COMPLETIONS | SINCE_THE_SWITCH,
    }[place]
    assert {text: completed(kernel, text) for text in expected} == expected
    assert kernel.status()["parked"] == (place == "parked")


@pytest.mark.parametrize(("cell", "expected"), HELP.items(), ids=[cell.splitlines()[0] for cell in HELP])
def test_help_only_prints(kernel, cell, expected):
    before = kernel.status()
    result = kernel.run(cell)
    after = kernel.status()
    assert expected in result.stdout == result.text
    assert (after["worker_pid"], after["parked"]) == (before["worker_pid"], before["parked"])
    assert "file" not in os.listdir(psutil.Process(kernel.pid).cwd())


@pytest.mark.usefixtures("no_template")
def test_each_command_has_help_that_starts_nothing(host):
    for word in (*RESERVED_COMMANDS, *UNRESERVED_COMMANDS, "setup"):
        assert f"%device {word}" in host.run(f"%device {word} --help").stdout
    assert completed(host, "%device INT") == ["%device interpreter"]
    assert host.descendants() == []
    assert {framework["state"] for framework in host.status()["frameworks"].values()} <= {
        "unloaded",
        "absent",
    }


def test_the_table_has_each_command():
    assert {form.word for form in syntax.FORMS} == {"", "setup", *RESERVED_COMMANDS, *UNRESERVED_COMMANDS}


def test_tab_does_not_wait_for_a_driver(monkeypatch):
    answers, devices = threading.Event(), completion._UsableSpecs()
    monkeypatch.setattr(inventory, "devices", lambda *_, **__: answers.wait() and [])
    try:
        assert "cpu" in devices.usable(Preferences())
    finally:
        answers.set()
