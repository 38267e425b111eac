"""What the text of the cells and the names of variables would give a wrong idea of."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import importlib

    import torch

BEFORE_DEVWIDGET = """
import torch
torch.library.define("::".join(["mine", "early"]), "(Tensor x) -> Tensor")
_vscode_scores = [0.9]
"""


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    return Route(start_shared_kernel(BEFORE_DEVWIDGET, "%load_ext devwidget"), {"a worker": "%device cpu"})


@needs("torchvision")
def test_the_users_operators_are_named_but_not_a_librarys(switch_to):
    torch.library.define("::".join(["mine", "late"]), "(Tensor x) -> Tensor")
    torch.library.impl("::".join(["aten", "sinc"]), "Lazy")(lambda x: x)
    importlib.import_module("torch" + "vision")
    mentioned = "torchvision::nms"
    summary = switch_to("a worker")
    assert "register aten::sinc, mine::early, mine::late again" in summary
    assert mentioned not in summary


def test_an_iterator_with_workers_keeps_what_was_added_to_it(switch_to):
    batches = iter(torch.utils.data.DataLoader(range(6), num_workers=1))
    batches.seen = [next(batches).item()]
    switch_to("a worker")
    assert batches.seen + [batch.item() for batch in batches] == list(range(6))


def test_a_variable_that_is_taken_for_the_front_ends_still_follows(arrived):
    assert arrived.value("_vscode_scores") == [0.9]
