"""The names that steer computation follow the device. All others are data, and stay as they are."""

import pytest
from kernels import needs, untrue
from machines import card, nvidia_machine

from devwidget.carry import device_names, steering
from devwidget.carry.device_names import Retargeting
from devwidget.carry.placement import DeviceMap
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.errors import DeviceError

CPU, CARD = DeviceMap({"torch": "cpu"}, name="cpu"), DeviceMap({"torch": "meta"}, name="meta")
COMMON = """
import argparse, collections, dataclasses, functools, types, numpy, torch
@dataclasses.dataclass(frozen=True)
class Frozen:
    device: str
class Bag:
    def __init__(self, **parts): vars(self).update(parts)
class Locked(dict):
    def __setitem__(self, key, value): raise TypeError("locked")
cpu = lambda: torch.device("cpu")
def model(): return torch.nn.Linear(1, 1)
"""


@pytest.fixture(autouse=True)
def without_modules(monkeypatch):
    """In this process, the tests themselves would count as the user's modules."""
    monkeypatch.setattr(device_names, "users_modules", list)


def switched(code, *paths, keep=(), is_return=False):
    """The variables after their names have been planned for a card, and that plan."""
    scope = {"__name__": "__main__"}
    exec(COMMON + code, scope)
    variables = {name: value for name, value in scope.items() if not name.startswith("__")}
    snapshot = Snapshot(variables, CPU, namespace=scope)
    snapshot.manifest.notes.idle = steering.idle_labels(device_names.found_in(scope, variables, (), ()))
    device_names.check_paths(scope, variables, keep, paths)
    asked = Retargeting(list(paths), is_return)
    plan = device_names.plan(scope, snapshot.manifest, (), CARD, asked, keep=keep, landing=lambda _: "meta")
    plan.carry_out()
    return scope, plan


STEERING = {
    "a variable": ("device = 'cpu'", "device"),
    "a variable in capitals": ("DEV = cpu()", "DEV"),
    "a class attribute": ("class Job: device = 'cpu'", "Job.device"),
    "a default argument": ("def f(x, device='cpu', y=1): return device", "f(0)"),
    "a method's keyword default": ("class C:\n def f(self, *, dev=cpu()): return dev", "C().f()"),
    "a decorated function's default": ("@torch.no_grad()\ndef f(device='cpu'): return device", "f()"),
    "a model in a checkpoint": (
        "saved = {'model': model()}; saved['model'].device = 'cpu'",
        "saved['model'].device",
    ),
    "a dataclass's default": ("@dataclasses.dataclass\nclass C: device: str = 'cpu'", "C().device"),
    "a model": ("net = model(); net.device = 'cpu'", "net.device"),
    "a model without tensors": ("net = torch.nn.ReLU(); net.device = cpu()", "net.device"),
    "a deep layer": (
        "layer = net = model(); net.device = 'cpu'\nfor _ in range(20): net = torch.nn.Sequential(net)\ndel layer",
        "[*net.modules()][-1].device",
    ),
    "a model's property": (
        "class Net(torch.nn.ReLU): device = property(lambda self: self._device)\nnet = Net(); net._device = cpu()",
        "net.device",
    ),
    "a trainer": ("trainer = Bag(device='cpu', nets={'a': model()})", "trainer.device"),
    "an agent in a list": ("agents = [Bag(device=cpu(), net=model())]", "agents[0].device"),
    "an agent with a table": ("agent = Bag(device=cpu(), table=torch.ones(2))", "agent.device"),
    "a dict of settings": ("Config = {'device': 'cpu'}", "Config['device']"),
    "parsed arguments": ("args = argparse.Namespace(device='cpu'); hp = vars(args)", "hp['device']"),
    "settings that a trainer holds": ("cfg = Bag(device='cpu'); fit = Bag(cfg=cfg)", "fit.cfg.device"),
    "settings in a closure": ("cfg = Bag(device='cpu'); f = (lambda c: lambda: c.device)(cfg)", "f()"),
    "settings that wrap a dict": ("cfg = collections.UserDict(device='cpu')", "cfg['device']"),
}
DATA = {
    "a name that only has the word": ("fastest_device = 'cpu'", "fastest_device"),
    "a device object under another name": ("baseline = cpu()", "baseline"),
    "a record": ("metrics = {'device': cpu(), 'seconds': 1.2}", "metrics['device']"),
    "a record with a tensor": ("run = {'device': 'cpu', 'out': torch.ones(1)}", "run['device']"),
    "a result in a list": ("last = Bag(device='cpu', loss=torch.ones(1)); results = [last]", "last.device"),
    "an object without tensors": ("timing = Bag(device='cpu', seconds=1)", "timing.device"),
    "settings under a longer name": ("baseline_cfg = Bag(device='cpu')", "baseline_cfg.device"),
    "nested settings": ("cfg = {'reference': {'device': 'cpu'}}", "cfg['reference']['device']"),
    "frozen settings": ("cfg = Frozen('cpu')", "cfg.device"),
    "settings that refuse a write": ("cfg = Locked(device='cpu')", "cfg['device']"),
    "a named tuple": ("cfg = collections.namedtuple('C', 'device')('cpu')", "cfg.device"),
    "settings in a record": (
        "config = {'device': 'cpu'}; results = [{'config': config}]",
        "config['device']",
    ),
    "settings in a tuple": ("cfg = Bag(device='cpu'); best = Bag(of=(cfg, 0.9))", "cfg.device"),
    "settings as a key": ("cfg = Bag(device='cpu'); scores = {cfg: 0.9}", "cfg.device"),
    "settings in a set": ("cfg = Bag(device='cpu'); tried = {cfg}", "cfg.device"),
    "settings in a table": ("cfg = Bag(device='cpu'); table = numpy.array([cfg, 1])", "cfg.device"),
    "arguments whose dict is in a list": ("args = Bag(device='cpu'); runs = [vars(args)]", "args.device"),
    "another default argument": ("def f(reference='cpu'): return reference", "f()"),
    "a partial": ("on_cpu = functools.partial(dict, device='cpu')", "on_cpu()['device']"),
    "a list of choices": ("devices = [cpu()]", "devices[0]"),
}


@needs("torch")
@pytest.mark.parametrize(("code", "place"), STEERING.values(), ids=STEERING)
def test_a_name_that_steers_computation_follows(code, place):
    scope, plan = switched(code)
    assert (str(eval(place, scope)), plan.left_alone) == ("meta", [])


@needs("torch")
@pytest.mark.parametrize(("code", "place"), DATA.values(), ids=DATA)
def test_any_other_name_stays(code, place):
    scope, plan = switched(code)
    assert (str(eval(place, scope)), plan.changes) == ("cpu", [])


@needs("torch")
def test_a_frozen_key_keeps_its_entry_even_if_it_is_asked_for():
    scope, plan = switched("key = Frozen('cpu'); scores = {key: 0.9, Frozen('meta'): 0.8}", "key.device")
    assert scope["scores"][scope["Frozen"]("cpu")] == 0.9
    assert list(plan.untouched) == ["key.device"]


@needs("torch")
@pytest.mark.parametrize(
    ("code", "path", "place"),
    [
        ("target = 'cpu'", "target", "target"),
        ("cfg = {'train': {'on': cpu()}}", "cfg[train][on]", "cfg['train']['on']"),
        ("cfg = Frozen('cpu')", "cfg.device", "cfg.device"),
        ("plan = [('cpu', 1)]", "plan", "plan[0][0]"),
        ("def f(where='cpu'): return where", "f.where", "f()"),
        ("many = [Bag(on='cpu') for _ in range(900)]", "many[899].on", "many[899].on"),
    ],
)
def test_retarget_changes_any_place(code, path, place):
    scope, _ = switched(code, path)
    assert str(eval(place, scope)) == "meta"


@needs("torch")
@pytest.mark.parametrize(("path", "complaint"), [("rate", "names no device"), ("ratte", "Did you mean rate")])
def test_retarget_refuses_a_path_without_a_device(path, complaint):
    with pytest.raises(DeviceError, match=complaint):
        switched("rate = 0.1", path)


@needs("torch")
def test_keep_protects_any_place():
    code = "device = 'cpu'; cfg = {'device': 'cpu'}\ndef f(device='cpu'): pass"
    _, plan = switched(code, keep=["device", "cfg['device']", "f.device"])
    assert plan.changes == []


@needs("torch")
def test_the_rows_of_a_table_are_listed_as_one_and_only_once():
    _, plan = switched("best = 'cpu'; rows = [{'device': 'cpu'} for _ in range(9)]")
    assert plan.newly_left_alone(()) == ["best", "rows[0]['device'] and others in rows"]
    assert plan.newly_left_alone(plan.left_alone) == []


@needs("torch")
def test_a_result_with_a_tensor_stays_as_written_on_the_way_back():
    code = "result = Bag(device='cpu', out=torch.ones(1)); agent = Bag(device='cpu', net=model())"
    code += "\nruns = [Bag(device='cpu', net=agent.net)]"
    _, plan = switched(code, is_return=True)
    assert list(plan.new_values()) == ["agent.device"]


RECORDS = """
import dataclasses, pandas as pd, torch
@dataclasses.dataclass(frozen=True)
class RunConfig:
    device: str
    lr: float
class Images(torch.utils.data.Dataset):
    def __init__(self): self.device, self.pixels = "cpu", torch.ones(2)
device, model, images = torch.device("cpu"), torch.nn.Linear(2, 2), Images()
key = RunConfig("cpu", 0.1)
scores = {key: 0.9, RunConfig("xla", 0.1): 0.8}
fastest_device = pd.DataFrame({"device": ["cpu", "xla"]}).device.iloc[0]
metrics, runs = {"device": device, "seconds": 1.2}, {"first": {"device": device}}
config = {"device": "cpu"}
results = pd.DataFrame({"config": [config]})
target = "cpu"
"""
RECORDS_KEPT = """
scores == {RunConfig("cpu", 0.1): 0.9, RunConfig("xla", 0.1): 0.8} and scores[key] == 0.9
fastest_device == images.device == results.config[0]["device"] == "cpu"
metrics["device"].type == runs["first"]["device"].type == "cpu"
"""


@needs("torch_xla", "pandas")
@pytest.mark.slow
def test_records_keep_their_device_through_real_switches(host):
    host.run(RECORDS)
    visit = host.run("%%device xla\nused_device = str(model.weight.device)").text
    assert visit.count("fastest_device") == 1
    assert untrue(host, RECORDS_KEPT + "used_device == 'xla:0' and device.type == 'cpu'") == {}

    summary = host.run("%device xla --retarget target").text
    assert "target = 'xla'" in summary and "fastest_device" not in summary
    assert untrue(host, RECORDS_KEPT) == {}
    assert host.status()["retargeted"] == {"device": "xla:0", "target": "xla"}
    assert "Retargeted to xla: target" in host.run("%device status").text

    host.run("%device cpu")
    assert host.value("target") == "cpu"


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
    assert "utils.DEVICE = xla:0" in summary and "NCFG.device = 'xla'" in summary
    assert "changes one): options.offload_device." in summary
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
