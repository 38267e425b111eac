"""--strict turns bridging off, and says so where torch complains about a mixture."""

import pytest
from cards import NPU, XLA
from kernels import needs

pytestmark = needs("torch")

NOTEBOOK = """
import torch
from torch.utils.data import DataLoader
device, weight = "cpu", torch.ones(2, 2)
class Rows(torch.utils.data.Dataset):
    def __init__(self, make): self.make = make
    def __len__(self): return 4
    def __getitem__(self, position): return self.make()
def total(rows):
    loader = DataLoader(rows, num_workers=1, timeout=30, multiprocessing_context="fork")
    return sum(batch.sum().item() for batch in loader)
naming_the_device = Rows(lambda: torch.ones(2, 2).to(device) * torch.ones(2, device=device))
"""
LABELS = {"npu": "npu", "xla": "xla:cpu"}


@pytest.fixture(scope="module", params=[NPU, XLA])
def strict(request, start_beside):
    kernel = start_beside(request.param, NOTEBOOK)
    kernel.preview_without_it = kernel.run(f"%device {kernel.device} --dry-run").text
    kernel.summary = kernel.run(f"%device {kernel.device} --strict").text
    return kernel


def test_without_it_a_dry_run_announces_bridging(strict):
    assert "Bridging would be on" in strict.preview_without_it


def test_bridging_is_not_shown(strict):
    assert "Bridging" not in strict.summary
    assert strict.status()["bridging"] is False


def test_torch_runs_under_no_mode(strict):
    assert strict.value("torch._C._len_torch_function_stack()") == 0


@pytest.mark.parametrize(
    "code", ["weight @ torch.ones(2, 2)", "weight.numpy()", "torch.ones(2, 2)[weight.long()]"]
)
def test_torchs_complaint_about_devices_gets_a_line_with_its_cause(strict, code):
    complaint, added = strict.attempt(code).error.rsplit("\n", 1)
    assert "devwidget" not in complaint
    assert f"moved weight to {strict.device}:0" in added
    assert added.endswith(f"%device {LABELS[strict.device]}")


def test_another_error_is_left_as_it_is(strict):
    assert "--strict" not in strict.attempt("torch.ones(2) @ torch.ones(3)").error


@pytest.mark.parametrize("rows", ["Rows(lambda: weight * torch.ones(2))", "naming_the_device"])
def test_a_loaders_workers_are_still_kept_off_the_device(strict, rows):
    strict.run(f"found = total({rows})")
    assert strict.value("found") == 16
