"""On a real accelerator. Run with: make test PYTEST_ARGS="-m gpu -n 0" """

import pytest
from selftests import Selftest

import devwidget

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("launches")]


@pytest.fixture(scope="module")
def card():
    """One that is there but unusable is no reason to skip."""
    kinds = ("cuda", "rocm", "xpu", "mps", "tpu")
    found = [
        device for device in devwidget.devices() if device.kind in kinds and (device.usable or device.uuid)
    ]
    if not found:
        pytest.skip("this machine has no accelerator")
    return found[0]


@pytest.mark.timeout(1500)
def test_the_selftest_passes(card):
    run = Selftest(card.kind)
    assert (run.checks("failed"), run.exit_status) == ({}, 0), run.report["doctor"]


def test_the_cuda_driver_freezes_before_torch_says_so(card, host):
    if card.kind != "cuda" or "torch" not in card.frameworks:
        pytest.skip("needs torch and an NVIDIA card")
    host.run("%device cuda\nimport torch")
    assert not host.status()["frozen"]
    host.run("torch.cuda.is_available()")
    assert host.status()["frozen"]
    assert not host.value("torch.cuda.is_initialized()")
