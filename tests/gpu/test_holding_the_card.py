"""Who holds an NVIDIA card, as nvidia-smi tells it, and what happens when it is full."""

import subprocess

from cards import ON_A_REAL_CARD
from kernels import needs, until

pytestmark = [*ON_A_REAL_CARD, needs("torch", "jax")]

BOTH = """
import jax, torch
weights, table = torch.ones(1 << 20), jax.numpy.ones(1 << 20)
"""
WORK = "assert float(weights.sum()) == float(table.sum()) == 1 << 20"
ON_THE_CARD = "assert weights.is_cuda and table.device.platform == 'gpu'"


def holders_among(kernel):
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    ours = {kernel.pid, *(process.pid for process in kernel.descendants())}
    return ours & set(map(int, subprocess.check_output(query).split()))


def has_spare(kernel):
    return (kernel.status()["spare"] or {}).get("state") == "ready"


def test_parking_and_the_cpu_leave_nothing_on_the_card(start_kernel):
    kernel = start_kernel(
        "%load_ext devwidget",
        BOTH,
        "%device cuda",
        WORK,
        env={"DEVWIDGET_SPARE": "on", "JAX_PLATFORMS": "cpu"},
    )
    for line in ("%device park", "%device cpu"):
        kernel.run(f"{WORK}\n{ON_THE_CARD}")
        assert holders_among(kernel) == {kernel.status()["worker_pid"]}
        kernel.run(line)
        assert not holders_among(kernel)
        until(lambda: has_spare(kernel), pause=2)
        assert not holders_among(kernel)
    kernel.run(WORK)
    assert not holders_among(kernel)


def test_a_notebook_that_used_the_card_before_devwidget_goes_through_a_switch(start_kernel):
    kernel = start_kernel(BOTH, "weights = weights.cuda()", ON_THE_CARD, "%load_ext devwidget")
    assert kernel.status()["frozen"]
    summary = kernel.run("%device cpu").text
    assert "The host kernel still holds the accelerator" in summary
    kernel.run(f"{WORK}\nassert weights.is_cpu and table.device.platform == 'cpu'")
    for line in ("%device cuda", "%device restart", "%device off"):
        kernel.run(line)
        kernel.run(f"{WORK}\n{ON_THE_CARD}")
