"""torch's programs, operators and modes give after three switches what they give without any."""

import pytest
from kernels import needs
from twins import Twins

pytestmark = needs("torch")

CELL = """
import pathlib, tempfile, warnings, torch
from torch import nn
# The newest torch no longer exports these.
from torch.jit._freeze import freeze
from torch.jit._script import script, script_method
from torch.jit._serialization import load, save
from torch.jit._trace import trace
warnings.simplefilter("ignore")
torch.manual_seed(0)
x = torch.rand(4, 2)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.calls = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.5)), 0
    def forward(self, x): return self.body(x).relu() + 1
    @torch.jit.export
    def count(self) -> int:
        self.calls += 1
        return self.calls
def train(model, optimizer):
    optimizer.zero_grad(); model(x).square().sum().backward(); optimizer.step()
    return model(x).tolist()

net = Net()
scripted, traced = script(net), trace(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), x)
optimizers = [torch.optim.SGD(one.parameters(), 0.1, momentum=0.9) for one in (scripted, traced)]
train(scripted, optimizers[0]), train(traced, optimizers[1]), scripted.count()
body, count, frozen = scripted.body, scripted.count, freeze(script(Net().eval()))
@script
def power(x, times: int = 2):
    for _ in range(times): x = x * x
    return x
shifted = trace(lambda v: v + x, x.clone())
class Inherits(torch.jit.ScriptModule):
    def __init__(self): super().__init__(); self.linear = nn.Linear(2, 2)
    @script_method
    def forward(self, x): return self.linear(x)
class Recurrent(nn.Module):
    def __init__(self): super().__init__(); self.lstm = nn.LSTM(2, 2)
    def forward(self, x): return self.lstm(x)[0]
inherits, recurrent = Inherits(), script(Recurrent())
class CallsPython(nn.Module):
    @torch.jit.ignore
    def helper(self, x): return x
    def forward(self, x): return self.helper(x)
calls_python = script(CallsPython())

symbolic = torch.fx.symbolic_trace(net)
graph, program = symbolic.graph, torch.export.export(Net().eval(), (x,))
unlifted = program.module()

class Flip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.clone()
    @staticmethod
    def backward(ctx, grad): return -grad
flip = Flip.apply
@torch.library.custom_op("mine::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor: return 3 * x
triple.register_fake(lambda x: torch.empty_like(x))
triple.register_autograd(lambda ctx, grad: 5 * grad)
operators = [torch.ops.mine.triple, torch.ops.aten.relu.default]
def gradient(function): return torch.autograd.grad(function(v := x.clone().requires_grad_()).sum(), v)

repo = pathlib.Path(tempfile.mkdtemp(dir=".")).resolve()
(repo / "hub_layers.py").write_text("import torch\\nclass Small(torch.nn.Linear): pass")
(repo / "hubconf.py").write_text("from hub_layers import Small\\ndef small(): return Small(2, 1)")
from_hub = torch.hub.load(str(repo), "small", source="local")

limits, code = torch.finfo(torch.half), scripted.graph
node, own_node = net(x).grad_fn, flip(net(x)).grad_fn
with torch.profiler.profile() as profile: x + x
averages = profile.key_averages()
table = averages.table()
seen = []
hook = nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(type(module).__name__))
casting, inferring = torch.autocast("cpu", dtype=torch.bfloat16), torch.inference_mode()
casting.__enter__(), inferring.__enter__()
"""
PROBES = {
    "inference mode": "print(x.clone().is_inference()); inferring.__exit__(None, None, None); torch.is_grad_enabled(), x.clone().is_inference()",
    "autocast": "print(from_hub(x).dtype); casting.__exit__(None, None, None); from_hub(x).dtype",
    "global hook": "from_hub(x); hook.remove(); from_hub(x); seen",
    "script": "train(scripted, optimizers[0]), net.body[0].weight, net.body[1].running_mean, count(), scripted.count()",
    "submodule": "body.eval(); body is scripted.body, scripted(x), list(scripted.state_dict())",
    "trace": "train(traced, optimizers[1]), traced, frozen(x)",
    "subclass of ScriptModule": "inherits(x)",
    "list of parameters": "train(recurrent, torch.optim.SGD(recurrent.parameters(), 0.5))",
    "functions": "power(x), power(x=x, times=1), shifted(x), type(power), power.name",
    "function in a new script": "@script\ndef more(x): return power(x) + 1\nmore(x)",
    "saving a script": "save(traced, repo / 'm.pt'); load(repo / 'm.pt')(x)",
    "fx": "symbolic(x), symbolic.graph is graph, str(graph), symbolic.code, type(symbolic).__name__",
    "export": "program.module()(x), unlifted(x)",
    "autograd function": "gradient(flip), gradient(Flip.apply)",
    "operators": "triple(x), gradient(torch.ops.mine.triple), [one(x) for one in operators], triple(x.to('meta'))",
    "limits": "limits",
    "hub": "from_hub(x), type(from_hub)",
    "profile": "averages.table() == table",
}


@pytest.fixture(scope="module")
def twins(start_shared_kernel):
    return Twins(start_shared_kernel, CELL)


@pytest.mark.parametrize("probe", PROBES)
def test_the_result_is_as_without_a_switch(twins, probe):
    twins.agree_on(PROBES[probe])


def test_what_torch_cannot_make_again_is_named(twins):
    assert "autograd graph" in twins.left_behind("node")
    assert "autograd graph" in twins.left_behind("own_node")
    assert "torch Graph" in twins.left_behind("code")
    assert "TorchScript module" in twins.left_behind("calls_python")


@pytest.mark.slow
@needs("timm", "torch_xla")
def test_a_script_and_a_registered_model_go_to_xla(worker):
    worker.run("""
import timm, torch
@timm.models.register_model
def tiny(pretrained=False, **options): return torch.nn.Linear(2, 1)
scripted = torch.jit.script(timm.create_model("tiny"))
optimizer, x = torch.optim.SGD(scripted.parameters(), 0.1), torch.ones(2)
before = scripted(x).item()
""")
    worker.run("%device xla")
    assert worker.value("[timm.is_model('tiny'), scripted.weight.device.type]") == [True, "xla"]
    assert worker.value("scripted(x).item()") == pytest.approx(worker.value("before"))
    worker.run("scripted(x).sum().backward(); optimizer.step()")
    assert worker.value("before - scripted(x).item()") == pytest.approx(0.3)
