"""`run`, `Worker`, `compare`, plugins and groups."""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels import clean_env, is_running, needs

import devwidget
from devwidget import DeviceError, Placement, Worker


def script(tmp_path, code):
    (tmp_path / "script.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=clean_env(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@needs("jax")
def test_devices_in_a_loop_are_all_the_first_unless_each_has_a_process(tmp_path):
    lines = script(
        tmp_path,
        """
import os, devwidget
def count():
    import jax
    return jax.device_count()
print([devwidget.run(count, on=f"cpu --count {n}") for n in (1, 2, 1)])
found = []
for n in (1, 2, 1):
    os.environ["JAX_NUM_CPU_DEVICES"] = str(n)
    found.append(count())
print(found)
""",
    )
    assert lines == ["[1, 2, 1]", "[1, 1, 1]"]


@pytest.fixture(scope="module")
def warm():
    with Worker("cpu") as worker:
        yield worker


def test_a_worker_stays_warm_and_streams_its_output(warm, capsys):
    assert warm.run(os.getpid) == warm.run(lambda: os.getpid()) == warm.status().worker_pid != os.getpid()
    assert warm.run(lambda a, b: print("adding") or a + b, 1, b=2) == 3
    assert capsys.readouterr().out == "adding\n"


class Mine(Exception):
    pass


def test_an_exception_comes_back_with_its_traceback(warm):
    def deep_inside():
        raise Mine("no")

    with pytest.raises(Mine) as raised:
        warm.run(deep_inside)
    assert 'raise Mine("no")' in str(raised.value.__cause__)
    with pytest.raises(DeviceError, match=r"Cannot bring back .* the result: .*generator"):
        warm.run(lambda: (n for n in ()))
    with pytest.raises(DeviceError, match="Pass it uncalled"):
        warm.run(3)


def test_a_time_limit_stops_the_call_and_keeps_the_worker(warm):
    pid = warm.run(os.getpid)
    with pytest.raises(TimeoutError, match=r"stopped after 0\.5 s"):
        warm.run(time.sleep, 600, timeout=0.5)
    assert warm.run(os.getpid) == pid


def test_a_failed_call_is_safe_to_collect_as_garbage(tmp_path):
    code = """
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
    assert script(tmp_path, code) == ["collected"]


def test_a_worker_that_ignores_the_limit_or_dies_is_reported():
    def stubborn():
        import signal

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(600)

    with Worker("cpu") as worker:
        pid = worker.run(os.getpid)
        with pytest.raises(TimeoutError):
            worker.run(stubborn, timeout=1)
        assert not is_running(pid)
        with pytest.raises(DeviceError, match="Make a new Worker"):
            worker.run(int)
    with pytest.raises(DeviceError, match="exited with status 3"):
        devwidget.run(os._exit, 3, on="cpu")
    with pytest.raises(DeviceError, match="no TPU chips"):
        devwidget.run(int, on="tpu")


@needs("jax")
def test_results_come_back_on_the_host_without_starting_jax(tmp_path):
    code = """
import sys, devwidget
def work():
    import jax
    return {"x": jax.numpy.arange(3)}
print(repr(devwidget.run(work, on="cpu")["x"]), devwidget.status().frozen)
"""
    assert script(tmp_path, code) == ["array([0, 1, 2], dtype=int32) False"]


@pytest.mark.parametrize("first", ["pass", "%device cpu"], ids=["host", "worker"])
def test_run_from_a_notebook(host, first):
    host.run(
        f"import devwidget, time\n{first}\noffset = 5\ndef add(x):\n    display('shown')\n    return x + offset"
    )
    assert host.run("devwidget.run(add, 1, on='interpreter')").text == "'shown'\n6"
    request = host.submit(
        "devwidget.run(lambda: (print('wait' + 'ing', flush=True), time.sleep(600)), on='cpu')"
    )
    host.wait_for_text("waiting")
    host.manager.interrupt_kernel()
    assert host.collect(request).reply["ename"] == "KeyboardInterrupt"


def plugin_library():
    return Path(
        importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations[0], "xla_cpu_pjrt.so"
    )


@needs("xla_plugins", "jax")
@pytest.mark.slow
def test_a_plugin_is_used_although_jax_was_frozen(host, tmp_path):
    host.run("import jax; from jax._src import xla_bridge; x = jax.numpy.ones((2, 2))")
    host.run(f"xla_bridge.register_plugin('mine', priority=500, library_path={str(plugin_library())!r})")
    assert host.value("list(xla_bridge._backends)") == ["cpu"]  # the trap
    (tmp_path / "a:b,c.so").symlink_to(plugin_library())
    summary = host.run("%device plugin mine a:b,c.so\n%device mine").text
    assert "Moved to mine: x" in summary
    assert host.value("(x @ x).device.client is xla_bridge._backends['mine']")
    assert host.status()["frameworks"]["jax"]["devices"][0] == "mine:0"


@needs("xla_plugins", "torch_xla")
@pytest.mark.slow
def test_a_plugin_of_another_api_version_is_refused(worker):
    worker.run(f"import torch_xla; kept = 1\n%device plugin mine {plugin_library()}")
    error = worker.attempt("%device mine").error
    assert "torch_xla cannot use it" in error and "PJRT_ExecuteOptions" in error
    assert (worker.status()["device"], worker.value("kept")) == ("cpu", 1)


@needs("jax")
@pytest.mark.slow
def test_a_file_that_is_no_plugin_is_refused(worker):
    import _ctypes

    assert "there is no file" in worker.attempt("%device plugin mine missing.so").error
    assert "would shadow" in worker.attempt(f"%device plugin cuda {_ctypes.__file__}").error
    assert "GetPjrtApi" in worker.attempt(f"%device plugin mine {_ctypes.__file__}\n%device mine").error
    assert worker.status()["device"] == "cpu"


@needs("jax")
def test_advertised_plugins_are_listed(tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[jax_plugins]\nacme = acme_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [one.frameworks for one in devwidget.devices() if one.spec == "acme"] == [["jax"]]


@needs("jax", "torch")
@pytest.mark.slow
def test_the_interpreter_shows_concrete_values_on_one_device(host):
    host.run(
        "%env XLA_FLAGS=--xla_force_host_platform_device_count=4\n%device interpreter\nimport jax, torch"
    )
    assert host.run("jax.jit(lambda x: print(float(x)))(jax.numpy.array(2.0))").stdout == "2.0\n"
    assert host.value(
        "[jax.device_count(), torch.compile(lambda x: torch.compiler.is_compiling())(torch.ones(1))]"
    ) == [1, False]


@needs("jax")
def test_compare_starts_each_side_from_the_same_random_state():
    def work(x):
        import random

        import jax

        compiled = not jax.config.jax_disable_jit
        return {"same": jax.numpy.sin(x) + random.random(), "other": [jax.numpy.array([1.0, 2.0 + compiled])]}

    result = devwidget.compare(work, 2.0, on=["cpu", "interpreter"])
    assert result.devices == ["cpu", "interpreter"] and not result.ok
    assert [(leaf.path, leaf.ok) for leaf in result.leaves] == [
        ("result['same']", True),
        ("result['other'][0]", False),
    ]
    assert result.sides[0].runtimes == {"jax": ["cpu:0"]} and result.sides[0].steady_seconds is not None
    with pytest.raises(AssertionError, match=r"FAIL: beyond rtol=0\.0001"):
        result.assert_close()


@pytest.mark.parametrize(
    "sides", [["cpu", "cpu"], ["CPU:0", "interpreter", "cpu"], ["cpu", "cpu --env NEVER_SET="]]
)
def test_compare_refuses_twins(sides):
    with pytest.raises(DeviceError, match="same runtime with the same settings"):
        devwidget.compare(int, on=sides)


@needs("torch_xla")
@pytest.mark.slow
def test_compare_fails_a_result_that_was_computed_elsewhere():
    import torch

    result = devwidget.compare(lambda x: (x @ x, torch.ones(2)), torch.eye(2), on=["xla", "cpu"])
    assert all(leaf.ok for leaf in result.leaves) and not result.ok
    assert result.sides[0].strays == ["torch computed on cpu"] and result.sides[0].runtimes["torch_xla"] == [
        "CPU:0"
    ]


def test_the_compare_magic_changes_nothing(worker):
    worker.run("import numpy; data = numpy.zeros(3)")
    result = worker.run(
        "%%device compare cpu interpreter --rtol 1e-3\ndata += numpy.random.default_rng(1).random(3)\n{'<b>': data.copy()}"
    )
    assert "PASS: 1 of 1" in result.text and "<b>" not in result.displays[0]["data"]["text/html"]
    assert worker.value("data.tolist()") == [0, 0, 0]
    assert (
        "End the cell with an expression" in worker.attempt("%%device compare cpu interpreter\nx = 1").error
    )


def test_groups_in_a_notebook(host):
    for line, words in (
        ("a=cpu b=interpreter", "no default"),
        ("a=cpu default=z", "no group named 'z'"),
        ("cuda=cpu default=cuda", "shadow"),
        ("a=tpu default=a", "no TPU"),
    ):
        assert words in host.attempt(f"%device groups {line}").error
    assert "No groups" in host.run("%device groups").text
    host.run("import devwidget\n%device groups a=cpu b=interpreter default=b")
    assert host.status()["device"] == "interpreter"
    host.run("%device a")
    assert host.status()["device"] == "cpu"
    assert host.value("devwidget.run(lambda: devwidget.status().device)") == "interpreter"


names = st.lists(st.from_regex(r"g[a-z0-9_]{2,6}x", fullmatch=True), min_size=3, max_size=3, unique=True)


@given(names, st.permutations(range(3)), st.integers(0, 2))
def test_work_without_a_group_goes_to_the_default_whatever_the_names_and_order(names, order, default):
    specs = ["cpu", "xla", "cuda:1"]
    placement = Placement({names[index]: specs[index] for index in order}, default=names[default])
    assert placement.resolve(None) == specs[default]
    assert [placement.resolve(name) for name in names] == specs


def test_a_placement_runs_on_its_default():
    placement = Placement({"a": "cpu", "b": "interpreter"}, default="b")
    assert placement.run(lambda: devwidget.status().device) == "interpreter"
    with pytest.raises(DeviceError, match="The groups are: a, b"):
        placement.resolve("c")
    with pytest.raises(DeviceError, match="no default"):
        Placement({"a": "cpu"})
