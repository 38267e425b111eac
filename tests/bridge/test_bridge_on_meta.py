"""The bridge in this process, where torch's meta device stands in for an accelerator."""

import concurrent.futures
import types

import pytest

from devwidget.core.patches import Patches

torch = pytest.importorskip("torch")


@pytest.fixture(params=[False, True], ids=["moved", "default"])
def copies(request):
    from devwidget.bridge.install import install

    patches, copies = Patches(), []
    before = torch.autograd._engine_run_backward
    listener = types.SimpleNamespace(copied=copies.append)
    install("meta", patches, listener=listener, is_default=request.param, changed=False)
    yield copies
    patches.undo()
    assert torch._C._len_torch_function_stack() == 0
    assert torch.autograd._engine_run_backward is before


def test_mixtures_meet_on_the_device(copies):
    away, here = torch.ones(2, 2, device="meta"), torch.ones(2, 2, device="cpu")
    assert (away @ here).is_meta
    assert torch.cat([here, away], dim=1).is_meta
    assert copies == ["mixture"] * 2


def test_a_new_thread_is_bridged_too(copies):
    away, here = torch.ones(2, 2, device="meta"), torch.ones(2, 2, device="cpu")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.mm, here, away).result().is_meta


def test_what_torch_accepts_is_left_alone(copies):
    away, here = torch.ones(2, 2, device="meta"), torch.ones(2, 2, device="cpu")
    assert away[here.long()].is_meta
    assert (away * here.sum()).is_meta
    assert here.view_as(away).is_cpu
    assert copies == []


def test_a_compiled_training_step_needs_no_graph_break(copies):
    model = torch.nn.Linear(2, 2, device="meta")
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    torch.compile(model, backend="eager", fullgraph=True)(torch.ones(3, 2, device="cpu")).sum().backward()
    optimizer.step()
    assert optimizer.state[model.weight]["exp_avg"].is_meta
