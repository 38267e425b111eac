"""Outside notebooks: `devwidget.init` and the command line."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from kernels import clean_env, needs

pytestmark = pytest.mark.usefixtures("launches")
COMMAND = str(Path(sys.executable).with_name("devwidget"))


def script(code):
    return subprocess.run([sys.executable, "-c", code], env=clean_env(), capture_output=True, text=True)


@needs("jax")
def test_init_sets_up_and_guards_this_process():
    done = script("""
import os, devwidget, jax
devwidget.init("cpu", count=3)
print(jax.device_count(), devwidget.init("cpu --count 3").device)
os.environ["JAX_ENABLE_X64"] = "1"
devwidget.init("cpu", count=2)
""")
    assert done.stdout == "3 cpu\n"
    assert "<string>:5: DeviceWarning: JAX_ENABLE_X64=1 has no effect" in done.stderr
    assert "FrozenError: It is too late for cpu --count 2" in done.stderr


@needs("jax")
def test_init_refuses_a_setting_that_the_import_has_read():
    assert "jax was imported" in script("import devwidget, jax\ndevwidget.init('interpreter')").stderr


def test_the_list_comes_as_json():
    listed = json.loads(subprocess.check_output([COMMAND, "list", "--json"], env=clean_env()))
    assert listed[0]["spec"] == "cpu"
    assert listed[0]["memory_total"] > listed[0]["memory_free"] > 0
    assert all(device["usable"] != bool(device["reason"]) for device in listed)


def run(*words):
    return subprocess.run([COMMAND, "run", *words], env=clean_env(), capture_output=True, text=True)


def test_run_passes_on_the_environment_and_the_exit_status():
    done = run("cpu", "--env", "A=b c", "--", "sh", "-c", 'echo "$JAX_PLATFORMS $A"; exit 7')
    assert (done.stdout, done.returncode) == ("cpu b c\n", 7)
    assert run("cpu", "--", "no-such-program").returncode == 127
    refused = run("tpu", "--", "echo", "ran")
    assert (refused.stdout, refused.returncode) == ("", 2)
    assert "no TPU chips" in refused.stderr
    assert "usage: devwidget run" in run("cpu", "echo").stderr


def test_run_passes_on_signals():
    command = [COMMAND, "run", "cpu", "--", "sh", "-c", "echo started; exec sleep 600"]
    with subprocess.Popen(command, env=clean_env(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
