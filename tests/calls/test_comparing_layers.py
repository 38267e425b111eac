"""`compare --layers`. Most cases record and replay in this process, where a flag stands for the device."""

import threading
import types

import pytest
from cards import NPU, XLA

import devwidget
from devwidget.calls import compare
from devwidget.calls.layers import judge
from devwidget.calls.layers.recording import record
from devwidget.calls.layers.replay import replay
from devwidget.calls.layers.report import OUTSIDE, RANDOM, layer_table

torch = pytest.importorskip("torch")
nn = torch.nn
side = types.SimpleNamespace(is_faulty=False)


def wrong(value):
    return value + 1 if side.is_faulty else value


class Of(nn.Module):
    """A module made of a function, which gets the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def faulty():
    return Of(lambda _, x: wrong(x * 2))


@pytest.fixture
def judged(tmp_path):
    def run(work, rtol=None, device_type="cpu"):
        path = tmp_path / "record"
        path.write_bytes(b"")
        try:
            torch.manual_seed(0)
            record(str(path), work)
            side.is_faulty = True
            torch.manual_seed(0)
            return replay(str(path), judge.Judge("other", device_type, rtol, None), work)
        finally:
            side.is_faulty = False

    return run


def faults(report):
    return {layer.name: layer.leaf.path for layer in report.layers if layer.differs}


def doubts(report):
    return {layer.name: layer.doubt for layer in report.layers if layer.doubt}


def text(report):
    return layer_table([report], "cpu")["text/plain"]


def test_only_the_innermost_faulty_modules_differ_and_the_first_is_named(judged):
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(faulty(), nn.Tanh()), nn.Linear(3, 3), faulty())
    report = judged(lambda: model(torch.ones(3)))
    names = ["model", "model.0", "model.1", "model.1.0", "model.1.1", "model.2", "model.3"]
    assert [layer.name for layer in report.layers] == names
    assert (faults(report), doubts(report)) == ({"model.1.0": "output", "model.3": "output"}, {})
    assert "differs on other is model.1.0 (Of). Given the same input, 5 of 7 modules agree" in text(report)


def test_the_first_difference_is_the_first_in_time(judged):
    model = Of(lambda self, x: wrong(self.part(x)), part=faulty())
    report = judged(lambda: model(torch.ones(3)))
    assert (list(faults(report)), report.first_difference.name) == (["model", "model.part"], "model.part")


def test_a_fault_between_two_parts_is_their_containers(judged):
    model = Of(lambda self, x: self.last(input=wrong(self.first(x))), first=nn.Tanh(), last=nn.Linear(3, 3))
    assert faults(judged(lambda: model(torch.ones(3)))) == {"model": "input['input'] for model.last"}


def test_a_fault_before_the_model_is_no_modules(judged):
    model = nn.Linear(3, 3)
    report = judged(lambda: model(wrong(torch.ones(1)).expand(2, 3)))
    assert (faults(report), report.first_difference) == ({OUTSIDE: "input[0] for model"}, None)
    assert report.layers[1].ok


def test_a_module_that_nothing_holds_is_named_after_its_caller(judged):
    shared = [faulty()]
    model = nn.Sequential(Of(lambda _, x: shared[0](x)), Of(lambda _, x: shared[0](x)))
    assert list(faults(judged(lambda: model(torch.ones(2))))) == ["model.0/Of", "model.1/Of"]


def test_a_module_is_judged_at_each_call(judged):
    model = Of(lambda _, x, step: wrong(x * 2) if step == 1 else x * 2)
    report = judged(lambda: model(model(model(torch.ones(3), 0), 1), 2))
    assert (faults(report), report.layers[0].calls) == ({"model": "output of call 2"}, 3)


def test_a_write_to_an_input_is_judged_and_does_not_spread(judged):
    def forward(self, x):
        self.clip(x)
        self.scale(x[:2])
        return self.last(x)

    def scale(_, x):
        x.mul_(wrong(2))

    model = Of(forward, clip=nn.ReLU(inplace=True), scale=Of(scale), last=nn.Tanh())
    assert faults(judged(lambda: model(torch.tensor([-1.0, 1, 2])))) == {"model.scale": "input[0]"}


def test_nested_outputs_and_caches_are_searched(judged):
    def step(_, x, *, cache):
        cache.keys.append(wrong(x * 3))
        return x, {"loss": wrong(0.5), "none": None}

    def work():
        cache = types.SimpleNamespace(keys=[])
        cache.itself = cache
        model(torch.ones(2), cache=cache)
        reader(cache)

    model, reader = Of(step), Of(lambda _, cache: cache.keys[0] * 2)
    report = judged(work)
    assert (faults(report), doubts(report)) == ({"model": "output[1]['loss']"}, {})


def test_a_model_that_is_made_and_trained_in_the_code_has_the_references_weights(judged):
    def work():
        net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), faulty(), nn.BatchNorm1d(3), nn.Linear(3, 1))
        net[0].bias.data = wrong(net[0].bias.data)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(2):
            nn.MSELoss()(net(torch.randn(4, 3)), torch.ones(4, 1)).backward()
            optimizer.step()

    report = judged(work)
    assert (faults(report), report.notes) == ({OUTSIDE: "net.0.bias for net", "net.2": "output"}, [])
    assert [layer.name for layer in report.layers[-2:]] == ["MSELoss", "MSELoss#2"]


def test_dropout_that_draws_other_numbers_is_not_blamed(judged):
    def drop(_, x):
        torch.rand(wrong(1))  # as if from another generator
        return nn.functional.dropout(x)

    model = nn.Sequential(
        Of(drop), Of(lambda _, x: x + torch.rand(64)), Of(lambda _, x: wrong(torch.rand(2)))
    )
    report = judged(lambda: model(torch.ones(64)))
    assert (doubts(report), faults(report)) == ({"model.0": RANDOM}, {"model.2": "output"})
    assert "Not judged: model.0. To turn dropout off" in text(report)


def test_another_shape_is_blamed_once(judged):
    model = nn.Sequential(Of(lambda _, x: x[: wrong(2)]), nn.Tanh())
    report = judged(lambda: model(torch.ones(4)))
    assert (list(faults(report)), list(doubts(report))) == (["model.0"], ["model", "model.1"])
    assert "FAIL in output: the reference has shape (2,)" in text(report)


def test_where_the_sides_call_other_parts_their_container_is_judged(judged):
    model = Of(lambda self, x: (self.slow if side.is_faulty else self.fast)(x), slow=faulty(), fast=nn.Tanh())
    report = judged(lambda: model(torch.ones(2)))
    assert (list(faults(report)), list(doubts(report))) == (["model"], ["model.slow", "model.fast"])


def test_a_module_that_computed_elsewhere_does_not_pass(judged):
    model = nn.Tanh()
    assert doubts(judged(lambda: model(torch.ones(2)), device_type="xla")) == {"model": "it computed on cpu"}


def test_unusual_tensors_are_compared(judged):
    def work():
        with torch.inference_mode():
            half = model(torch.ones(2, dtype=torch.bfloat16))
        for value in (
            half,
            torch.eye(2).to_sparse(),
            torch.ones(0),
            torch.tensor(1j).conj(),
            torch.eye(2)[:1, 0],
        ):
            same(value)

    model, same = faulty(), nn.Identity()
    report = judged(work)
    assert (faults(report), doubts(report), report.notes) == ({"model": "output"}, {}, [])


def test_the_default_tolerance_follows_the_size_of_the_values(judged):
    model = Of(lambda _, x: x + 1e-3 * side.is_faulty)
    assert not faults(judged(lambda: model(torch.tensor([0.0, 1e3, 1e3]))))
    assert faults(judged(lambda: model(torch.tensor([0.0, 1, 1e3]))))
    assert not faults(judged(lambda: model(torch.ones(2)), rtol=0.01))


def test_a_large_tensor_is_stored_once_and_compared_to_its_end(judged, tmp_path, monkeypatch):
    monkeypatch.setattr(judge, "_PIECE_BYTES", 1 << 16)
    model = nn.Sequential(*(nn.ReLU() for _ in range(8)), Of(lambda _, x: torch.cat([x[1:], wrong(x[:1])])))
    report = judged(lambda: model(torch.ones(1 << 18)))
    assert (report.first_difference.name, report.first_difference.leaf.max_abs) == ("model.8", 1)
    assert (tmp_path / "record").stat().st_size < 1.1 * (1 << 20)


def test_an_error_keeps_the_rows_and_leaves_nothing_behind(judged):
    plain_call = nn.Module.__call__
    model = nn.Sequential(faulty(), Of(lambda _, x: x / (1 // (not side.is_faulty))))
    report = judged(lambda: model(torch.ones(2)))
    assert list(faults(report)) == ["model.0"]
    assert "stopped early: ZeroDivisionError" in text(report)
    assert nn.Module.__call__ is plain_call


def test_calls_on_other_threads_are_counted(judged):
    def work():
        thread = threading.Thread(target=model, args=[model(torch.ones(2))])
        thread.start()
        thread.join()

    model = nn.Tanh()
    assert judged(work).notes == ["Not compared: 1 call on other threads."]


@pytest.mark.exhaustive
def test_the_modules_of_a_compiled_model_are_seen(judged):
    model = torch.compile(nn.Sequential(nn.Tanh(), faulty()), backend="eager")
    assert list(faults(judged(lambda: model(torch.ones(2))))) == ["model._orig_mod.1"]


@pytest.mark.parametrize(
    ("fn", "value", "is_ours"),
    [(lambda x, **options: x, True, True), (lambda **options: 0, 4, False), (lambda layers: 0, True, False)],
)
def test_a_function_keeps_its_own_keyword_layers(fn, value, is_ours, monkeypatch):
    sent = {}
    monkeypatch.setattr(compare, "pack_call", lambda fn, args, kwargs, **_: sent.update(kwargs))
    monkeypatch.setattr(compare, "_compare", lambda *_, by_layer: by_layer)
    assert devwidget.compare(fn, on=["xla", "cpu"], layers=value) is is_ours
    assert sent == ({} if is_ours else {"layers": value})


MODEL = """
import torch
from torch import nn
class Faulty(nn.Module):
    def forward(self, x):
        return x * (1 if x.is_cpu else 2)
model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(Faulty(), nn.ReLU(inplace=True)), nn.Dropout(), nn.Linear(4, 2))
x = torch.randn(8, 4)
"""


@pytest.mark.parametrize("device", [NPU, pytest.param("xla", marks=[*XLA.marks, pytest.mark.exhaustive])])
def test_the_magic_names_a_faulty_layer_of_a_device(start_beside, device):
    kernel = start_beside(device, MODEL)
    shown = kernel.run(f"%%device compare {device} cpu --layers\nprint('once')\nmodel(x)")
    assert "FAIL: 0 of 1 leaves agree" in shown.text
    assert "is model.1.0 (Faulty). Given the same input, 5 of 7 modules agree with cpu" in shown.text
    assert "not judged: it draws random numbers" in shown.displays[0]["data"]["text/html"]
    assert shown.stdout == "once\n" * 2


@pytest.mark.exhaustive
def test_the_function_gives_the_ordinary_result_beside_its_layers(launches):
    def work(net, x):
        import os

        return net(x.add_(1)), net(x + ("TORCH_COMPILE_DISABLE" in os.environ)) * 0

    arguments = (work, nn.Sequential(nn.Linear(2, 2)), torch.ones(2))
    plain, by_layer = (
        devwidget.compare(*arguments, on=["interpreter", "cpu"], layers=flag) for flag in (False, True)
    )
    assert (by_layer.leaves, by_layer.ok, by_layer.first_difference) == (plain.leaves, True, None)
    assert [(layer.name, layer.ok) for layer in by_layer.layers] == [
        (OUTSIDE, False),
        ("net", True),
        ("net.0", True),
    ]
    assert plain.layers == []


@pytest.mark.exhaustive
def test_code_that_calls_no_module_is_told_so(launches):
    result = devwidget.compare(lambda: 1.0, on=["interpreter", "cpu"], layers=True)
    assert result.ok
    assert "There are no layers to compare: the code called no torch module on cpu" in repr(result)
