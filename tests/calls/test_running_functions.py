"""`run` and `Worker`: a function that runs in another process."""

import os
import signal
import subprocess
import sys
import time

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from kernels import WAITING, clean_env, is_running, needs

import devwidget
from devwidget import DeviceError, Worker

pytestmark = pytest.mark.usefixtures("launches")


def printed_by(script, folder):
    (folder / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=clean_env(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


COUNTING_DEVICES = """
import os, devwidget
def count():
    import jax
    return jax.device_count()
print([devwidget.run(count, on=f"cpu --count {wanted}") for wanted in (1, 2)])
found = []
for wanted in (1, 2):
    os.environ["JAX_NUM_CPU_DEVICES"] = str(wanted)
    found.append(count())
print(found)
"""


@needs("jax")
def test_devices_in_a_loop_are_all_the_first_unless_each_has_a_process(tmp_path):
    assert printed_by(COUNTING_DEVICES, tmp_path) == ["[1, 2]", "[1, 1]"]


@pytest.fixture(scope="module")
def warm():
    with Worker("cpu") as worker:
        yield worker


def test_a_worker_stays_warm(warm):
    assert warm.run(os.getpid) == warm.run(lambda: os.getpid()) == warm.status().worker_pid != os.getpid()


def test_a_function_gets_its_arguments(warm):
    assert warm.run(lambda left, right: left + right, 1, right=2) == 3


def test_output_is_passed_on(warm, capsys):
    warm.run(lambda: print("adding"))
    assert capsys.readouterr().out == "adding\n"


class Mine(Exception):
    pass


def test_an_exception_comes_back_with_its_traceback(warm):
    def deep_inside():
        raise Mine("no")

    with pytest.raises(Mine) as raised:
        warm.run(deep_inside)
    assert 'raise Mine("no")' in str(raised.value.__cause__)


def test_a_result_that_cannot_come_back_is_named(warm):
    with pytest.raises(DeviceError, match=r"Cannot bring back .* the result: .*generator"):
        warm.run(lambda: (number for number in ()))


def test_a_value_in_the_place_of_a_function_is_refused(warm):
    with pytest.raises(DeviceError, match="Pass it uncalled"):
        warm.run(3)


def test_a_time_limit_stops_the_call_but_not_the_worker(warm):
    pid = warm.run(os.getpid)
    with pytest.raises(TimeoutError, match=r"stopped after 0\.5 s"):
        warm.run(time.sleep, 600, timeout=0.5)
    assert warm.run(os.getpid) == pid


FAILED_CALL_IN_A_CYCLE = """
import gc, sys, time, devwidget
sys.unraisablehook = lambda unraisable: print(unraisable.exc_value)
with devwidget.Worker("cpu") as worker:
    try:
        worker.run(time.sleep, 600, timeout=0.5)
    except TimeoutError as error:
        error.itself = error
gc.collect()
print("collected")
"""


def test_a_failed_call_is_safe_to_collect_as_garbage(tmp_path):
    assert printed_by(FAILED_CALL_IN_A_CYCLE, tmp_path) == ["collected"]


def test_a_worker_that_ignores_the_limit_is_ended():
    def stubborn():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(600)

    with Worker("cpu") as worker:
        pid = worker.run(os.getpid)
        with pytest.raises(TimeoutError):
            worker.run(stubborn, timeout=1)
        assert not is_running(pid)
        with pytest.raises(DeviceError, match="Make a new Worker"):
            worker.run(int)


def test_a_worker_that_dies_is_reported():
    with pytest.raises(DeviceError, match="exited with status 3"):
        devwidget.run(os._exit, 3, on="cpu")


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(DeviceError, match="no TPU chips"):
        devwidget.run(int, on="tpu")


RESULT_FROM_JAX = """
import devwidget
def work():
    import jax
    return {"x": jax.numpy.arange(3)}
print(repr(devwidget.run(work, on="cpu")["x"]), devwidget.status().frozen)
"""


@needs("jax")
def test_results_come_back_on_the_host_without_starting_jax(tmp_path):
    assert printed_by(RESULT_FROM_JAX, tmp_path) == ["array([0, 1, 2], dtype=int32) False"]


@pytest.fixture(scope="module", params=["pass", "%device cpu"], ids=["host", "worker"])
def caller(request, start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget\nimport devwidget", request.param)


def test_a_function_of_a_notebook_runs_as_it_would_in_a_cell(caller):
    caller.run("offset = 5\ndef add(x):\n    display('shown')\n    return x + offset")
    assert caller.run("devwidget.run(add, 1, on='interpreter')").text == "'shown'\n6"


def test_a_call_from_a_notebook_can_be_interrupted(caller):
    since = len(caller.published)
    request = caller.submit(f"devwidget.run(lambda: {WAITING}, on='cpu')", stop_on_error=False)
    caller.wait_for_text("waiting", since)
    caller.manager.interrupt_kernel()
    assert caller.collect(request).reply["ename"] == "KeyboardInterrupt"


TWO_CALLS = """
import devwidget, torch
def look():
    return str(torch.ones(1, device=devwidget.infer_device()).device), devwidget.status().bridging
with devwidget.Worker({!r}) as worker:
    inferred, was_bridged = worker.run(look)
    product = worker.run(lambda ones: ones @ torch.ones(2), torch.ones(2, 2))
"""


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def called(request, start_beside):
    return start_beside(request.param, TWO_CALLS.format(request.param))


@needs("torch")
def test_a_function_can_use_the_inferred_device(called):
    assert called.value("inferred") == f"{called.device}:0"


@needs("torch")
def test_only_a_call_whose_arguments_have_moved_is_bridged(called):
    assert called.value("was_bridged") is False
    assert called.value("product.tolist()") == [2, 2]
