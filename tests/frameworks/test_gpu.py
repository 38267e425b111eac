"""On a real accelerator. Run with: make test PYTEST_ARGS="-m gpu" """

import pytest
from selftests import Selftest

import devwidget

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture(scope="module")
def card():
    """One that is there but unusable is no reason to skip."""
    kinds = ("cuda", "rocm", "xpu", "mps", "tpu")
    found = [one for one in devwidget.devices() if one.kind in kinds and (one.usable or one.uuid)]
    if not found:
        pytest.skip("this machine has no accelerator")
    return found[0]


@pytest.mark.timeout(1500)
def test_the_checks_of_the_selftest(card):
    run = Selftest(card.kind)
    assert (run.checks("failed"), run.exit_status) == ({}, 0), run.report["doctor"]


def test_the_cuda_driver_freezes_before_torch_says_so(card, host):
    if card.kind != "cuda" or "torch" not in card.frameworks:
        pytest.skip("needs torch and an NVIDIA card")
    host.run("%device cuda\nimport torch")
    assert not host.status()["frozen"]
    host.run("torch.cuda.is_available()")
    assert host.status()["frozen"] and not host.value("torch.cuda.is_initialized()")
