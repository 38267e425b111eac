"""Names of the device follow it, and a restart that selects none changes none."""

import pytest
from kernels import needs
from machines import card, nvidia_machine

from devwidget.carry import retarget
from devwidget.carry.placement import DeviceMap

NAMES = """
import argparse, dataclasses, torch
cpu = lambda: torch.device("cpu")
class Plain:
    device = "cpu"
    class Inner: where = cpu()
    @staticmethod
    def place(x, device="cpu"): pass
@dataclasses.dataclass
class TrainConfig: device: str = "cpu"
@dataclasses.dataclass
class Measurement: device: str
class Images(torch.utils.data.Dataset): device = "cpu"
run, measured = TrainConfig(), Measurement("cpu")
params = {"lr": 0.1, "device": cpu(), "nested": {"where": cpu()}, "offload_device": cpu()}
cfg = {"a": {"b": {"c": {"d": {"e": {"device": "cpu"}}}}}, "stages": [{"on": cpu()}], "pair": (1, cpu()), "results": [{"device": "cpu"}]}
record, rows, choices = {"device": cpu(), "seconds": 1.2}, [{"device": cpu()}], [cpu(), "cpu"]
"""


@needs("torch")
def test_classes_and_settings_change_but_records_do_not():
    scope = {"__name__": "__main__"}
    exec(NAMES, scope)
    found = retarget.mentions(scope, sorted(scope.keys() - {"__builtins__"}))
    plan = retarget.plan(found, (), DeviceMap(), DeviceMap({"torch": "meta"}, name="meta"), ())
    plan.carry_out()
    as_text = (
        "Plain.device",
        "Plain.place.device",
        "TrainConfig.device",
        "TrainConfig.__init__.device",
        "run.device",
    )
    as_devices = (
        "Plain.Inner.where",
        "params.device",
        "params.nested.where",
        "cfg.stages.0.on",
        "cfg.pair.1",
    )
    assert plan.new_values() == {
        **dict.fromkeys((*as_text, "cfg.a.b.c.d.e.device"), "'meta'"),
        **dict.fromkeys(as_devices, "meta"),
    }
    assert [scope["TrainConfig"]().device, str(scope["cfg"]["pair"][1])] == ["meta", "meta"]


@needs("torch_xla")
@pytest.mark.slow
def test_names_in_the_users_modules_follow_each_switch(host, tmp_path):
    (tmp_path / "utils.py").write_text(
        "import torch\nDEVICE = torch.device('cpu')\ndef to_dev(x): return x.to(DEVICE)\n"
    )
    (tmp_path / "options.py").write_text(
        "device = offload_device = 'cpu'\nclass Run: device = 'cpu'\ndef get(dev=device): return dev, device, Run.device\n"
    )
    host.run(
        "import torch, utils; from options import get\nclass NCFG: device = 'cpu'\nnet = torch.nn.Linear(4, 2)"
    )
    summary = host.run("%device xla").text
    assert "utils.DEVICE = xla:0" in summary and "NCFG.device = 'xla'" in summary and "offload" not in summary
    places = "[net.weight.device.type, utils.to_dev(torch.ones(1)).device.type, NCFG.device, *get()]"
    assert host.value(places) == ["xla"] * 6
    assert "Retargeted" not in host.run("%device restart").text
    assert host.value(places) == ["xla"] * 6
    host.run("%device off")
    assert host.value(places) == ["cpu"] * 6


@needs("torch")
def test_a_restart_without_a_device_keeps_every_card_and_moves_nothing(start_kernel, tmp_path):
    machine = nvidia_machine(tmp_path, card(0), card(1, free=12))
    kernel = start_kernel(
        "%load_ext devwidget", "import os, torch; x = torch.ones(2); device = 'cuda'", env=machine
    )
    summary = kernel.run("%device restart").text
    assert "no device selected" in summary and "Moved" not in summary and "Retargeted" not in summary
    seen = "[os.environ.get('CUDA_VISIBLE_DEVICES'), os.environ.get('JAX_PLATFORMS'), x.is_cpu, device]"
    assert kernel.value(seen) == [None, None, True, "cuda"]
    status = kernel.status()
    assert (status["device"], status["bridging"]) == (None, False) and status["worker_pid"] != kernel.pid

    kernel.run("device = 'cpu'\n%env CUDA_VISIBLE_DEVICES=1,0\n%device restart\n%device restart")
    assert kernel.value(seen) == ["1,0", None, True, "cpu"]
    kernel.run("%%device cpu\nhidden = os.environ['CUDA_VISIBLE_DEVICES']")
    assert kernel.value(f"[hidden, {seen}]") == ["", ["1,0", None, True, "cpu"]]
    assert kernel.status()["device"] is None and kernel.value("os.getpid()") != kernel.pid
