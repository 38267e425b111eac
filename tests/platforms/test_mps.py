"""Apple's GPU cannot be hidden, so work that lands there under another device is pointed out."""

import pytest
from kernels import needs
from machines import STAND_INS

pytestmark = needs("torch")

START = "%load_ext devwidget\n%device cpu\nimport threading, time, torch"
NOTICE = [["fallback", "mps"]]
WATCHES = "[thread.name for thread in threading.enumerate() if 'stray' in thread.name]"
ONLY_IN_A_FUNCTION = """
def train():
    batch = torch.ones(8, 8).to("mps")
    while not devwidget.status().frameworks["torch"].devices:
        time.sleep(0.01)
train()
"""


@pytest.fixture(scope="module")
def shared_mac(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget", env={"PYTHONPATH": STAND_INS / "apple"})


@pytest.fixture
def mac(shared_mac):
    shared_mac.run(
        "%device cpu\n%device restart --fresh\nimport devwidget, threading, time, torch, stand_in_mps"
    )
    return shared_mac


def test_a_notebook_that_leaves_mps_alone_is_watched_without_a_word_or_a_call_to_it(mac):
    assert not mac.run("model, name = torch.nn.Linear(2, 2), 'mps'").notices
    assert mac.status()["frameworks"]["torch"] == {"state": "imported"}
    assert mac.value(WATCHES)
    assert mac.value("stand_in_mps.asked") == []


def test_work_on_mps_gets_one_notice_in_the_next_cell_and_shows_in_the_status(mac):
    work = "parts = {'net': [torch.nn.Sequential(torch.nn.Linear(2, 2)).to('mps')]}"
    assert not mac.run(work, store_history=False, stop_on_error=False).notices
    result = mac.run("pass")
    cell = result.reply["execution_count"]
    assert result.notices == NOTICE
    assert f"in cell {cell}, although cpu is selected" in result.text
    assert "run: %device mps" in result.text
    assert not mac.run("more = torch.ones(2).to('mps')").notices
    status = mac.status()
    assert (status["device"], status["frameworks"]["torch"]["devices"]) == ("cpu", ["mps:0"])
    assert f"torch has put work on mps in cell {cell}" in mac.run("%device status").text
    assert mac.value("stand_in_mps.asked") == []


def test_work_that_leaves_no_variable_is_seen_while_it_runs(mac):
    assert mac.run(ONLY_IN_A_FUNCTION).notices == NOTICE


def test_other_machines_are_not_watched(start_kernel):
    kernel = start_kernel(START)
    assert bool(kernel.value(WATCHES)) == kernel.value("torch.backends.mps.is_built()")
