"""torch's programs and operators give after several switches what they give without any."""

import pytest
from journeys import ENDING_IN_A_WORKER, IN_NOTEBOOK, THERE_AND_BACK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import pathlib
    import warnings

    import torch
    from torch import nn

    # The newest torch no longer exports these.
    from torch.jit._freeze import freeze
    from torch.jit._script import script, script_method
    from torch.jit._serialization import load, save
    from torch.jit._trace import trace

    warnings.simplefilter("ignore")
    x = torch.linspace(0, 1, 8).reshape(4, 2)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.5))
            self.calls = 0

        def forward(self, x):
            return self.body(x).relu() + 1

        @torch.jit.export
        def count(self) -> int:
            self.calls += 1
            return self.calls

    class Flip(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return -gradient

    def small_net():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 2), nn.Tanh())

    def output_of(model):
        torch.manual_seed(0)
        return model(x).tolist()

    class Training:
        def __init__(self, model):
            self.model, self.optimizer = model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        def step(self):
            """Returns the model's output after it."""
            torch.manual_seed(0)
            self.optimizer.zero_grad()
            self.model(x).square().sum().backward()
            self.optimizer.step()
            return output_of(self.model)

    def first_two_steps(model):
        training = Training(model)
        return [training.step(), training.step()]

    def slopes_of(function):
        point = x.clone().requires_grad_()
        return set(torch.autograd.grad(function(point).sum(), point)[0].flatten().tolist())


@pytest.fixture(scope="module", params=[THERE_AND_BACK, ENDING_IN_A_WORKER])
def route(request, start_shared_kernel):
    return Route(start_shared_kernel("%load_ext devwidget"), {"the end": request.param})


def test_a_scripted_model_trains_on(switch_to):
    unmoved_script = first_two_steps(script(Net()))
    scripted_training = Training(script(Net()))
    first_of_script = scripted_training.step()
    switch_to("the end")
    assert [first_of_script, scripted_training.step()] == unmoved_script


def test_a_traced_model_trains_on(switch_to):
    unmoved_trace = first_two_steps(trace(small_net(), x))
    traced_training = Training(trace(small_net(), x))
    first_of_trace = traced_training.step()
    switch_to("the end")
    assert [first_of_trace, traced_training.step()] == unmoved_trace


def test_a_script_still_shares_its_tensors_with_its_original(switch_to):
    original = Net()
    sharing = script(original)
    switch_to("the end")
    Training(sharing).step()
    assert original.body[0].weight.equal(sharing.state_dict()["body.0.weight"])
    assert original.body[1].running_mean.equal(sharing.state_dict()["body.1.running_mean"])
    assert not original.body[1].running_mean.equal(torch.zeros(2))


def test_a_scripts_method_stays_bound_to_it(switch_to):
    counting = script(Net())
    count = counting.count
    count()
    switch_to("the end")
    assert [count(), counting.count()] == [2, 3]


def test_a_scripts_submodule_stays_a_part_of_it(switch_to):
    whole = script(Net())
    body = whole.body
    switch_to("the end")
    body.eval()
    assert body is whole.body
    assert output_of(whole) == output_of(Net().eval())
    assert list(whole.state_dict()) == list(Net().state_dict())


def test_a_trace_prints_as_it_did(switch_to):
    printed = trace(small_net(), x)
    text_of_trace = repr(printed)
    switch_to("the end")
    assert repr(printed) == text_of_trace


def test_a_frozen_script_gives_the_same_result(switch_to):
    frozen = freeze(script(Net().eval()))
    from_frozen = output_of(frozen)
    switch_to("the end")
    assert output_of(frozen) == from_frozen


def test_a_subclass_of_script_module_gives_the_same_result(switch_to):
    class Inherits(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 2)

        @script_method
        def forward(self, x):
            return self.linear(x)

    inherits = Inherits()
    from_inherits = output_of(inherits)
    switch_to("the end")
    assert output_of(inherits) == from_inherits


def test_a_script_with_a_list_of_parameters_learns(switch_to):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.lstm = nn.LSTM(2, 2)

        def forward(self, x):
            return self.lstm(x)[0]

    unmoved_recurrent = first_two_steps(script(Recurrent()))
    recurrent = script(Recurrent())
    switch_to("the end")
    assert first_two_steps(recurrent) == unmoved_recurrent


def test_a_scripted_function_keeps_its_signature(switch_to):
    @script
    def power(x, times: int = 2):
        for _ in range(times):
            x = x * x
        return x

    switch_to("the end")
    assert power(x).equal((x * x) * (x * x))
    assert power(x=x, times=1).equal(x * x)
    assert (type(power).__name__, power.name) == ("ScriptFunction", "power")


def test_a_traced_function_keeps_its_constants(switch_to):
    shifted = trace(lambda values: values + x, x.clone())
    switch_to("the end")
    assert shifted(x).equal(x + x)


def test_a_new_script_can_call_a_scripted_function(switch_to):
    @script
    def square(x):
        return x * x

    switch_to("the end")

    @script
    def more(x):
        return square(x) + 1

    assert more(x).equal(x * x + 1)


def test_a_trace_can_be_saved(switch_to):
    to_save = trace(small_net(), x)
    switch_to("the end")
    save(to_save, "model.pt")
    assert output_of(load("model.pt")) == output_of(small_net())


def test_an_fx_module_gives_the_same_result(switch_to):
    symbolic = torch.fx.symbolic_trace(Net())
    switch_to("the end")
    assert output_of(symbolic) == output_of(Net())
    assert type(symbolic).__name__ == "Net"


def test_an_fx_module_keeps_its_graph(switch_to):
    owner = torch.fx.symbolic_trace(Net())
    graph, texts = owner.graph, [str(owner.graph), owner.code]
    switch_to("the end")
    assert owner.graph is graph
    assert [str(graph), owner.code] == texts


def test_an_exported_program_gives_the_same_result(switch_to):
    program = torch.export.export(Net().eval(), (x,))
    unlifted = program.module()
    switch_to("the end")
    assert output_of(program.module()) == output_of(unlifted) == output_of(Net().eval())


def test_an_autograd_function_keeps_its_backward(switch_to):
    flip = Flip.apply
    switch_to("the end")
    assert slopes_of(flip) == slopes_of(Flip.apply) == {-1}


def test_a_custom_operator_keeps_all_that_was_registered_for_it(switch_to):
    @torch.library.custom_op("mine::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return 3 * x

    triple.register_fake(lambda x: torch.empty_like(x))
    triple.register_autograd(lambda context, gradient: 5 * gradient)
    operator = torch.ops.mine.triple
    switch_to("the end")
    assert triple(x).tolist() == operator(x).tolist() == (3 * x).tolist()
    assert slopes_of(torch.ops.mine.triple) == {5}
    assert triple(x.to("meta")).shape == x.shape


def test_one_of_torchs_overloads_is_found_again(switch_to):
    overloads = [torch.ops.aten.relu.default]
    switch_to("the end")
    assert overloads[0] is torch.ops.aten.relu.default


def test_the_limits_of_a_dtype_follow(switch_to):
    limits = torch.finfo(torch.half)
    switch_to("the end")
    assert limits == torch.finfo(torch.half)


def test_a_model_from_a_hub_follows_although_its_folder_has_left_the_path(switch_to):
    repo = pathlib.Path("repo").resolve()
    repo.mkdir(exist_ok=True)
    (repo / "hub_layers.py").write_text("import torch\nclass Small(torch.nn.Linear): pass")
    (repo / "hubconf.py").write_text("from hub_layers import Small\ndef small(): return Small(2, 1)")
    from_hub = torch.hub.load(str(repo), "small", source="local")
    hub_gave = output_of(from_hub)
    switch_to("the end")
    assert output_of(from_hub) == hub_gave
    assert repr(type(from_hub)) == "<class 'hub_layers.Small'>"


def test_the_averages_of_a_profile_follow(switch_to):
    with torch.profiler.profile() as profile:
        x + x
    averages = profile.key_averages()
    table = averages.table()
    switch_to("the end")
    assert averages.table() == table


def test_the_nodes_of_an_autograd_graph_are_named_as_left_behind(switch_to):
    torchs_node, own_node = Net()(x).grad_fn, Flip.apply(Net()(x)).grad_fn
    summary = switch_to("the end")
    assert "torchs_node" in summary
    assert "own_node" in summary
    assert "autograd graph" in repr(torchs_node)
    assert "autograd graph" in repr(own_node)


def test_a_scripts_graph_is_named_as_left_behind(switch_to):
    bare_graph = script(Net()).graph
    summary = switch_to("the end")
    assert "bare_graph" in summary
    assert "torch Graph" in repr(bare_graph)


def test_a_script_that_calls_python_is_named_as_left_behind(switch_to):
    class CallsPython(nn.Module):
        @torch.jit.ignore
        def helper(self, x):
            return x

        def forward(self, x):
            return self.helper(x)

    calls_python = script(CallsPython())
    summary = switch_to("the end")
    assert "calls_python" in summary
    assert "TorchScript module" in repr(calls_python)
