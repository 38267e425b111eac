"""What holds across the session's states: coming back, starting afresh, and what a switch says."""

import pytest
from kernels import UNSAVEABLE, LabComm, needs

SETTINGS = """
import jax, matplotlib, pandas, torch, warnings
def configure(on):
    torch.set_grad_enabled(not on)
    torch.set_default_dtype(torch.float64 if on else torch.float32)
    jax.config.update("jax_enable_x64", on)
    matplotlib.rcParams["lines.linewidth"] = 7 if on else 1.5
    pandas.set_option("display.max_rows", 7 if on else 60)
    warnings.filterwarnings("error", "mine") if on else warnings.resetwarnings()
def settings():
    return [torch.is_grad_enabled(), str(torch.get_default_dtype()), jax.config.jax_enable_x64, jax.config.jax_disable_jit,
            matplotlib.rcParams["lines.linewidth"], pandas.get_option("display.max_rows"), "mine" in str(warnings.filters)]
"""


@needs("jax", "torch", "pandas", "matplotlib")
@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(["%load_ext devwidget", SETTINGS], id="loaded early"),
        pytest.param([SETTINGS, "%load_ext devwidget"], id="loaded late", marks=pytest.mark.exhaustive),
    ],
)
def test_off_revives_no_stale_setting(start_kernel, cells):
    kernel = start_kernel(*cells)
    defaults = kernel.value("settings()")
    kernel.run("configure(True)\n%device interpreter")
    assert all(now != before for now, before in zip(kernel.value("settings()"), defaults, strict=True))
    kernel.run("configure(False)\n%device off")
    assert kernel.value("settings()") == defaults


def test_off_revives_no_module_that_was_edited_since(host, tmp_path):
    (tmp_path / "mine.py").write_text("VALUE = 1")
    host.run("import importlib, mine\n%device cpu")
    (tmp_path / "mine.py").write_text("VALUE = 22")
    host.run("importlib.reload(mine)\n%device off")
    assert host.value("mine.VALUE") == 22


@pytest.mark.parametrize(
    "cell", ["%device restart --fresh", "import os\nos._exit(1)"], ids=["fresh", "crash"]
)
def test_modules_beside_the_notebook_can_be_imported_in_an_empty_worker(worker, tmp_path, cell):
    (tmp_path / "mine.py").write_text("VALUE = 1")
    worker.attempt(cell)
    assert worker.value("__import__('mine').VALUE") == 1


def test_a_visit_names_what_is_alive_and_does_not_come_back(emptied_worker):
    result = emptied_worker.run(
        "%%device interpreter\n"
        "import socket, types\n"
        "trainer = types.SimpleNamespace(plug=socket.socket(), result=3)"
    )
    there, back = (display["data"]["text/plain"] for display in result.displays)
    assert there.startswith("Now on interpreter")
    assert back.startswith("Now on cpu")
    assert "trainer.plug (socket)" in back
    assert (emptied_worker.status()["device"], emptied_worker.value("trainer.result")) == ("cpu", 3)
    assert (
        "left behind by the switch to cpu (socket)" in emptied_worker.attempt("with trainer.plug: pass").error
    )
    emptied_worker.run("%device restart")


@pytest.mark.parametrize(
    ("start", "where", "device"),
    [("host", "the host kernel", None), ("worker", "a new worker on cpu", "cpu")],
)
def test_a_crash_during_a_visit_says_where_the_notebook_goes_on(request, start_kernel, start, where, device):
    kernel = request.getfixturevalue(start)
    error = kernel.attempt("%%device interpreter\nimport os\nos._exit(3)").error
    assert f"Its variables are gone. The next cell runs in {where}.\n" in error
    assert kernel.status()["device"] == device


def test_a_crash_after_a_visit_names_the_device_that_the_cell_went_on_to(emptied_worker):
    visit = "get_ipython().run_cell_magic('device', 'cpu --count 2', 'pass')"
    error = emptied_worker.attempt(f"{visit}\n%device interpreter\nimport os\nos._exit(3)").error
    assert error.splitlines()[0].endswith("The next cell runs in a new worker on interpreter.")
    assert emptied_worker.status()["device"] == "interpreter"


def test_the_suggested_line_keeps_every_option_and_shows_no_secret(worker):
    worker.run(f"import os\nbox, kept, token = {UNSAVEABLE}, 1, 'hunter' + '2222'")
    options = "--strict --kernel local --env HF_TOKEN={token} --env 'XLA_FLAGS=' --keep kept"
    error = worker.attempt(f"%device interpreter {options}").error
    line = error.rpartition("run: ")[2]
    assert (
        line
        == "%device interpreter --strict --kernel local --env HF_TOKEN=@same --env XLA_FLAGS= --keep kept --drop box"
    )
    worker.attempt("%device cpu --drop misspelt")
    worker.run(line)
    assert worker.value("os.environ['HF_TOKEN'] == token")
    assert "hunter2222" not in str(worker.published)
    assert "stands for a value given earlier" in worker.attempt("%device cpu --env OTHER=@same").error
    worker.run(f"box = {UNSAVEABLE}")
    assert worker.attempt("%%device cpu\npass").error.endswith("run: %%device cpu --drop box")


@pytest.mark.parametrize("start", ["off", pytest.param("cpu", marks=pytest.mark.exhaustive)])
def test_a_deep_object_under_a_high_recursion_limit_moves_without_a_crash(start_kernel, start):
    kernel = start_kernel(f"%load_ext devwidget\n%device {start}")
    kernel.run(
        "import sys\nsys.setrecursionlimit(10**6)\nprecious, head, chain = 42, None, None\n"
        "class Node:\n    def __init__(self, next): self.next = next\n"
        "for _ in range(100_000): head, chain = Node(head), {'next': (chain,)}"
    )
    for line in ("%device restart --dry-run", "%device restart"):
        assert "behind" not in kernel.run(line).text
    assert kernel.value(
        "[precious, sys.getrecursionlimit(), type(head.next) is Node, len(chain['next'])]"
    ) == [42, 10**6, True, 1]


def test_library_state_that_cannot_be_saved_is_named_and_stops_nothing(worker):
    worker.run(
        f"import logging\nlogging.basicConfig(level='INFO')\nlogging.root.handlers[0].formatter.part = {UNSAVEABLE}"
    )
    assert "Left behind: the handlers of the logger root (ValueError" in worker.run("%device restart").text
    assert worker.value("logging.root.level") == 20


def test_what_the_new_worker_prints_while_it_loads_is_shown(worker):
    worker.run("%%device setup\nimport warnings\nwarnings.warn('at im' + 'port')")
    worker.run(
        "class Talks:\n    def __setstate__(self, state): print('at lo' + 'ad')\none = Talks()\none._cache = 1"
    )
    text = worker.run("%device restart").text
    assert "at import" in text
    assert "at load" in text


@pytest.mark.parametrize("spec", ["list", "status", "groups"])
def test_a_command_that_is_chosen_as_a_device_is_refused_and_cells_go_on(shared_worker, spec):
    comm = LabComm(shared_worker)
    comm.send(action="dismiss", id=None)
    comm.state(lambda state: not state["error"])
    comm.send(action="switch", spec=spec)
    assert "No device was named" in comm.state(lambda state: state["error"])["error"]
    assert shared_worker.value("1 + 1") == 2


def test_a_cell_gets_its_reply_whatever_the_host_raises(host):
    host.run("from devwidget.host.session import requests\nkept = requests.request_of\n%device cpu --dry-run")
    assert (
        "failed with ZeroDivisionError"
        in host.attempt("requests.request_of = lambda *_: 1 / 0\n%device cpu").error
    )
    comm = LabComm(host)
    comm.send(action="switch", spec="cpu")
    assert "ZeroDivisionError" in host.attempt("pass").error
    assert "ZeroDivisionError" in comm.state(lambda state: state["error"])["error"]
    assert host.run("requests.request_of = kept\ndel requests, kept").ok


def test_off_revives_no_attribute_of_a_class(host):
    host.run(
        "class Model:\n    size = 1\nget_ipython().old = Model\n%device cpu\ndel Model.size\n%device off"
    )
    assert not host.value("hasattr(Model, 'size')")
