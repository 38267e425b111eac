"""Models of transformers and timm go to XLA and back, in a Trainer or in a loop of the user's."""

import pytest
from journeys import IN_NOTEBOOK, Route, importing_from
from kernels import needs

pytestmark = needs("torch_xla", "accelerate", "datasets", "transformers")

if IN_NOTEBOOK:
    import os

    import torch
    from language_models import SENTENCE, assert_trains_on, model_called, tokenizer_called, trainer_for
    from pytest import approx

    device, name = "cpu", os.environ["DEVWIDGET_TEST_MODEL"]


@pytest.fixture(
    scope="module", params=["tiny", pytest.param("distilbert/distilgpt2", marks=pytest.mark.exhaustive)]
)
def route(request, start_shared_kernel):
    cells = ("%load_ext devwidget\n%device cpu", importing_from(__file__))
    kernel = start_shared_kernel(*cells, env={"DEVWIDGET_TEST_MODEL": request.param})
    return Route(kernel, {"XLA": "%device xla", "the CPU": "%device cpu"})


def test_a_trainer_learns_on_wherever_it_is(switch_to):
    trainer = trainer_for(model_called(name), save_strategy="no")
    untrained = trainer.evaluate()["eval_loss"]
    summary = switch_to("XLA")
    assert "trainer (TrainingArguments) = xla:0" in summary
    assert trainer.evaluate()["eval_loss"] == approx(untrained, rel=1e-3)
    assert_trains_on("xla", trainer)
    trained_once = trainer.evaluate()["eval_loss"]
    switch_to("the CPU")
    assert_trains_on("cpu", trainer)
    assert trainer.evaluate()["eval_loss"] < trained_once < untrained


def test_a_moved_model_can_be_saved(switch_to):
    to_save = model_called(name)
    switch_to("XLA")
    to_save.save_pretrained("saved")
    assert to_save.device.type == "xla"
    assert type(to_save).from_pretrained("saved").lm_head.weight.equal(to_save.lm_head.weight.cpu())
    del to_save


def test_fine_tuning_in_a_loop_of_the_users_goes_on(switch_to):
    tokenizer, tuned = tokenizer_called(name), model_called(name)
    optimizer = torch.optim.SGD(tuned.parameters(), 1e-3, momentum=0.9)

    def predict():
        batch = tokenizer(SENTENCE, return_tensors="pt").to(device)
        return tuned(**batch, labels=batch["input_ids"], output_hidden_states=True)

    def tune():
        output = predict()
        optimizer.zero_grad()
        output.loss.backward()
        optimizer.step()
        return output

    outputs, next_loss = [tune() for _ in range(3)], predict().loss.item()
    switch_to("XLA")
    outputs += [tune() for _ in range(2)]
    assert outputs[3].loss.item() == approx(next_loss, rel=1e-3)
    assert outputs[4].loss.item() < outputs[0].loss.item()
    assert len(outputs[4].hidden_states) == tuned.config.n_layer + 1
    assert tuned.device.type == "xla"
    assert tuned.lm_head.weight is tuned.transformer.wte.weight
    outputs.clear()


@needs("timm")
def test_a_model_that_was_registered_with_timm_stays_registered(switch_to):
    import timm

    @timm.models.register_model
    def tiny(pretrained=False, **options):
        return torch.nn.Linear(2, 1)

    switch_to("XLA")
    assert timm.is_model("tiny")


def test_a_scripted_model_trains_on_xla(switch_to):
    scripted, ones = torch.jit.script(torch.nn.Linear(2, 1)), torch.ones(2)
    scripts_optimizer, before = torch.optim.SGD(scripted.parameters(), 0.1), scripted(ones).item()
    switch_to("XLA")
    assert scripted.weight.is_xla
    assert scripted(ones).item() == approx(before)
    scripted(ones).sum().backward()
    scripts_optimizer.step()
    assert before - scripted(ones).item() == approx(0.3)


def test_torch_xlas_own_recurrent_layer_does_not_come_back_to_the_cpu(switch_to):
    switch_to("the CPU")
    assert torch.nn.GRU(1, 1)(torch.ones(1, 1))[0].is_cpu
