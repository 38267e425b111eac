"""Being a good neighbour on a card, with stand-ins for NVML and for JAX's plugin."""

import pytest
from kernels import is_running, needs
from machines import card, nvidia_machine, python, starts_on

pytestmark = needs("jax")

PROBES_AT_ONCE = """
import contextlib, json, os, threading, time, psutil
from dataclasses import replace
from devwidget.selection import preferences, request, resolve, verify
target = replace(resolve.resolve(request.Request("cuda"), preferences.Preferences()), frameworks=["jax", "torch"])
check = threading.Thread(target=verify.Verification(target, os.environ, []).failures)
check.start()
together = set()
while check.is_alive():
    with contextlib.suppress(psutil.Error):
        together.add(frozenset(one.pid for one in psutil.Process().children() if "devwidget.frameworks.probe_main" in one.cmdline()))
    time.sleep(0.01)
print(json.dumps([len(set().union(*together)) == 2, max(map(len, together)) > 1]))
"""


@needs("torch")
@pytest.mark.parametrize("is_exclusive", [True, False])
def test_probes_take_turns_only_where_they_must(tmp_path, is_exclusive):
    env = nvidia_machine(tmp_path, card(1, mode=3 if is_exclusive else 0))
    assert python(PROBES_AT_ONCE, **env) == [True, not is_exclusive]


def stops_first(result):
    return "stopping the old worker" in str(result.messages)


def test_a_probe_takes_no_pool_and_each_holder_is_gone_before_the_next(start_kernel, tmp_path):
    env = nvidia_machine(tmp_path, card(1, mode=3), serves_unmasked=True)
    kernel = start_kernel("%load_ext devwidget\n%device cuda\nimport jax; x = jax.numpy.arange(3)", env=env)
    assert [(one["is_probe"], one["preallocates"]) for one in starts_on(tmp_path)] == [
        (True, False),
        (False, True),
    ]
    # A child that has inherited the card, as a data loader's has, and an exit that takes its time.
    kernel.run("""
import atexit, os, time, warnings
with warnings.catch_warnings(action="ignore"):
    if not (child := os.fork()): time.sleep(600); os._exit(0)
atexit.register(time.sleep, 1);
""")
    holders = [kernel.status()["worker_pid"], kernel.value("child")]
    assert kernel.run("%%device cpu\nprint(x.device.platform)").stdout == "cpu\n"
    assert not any(map(is_running, holders))
    assert kernel.status()["frameworks"]["jax"]["devices"] == ["cuda:0"]
    assert stops_first(kernel.run("%device off")) and kernel.value("x.tolist()") == [0, 1, 2]
    assert starts_on(tmp_path)[-1]["pid"] == kernel.pid

    error = kernel.attempt("%device cuda").error
    assert "takes one process at a time, and the host kernel holds it" in error and "%device save" in error


def test_a_host_that_holds_a_shared_card_is_shown(start_kernel, tmp_path):
    env = nvidia_machine(tmp_path, card(1), serves_unmasked=True)
    kernel = start_kernel("%load_ext devwidget", "import jax; x = jax.numpy.ones(1)", env=env)
    assert kernel.status()["held_by_host"] is None
    kernel.run("%device cuda")
    held = kernel.status()["held_by_host"]
    assert "host kernel still holds the accelerator (jax started on CUDA in cell 2" in held
    assert held in kernel.run("%device status").text


def test_two_pools_never_meet_in_unified_memory(start_kernel, tmp_path):
    env = nvidia_machine(tmp_path, {"name": "GB10", "uuid": card(1)["uuid"]})
    kernel = start_kernel("%load_ext devwidget\n%device cuda\nimport jax; x = jax.numpy.arange(3)", env=env)
    assert "shared with the CPU" in kernel.run("%device list").text
    assert "75% of the machine's memory" in kernel.status()["memory_policy"]
    assert stops_first(kernel.run("%device restart")) and kernel.value("x.tolist()") == [0, 1, 2]
