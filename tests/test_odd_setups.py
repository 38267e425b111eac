"""Set-ups that are odd, but that people have."""

import os

import psutil
import pytest
from environments import FRAMEWORKS, python_without
from kernels import needs

from devwidget.carry.snapshot import spool
from devwidget.core.platform import files, memory

LOAD = "%load_ext devwidget\nkept = 1\n%device cpu"


def test_a_switch_works_in_awkward_folders(start_frameworkless, tmp_path):
    folder, temporary = tmp_path / "d\u00e9j\u00e0 vu", tmp_path / ("long " * 25)
    folder.mkdir()
    temporary.mkdir()
    (tmp_path / "file").touch()
    # Not even root can write below a file.
    env = {"TMPDIR": temporary, "XDG_CACHE_HOME": tmp_path / "file/cache", "DEVWIDGET_SPOOL": folder}
    kernel = start_frameworkless(LOAD, cwd=folder, env=env)
    assert kernel.value("[kept, __import__('os').getcwd()]") == [1, str(folder)]
    folder.rmdir()
    kernel.run("%env DEVWIDGET_SPOOL=\n%device restart")
    assert kernel.value("kept") == 1


@needs("jax")
def test_a_file_named_like_a_module_or_a_framework_stays_the_users(start_kernel, tmp_path):
    kernel = start_kernel()
    (tmp_path / "random.py").write_text("raise SystemExit('the wrong random')")
    (tmp_path / "jax.py").write_text("mine = True")
    kernel.run(f"import sys\nsys.path.insert(0, '')\nimport jax\n{LOAD}")
    assert kernel.value("jax.mine")
    assert kernel.status()["frameworks"]["jax"]["state"] == "unloaded"


def test_it_works_with_no_framework_installed(start_kernel, tmp_path):
    python = python_without(tmp_path / "bare", *FRAMEWORKS, "numpy")
    kernel = start_kernel(LOAD, "%device doctor\n%device list\n%device where", python=python)
    assert {framework["state"] for framework in kernel.status()["frameworks"].values()} == {"absent"}
    assert "torch_xla is not installed" in kernel.attempt("%device xla").error
    assert "JAX, which is not installed" in kernel.attempt("%device cpu --count 2").error


def test_a_framework_that_fails_at_import_is_shown_as_failed(start_kernel, tmp_path):
    (tmp_path / "broken/jax/_src").mkdir(parents=True)
    (tmp_path / "broken/jax/__init__.py").write_text("raise ImportError('undefined symbol')")
    kernel = start_kernel("%load_ext devwidget", env={"PYTHONPATH": tmp_path / "broken"})
    assert "jax cannot use it: ImportError: undefined symbol" in kernel.run("%device cpu").text
    kernel.attempt("import jax")
    assert kernel.status()["frameworks"]["jax"] == {
        "state": "failed",
        "note": "its import failed: ImportError: undefined symbol",
    }


@pytest.mark.parametrize("start", ["%load_ext devwidget", LOAD], ids=["host", "worker"])
def test_loading_twice_reloading_and_resetting_do_no_harm(start_kernel, start):
    kernel = start_kernel(
        start, "import numpy\n%load_ext devwidget\n%reload_ext devwidget\n%load_ext autoreload\n%autoreload 2"
    )
    assert kernel.run("%env OPENBLAS_NUM_THREADS=7").notices == [["late", "OPENBLAS_NUM_THREADS"]]
    kernel.run("%reset -f")
    assert "Carried 1 variable " in kernel.run("again = 2\n%reload_ext devwidget\n%device interpreter").text


def test_a_configuration_may_load_devwidget_everywhere(start_kernel, tmp_path):
    (tmp_path / "profile_default").mkdir()
    (tmp_path / "profile_default/ipython_config.py").write_text(
        "c.InteractiveShellApp.extensions = ['devwidget']"
    )
    kernel = start_kernel("kept = 1\n%device cpu\n%device interpreter", env={"IPYTHONDIR": tmp_path})
    assert kernel.value("[kept, __import__('os').getpid()]") == [1, kernel.status()["worker_pid"]]


@needs("jax")
def test_a_missing_private_api_is_said_not_guessed(host):
    host.run("import jax\ndel jax._src.xla_bridge._backends")
    assert "cannot tell whether" in host.status()["frameworks"]["jax"]["note"]
    host.run("del type(get_ipython().kernel).__mro__[1]._abort_queues")
    assert "lacks _abort_queues" in host.attempt("%device cpu").error


def test_a_switch_works_without_linuxs_own_calls(start_frameworkless, tmp_path):
    """As on macOS."""
    removal = "import os, resource\nfor name in ('memfd_create', 'splice', 'SCHED_BATCH'): vars(os).pop(name, None)\nvars(resource).pop('RLIMIT_NICE', None)"
    (tmp_path / "sitecustomize.py").write_text(removal)
    kernel = start_frameworkless(
        LOAD, "%device restart", env={"PYTHONPATH": tmp_path, "DEVWIDGET_SPARE": "on"}
    )
    kernel.run("import os, time\nos.write(1, b'nat' + b'ive')")
    kernel.wait_for_text("native", since=0)
    assert kernel.value("kept") == 1


def test_without_proc_the_spool_is_a_private_file(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "PROC", tmp_path)
    on_disk = spool.Spool({})
    assert on_disk.places.in_memory is None
    assert os.stat(on_disk.path).st_mode & 0o777 == 0o600
    on_disk.close()
    assert not os.path.exists(os.path.dirname(on_disk.path))


def test_a_containers_memory_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    for name, text in {"max": "1000", "current": "700", "stat": "inactive_file 100"}.items():
        (tmp_path / f"memory.{name}").write_text(text)
    assert memory.host_memory() == (400, 1000)
    (tmp_path / "memory.max").write_text("max")
    assert memory.host_memory()[1] == psutil.virtual_memory().total
