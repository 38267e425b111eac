"""The %device command: switching, status and bad input."""

import json
import re
import subprocess
import sys

import pexpect
import pytest
from kernels import clean_env, is_running, needs, until

import devwidget

no_gpu = pytest.mark.skipif(devwidget.is_available("cuda"), reason="this machine has a usable card")


def shown(result):
    return [display["data"]["text/plain"] for display in result.displays]


def test_loading_starts_no_worker_and_imports_nothing_heavy(host):
    status = host.status()
    assert (status["device"], status["worker_pid"], status["frozen"], status["pending"]) == (
        None,
        None,
        False,
        {},
    )
    host.run("%device\n%device status\n%device list\n%device where\nimport devwidget\ndevwidget.status()")
    assert (
        host.value("[name for name in ('jax', 'torch', 'torch_xla') if name in __import__('sys').modules]")
        == []
    )


def test_a_switch_shows_its_steps_and_replaces_the_worker(emptied_worker):
    old = emptied_worker.status()["worker_pid"]
    result = emptied_worker.run("%device interpreter")
    new = emptied_worker.status()["worker_pid"]
    assert any(
        "starting the worker" in update["data"]["text/plain"] for update in result.of("update_display_data")
    )
    assert result.text.startswith(f"Now on interpreter (worker {new}, ")
    assert "\n" not in result.text
    until(lambda: not is_running(old))


def test_the_same_device_again_does_nothing(emptied_worker):
    pid = emptied_worker.status()["worker_pid"]
    for spelling in ("cpu", " 'CPU' # again", "cpu:0", "{'cp' + 'u'}", "$name"):
        assert (
            emptied_worker.run(f"name = 'cpu'\n%device {spelling}\n1").text
            == "Already on cpu; nothing to do.\n1"
        )
    assert emptied_worker.status()["worker_pid"] == pid


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        pytest.param("%device cuda", "Usable here: cpu", marks=no_gpu),
        pytest.param("%device gpu", "Cannot switch to gpu: no NVIDIA driver", marks=no_gpu),
        ("%device cdua", "Did you mean cuda?"),
        ("%device cuda1", "Did you mean cuda:1?"),
        ("%device stauts", "Did you mean status?"),
        ("%device cuda:one", "not a card's index or UUID"),
        ("%device cuda:-1", "Count from 0"),
        ("%device cpu:3", "cpu --count N"),
        ("%device tpu", "no TPU chips"),
        ("%device rocm", "no rocm build of torch"),
        ("%device cpu --count 100000", "from 1 to 256"),
        ("%device cpu --count 0", "from 1 to 256"),
        ("%device cpu --count", "needs a value"),
        ("%device cpu --cuont 2", "Did you mean --count?"),
        ("%device interpreter --count 2", "goes with cpu or xla:cpu"),
        ("%device cpu --env FOO", "FOO=VALUE"),
        ("%device cpu --env PJRT_DEVICE=CUDA", "the spec decides it"),
        ("%device cpu xla", "Expected one device"),
        ("%device $undefined", "Is that variable defined?"),
        ("%device 'cpu", "Check its quotes"),
        ("%device restart --drop kpet", "Did you mean kept?"),
        ("%device guard eror", "%device guard error"),
        ("%device status now", "does not take 'now'"),
        ("for _ in range(1):\n    %device interpreter", "devwidget.run"),
        ("if True:\n    %device interpreter\n    more = 1", "devwidget.run"),
        ("def move():\n    %device interpreter\nmove()", "devwidget.run"),
        ("%time %device interpreter", "devwidget.run"),
    ],
)
def test_bad_input_is_a_short_error_and_changes_nothing(emptied_worker, line, expected):
    emptied_worker.run("kept = 1\nafter = False")
    pid = emptied_worker.status()["worker_pid"]
    result = emptied_worker.attempt(f"{line}\nafter = True")
    assert expected in result.error
    assert ".py" not in result.text
    assert len(result.of("error")) == 1
    assert emptied_worker.status()["worker_pid"] == pid
    assert emptied_worker.value("[kept, after]") == [1, False]


def test_a_failed_switch_aborts_the_queued_cells(host):
    failing, queued = host.submit("import time\ntime.sleep(0.5)\n%device tpu"), host.submit("ran = True")
    assert "Still in the host kernel" in host.collect(failing).error
    assert host.collect(queued).reply["status"] == "aborted"


@needs("jax")
def test_the_status_follows_jax_to_the_line_that_froze_its_count(host):
    host.run("%device cpu --count 4")
    assert host.status()["frameworks"]["jax"] == {"state": "unloaded"}
    host.run("import jax")
    assert host.status()["frameworks"]["jax"] == {"state": "imported"}
    cell = host.run("\n\nx = 1\nfor _ in range(2):\n    y = 2\n    jax.numpy.ones(2)").reply[
        "execution_count"
    ]
    status = host.status()
    assert status["frozen"]
    assert status["count"] == 4
    assert status["frameworks"]["jax"]["devices"] == ["cpu:0", "cpu:1", "cpu:2", "cpu:3"]
    assert status["frameworks"]["jax"]["frozen_by"] == {"cell": cell, "line": 6}
    assert f"cell {cell}, line 6 (jax.numpy.ones(2))" in host.run("%device status").text
    assert host.value("__import__('devwidget').status().to_dict()") == status


def test_env_lasts_until_it_is_unset(start_frameworkless):
    worker = start_frameworkless("%load_ext devwidget\n%device cpu")
    read = "[__import__('os').environ.get(name) for name in ('COLOUR', 'SHAPE', 'PAGER')]"
    worker.run("import os\nos.environ['SHAPE'] = 'round'\n%device cpu --env 'COLOUR=dark red'")
    worker.run("%device cpu --fresh")
    assert worker.value(read)[:2] == ["dark red", "round"]
    worker.run("import os\ndel os.environ['SHAPE']\n%device cpu --env COLOUR=")
    assert worker.value(read)[:2] == [None, None]


def test_a_cell_visits_a_device_and_comes_back_after_an_error(emptied_worker):
    result = emptied_worker.attempt(
        "%%device interpreter\nimport devwidget\nseen = devwidget.status().device\n1 / 0"
    )
    assert result.reply["ename"] == "ZeroDivisionError"
    assert (emptied_worker.value("seen"), emptied_worker.status()["device"]) == ("interpreter", "cpu")
    (line,) = shown(result)
    assert re.fullmatch(r"Ran on interpreter, and back on cpu\. The switches took [\d.]+ s\.", line)


def test_a_visit_to_where_the_notebook_is_says_so_once(emptied_worker):
    assert shown(emptied_worker.run("%%device cpu\npass")) == ["Ran on cpu, where the notebook already was."]


def test_a_cell_visits_a_device_from_the_host(host):
    line, value = shown(host.run("%%device cpu\nimport os\nthere = os.getpid()\n42"))
    assert line.startswith("Ran on cpu, and back in the host kernel. ")
    assert value == "42"
    assert len(shown(host.run("%%device off\npass"))) == 1
    assert host.value("there") != host.pid == host.value("os.getpid()")
    assert host.status()["device"] is None


@needs("torch_xla")
def test_a_late_request_to_torch_xla_gets_a_notice_and_changes_no_status(host):
    host.run("%device xla --default-device --count 2")
    host.run("import torch, torch_xla")
    assert host.status()["frameworks"]["torch_xla"] == {"state": "imported"}
    cell = host.run("for size in (1, 2):\n    half = size / 2\n    x = torch.ones(size)").reply[
        "execution_count"
    ]
    assert host.value("str(x.device)") == "xla:0"
    late = host.run("%env PJRT_DEVICE=CUDA")
    assert late.displays[0]["metadata"]["devwidget"] == {
        "kind": "late",
        "setting": "PJRT_DEVICE",
        "frozen_by": {"cell": cell, "line": 3},
    }
    assert "torch_xla started on CPU" in late.text
    assert "%device cuda" in late.text
    assert host.value("torch_xla.runtime.device_type()") == "CUDA"
    status = host.status()
    assert (status["device"], status["pending"]) == ("xla:cpu", {"PJRT_DEVICE": "CUDA"})
    assert status["frameworks"]["torch_xla"]["devices"] == ["CPU:0", "CPU:1"]


@needs("jax")
def test_terminal_ipython_has_status_and_banner_but_no_switch(tmp_path, launches):
    command = ["-m", "IPython", "--simple-prompt", "--no-banner", "--colors=nocolor", "--ext=devwidget"]
    terminal = pexpect.spawn(
        sys.executable, command, cwd=tmp_path, env=clean_env(), encoding="utf-8", timeout=120
    )
    seen = []
    for line in ("import jax", "%env JAX_ENABLE_X64=1", "%device", "%device cpu", "pass"):
        terminal.expect(r"In \[\d+\]:")
        seen.append(terminal.before)
        terminal.sendline(line)
    terminal.close(force=True)
    assert "JAX_ENABLE_X64=1 has no effect: jax was imported in cell 1" in seen[2]
    assert "imported, not frozen" in seen[3]
    assert "needs a Jupyter kernel" in seen[4]


@needs("papermill")
def test_papermill_parameters_reach_the_worker_and_a_visit_leaves_one_line(tmp_path, launches):
    import nbformat

    texts = ("rate = 1", "%device cpu", "print(rate * 2)", "%%device interpreter\npass")
    cells = [nbformat.v4.new_code_cell(text) for text in texts]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "in.ipynb")
    command = [
        sys.executable,
        "-m",
        "papermill",
        "in.ipynb",
        "out.ipynb",
        "-k",
        "devwidget",
        "-l",
        "python",
        "-p",
        "rate",
        "21",
    ]
    subprocess.run(command, cwd=tmp_path, env=clean_env(), check=True, capture_output=True)
    outputs = [cell["outputs"] for cell in json.loads((tmp_path / "out.ipynb").read_text())["cells"]]
    assert outputs[2][0]["data"]["text/plain"][0].startswith("Now on cpu")
    assert "".join(text for output in outputs[3] for text in output["text"]) == "42\n"
    (visit,) = outputs[4]
    assert visit["data"]["text/plain"][0].startswith("Ran on interpreter, and back on cpu. ")
