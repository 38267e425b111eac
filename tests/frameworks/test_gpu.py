"""On a real accelerator. Run with: make test PYTEST_ARGS="-m gpu" """

import pytest
from kernels import until

import devwidget

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


def card_for(framework):
    found = [one for one in devwidget.devices() if one.kind in ("cuda", "rocm", "xpu", "mps", "tpu")]
    usable = [one for one in found if framework in one.frameworks and one.usable]
    if not usable:
        pytest.skip(f"no accelerator for {framework}: {found[0].reason if found else 'none was found'}")
    return usable[0]


def test_torch_trains_there_and_comes_back(host):
    card = card_for("torch")
    host.run("""
import torch
device = "cpu"; model = torch.nn.Linear(4, 1); x = torch.randn(8, 4); row = x[0]
optimizer = torch.optim.Adam(model.parameters())
def step():
    optimizer.zero_grad(); loss = model(x).pow(2).mean(); loss.backward(); optimizer.step()
    return loss.item()
losses = [step()]
""")
    host.run(f"%device {card.spec}\nlosses.append(step()); row.zero_()")
    assert host.value("x.device.type == device != 'cpu'")
    host.run("%device cpu\nlosses.append(step())")
    assert host.value("x[0].tolist()") == [0] * 4 and not host.value("torch.cuda.is_available()")


def test_jax_arrays_go_there_and_come_back(host):
    card = card_for("jax")
    host.run(f"%device cpu\nimport jax; x = jax.numpy.arange(4.0)\n%device {card.spec}")
    assert host.value("x.device.platform") != "cpu"
    host.run("x = x * 2\n%device cpu")
    assert host.value("[x.device.platform, x.tolist()]") == ["cpu", [0, 2, 4, 6]]


def test_the_cuda_driver_freezes_before_torch_says_so(host):
    if card_for("torch").kind != "cuda":
        pytest.skip("needs an NVIDIA card")
    host.run("%device cuda\nimport torch")
    assert not host.status()["frozen"]
    host.run("torch.cuda.is_available()")
    assert host.status()["frozen"] and not host.value("torch.cuda.is_initialized()")


def test_a_spare_holds_no_card_and_can_take_one(start_kernel):
    if card_for("torch").kind != "cuda":
        pytest.skip("needs an NVIDIA card")
    kernel = start_kernel(
        "%load_ext devwidget\n%device cpu\nimport torch; x = torch.ones(2)", env={"DEVWIDGET_SPARE": "on"}
    )
    spare = until(lambda: (found := kernel.status()["spare"])["state"] == "ready" and found, pause=2)
    assert spare["pid"] not in [holder.pid for one in devwidget.devices() for holder in one.processes]
    kernel.run("%device cuda")
    assert (kernel.status()["worker_pid"], kernel.value("x.device.type")) == (spare["pid"], "cuda")


def test_a_device_side_assert_is_survived(host):
    if card_for("torch").kind != "cuda":
        pytest.skip("needs an NVIDIA card")
    host.run("%device cuda\nimport torch; safe = torch.ones(2); lost = safe.cuda()")
    host.attempt("lost[torch.tensor([9]).cuda()].cpu()")
    assert host.status()["frameworks"]["torch"]["state"] == "failed"
    assert "lost (unreadable on its device)" in host.run("%device restart").text
    assert host.value("safe.cuda().sum().item()") == 2
