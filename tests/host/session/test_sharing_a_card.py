"""Being a good neighbour on a card, with stand-ins for NVML and for JAX's plugin."""

import types

import pytest
from kernels import is_running, needs
from machines import card, nvidia_machine, starts_on

pytestmark = needs("jax")

EXCLUSIVE, SHARED = 3, 0
JAX_ON_THE_CARD = "%load_ext devwidget\n%device cuda\nimport jax\nx = jax.numpy.arange(3)"
WATCH_THE_PROBES = """
import contextlib, os, threading, time, psutil
from dataclasses import replace
from devwidget.selection import preferences, request, resolve, verify
target = resolve.resolve(request.Request("cuda"), preferences.Preferences())
verification = verify.Verification(replace(target, frameworks=["jax", "torch"]), os.environ, [])
check = threading.Thread(target=verification.failures)
check.start()
def is_probe(process): return "devwidget.frameworks.probe_main" in process.cmdline()
seen_together = set()
while check.is_alive():
    with contextlib.suppress(psutil.Error):
        seen_together.add(frozenset(child.pid for child in psutil.Process().children() if is_probe(child)))
    time.sleep(0.05)
"""
# A child that has inherited the card, as a data loader's has, and an exit that takes its time.
LINGER = """
import atexit, os, time, warnings
with warnings.catch_warnings(action="ignore"):
    if not (child := os.fork()):
        time.sleep(600)
        os._exit(0)
_ = atexit.register(time.sleep, 1)
"""


@needs("torch")
@pytest.mark.parametrize(("mode", "at_once"), [(EXCLUSIVE, 1), (SHARED, 2)], ids=["exclusive", "shared"])
def test_probes_take_turns_only_where_they_must(start_kernel, tmp_path, mode, at_once):
    kernel = start_kernel(WATCH_THE_PROBES, env=nvidia_machine(tmp_path, card(1, mode=mode)))
    assert kernel.value("len(set().union(*seen_together))") == 2
    assert kernel.value("max(map(len, seen_together))") == at_once


def stops_first(result):
    return "stopping the old worker" in str(result.messages)


@pytest.fixture(scope="module")
def exclusive(start_shared_kernel, tmp_path_factory):
    """What happens on a card for one process: a switch, a visit to the CPU, and a return to the host."""
    folder = tmp_path_factory.mktemp("exclusive")
    env = nvidia_machine(folder, card(1, mode=EXCLUSIVE), serves_unmasked=True)
    kernel = start_shared_kernel(JAX_ON_THE_CARD, LINGER, env=env)
    seen = types.SimpleNamespace(kernel=kernel, first_starts=starts_on(folder))
    holders = [kernel.status()["worker_pid"], kernel.value("child")]
    seen.visit = kernel.run("%%device cpu\nprint(x.device.platform)")
    seen.survivors, seen.status_after_the_visit = list(filter(is_running, holders)), kernel.status()
    seen.way_to_the_host = kernel.run("%device off")
    seen.last_start = starts_on(folder)[-1]
    return seen


def test_only_the_worker_takes_a_pool_of_memory(exclusive):
    probe, worker = exclusive.first_starts
    assert (probe["is_probe"], probe["preallocates"]) == (True, False)
    assert (worker["is_probe"], worker["preallocates"]) == (False, True)


def test_a_visit_to_the_cpu_returns_to_an_exclusive_card(exclusive):
    assert exclusive.visit.stdout == "cpu\n"
    assert exclusive.status_after_the_visit["frameworks"]["jax"]["devices"] == ["cuda:0"]


def test_each_holder_of_an_exclusive_card_is_gone_before_the_next(exclusive):
    assert exclusive.survivors == []


def test_the_host_takes_an_exclusive_card_only_after_the_worker_has_stopped(exclusive):
    assert stops_first(exclusive.way_to_the_host)
    assert exclusive.last_start["pid"] == exclusive.kernel.pid
    assert exclusive.kernel.value("x.tolist()") == [0, 1, 2]


def test_no_worker_starts_on_an_exclusive_card_that_the_host_holds(exclusive):
    error = exclusive.kernel.attempt("%device cuda").error
    assert "takes one process at a time, and the host kernel holds it" in error
    assert "%device save" in error


def test_a_host_that_holds_a_shared_card_is_shown_once_a_worker_runs(start_kernel, tmp_path):
    env = nvidia_machine(tmp_path, card(1), serves_unmasked=True)
    kernel = start_kernel("%load_ext devwidget", "import jax\nx = jax.numpy.ones(1)", env=env)
    assert kernel.status()["held_by_host"] is None
    kernel.run("%device cuda")
    held = kernel.status()["held_by_host"]
    assert "host kernel still holds the accelerator (jax started on CUDA in cell 2" in held
    assert held in kernel.run("%device status").text


@pytest.fixture(scope="module")
def unified(start_shared_kernel, tmp_path_factory):
    env = nvidia_machine(tmp_path_factory.mktemp("unified"), {"name": "GB10", "uuid": card(1)["uuid"]})
    return start_shared_kernel(JAX_ON_THE_CARD, env=env)


def test_the_list_says_that_unified_memory_is_shared(unified):
    assert "shared with the CPU" in unified.run("%device list").text


def test_the_status_says_how_much_of_unified_memory_a_pool_takes(unified):
    assert "75% of the machine's memory" in unified.status()["memory_policy"]


def test_two_pools_never_meet_in_unified_memory(unified):
    assert stops_first(unified.run("%device restart"))
    assert unified.value("x.tolist()") == [0, 1, 2]
