"""Apple's GPU cannot be hidden, so work that lands there under another device is pointed out."""

import pytest
from kernels import needs
from machines import STAND_INS

pytestmark = needs("torch")

START = "%load_ext devwidget\n%device cpu\nimport threading, time, torch"
NOTICE = [["fallback", "mps"]]
WATCHES = "[one.name for one in threading.enumerate() if 'stray' in one.name]"
ONLY_IN_A_FUNCTION = """
def train():
    batch = torch.ones(8, 8).to("mps")
    while not devwidget.status().frameworks["torch"].devices:
        time.sleep(0.01)
train()
"""


@pytest.fixture(scope="module")
def mac(start_shared_kernel):
    return start_shared_kernel(START, env={"PYTHONPATH": STAND_INS / "apple"})


def test_work_on_mps_gets_one_notice_and_shows_in_the_status(mac):
    quiet = mac.run("import stand_in_mps\nmodel = torch.nn.Sequential(torch.nn.Linear(2, 2))\nname = 'mps'")
    assert not quiet.notices
    assert mac.status()["frameworks"]["torch"] == {"state": "imported"}
    assert mac.value(WATCHES)
    assert mac.value("stand_in_mps.asked") == []

    aside = mac.run("parts = {'net': [model.to(name)]}\ndel model", store_history=False, stop_on_error=False)
    assert not aside.notices
    result = mac.run("pass")
    assert result.notices == NOTICE
    assert "in cell 3, although cpu is selected" in result.text
    assert "run: %device mps" in result.text
    assert not mac.run("more = torch.ones(2).to('mps')").notices
    status = mac.status()
    assert (status["device"], status["frameworks"]["torch"]["devices"]) == ("cpu", ["mps:0"])
    assert "torch has put work on mps in cell 3" in mac.run("%device status").text
    assert mac.value("stand_in_mps.asked") == []


def test_work_that_leaves_no_variable_is_seen_while_it_runs(mac):
    mac.run("%device restart --fresh\nimport devwidget, time, torch")
    assert mac.status()["frameworks"]["torch"] == {"state": "imported"}
    assert mac.run(ONLY_IN_A_FUNCTION).notices == NOTICE


def test_other_machines_are_not_watched(start_kernel):
    kernel = start_kernel(START)
    assert bool(kernel.value(WATCHES)) == kernel.value("torch.backends.mps.is_built()")
