"""A card's random state is 16 bytes that may look like any others."""

import pytest
from cards import npu_machine
from kernels import needs

pytestmark = [needs("torch"), pytest.mark.slow]

FROM_A_CHECKPOINT = """
import torch
from_file = torch.tensor([7] + [0] * 15, dtype=torch.uint8)
"""
BESIDE_THE_CARD = """
torch.manual_seed(0)
torch.rand(1, device="npu")
state, expected = torch.npu.get_rng_state(), torch.rand(1, device="npu").item()
mask, lookalike = torch.ones(16, dtype=torch.uint8), torch.zeros(16, dtype=torch.uint8)
"""


@pytest.fixture(scope="module")
def notebook(start_shared_kernel, tmp_path_factory):
    cells = (FROM_A_CHECKPOINT, "%device npu", BESIDE_THE_CARD, "%device npu --default-device")
    return start_shared_kernel(
        "%load_ext devwidget", *cells, env=npu_machine(tmp_path_factory.mktemp("cards"))
    )


def test_a_state_with_the_cards_seed_stays_on_the_cpu_and_a_mask_moves(notebook):
    assert notebook.value("[state.device.type, mask.device.type]") == ["cpu", "npu"]
    notebook.run("generator = torch.Generator('npu').set_state(state)")
    assert notebook.value("torch.rand(1, device='npu', generator=generator).item() == expected")


def test_a_mask_that_is_taken_for_a_state_gives_the_right_results_from_the_cpu(notebook):
    assert notebook.value("[lookalike.device.type, (lookalike + mask).tolist()]") == ["cpu", [1] * 16]


def test_a_state_that_is_taken_for_data_can_still_be_set(notebook):
    notebook.run("torch.npu.set_rng_state_all([from_file])")
    assert notebook.value("[from_file.device.type, torch.npu.initial_seed()]") == ["npu", 7]
