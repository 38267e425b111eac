"""Which notebooks run in torch_xla's eager mode, and what a notebook keeps of its time on XLA."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch_xla")

if IN_NOTEBOOK:
    import sys

    import torch

    device = "cpu"

    def is_eager():
        return sys.modules["torch_xla"].experimental.is_eager_mode()


FOR_XLA = "import torch_xla.core.xla_model as xm\ndef end_step():\n    xm.mark_step()"


@pytest.fixture(scope="module")
def route(start_beside):
    stops = {
        "a retargeted name": "%device xla",
        "the CPU": "%device cpu",
        "--strict": "%device xla --strict",
        "code for XLA": (FOR_XLA, "%device xla"),
        "the user's own choice": "%device restart",
    }
    return Route(start_beside("xla"), stops)


def test_a_loop_on_a_retargeted_device_stops_compiling_though_no_tensor_has_moved(switch_to):
    summary = switch_to("a retargeted name")
    assert is_eager() and "eager on XLA" in summary
    line, compiled = torch.nn.Linear(2, 1).to(device), []
    optimizer = torch.optim.SGD(line.parameters(), 0.01)
    for _ in range(6):
        optimizer.zero_grad()
        line(torch.ones(3, 2).to(device)).square().mean().backward()
        optimizer.step()
        compiled.append(sys.modules["torch_xla"]._XLAC._xla_counter_value("UncachedCompile"))
    assert 0 < compiled[1] == compiled[-1]


def test_a_draw_on_the_device_has_the_numbers_of_the_cpu(switch_to):
    torch.manual_seed(1)
    noise = torch.randn(3, device=device).tolist()
    switch_to("a retargeted name")
    torch.manual_seed(1)
    drawn = torch.randn(3, device=device)
    assert drawn.is_xla and drawn.tolist() == noise


def test_a_file_from_xla_loads_on_the_cpu(switch_to):
    switch_to("a retargeted name")
    torch.save(torch.ones(2, device=device), "from-xla.pt")
    switch_to("the CPU")
    assert torch.load("from-xla.pt").is_cpu


def test_a_script_can_be_saved_and_loaded_onto_xla(switch_to):
    switch_to("a retargeted name")
    torch.jit.save(
        torch.jit.trace(torch.nn.Linear(2, 1).to(device), torch.ones(2, device=device)), "traced.pt"
    )
    assert torch.jit.load("traced.pt", map_location=device).weight.is_xla


def test_strict_traces_lazily(switch_to):
    summary = switch_to("--strict")
    assert not is_eager() and "eager" not in summary


def test_code_that_ends_its_own_steps_is_bridged_and_traces_lazily(switch_to):
    summary = switch_to("code for XLA")
    assert not is_eager() and "Bridging is on" in summary
    assert "lazy on XLA" in summary
    sys.modules["torch_xla"].experimental.eager_mode(True)
    switch_to("the user's own choice")
    assert is_eager()


def test_dropout_goes_on_as_if_there_had_been_no_save_or_switch(start_beside):
    kernel = start_beside("xla", "import torch\nones = torch.ones(64)", "%device xla")
    draw = "torch.nn.functional.dropout(ones).tolist()"

    def mask_after(*lines):
        kernel.run(f"torch.manual_seed(1)\n{draw}")
        for line in lines:
            kernel.run(line)
        return kernel.value(draw)

    assert mask_after("%device save masks", "%device restart") == mask_after()
