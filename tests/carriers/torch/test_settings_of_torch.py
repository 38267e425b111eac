"""The settings of torch and of the libraries around it, and objects of theirs that only look harmless."""

import argparse
import importlib
import os

import numpy
from kernels import needs

pytestmark = needs("torch")


def test_the_folder_of_the_hub_follows(real_switch):
    import torch

    torch.hub.set_dir("hub")
    real_switch()
    assert torch.hub.get_dir() == "hub"


def test_distributions_go_on_skipping_their_validation(real_switch):
    import torch

    torch.distributions.Distribution.set_default_validate_args(False)
    real_switch()
    assert not torch.distributions.Distribution._validate_args


def test_the_choice_of_attention_kernels_follows(real_switch):
    import torch

    torch.backends.cuda.enable_flash_sdp(False)
    real_switch()
    assert not torch.backends.cuda.flash_sdp_enabled()
    assert torch.backends.cuda.math_sdp_enabled()


def test_switches_for_warnings_and_checks_follow(real_switch):
    import torch

    torch.set_warn_always(True)
    torch.sparse.check_sparse_tensor_invariants.enable()
    real_switch()
    assert torch.is_warn_always_enabled()
    assert torch.sparse.check_sparse_tensor_invariants.is_enabled()


def test_denormal_numbers_go_on_being_flushed(real_switch):
    import torch

    can_flush = torch.set_flush_denormal(True)
    real_switch()
    assert (torch.tensor(1e-40).item() == 0) == can_flush


def test_the_compilers_stance_follows(real_switch):
    import torch

    torch.compiler.set_stance("force_eager")
    real_switch()
    assert torch.compile(lambda: torch.compiler.is_compiling(), backend="eager")() is False


def test_the_classes_that_may_be_loaded_follow(real_switch):
    import torch

    class Saved:
        pass

    torch.serialization.add_safe_globals([argparse.Namespace, Saved])
    real_switch()
    assert {argparse.Namespace, Saved} <= set(torch.serialization.get_safe_globals())


def test_native_functions_and_enums_are_found_again(real_switch):
    import torch
    from torch.nn.attention import SDPBackend

    natives = [torch.fork, os.putenv, SDPBackend.MATH]
    real_switch()
    assert SDPBackend is torch.nn.attention.SDPBackend
    assert natives == [torch.fork, os.putenv, SDPBackend.MATH]


@needs("safetensors")
def test_a_native_class_that_names_the_wrong_module_is_found_again(real_switch):
    import safetensors
    from safetensors import safe_open

    real_switch()
    assert safe_open is safetensors.safe_open


@needs("transformers")
def test_the_progress_bars_of_transformers_stay_off_although_a_model_replaces_its_module(real_switch):
    import huggingface_hub.utils
    import transformers

    transformers.utils.logging.disable_progress_bar()
    importlib.import_module("transformers.processing_utils")
    real_switch()
    assert huggingface_hub.utils.are_progress_bars_disabled()
    assert not transformers.utils.logging.is_progress_bar_enabled()


@needs("transformers")
def test_a_model_stays_registered_with_the_auto_classes_of_transformers(real_switch):
    import transformers

    class MyConfig(transformers.PretrainedConfig):
        model_type = "mine"

    class MyModel(transformers.PreTrainedModel):
        config_class = MyConfig

    transformers.AutoConfig.register("mine", MyConfig)
    transformers.AutoModel.register(MyConfig, MyModel)
    real_switch()
    assert type(transformers.AutoModel.from_config(MyConfig())) is MyModel


@needs("transformers")
def test_a_layer_of_transformers_that_is_named_like_a_connection_keeps_its_weights(real_switch):
    import torch
    import transformers
    from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4HyperConnection

    block = torch.nn.ModuleDict(
        {"hc": DeepseekV4HyperConnection(transformers.DeepseekV4Config(hidden_size=8))}
    )
    parameter_count = len(list(block.parameters()))
    real_switch()
    assert isinstance(block["hc"], DeepseekV4HyperConnection)
    assert len(list(block.parameters())) == parameter_count > 0


def test_a_new_hook_does_not_take_the_place_of_an_old_one(real_switch):
    import torch

    hooks_called, layer = [], torch.nn.Identity()
    layer.register_forward_hook(lambda *_: hooks_called.append("old"))
    real_switch()
    for _ in range(2):
        layer.register_forward_hook(lambda *_: hooks_called.append("new"))
    layer(1)
    assert hooks_called == ["old", "new", "new"]


def test_a_tensors_hook_can_still_be_removed(switch):
    import torch

    hooked = torch.ones(2, requires_grad=True)
    handle = hooked.register_hook(lambda grad: grad * 0)
    switch()
    hooked.sum().backward()
    assert hooked.grad.tolist() == [0, 0]
    handle.remove()
    hooked.sum().backward()
    assert hooked.grad.tolist() == [1, 1]


def test_a_tensor_without_its_graph_is_named_once_and_explains_itself(switch):
    import pytest
    import torch

    weight = torch.ones(2, requires_grad=True)
    doubled = weight * 2
    summary = switch()
    assert summary.count("Without their autograd graph: doubled") == 1
    assert repr(doubled) == "tensor([2., 2.], grad_fn=<MulBackward0>)"
    with pytest.raises(Exception, match="left behind by a switch"):
        (doubled.mul_(2) * weight).sum().backward()


def test_parametrized_modules_go_on_training(switch):
    import torch
    from torch.nn.utils import parametrizations, parametrize

    def make():
        torch.manual_seed(0)
        normed = parametrizations.weight_norm(torch.nn.Linear(3, 3))
        spectral = parametrizations.spectral_norm(torch.nn.Linear(3, 3))
        orthogonal = parametrizations.orthogonal(torch.nn.RNN(3, 3), "weight_hh_l0")
        layers = torch.nn.Sequential(normed, spectral, orthogonal)
        return layers, torch.optim.SGD(layers.parameters(), 0.1)

    def step(layers, optimizer):
        loss = layers(torch.ones(2, 3))[0].sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    training = make()
    expected_losses = [step(*training) for _ in range(4)]
    training = make()
    losses = [step(*training) for _ in range(2)]
    switch()
    losses += [step(*training) for _ in range(2)]
    assert losses == expected_losses
    assert type(parametrize.remove_parametrizations(training[0][0], "weight")) is torch.nn.Linear


def test_a_tensor_over_a_memory_map_goes_on_writing_to_its_file(switch):
    import torch

    mapped = torch.from_numpy(numpy.memmap("x.dat", "f8", "w+", shape=(2, 2000))[1])
    switch()
    mapped += 3
    assert numpy.fromfile("x.dat").reshape(2, -1).sum(1).tolist() == [0, 6000]


OPERATOR = """
import torch
torch.library.define("mine::twice", "(Tensor x) -> Tensor")
torch.library.impl("mine::twice", "cpu")(lambda x: x * 2)
"""


def test_an_operator_that_only_the_dispatcher_holds_is_named_until_a_setup_cell_makes_it(host):
    host.run(OPERATOR)
    assert "register mine::twice again" in host.run("%device cpu").text
    host.run(f"%%device setup{OPERATOR}")
    assert "mine::twice" not in host.run("%device restart").text
    assert host.value("torch.ops.mine.twice(torch.ones(1)).item()") == 2
