"""The warm spare."""

import os

import psutil
import pytest
from kernels import is_running, needs, until

from devwidget.selection.settings import SETTINGS


@pytest.fixture
def kernel(start_kernel):
    return start_kernel("%load_ext devwidget\n%device cpu", env={"DEVWIDGET_SPARE": ""})


def ready_spare(kernel, *modules):
    def ready():
        spare = kernel.status()["spare"]
        return spare["state"] == "ready" and set(modules) <= set(spare["modules"]) and spare["pid"]

    return until(ready, pause=1.5)


def test_the_spare_becomes_the_worker_at_its_usual_priority(kernel):
    kernel.run("import numpy, os")
    spare = ready_spare(kernel, "numpy")
    assert "Spare worker: ready (numpy)" in kernel.run("%device status").text
    if hasattr(os, "SCHED_BATCH"):
        assert os.sched_getscheduler(spare) == os.SCHED_BATCH
    kernel.run("%device restart")
    assert kernel.status()["worker_pid"] == spare
    assert psutil.Process(spare).nice() == psutil.Process(kernel.pid).nice()


def test_a_starting_spare_waits_while_a_cell_runs(start_kernel, tmp_path):
    gate = tmp_path / "closed"
    (tmp_path / "packages/scipy").mkdir(parents=True)
    (tmp_path / "packages/scipy/__init__.py").write_text(
        f"import os, time\nwhile os.path.exists({str(gate)!r}): time.sleep(0.05)"
    )
    kernel = start_kernel(
        f"%load_ext devwidget\n%device cpu\nimport scipy; open({str(gate)!r}, 'w').close()",
        env={"DEVWIDGET_SPARE": "", "PYTHONPATH": tmp_path / "packages"},
    )

    def starting():
        spare = kernel.status()["spare"]
        return spare["state"] == "starting" and "scipy" in spare["modules"] and spare["pid"]

    spare = psutil.Process(until(starting, pause=1.5))
    request = kernel.submit("input()")
    kernel.client.get_stdin_msg(timeout=60)
    until(lambda: spare.status() == psutil.STATUS_STOPPED)
    gate.unlink()
    kernel.client.input("")
    kernel.collect(request)
    assert ready_spare(kernel, "scipy") == spare.pid


@pytest.mark.parametrize(
    "change",
    [
        "import sys; sys.path.append('/elsewhere')\n%device restart",
        "pathlib.Path('packages/new.py').touch()\n%device restart",
        "pathlib.Path('packages/scipy/__init__.py').write_text('edited = 1')\n%device restart",
        "%device restart --env OPENBLAS_NUM_THREADS=1",
        "%device restart --fresh",
    ],
)
def test_a_spare_that_differs_from_a_cold_start_is_not_used(start_kernel, tmp_path, change):
    (tmp_path / "packages/scipy").mkdir(parents=True)
    (tmp_path / "packages/scipy/__init__.py").touch()
    env = {"DEVWIDGET_SPARE": "", "PYTHONPATH": tmp_path / "packages"}
    # Without frameworks to check, each new environment is quick.
    kernel = start_kernel("%load_ext devwidget\n%device cpu\nimport pathlib, scipy", env=env)
    spare = ready_spare(kernel, "scipy")
    kernel.run(change)
    assert kernel.status()["worker_pid"] != spare


def test_the_spare_can_be_turned_off_and_retires_when_idle(kernel):
    spare = ready_spare(kernel)
    kernel.run("%env DEVWIDGET_SPARE_IDLE=2")
    until(lambda: not is_running(spare))
    assert "retired" in kernel.status()["spare"]["reason"]
    kernel.run("%env DEVWIDGET_SPARE_IDLE=")
    spare = ready_spare(kernel)
    kernel.run("%env DEVWIDGET_SPARE=off")
    until(lambda: not is_running(spare))
    assert kernel.status()["spare"] == {"state": "none", "reason": "turned off"}


def test_there_is_no_spare_when_memory_is_short(monkeypatch):
    from devwidget.host.processes import spare

    monkeypatch.setattr(spare, "host_memory", lambda: (1 << 30, 1 << 34))
    pool = spare.SparePool(None)
    pool.idle({}, {})
    until(lambda: pool.describe()["reason"] == "memory is short")
    pool.close()


@pytest.mark.parametrize(
    "setting", [row for row in SETTINGS.values() if row.in_environment], ids=lambda row: row.name
)
def test_only_settings_that_are_read_after_the_imports_allow_a_warm_start(setting):
    from types import SimpleNamespace

    from devwidget.core import cache
    from devwidget.host.processes.spare import SparePool

    spare = SimpleNamespace(
        worker=SimpleNamespace(launch=SimpleNamespace(env={}), alive=True),
        installation=cache.installation({}),
    )
    reread = setting.name in ("JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES")
    never_passed_on = setting.name in ("JAX_PLATFORM_NAME", "JAX_DEFAULT_DEVICE")
    if SparePool._fits(spare, {setting.name: "1"}):
        assert (
            reread
            or never_passed_on
            or all(one.endswith(":start") and one != "process:start" for one in setting.deadlines)
        )
    else:
        assert not setting.warm


@needs("jax", "torch_xla")
@pytest.mark.slow
def test_a_warm_worker_equals_a_cold_one(kernel):
    names = [row.name for row in SETTINGS.values() if row.in_environment]
    facts = (
        f"[{{name: os.environ.get(name) for name in {names}}}, {{k: str(v) for k, v in jax.config.values.items()}}, "
        "status().frozen, len(jax.devices()), torch_xla.real_devices(), torch.get_num_threads(), torch.initial_seed()]"
    )
    kernel.run("import os, jax, torch, torch_xla; from devwidget import status")
    spare = ready_spare(kernel, "torch_xla")
    kernel.run("%device xla --count 2 --env JAX_NUM_CPU_DEVICES=3")
    assert kernel.status()["worker_pid"] == spare
    warm = kernel.value(facts)
    kernel.run("%env DEVWIDGET_SPARE=off\n%device restart")
    assert kernel.value(facts) == warm
    assert warm[2:5] == [False, 3, ["CPU:0", "CPU:1"]]
