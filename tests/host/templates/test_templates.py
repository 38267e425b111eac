"""Which templates there are, and when one is used."""

import os
import signal
import sys
import time

import psutil
import pytest
from kernels import LabComm, is_running, needs, until
from waiting import origin, ready_template

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")
STAMPED = {"stamped.py": "import os\nimported_in = os.getpid()"}
CORE_IS_FREE = "import devwidget.core.platform.cores as cores\ncores.Load.has_free_core = lambda *_: {}"


def test_one_template_serves_switch_after_switch_and_every_kind_of_call(frameworkless_with):
    kernel = frameworkless_with(STAMPED, "import devwidget, stamped\nwhere = lambda: stamped.imported_in")
    kernel.run("%device cpu")
    template = origin(kernel)
    for line in ("%device restart", "%%device cpu\npass", "%device park", "%device off\n%device cpu"):
        kernel.run(line)
        assert int(kernel.run("print(where())").stdout) == template
    sides = "devwidget.compare(where, on=['cpu', 'cpu --env DEVWIDGET_OTHER=1']).sides"
    assert kernel.value(f"[side.result for side in {sides}]") == [template, template]
    for line in ("pass", "%device off"):
        kernel.run(f"{line}\nwith devwidget.Worker('cpu') as worker: found = worker.run(where)")
        assert kernel.value("[found, devwidget.run(where, on='cpu')]") == [template, template]
    assert kernel.status()["spare"]["pids"] == [template]


def test_a_call_that_no_template_fits_finds_one_the_next_time(frameworkless_with):
    kernel = frameworkless_with(STAMPED, "import devwidget, stamped\n%device cpu")
    call = "devwidget.run(lambda: [stamped.imported_in, os.getpid()], on='interpreter')"
    imported_in, worker = kernel.value(call)
    assert imported_in == worker
    until(lambda: len(kernel.status()["spare"]["pids"]) == 2, pause=1.3)
    kernel.run("%device restart")
    ready_template(kernel)
    assert kernel.value(call)[0] == kernel.status()["spare"]["pids"][1]


@pytest.mark.parametrize("line", ["pass", "%device cpu"])
def test_what_a_cells_fork_imports_is_not_followed(frameworkless_with, line):
    in_a_fork = (
        "from devwidget.worker.agent import current_agent\n"
        "if not (child := os.fork()):\n"
        "    import stamped\n"
        "    os._exit('stamped' in current_agent().follower.libraries)"
    )
    assert frameworkless_with(STAMPED, line, in_a_fork).value("os.waitpid(child, 0)[1]") == 0


def test_a_fork_has_the_usual_priority_and_its_crash_is_told_after_the_template_has_gone(frameworkless_with):
    kernel = frameworkless_with(STAMPED, "import stamped\n%device cpu")
    template, worker = ready_template(kernel, "stamped"), kernel.status()["worker_pid"]
    assert "Template for the next worker: ready (stamped)" in kernel.run("%device status").text

    def standing(pid):
        with open(f"/proc/{pid}/oom_score_adj") as score:
            return os.sched_getscheduler(pid), psutil.Process(pid).nice(), int(score.read())

    assert standing(worker) == standing(kernel.pid)
    assert standing(template)[2] == 1000
    os.kill(template, signal.SIGKILL)
    assert "was killed by SIGSEGV" in kernel.attempt("import ctypes\nctypes.string_at(0)").error


def test_the_template_imports_beside_the_cell_but_only_on_a_free_core(frameworkless_with, tmp_path):
    gated = "import os, time\nopen(f'began-{os.getpid()}', 'w').close()\nwhile not os.path.exists('open'): time.sleep(0.05)"
    kernel = frameworkless_with({"gated.py": gated})
    template = psutil.Process(ready_template(kernel))
    kernel.run(CORE_IS_FREE.format("not os.path.exists('crowded')"))
    request = kernel.submit("import gated")
    until((tmp_path / f"began-{template.pid}").exists)
    assert os.sched_getscheduler(template.pid) == os.SCHED_BATCH
    (tmp_path / "crowded").touch()
    until(lambda: template.status() == psutil.STATUS_STOPPED)
    (tmp_path / "open").touch()
    kernel.collect(request)
    kernel.run("%device cpu")
    assert origin(kernel) == template.pid


@pytest.mark.parametrize(
    "change",
    [
        "os.mkdir('other')\nopen('other/optional.py', 'w').close()\nsys.path.append('other')\n%device restart",
        "open('site-packages/new.py', 'w').close()\n%device restart",
        "open('site-packages/scipy/__init__.py', 'a').write('\\nedited = 1')\n%device restart",
        "%device restart --env OPENBLAS_NUM_THREADS=1",
        "%device restart --fresh",
        "%cd site-packages\n%device restart",
    ],
    ids=["search path", "new package", "edited package", "setting", "fresh", "working folder"],
)
def test_a_template_that_differs_from_a_cold_start_is_not_used(frameworkless_with, change):
    library = {
        "scipy/__init__.py": "import importlib.util\nhas_it = bool(importlib.util.find_spec('optional'))"
    }
    kernel = frameworkless_with(library, "import scipy\n%device cpu")
    template = origin(kernel)
    kernel.run(change)
    assert template
    assert origin(kernel) != template


def test_what_no_import_could_notice_keeps_the_template(frameworkless_with, packages):
    setting = {"setting.py": "import os\nos.environ.setdefault('SET_BY_IMPORT', '1')"}
    kernel = frameworkless_with(setting | STAMPED)
    template = ready_template(kernel)
    (packages / "weights.pt").touch()
    kernel.run("import setting, stamped\nos.mkdir('data')\nsys.path.insert(0, 'data')\n%device cpu")
    assert kernel.value("[stamped.imported_in, os.environ['SET_BY_IMPORT'], sys.path[0]]") == [
        template,
        "1",
        "data",
    ]


def test_a_variable_that_a_library_sets_for_itself_keeps_the_template_unless_an_import_has_read_it(
    frameworkless_with,
):
    library = (
        "import os\nmood = os.environ.get('MOOD')\n"
        "def work(): os.environ['BUSY'] = '1'\n"
        "def cheer(): os.environ['MOOD'] = 'good'\n"
        "def pass_on(name): os.environ[name] = '2'"
    )
    kernel = frameworkless_with({"working.py": library}, "import working\n%device cpu")
    origins = [origin(kernel)]
    for cell in ("working.work()", "pass", "working.pass_on('BUSY')", "working.cheer()"):
        kernel.run(f"{cell}\n%device restart")
        origins.append(origin(kernel))
    assert [origins.index(template) for template in origins] == [0, 0, 0, 3, 4]
    assert kernel.value("[os.environ['BUSY'], working.mood]") == ["2", "good"]


def test_a_stopped_template_is_woken_and_one_that_does_not_answer_is_replaced(frameworkless_with):
    hanging = "import signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: time.sleep(3600))"
    kernel = frameworkless_with({"hanging.py": hanging}, "import devwidget, hanging\n%device cpu")
    template = origin(kernel)
    os.kill(template, signal.SIGSTOP)
    kernel.run("%device restart")
    assert origin(kernel) == template
    os.kill(template, signal.SIGUSR1)
    assert kernel.value("devwidget.run(abs, -1, on='cpu')") == 1
    kernel.run("%device restart")
    assert origin(kernel) not in (None, template)
    assert not is_running(template)


def test_a_save_does_not_wait_for_a_paused_template_to_read(frameworkless_with, tmp_path):
    kernel = frameworkless_with(STAMPED, "log = open('log', 'w')")
    psutil.Process(ready_template(kernel)).suspend()
    kernel.run(CORE_IS_FREE.format(False))
    more_than_a_pipe_holds = "sys.path += [f'/absent/{number:0200}' for number in range(1000)]"
    kernel.run(f"{more_than_a_pipe_holds}\nimport stamped\ntime.sleep(1)\n%device save ours.devwidget")
    assert (tmp_path / "ours.devwidget").exists()


def test_the_template_can_be_turned_off_and_retires_when_idle(frameworkless_with):
    kernel = frameworkless_with({}, "%device cpu")
    template = origin(kernel)
    kernel.run("%env DEVWIDGET_SPARE_IDLE=2")
    until(lambda: not is_running(template))
    assert "retired" in kernel.status()["spare"]["reason"]
    kernel.run("%env DEVWIDGET_SPARE_IDLE=")
    template = ready_template(kernel)
    kernel.run("%env DEVWIDGET_SPARE=off")
    until(lambda: not is_running(template))
    assert kernel.status()["spare"] == {
        "state": "none",
        "reason": "turned off",
        "worker_from": origin(kernel),
    }


def test_the_limit_on_memory_holds_for_all_notebooks_and_the_last_used_one_wins(frameworkless_with, tmp_path):
    setup = (
        "import devwidget.host.templates.share as share, devwidget.host.templates.pool as pool\n"
        "share.NEEDS_FREE_BYTES, share.host_memory, pool._REVIEW_SECONDS = 0, lambda: (1200 << 20, 0), 0.2"
    )
    options = {"env": {"XDG_CACHE_HOME": tmp_path / "cache"}}
    first = frameworkless_with({"big.py": "data = b'x' * (200 << 20)"}, setup, "import big", **options)
    older = ready_template(first, "big")
    second = frameworkless_with({}, setup, "import big", **options)
    until(lambda: not is_running(older))
    newer = ready_template(second, "big")
    ready_template(first, "big")
    until(lambda: not is_running(newer))

    template = ready_template(first, "big")
    first.run(
        "import psutil, devwidget.carry.snapshot.spool as spool\n"
        f"spool.host_memory = lambda: (0 if psutil.pid_exists({template}) else 8 << 30, 1 << 34)"
    )
    assert "Now on cpu" in first.run("%device cpu").text  # for which it has made room


@needs("jax")
def test_nothing_starts_until_the_user_shows_an_interest(start_kernel, tmp_path):
    kernel = start_kernel(env={"DEVWIDGET_SPARE": "", "NEVER_CHECKED": tmp_path})
    kernel.run("__import__('devwidget')._watch(get_ipython())", silent=True)
    comm = LabComm(kernel)
    comm.send(action="refresh")
    kernel.run("import numpy")
    time.sleep(2)
    assert kernel.descendants() == []
    comm.send(action="expect", spec="interpreter")
    template = ready_template(kernel, "numpy")
    kernel.run("import devwidget.frameworks.probes as probes\nprobes.Probe.__init__ = None")
    kernel.run("%device interpreter")
    assert origin(kernel) == template
