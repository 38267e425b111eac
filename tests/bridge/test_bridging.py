"""Code that was written for the CPU gives the same results after its tensors have moved."""

import re
from pathlib import Path

import pytest
from cards import NPU, XLA
from kernels import needs

pytestmark = needs("torch", "matplotlib", "safetensors")

NOTEBOOK = Path(__file__).with_name("code_for_the_cpu.py").read_text()
CASES = re.findall(r"@case\ndef (\w+)", NOTEBOOK)
LABELS = {"npu": "npu", "xla": "xla:cpu"}


def result_of(kernel, expression):
    """In a cell of its own, as a user would ask."""
    kernel.run(f"result = {expression}")
    return kernel.value("result")


@pytest.fixture(scope="module", params=[NPU, XLA])
def moved(request, start_beside):
    kernel = start_beside(request.param, NOTEBOOK)
    kernel.on_cpu = {case: result_of(kernel, f"{case}()") for case in CASES}
    kernel.summary = kernel.run(f"%device {kernel.device}").text
    return kernel


@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_the_cpu(moved, case):
    assert result_of(moved, f"{case}()") == pytest.approx(moved.on_cpu[case], abs=2e-4)


def test_the_summary_announces_bridging(moved):
    assert "Bridging is on" in moved.summary


def test_the_status_shows_bridging(moved):
    assert "Bridging is on" in moved.run("%device status").text
    assert moved.status()["bridging"] is True


def test_new_tensors_start_on_the_cpu(moved):
    assert moved.value("torch.ones(1).is_cpu")


def test_a_mixture_is_computed_on_the_device(moved):
    assert moved.value("[x.device.type, (x + fresh(4)).device.type]") == [moved.device] * 2


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("fresh(2, 3) @ fresh(2, 3)", "RuntimeError", "shapes cannot be multiplied (2x3 and 2x3)"),
        ("torch.cat([x, fresh(3)])", "RuntimeError", "dimension"),
        ("fresh(2)[index]", "IndexError", "index 2 is out of bounds"),
        ("net[0].bias.numpy()", "RuntimeError", "Can't call numpy() on Tensor that requires grad"),
        ("leaf(4).add_(x[0])", "RuntimeError", "a leaf Variable that requires grad"),
        ("torch.add(x, 'one')", "TypeError", "add()"),
    ],
)
def test_other_errors_are_torchs_own(moved, code, kind, words):
    result = moved.attempt(code)
    assert result.reply["ename"] == kind
    assert words in result.error
    assert "During handling" not in result.text
    assert "bridge/mode.py" not in result.text


COMPILATIONS = """
import torch_xla.debug.metrics as metrics
model = copy.deepcopy(net)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
shuffled = DataLoader(TensorDataset(x.repeat(10, 1)), 30, shuffle=True)
starts = iter(range(50))
def compilations(step):
    for _ in range(4):
        step()
    before = metrics.counter_value("UncachedCompile")
    for _ in range(10):
        step()
    return metrics.counter_value("UncachedCompile") - before
"""


@pytest.mark.parametrize(
    "step",
    [
        "fit(model, optimizer, 1).item()",
        "[rows.sum().item() for rows, in shuffled]",
        "shuffled.dataset.tensors[0][(start := next(starts)) : start + 2].sum().item()",
    ],
    ids=["training", "loading", "slicing"],
)
def test_a_loop_that_knows_nothing_of_xla_does_not_compile_at_each_step(moved, step):
    if moved.device != "xla":
        pytest.skip("only XLA compiles")
    moved.run(COMPILATIONS)
    assert moved.value(f"compilations(lambda: {step})") == 0


def test_a_few_copies_get_no_notice(moved):
    assert moved.run("for _ in range(5): net(fresh(1, 4))").notices == []


def test_a_loop_that_needs_no_copies_gets_no_notice(moved):
    assert moved.run("for _ in range(200): x[torch.tensor([1])] * torch.tensor(2.0)").notices == []


COPYING_LOOP = "for _ in range(200):\n    score(fresh(4))\n    x - fresh(4)"


@pytest.fixture(scope="module")
def first_loop(moved):
    moved.run("def score(rows):\n    return x @ rows")
    return moved.run(COPYING_LOOP)


def test_the_lines_that_keep_copying_share_one_notice(first_loop):
    assert first_loop.notices == [["copying", "bridging"]]
    assert "line 2 (return x @ rows)" in first_loop.text
    assert "line 3 (x - fresh(4))" in first_loop.text


def test_the_notice_about_copies_names_both_cures(moved, first_loop):
    assert f'.to("{moved.device}:0")' in first_loop.text
    assert f"%device {LABELS[moved.device]} --default-device" in first_loop.text


def test_a_line_that_keeps_copying_is_told_only_once(moved, first_loop):
    assert moved.run(COPYING_LOOP).notices == []


def test_a_loop_that_converts_to_numpy_is_told_to_copy_once(moved):
    assert ".cpu() once" in moved.run("for _ in range(200): x.numpy()").text


def test_a_write_to_an_array_in_a_variable_arrives_after_the_cell_and_says_so(moved):
    assert (
        moved.run("y = x.clone()\nshown = y.numpy()\nothers = [row.numpy() for row in [x] * 20]").notices
        == []
    )
    told = moved.run("shown[0] = 0")
    assert told.notices == [["copying", "numpy"]]
    assert "has only now followed" in told.text
    assert moved.value("y[0].tolist()") == [0] * 4


def test_a_write_that_arrives_at_once_gets_no_notice(moved):
    assert moved.run("y = x.clone()\ny.detach().numpy()[0] = 0\nfirst = y[0].tolist()").notices == []
    assert moved.value("first") == [0] * 4


def test_a_write_does_not_undo_a_change_of_its_tensor(moved):
    told = moved.run("y = x * 0\nshown = y.numpy()\ny += 1\nshown[0] = 5")
    assert "its tensor was not" in told.text
    assert moved.value("y.sum().item()") == 24


def test_an_array_does_not_keep_its_tensor_alive(moved):
    moved.run("import weakref\ny = x * 2\nshown, gone = y.numpy(), weakref.ref(y)\ndel y")
    assert moved.value("gone() is None")


def test_adams_step_counter_stays_off_a_default_device(moved):
    moved.run("model = copy.deepcopy(net)\noptimizer = torch.optim.Adam(model.parameters())")
    moved.run("with torch.device(device):\n    fit(model, optimizer, 1)")
    assert moved.value("{state['step'].device.type for state in optimizer.state.values()} == {'cpu'}")


@pytest.mark.parametrize("write", ["doubled = (x * 2).numpy()\ndoubled[0] = 0", "x.numpy().copy()[0] = 0"])
def test_a_write_that_was_meant_for_no_tensor_gets_no_notice(moved, write):
    assert moved.run(write).notices == []
