"""TorchTPU, on the stand-in in stand_ins/tpu. No libtpu is there, so no real runtime can try a TPU."""

import importlib.util

import pytest
from machines import STAND_INS, cli, python
from selftests import Selftest

from devwidget.core.platform import machine
from devwidget.frameworks import builds
from devwidget.selection import inventory, resolve
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import Request

STAND_IN = STAND_INS / "tpu"


@pytest.mark.parametrize(
    ("installed", "listed", "on_tpu", "on_xla"),
    [
        (["torch_tpu"], ["torch"], ("tpu:0", "TPU"), None),
        (["torch_tpu", "torch_xla"], ["torch"], ("tpu:0", "CPU"), ("xla:0", "TPU")),
        (["torch_xla"], ["torch_xla"], ("xla:0", "TPU"), ("xla:0", "TPU")),
    ],
)
def test_tpu_prefers_torch_tpu_and_xla_is_always_torch_xla(monkeypatch, installed, listed, on_tpu, on_xla):
    packages = ["torch", "libtpu", *installed]
    monkeypatch.setattr(machine, "PCI_DEVICES", STAND_IN / "bus")
    monkeypatch.setattr(builds, "folder", lambda name, marker="": STAND_IN if name in packages else None)
    monkeypatch.setattr(builds, "torch_build", dict)

    def aim(spec):
        target = resolve.resolve(Request(spec), Preferences())
        assert "torch" not in target.unable
        return target.device("torch"), target.env["PJRT_DEVICE"]

    assert inventory.tpus()[0].frameworks == listed
    assert aim("tpu") == aim("auto") == on_tpu
    assert on_xla is None or aim("xla") == on_xla


@pytest.fixture(scope="module")
def tpu_machine(cards):
    if importlib.util.find_spec("libtpu"):
        pytest.skip("with libtpu, a real runtime would look for the stand-in's chips")
    return {**cards, "PYTHONPATH": str(STAND_IN), "TPU_SKIP_MDS_QUERY": "1"}


@pytest.fixture(scope="module")
def on_tpu(start_shared_kernel, tpu_machine):
    setup = "import devwidget, torch\ndevice = 'cpu'\nmodel = torch.nn.Linear(2, 2)\nbefore = model(torch.ones(2)).tolist()"
    kernel = start_shared_kernel("%load_ext devwidget", setup, env=tpu_machine)
    kernel.summary = kernel.run("%device tpu").text
    return kernel


def test_the_notebook_computes_on_it(on_tpu):
    assert on_tpu.value(
        "[torch.device(device).type, str(model.weight.device), devwidget.infer_device()]"
    ) == ["tpu", "tpu:0", "tpu:0"]
    assert on_tpu.value("torch.allclose(model(torch.ones(2)).cpu(), torch.tensor(before))")
    assert on_tpu.status()["frameworks"]["torch"]["devices"] == ["tpu:0"]
    assert "experimental" not in on_tpu.summary


def test_the_guard_knows_its_mask(on_tpu):
    said = on_tpu.run("%env TPU_VISIBLE_DEVICES=1").text
    on_tpu.run("del __import__('os').environ['TPU_VISIBLE_DEVICES']")
    assert "TPU_VISIBLE_DEVICES=1 has no effect: libtpu started" in said


@pytest.mark.exhaustive
def test_a_switch_can_set_its_mask(on_tpu):
    on_tpu.run("%device tpu --env TPU_VISIBLE_DEVICES=1")
    assert on_tpu.value("[__import__('os').environ['TPU_VISIBLE_DEVICES'], model.weight.is_tpu]") == [
        "1",
        True,
    ]


def test_a_worker_on_the_cpu_does_not_take_the_chip(on_tpu):
    on_tpu.run("%device cpu\ntorch.manual_seed(1)")
    assert on_tpu.value("[model.weight.is_cpu, torch.accelerator.is_available()]") == [True, False]
    assert on_tpu.status()["frameworks"]["torch"]["state"] == "imported"


@pytest.mark.exhaustive
def test_its_random_state_returns_with_the_notebook_and_the_host_stays_off_the_chip(on_tpu):
    on_tpu.run("%device tpu\ntorch.rand(3, device='tpu')")
    state = on_tpu.value("torch.tpu.default_generators[0].get_state().tolist()")
    on_tpu.run("%device off")
    assert on_tpu.status()["frameworks"]["torch"]["state"] == "imported"
    on_tpu.run("%device tpu")
    assert on_tpu.value("torch.tpu.default_generators[0].get_state().tolist()") == state


@pytest.mark.exhaustive
def test_the_doctor_the_listing_and_a_script_agree(tpu_machine):
    report = cli("doctor", **tpu_machine)
    assert report["frameworks"]["torch"]["message"] == "it can use tpu (TPU v6e, 2 chips)"
    assert report["versions"]["torch_tpu"] == "0.2.1"
    listed = [device for device in cli("list", **tpu_machine) if device["spec"].startswith("tpu")]
    assert [(device["spec"], device["frameworks"]) for device in listed] == [("tpu", ["torch"])]
    assert (
        python("import devwidget, json\nprint(json.dumps(devwidget.infer_device()))", **tpu_machine) == "tpu"
    )


@pytest.mark.exhaustive
def test_the_selftest_passes(tpu_machine, launches):
    run = Selftest("tpu", **tpu_machine)
    assert run.checks("failed") == {}
    assert {"bridging", "random state"} <= run.checks("passed").keys()
