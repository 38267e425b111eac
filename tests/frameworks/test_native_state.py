"""Thread limits and torch's operators are told by the calls that were made, not by the text of the cells."""

import pytest
from kernels import needs

SIZES = """
import numpy, threadpoolctl
def sizes(): return sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
"""
LIMIT = "getattr(threadpoolctl, 'threadpool' + '_limits')({})"
ONE_THREAD = "--env OMP_NUM_THREADS=1 --env OPENBLAS_NUM_THREADS=1"
TWO_THREADS = {"OMP_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 2}


@needs("threadpoolctl", "numpy")
def test_a_limit_follows_however_it_was_spelt(host):
    host.run(SIZES + LIMIT.format(3))
    host.run(f"%device cpu {ONE_THREAD}")
    host.run("%device restart")
    assert host.value("sizes()") == [3]


@needs("threadpoolctl", "numpy")
def test_a_limit_that_was_never_set_does_not_overrule_the_environment(start_kernel):
    kernel = start_kernel("%load_ext devwidget", SIZES, env=TWO_THREADS)
    kernel.run("def unused(): threadpoolctl.threadpool_limits(2)")
    kernel.run(f"%device cpu {ONE_THREAD}")
    assert kernel.value("sizes()") == [1]


@needs("threadpoolctl", "numpy")
def test_a_limit_from_before_devwidget_follows(start_kernel):
    kernel = start_kernel(SIZES + LIMIT.format(7), "%load_ext devwidget", "%device cpu")
    assert kernel.value("sizes()") == [7]


@needs("threadpoolctl", "numpy")
def test_an_early_limit_that_is_taken_for_the_environments_leaves_the_size_as_it_was(start_kernel):
    cells = (SIZES + LIMIT.format(1), "%load_ext devwidget", "%device cpu")
    assert start_kernel(*cells, env={"OPENBLAS_NUM_THREADS": 1}).value("sizes()") == [1]


DEFINE = "torch.library.define('::'.join(['mine', {!r}]), '(Tensor x) -> Tensor')"


@pytest.fixture(scope="module")
def operators_summary(start_shared_kernel):
    kernel = start_shared_kernel("import torch", DEFINE.format("early"), "%load_ext devwidget")
    kernel.run(DEFINE.format("late"))
    kernel.run("torch.library.impl('::'.join(['aten', 'sinc']), 'Lazy')(lambda x: x)")
    kernel.run("__import__('torch' + 'vision')\nnote = 'torchvision::nms'")
    return kernel.run("%device cpu").text


@needs("torch", "torchvision")
def test_the_users_operators_and_kernels_are_named_and_a_librarys_are_not(operators_summary):
    assert "register aten::sinc, mine::early, mine::late again" in operators_summary


EPOCH = """
import torch
batches = iter(torch.utils.data.DataLoader(range(6), num_workers=1))
next(batches)
batches.seen = [0]
"""


@needs("torch")
def test_an_iterator_with_workers_keeps_what_was_added_to_it(host):
    host.run(EPOCH)
    host.run("%device cpu")
    assert host.value("batches.seen + [batch.item() for batch in batches]") == list(range(6))


def test_a_variable_that_is_taken_for_the_front_ends_still_follows(start_kernel):
    kernel = start_kernel("_vscode_scores, other = [0.9], 1", "%load_ext devwidget", "%device cpu")
    assert kernel.value("_vscode_scores") == [0.9]
