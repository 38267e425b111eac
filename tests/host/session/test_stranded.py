"""The order in which the old worker stops first, and the snapshot that is then the only copy."""

import pytest
from kernels import needs, until
from machines import Faults, exclusive_card_with

pytestmark = needs("jax")
BOMB = """
class Bomb:
    def __init__(self, part): self.part = part
    def __setstate__(self, state): raise ValueError("boom")
shared = [1]
bomb = Bomb(shared)
bombs = [bomb]
holder = {"it": shared}
"""


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path)


@pytest.fixture
def kernel(start_kernel, tmp_path, faults):
    return start_kernel(
        "%load_ext devwidget\n%device cuda",
        f"import jax, os, tempfile\nx = jax.numpy.arange(3)\nfolder = tempfile.TemporaryDirectory()\n{faults.SETUP}",
        env=exclusive_card_with(faults, tmp_path),
    )


def test_an_unloadable_variable_can_be_dropped_afterwards(kernel):
    kernel.run(BOMB)
    error = kernel.attempt("%device restart").error
    assert "safe in a snapshot" in error
    assert error.endswith("run: %device restart --drop bomb,bombs")
    assert "Left behind: bomb (--drop), bombs (--drop)" in kernel.run(error.rpartition("run: ")[2]).text
    assert kernel.status()["device"] == "cuda"
    assert kernel.value("[x.tolist(), holder['it'] is shared, os.path.isdir(folder.name)]") == [
        [0, 1, 2],
        True,
        True,
    ]
    assert "left behind" in kernel.attempt("bomb").error


def test_a_failed_load_keeps_what_it_would_have_replaced(kernel):
    kernel.run(f"{BOMB}\n%device save")
    kernel.run("x, bomb, bombs = x + 1, 0, 0")
    error = kernel.attempt("%device load").error
    assert "Back on cuda, in a new worker" in error
    assert kernel.value("[x.tolist(), bomb]") == [[1, 2, 3], 0]
    kernel.run("%device cpu\n%device load --drop bomb,bombs")
    assert kernel.value("[x.tolist(), x.device.platform, os.path.isdir(folder.name)]") == [
        [0, 1, 2],
        "cpu",
        True,
    ]


@pytest.mark.parametrize("spec", ["cpu", pytest.param("off", marks=pytest.mark.exhaustive)])
def test_work_that_is_done_while_the_rest_is_parked_is_kept(kernel, spec):
    kernel.run(f"{BOMB}\nversion = 'old'")
    kernel.attempt("%device restart")
    kernel.run("version, new = 'new', [2]")
    assert "safe in a snapshot" in kernel.attempt(f"%device {spec}").error
    assert kernel.value("[version, new, 'x' in globals()]") == ["new", [2], False]
    assert "version (replaced since)" in kernel.run(f"%device {spec} --drop bomb,bombs").text
    assert kernel.value("[version, new, x.tolist()]") == ["new", [2], [0, 1, 2]]


def test_interrupts_during_the_way_back_lose_nothing(kernel, faults):
    faults.arm("load", "kill")
    request = kernel.submit("%device restart", stop_on_error=False)
    until(faults.reached, pause=0.001)
    while "Cannot switch" not in str(kernel.drain()):
        kernel.manager.interrupt_kernel()
    assert "safe in a snapshot" in kernel.collect(request).error
    kernel.run("%device cuda")
    assert kernel.value("[x.tolist(), os.path.isdir(folder.name)]") == [[0, 1, 2], True]
