"""The names that steer computation follow the device. All others are data, and stay as they are."""

import pytest
from kernels import needs

from devwidget.carry.devices import device_names, steering
from devwidget.carry.devices.device_names import Retargeting
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.errors import DeviceError

pytestmark = needs("torch")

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
def model(**attributes):
    net = torch.nn.Linear(1, 1)
    vars(net).update(attributes)
    return net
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
    "a model in a checkpoint": ("saved = {'model': model(device='cpu')}", "saved['model'].device"),
    "a dataclass's default": ("@dataclasses.dataclass\nclass C: device: str = 'cpu'", "C().device"),
    "a model": ("net = model(device='cpu')", "net.device"),
    "a model without tensors": ("net = torch.nn.ReLU()\nnet.device = cpu()", "net.device"),
    "a deep layer": (
        "net = model(device='cpu')\nfor _ in range(20): net = torch.nn.Sequential(net)",
        "[*net.modules()][-1].device",
    ),
    "a model's property": (
        "class Net(torch.nn.ReLU): device = property(lambda self: self._device)\n"
        "net = Net()\nnet._device = cpu()",
        "net.device",
    ),
    "a trainer": ("trainer = Bag(device='cpu', nets={'a': model()})", "trainer.device"),
    "an agent in a list": ("agents = [Bag(device=cpu(), net=model())]", "agents[0].device"),
    "an agent with a table": ("agent = Bag(device=cpu(), table=torch.ones(2))", "agent.device"),
    "a dict of settings": ("Config = {'device': 'cpu'}", "Config['device']"),
    "parsed arguments": ("args = argparse.Namespace(device='cpu')\nhp = vars(args)", "hp['device']"),
    "settings that a trainer holds": ("cfg = Bag(device='cpu')\nfit = Bag(cfg=cfg)", "fit.cfg.device"),
    "settings in a closure": ("cfg = Bag(device='cpu')\nf = (lambda c: lambda: c.device)(cfg)", "f()"),
    "settings that wrap a dict": ("cfg = collections.UserDict(device='cpu')", "cfg['device']"),
}
DATA = {
    "a name that only has the word": ("fastest_device = 'cpu'", "fastest_device"),
    "a device object under another name": ("baseline = cpu()", "baseline"),
    "a record": ("metrics = {'device': cpu(), 'seconds': 1.2}", "metrics['device']"),
    "a record with a tensor": ("run = {'device': 'cpu', 'out': torch.ones(1)}", "run['device']"),
    "a result in a list": ("last = Bag(device='cpu', loss=torch.ones(1))\nresults = [last]", "last.device"),
    "an object without tensors": ("timing = Bag(device='cpu', seconds=1)", "timing.device"),
    "settings under a longer name": ("baseline_cfg = Bag(device='cpu')", "baseline_cfg.device"),
    "nested settings": ("cfg = {'reference': {'device': 'cpu'}}", "cfg['reference']['device']"),
    "frozen settings": ("cfg = Frozen('cpu')", "cfg.device"),
    "settings that refuse a write": ("cfg = Locked(device='cpu')", "cfg['device']"),
    "a named tuple": ("cfg = collections.namedtuple('C', 'device')('cpu')", "cfg.device"),
    "settings in a record": (
        "config = {'device': 'cpu'}\nresults = [{'config': config}]",
        "config['device']",
    ),
    "settings in a tuple": ("cfg = Bag(device='cpu')\nbest = Bag(of=(cfg, 0.9))", "cfg.device"),
    "settings as a key": ("cfg = Bag(device='cpu')\nscores = {cfg: 0.9}", "cfg.device"),
    "settings in a set": ("cfg = Bag(device='cpu')\ntried = {cfg}", "cfg.device"),
    "settings in a table": ("cfg = Bag(device='cpu')\ntable = numpy.array([cfg, 1])", "cfg.device"),
    "arguments whose dict is in a list": ("args = Bag(device='cpu')\nruns = [vars(args)]", "args.device"),
    "another default argument": ("def f(reference='cpu'): return reference", "f()"),
    "a partial": ("on_cpu = functools.partial(dict, device='cpu')", "on_cpu()['device']"),
    "a list of choices": ("devices = [cpu()]", "devices[0]"),
}


@pytest.mark.parametrize(("code", "place"), STEERING.values(), ids=STEERING)
def test_a_name_that_steers_computation_follows(code, place):
    scope, plan = switched(code)
    assert (str(eval(place, scope)), plan.left_alone) == ("meta", [])


@pytest.mark.parametrize(("code", "place"), DATA.values(), ids=DATA)
def test_any_other_name_stays(code, place):
    scope, plan = switched(code)
    assert (str(eval(place, scope)), plan.changes) == ("cpu", [])


def test_a_frozen_key_keeps_its_entry_even_if_it_is_asked_for():
    scope, plan = switched("key = Frozen('cpu')\nscores = {key: 0.9, Frozen('meta'): 0.8}", "key.device")
    assert scope["scores"][scope["Frozen"]("cpu")] == 0.9
    assert list(plan.untouched) == ["key.device"]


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


@pytest.mark.parametrize(("path", "complaint"), [("rate", "names no device"), ("ratte", "Did you mean rate")])
def test_retarget_refuses_a_path_without_a_device(path, complaint):
    with pytest.raises(DeviceError, match=complaint):
        switched("rate = 0.1", path)


def test_keep_protects_any_place():
    code = "device = 'cpu'\ncfg = {'device': 'cpu'}\ndef f(device='cpu'): pass"
    _, plan = switched(code, keep=["device", "cfg['device']", "f.device"])
    assert plan.changes == []


def test_the_rows_of_a_table_are_listed_as_one():
    _, plan = switched("best = 'cpu'\nrows = [{'device': 'cpu'} for _ in range(9)]")
    assert plan.newly_left_alone(()) == ["best", "rows[0]['device'] and others in rows"]


def test_what_is_left_alone_is_listed_only_once():
    _, plan = switched("best = 'cpu'\nrows = [{'device': 'cpu'} for _ in range(9)]")
    assert plan.newly_left_alone(plan.left_alone) == []


def test_a_result_with_a_tensor_stays_as_written_on_the_way_back():
    code = """
result = Bag(device="cpu", out=torch.ones(1))
agent = Bag(device="cpu", net=model())
runs = [Bag(device="cpu", net=agent.net)]
"""
    _, plan = switched(code, is_return=True)
    assert list(plan.new_values()) == ["agent.device"]
