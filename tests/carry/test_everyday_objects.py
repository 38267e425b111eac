"""What ordinary notebooks packing, where a plain copy would be silently wrong."""

import collections
import dataclasses
import types

import numpy as np
from kernels import needs

from devwidget.calls.differences import differences


@needs("pandas")
def test_pandas_keeps_copy_on_write_and_its_options(host):
    host.run("""
import numpy, pandas, warnings
frame = pandas.DataFrame({"a": [1, 2], "b": [3.0, 4.0]})
renamed, column, indexed = frame.rename(columns=str.upper), frame["b"], frame.set_index("a")
pandas.set_option("display.max_rows", 7); warnings.filterwarnings("error", category=pandas.errors.PerformanceWarning)
draw = numpy.random.rand
%device cpu
frame.loc[0, "b"] = 99; frame.loc[0, "a"] = 98; numpy.random.seed(0); first = draw(); numpy.random.seed(0)
""")
    assert host.value("[float(renamed.B[0]), float(column[0]), indexed.index.tolist()]") == [3, 3, [1, 2]]
    assert host.value("[pandas.get_option('display.max_rows'), draw() == first]") == [7, True]
    assert (
        host.attempt("warnings.warn('x', pandas.errors.PerformanceWarning)").reply["ename"]
        == "PerformanceWarning"
    )


@needs("torch")
def test_hooks_stay_distinct_and_removable_and_cut_graphs_are_named(host):
    summary = host.run("""
import torch
calls, layer, weight = [], torch.nn.Identity(), torch.ones(2, requires_grad=True)
layer.register_forward_hook(lambda *_: calls.append("old"))
handle, doubled = weight.register_hook(lambda grad: grad * 0), weight * 2
%device cpu
for _ in range(2): layer.register_forward_hook(lambda *_: calls.append("new"))
layer(1); weight.sum().backward(); hooked = weight.grad.tolist(); handle.remove(); weight.sum().backward()
""").text
    assert "Without their autograd graph: doubled" in summary
    assert host.value("[calls, hooked, weight.grad.tolist()]") == [["old", "new", "new"], [0, 0], [1, 1]]
    assert "autograd" not in host.run("%device restart").text
    assert host.run("doubled").text == "tensor([2., 2.], grad_fn=<MulBackward0>)"
    assert "left behind by a switch" in host.attempt("(doubled.mul_(2) * weight).sum().backward()").error


@needs("torch")
def test_parametrized_modules_go_on_training(host):
    host.run("""
import torch
from torch.nn.utils import parametrizations, parametrize
def make():
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([
        parametrizations.weight_norm(torch.nn.Linear(3, 3)),
        parametrizations.spectral_norm(torch.nn.Linear(3, 3)),
        parametrizations.orthogonal(torch.nn.RNN(3, 3), "weight_hh_l0"),
    ])
    return layers, torch.optim.SGD(layers.parameters(), 0.1)
def step(layers, optimizer):
    loss = layers[2](layers[1](layers[0](torch.ones(2, 3))))[0].sum()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
    return loss.item()
moved = make(); expected = [step(*moved) for _ in range(4)]
moved = make(); losses = [step(*moved) for _ in range(2)]
%device cpu
losses += [step(*moved) for _ in range(2)]
""")
    assert host.value("losses") == host.value("expected")
    assert host.value("type(parametrize.remove_parametrizations(moved[0][0], 'weight')) is torch.nn.Linear")


def test_the_users_own_modules_and_log_file(host, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class CFG: rate = 1\ntable = {'rate': 1}\ndef rates(): return [CFG.rate, table['rate']]\n"
        "class SkipConnection:\n    def __next__(self): return 4\n    def __iter__(self): return self"
    )
    host.run("""
import logging; from mine import CFG, SkipConnection, rates, table
CFG.rate = table["rate"] = 2; skip = SkipConnection()
logging.basicConfig(filename="log", filemode="w", format="%(message)s"); logging.warning("before")
%device cpu
logging.warning("after")
""")
    assert host.value("[rates(), next(skip)]") == [[2, 2], 4]
    assert (tmp_path / "log").read_text() == "before\nafter\n"


def test_a_returned_instance_leaves_the_callers_class_alone(host):
    host.run("import devwidget\nscale = 1\nclass Model:\n    def rate(self): return scale")
    host.run("back = devwidget.run(lambda model: model, Model(), on='cpu'); scale = 5")
    assert host.value("[Model().rate(), back.rate()]") == [5, 5]


@needs("torch", "pandas")
def test_compare_looks_inside_objects_and_frames():
    import pandas
    import torch

    @dataclasses.dataclass
    class Trained:
        model: object

    def agree(one, other):
        return all(leaf.ok for leaf in differences("here", one, other, None, None))

    assert not agree(Trained(torch.nn.Linear(2, 2)), Trained(torch.nn.Linear(2, 2)))
    for make in (
        lambda x: types.SimpleNamespace(values=collections.deque([torch.tensor([x, 1.0])])),
        lambda x: pandas.DataFrame({"a": [x, np.nan], "b": ["t", None]}),
        lambda x: torch.distributions.Normal(x, 1.0),
    ):
        assert agree(make(1.0), make(1.0 + 1e-12)) and not agree(make(1.0), make(2.0))


@needs("jax")
def test_following_the_banners_live_advice_clears_pending(host):
    advice = host.run("import jax\n%env JAX_ENABLE_X64=1").text.rpartition("without a restart: ")[2]
    host.run(advice)
    assert host.status()["pending"] == {}
