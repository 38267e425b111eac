"""Thread limits are told by the calls that were made, not by the text of the cells."""

from kernels import needs

pytestmark = needs("threadpoolctl", "numpy")

SIZES = """
import numpy, threadpoolctl
def sizes(): return sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
"""
LIMIT = "getattr(threadpoolctl, 'threadpool' + '_limits')({})"
ONE_THREAD = "--env OMP_NUM_THREADS=1 --env OPENBLAS_NUM_THREADS=1"
TWO_THREADS = {"OMP_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 2}


def test_a_limit_follows_however_it_was_spelt(host):
    host.run(SIZES + LIMIT.format(3))
    host.run(f"%device cpu {ONE_THREAD}")
    host.run("%device restart")
    assert host.value("sizes()") == [3]


def test_a_controllers_limit_follows_when_it_is_written_over_two_lines(start_frameworkless):
    limit = 'threadpoolctl.ThreadpoolController().limit(\n    limits=1, user_api="blas")'
    kernel = start_frameworkless("%load_ext devwidget", SIZES + limit, "%device cpu", env=TWO_THREADS)
    assert kernel.value("sizes()") == [1]


def test_a_limit_that_was_never_set_does_not_overrule_the_environment(start_kernel):
    kernel = start_kernel("%load_ext devwidget", SIZES, env=TWO_THREADS)
    kernel.run("def unused(): threadpoolctl.threadpool_limits(2)")
    kernel.run(f"%device cpu {ONE_THREAD}")
    assert kernel.value("sizes()") == [1]


def test_a_limit_from_before_devwidget_follows(start_kernel):
    kernel = start_kernel(SIZES + LIMIT.format(7), "%load_ext devwidget", "%device cpu")
    assert kernel.value("sizes()") == [7]


def test_an_early_limit_that_is_taken_for_the_environments_leaves_the_size_as_it_was(start_kernel):
    cells = (SIZES + LIMIT.format(1), "%load_ext devwidget", "%device cpu")
    assert start_kernel(*cells, env={"OPENBLAS_NUM_THREADS": 1}).value("sizes()") == [1]
