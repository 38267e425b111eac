"""The advice for a card without room. Other tests cannot share the card with these."""

import pytest
from cards import ON_A_REAL_CARD
from kernels import needs

pytestmark = [*ON_A_REAL_CARD, needs("torch", "jax")]

FILL = """
import torch
torch.ones(1, device="cuda")
ballast = torch.empty(torch.cuda.mem_get_info()[0] - {left}, dtype=torch.uint8, device="cuda")
"""
MAKERS = {
    "torch": "import torch\nsmall, large = torch.ones(4), torch.ones(3 << 28)",
    "jax": "import jax.numpy as jnp\nsmall, large = jnp.ones(4), jnp.ones(3 << 28)",
}


@pytest.mark.parametrize("framework", MAKERS)
def test_what_does_not_fit_can_be_kept_on_the_cpu(start_kernel, worker, framework):
    worker.run(MAKERS[framework])
    start_kernel(FILL.format(left=2 << 30))
    error = worker.attempt("%device cuda").error
    assert "Still on cpu" in error
    assert "%device cuda --keep large" in error
    worker.run("%device cuda --keep large")
    assert worker.value("['cuda' in str(array.device).lower() for array in (small, large)]") == [True, False]
    assert worker.value("float(large[-1])") == 1


def test_a_card_without_room_for_a_process_is_refused(start_kernel, worker):
    worker.run("import torch, jax\nsmall = torch.ones(4)")
    neighbour = start_kernel(FILL.format(left=64 << 20))
    error = worker.attempt("%device cuda").error
    assert "Still on cpu" in error
    assert "memory" in error
    neighbour.close()
    worker.run("%device cuda\nassert small.is_cuda")
