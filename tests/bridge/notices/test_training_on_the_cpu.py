"""What a user is told whose model is on the CPU beside an accelerator, and whether the advice works."""

import sys
import types

import pytest
from cards import NPU, XLA
from kernels import LabComm, needs

from devwidget.bridge.notices.cpu_training import TrainingWatch
from devwidget.core.patches import Patches

pytestmark = needs("torch")

NOTEBOOK = """
import torch
device = "cpu"
model, x = torch.nn.Linear(4, 2), torch.ones(8, 4)
optimizer = torch.optim.Adam(model.parameters())

class Descent(torch.optim.Optimizer):
    def __init__(self, parameters): super().__init__(parameters, {})
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(parameter.grad)

def train(optimizer):
    model(x[:4].to(device)).sum().backward()
    optimizer.step()
"""
OFFLOADED = "weight = torch.ones(4, requires_grad=True)\noffloaded = Descent([weight])"
FORWARD = "(x @ weight.to(device)).sum().backward()"
USUAL_LINE = 'device = "cuda" if torch.cuda.is_available() else "cpu"\nmodel.to(device)'
NPU_AS_A_REPETITION = pytest.param("npu", marks=[pytest.mark.cards, pytest.mark.exhaustive])
UNUSED = [["unused", "--default-device"]]


@pytest.fixture(scope="module", params=[NPU_AS_A_REPETITION, XLA])
def seen(request, start_beside):
    """What a user sees who runs the usual line again, takes the advice, and then does the same once more."""
    select = f"%device {request.param}"
    kernel = start_beside(request.param, NOTEBOOK, select, OFFLOADED)
    seen = types.SimpleNamespace(kernel=kernel, device=request.param)
    innocent = ("train(optimizer)", f"{FORWARD}\noffloaded.step()", FORWARD, "offloaded.step()")
    seen.innocent = [kernel.run(cell).notices for cell in innocent]
    seen.in_place = kernel.run(f"del weight, offloaded\n{select}").text
    seen.no_cuda = [kernel.attempt(code).error for code in ("x.cuda()", 'torch.ones(1, device="cuda")')]
    seen.told = kernel.run(f"{USUAL_LINE}\ntrain(Descent(model.parameters()))")
    seen.told_again = kernel.run("train(Descent(model.parameters()))").notices
    seen.picked_again = kernel.run(select).text
    seen.visit = kernel.run(f"%{select}\npass").text
    seen.cure = kernel.take_advice(seen.told.displays[0]["data"]["text/plain"])
    seen.cured = kernel.run("train(optimizer)\nprint(model.weight.device.type, device)")

    kernel.run(USUAL_LINE)
    comm = LabComm(kernel)
    comm.send(action="switch", spec=comm.state()["menu"]["current"])
    (seen.banner,) = comm.state(lambda state: state["notices"])["notices"]
    comm.send(action="switch", spec=seen.banner["cure"]["spec"])
    seen.after_button = comm.state(lambda state: not state["notices"] and state["summary"])["summary"]
    seen.places = kernel.value("[model.weight.device.type, device]")
    seen.told_in_next_worker = kernel.run(f"{USUAL_LINE}\ntrain(Descent(model.parameters()))").notices
    return seen


def test_training_whose_forward_pass_is_on_the_device_gets_no_notice(seen):
    assert seen.innocent == [[]] * 4


def test_the_first_step_on_the_cpu_is_pointed_out_once(seen):
    assert (seen.told.notices, seen.told_again) == (UNUSED, [])
    assert "devwidget.infer_device()" in seen.told.text


def test_the_line_in_the_notice_brings_the_training_back(seen):
    assert (seen.cured.stdout.split(), seen.cured.notices) == ([seen.device] * 2, [])


def test_the_watch_neither_travels_nor_outlasts_its_notice(seen):
    assert "Left behind" not in seen.cure + seen.after_button
    assert seen.told_in_next_worker == UNUSED
    assert seen.kernel.value("torch.optim.SGD._optimizer_step_code.__module__") == "torch.optim.optimizer"
    assert "UnusedWatch" not in seen.kernel.value("str(get_ipython().events.callbacks)")


def test_asking_for_cuda_says_what_to_write(seen):
    for error in seen.no_cuda:
        assert f'so write .to("{seen.device}") in the place of .cuda()' in error.splitlines()[-1]


def test_picking_the_device_again_has_nothing_to_do_while_all_is_on_it(seen):
    assert seen.in_place.endswith("; nothing to do.")


def test_picking_the_device_again_names_what_is_on_the_cpu(seen):
    assert "but these are on the CPU: model" in seen.picked_again
    assert seen.picked_again.rpartition("run: ")[2] == seen.told.text.rpartition("run: ")[2]


def test_a_cell_for_the_current_device_gets_no_such_offer(seen):
    assert "where the notebook already was" in seen.visit
    assert "on the CPU" not in seen.visit


def test_the_toolbar_offers_a_move_that_works_with_the_default_device_on(seen):
    assert "but these are on the CPU: model" in seen.banner["message"]
    assert seen.banner["advice"].endswith("run: %device restart --default-device")
    assert seen.places == [seen.device] * 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [NPU, XLA])
def test_running_all_on_a_device_that_was_selected_first_is_pointed_out_within_the_cell(start_beside, device):
    kernel = start_beside(device, f"%device {device}", NOTEBOOK, USUAL_LINE)
    since, request = len(kernel.published), kernel.submit("while True: train(optimizer)")
    kernel.wait_for_text("trains on the CPU", since)
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).notices == UNUSED


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def watch_for(torch):
    patches, original = Patches(), torch.optim.Optimizer._optimizer_step_code
    yield lambda device: TrainingWatch(device, patches)
    patches.undo()
    assert torch.optim.Optimizer._optimizer_step_code is original


@pytest.fixture
def cells(torch, monkeypatch):
    """The globals of a notebook."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(NOTEBOOK, vars(main))
    return vars(main)


@pytest.mark.parametrize(
    "step",
    [
        "torch.compile(Descent(model.parameters()).step, backend='eager', fullgraph=True)()",
        pytest.param("torch.compile(optimizer.step, backend='eager')()", marks=pytest.mark.exhaustive),
        pytest.param("torch.compile(train, backend='eager')(optimizer)", marks=pytest.mark.exhaustive),
        "with torch.profiler.profile(with_stack=True): optimizer.step()",
    ],
)
def test_a_compiled_or_profiled_step_is_seen(watch_for, cells, step):
    watch = watch_for("cuda")
    exec(f"model(x).sum().backward()\n{step}", cells)
    assert [watch.end_cell(), watch.end_cell()] == [True, False]


@pytest.mark.parametrize(
    ("held", "is_alone"),
    [("x.to('meta')", True), ("model(x).to('meta')", False), ("torch.nn.Linear(1, 1).to('meta')", False)],
)
def test_on_a_device_that_counts_nothing_its_tensors_tell(watch_for, cells, held, is_alone):
    watch = watch_for("meta")
    exec(f"held = {held}\ntrain(optimizer)", cells)
    assert watch.end_cell() is is_alone
