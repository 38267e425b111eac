"""The warm spare."""

import functools
import os
import time

import psutil
import pytest
from devwidget.host.spares.spare_worker import can_take_late
from kernels import LabComm, install, is_running, needs, until
from machines import Faults, machine_for_jax_alone, starts_on

from devwidget.selection.settings import SETTINGS


@pytest.fixture
def kernel(start_kernel):
    return start_kernel("%load_ext devwidget\n%device cpu", env={"DEVWIDGET_SPARE": ""})


@pytest.fixture
def packages(tmp_path):
    (tmp_path / "site-packages").mkdir()
    return tmp_path / "site-packages"


def ready_spare(kernel, *modules):
    def ready():
        spare = kernel.status()["spare"]
        return spare and spare["state"] == "ready" and set(modules) <= set(spare["modules"]) and spare["pid"]

    return until(ready, pause=1.5)


def same_warm_and_cold(kernel, switch, facts):
    spares = kernel.status()["spare"]["pids"]
    kernel.run(switch)
    assert kernel.status()["worker_pid"] in spares
    warm = kernel.value(facts)
    kernel.run("%env DEVWIDGET_SPARE=off\n%device restart")
    assert kernel.value(facts) == warm
    return warm


def test_the_spare_becomes_the_worker_at_its_usual_priority(kernel):
    kernel.run("import numpy, os")
    spare = ready_spare(kernel, "numpy")
    assert "Spare worker: ready (numpy)" in kernel.run("%device status").text
    if hasattr(os, "SCHED_BATCH"):
        assert os.sched_getscheduler(spare) == os.SCHED_BATCH
    kernel.run("%device restart")
    assert kernel.status()["worker_pid"] == spare
    assert psutil.Process(spare).nice() == psutil.Process(kernel.pid).nice()


def test_a_starting_spare_waits_while_a_cell_runs(start_frameworkless, tmp_path, packages):
    gate, reached = tmp_path / "closed", tmp_path / "reached"
    install(packages, {"scipy/__init__.py": ""})
    (packages / "scipy/__init__.py").write_text(
        f"import os, time\nwhile os.path.exists({str(gate)!r}): open({str(reached)!r}, 'w').close(), time.sleep(0.05)"
    )
    kernel = start_frameworkless(
        f"%load_ext devwidget\n%device cpu\nimport scipy\nopen({str(gate)!r}, 'w').close()",
        env={"DEVWIDGET_SPARE": "", "PYTHONPATH": packages},
    )

    def starting():
        spare = kernel.status()["spare"]
        return spare["state"] == "starting" and "scipy" in spare["modules"] and spare["pid"]

    spare = psutil.Process(until(starting, pause=1.5))
    until(reached.exists)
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
        "import sys\nsys.path.append('/elsewhere')\n%device restart",
        "pathlib.Path('site-packages/new.py').touch()\n%device restart",
        "pathlib.Path('site-packages/scipy/__init__.py').write_text('edited = 1')\n%device restart",
        "%device restart --env OPENBLAS_NUM_THREADS=1",
        "%device restart --fresh",
        "%cd site-packages\n%device restart",
    ],
    ids=["search path", "new package", "edited package", "setting", "fresh", "working folder"],
)
def test_a_spare_that_differs_from_a_cold_start_is_not_used(start_frameworkless, packages, change):
    install(packages, {"scipy/__init__.py": ""})
    env = {"DEVWIDGET_SPARE": "", "PYTHONPATH": packages}
    kernel = start_frameworkless("%load_ext devwidget\n%device cpu\nimport pathlib, scipy", env=env)
    ready_spare(kernel, "scipy")
    spares = kernel.status()["spare"]["pids"]
    kernel.run(change)
    assert kernel.status()["worker_pid"] not in spares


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


def test_the_spares_keep_to_their_share_of_the_memory(start_frameworkless, packages):
    install(packages, {"big.py": "data = b'x' * (400 << 20)"})
    kernel = start_frameworkless(
        "%load_ext devwidget\nimport devwidget.host.spares.pool as pool, big\npool._NEEDS_FREE_BYTES = 1 << 30",
        "pool.host_memory = lambda: (3 << 30, 1 << 34)",
        env={"DEVWIDGET_SPARE": "", "PYTHONPATH": packages},
    )
    ready_spare(kernel, "big")
    assert len(kernel.status()["spare"]["pids"]) == 2
    kernel.run("pool.host_memory = lambda: (1 << 30, 1 << 34)")
    until(lambda: len(kernel.status()["spare"]["pids"]) == 1, pause=1.5)
    kernel.run("pool.host_memory = lambda: ((1 << 30) - 1, 1 << 34)")
    until(lambda: kernel.status()["spare"] == {"state": "none", "reason": "memory is short"}, pause=1.5)

    kernel.run("pool.host_memory = lambda: (8 << 30, 1 << 34)")
    spare = ready_spare(kernel, "big")
    kernel.run(
        "import psutil, devwidget.carry.snapshot.spool as spool\n"
        f"spool.host_memory = lambda: (0 if psutil.pid_exists({spare}) else 8 << 30, 1 << 34)"
    )
    assert "Now on cpu" in kernel.run("%device cpu").text  # for which they have made room


def test_nothing_starts_until_the_user_shows_an_interest(start_kernel, tmp_path):
    faults = Faults(tmp_path)
    kernel = start_kernel(env={**faults.env, "DEVWIDGET_SPARE": "", "NEVER_CHECKED": tmp_path})
    kernel.run("__import__('devwidget')._watch(get_ipython())", silent=True)
    comm = LabComm(kernel)
    comm.send(action="refresh")
    kernel.run("import numpy")
    time.sleep(2)
    assert kernel.descendants() == []
    comm.send(action="expect", spec="interpreter")
    until(kernel.descendants)
    ready_spare(kernel, "numpy")
    spares = kernel.status()["spare"]["pids"]
    faults.arm("probe", "kill")
    kernel.run("%device interpreter")
    assert kernel.status()["worker_pid"] in spares
    assert not faults.reached()


LIBRARIES = {
    "lazy/__init__.py": "def __getattr__(name):\n    if name != 'Model': raise AttributeError(name)\n    from .models import Model\n    return Model",
    "lazy/models.py": "import time\nimported_at = time.time()\nclass Model: pass",
    "counting.py": "import os\ncount = os.environ.get('JAX_NUM_CPU_DEVICES')",
    "scanning.py": "import os\nown = {name: value for name, value in os.environ.items() if name.startswith('SCAN_')}",
    "plugging.py": "try: import mine\nexcept BaseException: pass",
    "starting.py": "import jax\njax.devices()\nopen('started', 'a').write('x')",
    "after.py": "import sys\ncame_second = 'plugging' in sys.modules",
}


@pytest.fixture
def start_with_libraries(start_kernel, packages):
    install(packages, LIBRARIES)
    env = {"DEVWIDGET_SPARE": "", "PYTHONPATH": packages}
    return functools.partial(start_kernel, "%load_ext devwidget\nimport os, sys, time", env=env)


@pytest.fixture
def with_libraries(start_with_libraries, frameworkless_python):
    return start_with_libraries(python=frameworkless_python)


def test_a_spare_imports_the_notebooks_libraries_and_the_modules_of_its_objects(with_libraries):
    kernel = with_libraries
    kernel.run("import lazy, scanning\nmodels = {'best': [lazy.Model()]}")
    spare = ready_spare(kernel, "lazy.models", "scanning")
    kernel.run("began = time.time()\ndel models\n%device cpu")
    assert kernel.value("[os.getpid(), sys.modules['lazy.models'].imported_at < began]") == [spare, True]


@needs("jax")
def test_a_cell_on_another_device_takes_a_spare_each_way(start_with_libraries):
    kernel = start_with_libraries()
    kernel.run("import scanning\n%device cpu")
    ready_spare(kernel, "scanning")
    spares = kernel.status()["spare"]["pids"]
    there = int(kernel.run("%%device cpu --count 2\nprint(os.getpid())").stdout)
    assert {there, kernel.value("os.getpid()")} == set(spares)


@needs("jax")
def test_a_library_that_reads_a_setting_at_import_sees_that_of_its_own_worker(start_with_libraries):
    kernel = start_with_libraries()
    kernel.run("import counting\n%device cpu")
    ready_spare(kernel, "counting")
    assert kernel.run("%%device cpu --count 3\nprint(counting.count)").stdout == "3\n"
    assert kernel.value("counting.count") is None


def test_a_library_that_runs_the_users_module_is_not_imported_ahead(with_libraries, tmp_path):
    kernel = with_libraries
    (tmp_path / "mine.py").write_text("open('ran', 'a').write('x')")
    kernel.run("%device cpu\nimport counting, plugging, after")
    until(lambda: (kernel.status()["spare"] or {}).get("left_out"), pause=1.5)
    spare = ready_spare(kernel, "counting")
    assert "Not imported ahead: plugging, which runs your module mine" in kernel.run("%device status").text
    assert (tmp_path / "ran").read_text() == "x"
    kernel.run("%device restart")
    assert kernel.value("[os.getpid(), after.came_second]") == [spare, True]


@needs("jax")
def test_an_import_that_would_take_a_card_is_stopped_before_it_does(start_kernel, packages):
    install(packages, {"starting.py": LIBRARIES["starting.py"]})
    env = machine_for_jax_alone(packages.parent)
    env |= {"DEVWIDGET_SPARE": "", "PYTHONPATH": f"{env['PYTHONPATH']}:{packages}"}
    kernel = start_kernel("%load_ext devwidget\n%device cuda\nimport jax, starting", env=env)
    starts = starts_on(packages.parent)
    until(lambda: kernel.status()["spare"].get("left_out") == {"starting": "starts a runtime"}, pause=1.5)
    ready_spare(kernel, "jax")
    assert starts_on(packages.parent) == starts
    assert (packages.parent / "started").read_text() == "x"


@pytest.mark.parametrize(
    "setting", [row for row in SETTINGS.values() if row.in_environment], ids=lambda row: row.name
)
def test_only_settings_that_are_read_after_the_imports_allow_a_warm_start(setting):
    reread = setting.name in ("JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES")
    never_passed_on = setting.name in ("JAX_PLATFORM_NAME", "JAX_DEFAULT_DEVICE")
    if can_take_late({setting.name: "1"}):
        assert (
            reread
            or never_passed_on
            or all(
                deadline.endswith(":start") and deadline != "process:start" for deadline in setting.deadlines
            )
        )
    else:
        assert not setting.warm


@needs("jax", "torch_xla")
def test_a_warm_worker_equals_a_cold_one(kernel):
    names = [row.name for row in SETTINGS.values() if row.in_environment]
    facts = (
        f"[{{name: os.environ.get(name) for name in {names}}}, {{k: str(v) for k, v in jax.config.values.items()}}, "
        "status().frozen, len(jax.devices()), torch_xla.real_devices(), torch.get_num_threads(), torch.initial_seed()]"
    )
    kernel.run("import os, jax, torch, torch_xla\nfrom devwidget import status")
    ready_spare(kernel, "torch_xla")
    warm = same_warm_and_cold(kernel, "%device xla --count 2 --env JAX_NUM_CPU_DEVICES=3", facts)
    assert warm[2:5] == [False, 3, ["CPU:0", "CPU:1"]]


@needs("transformers", "torch_xla")
def test_a_first_switch_to_xla_finds_transformers_as_a_cold_start_would(start_kernel):
    kernel = start_kernel(
        "%load_ext devwidget\n%env USE_TORCH_XLA=0\nimport os, sys, torch, transformers\nfrom transformers import BertModel",
        env={"DEVWIDGET_SPARE": ""},
    )
    facts = (
        "[transformers.utils.is_torch_xla_available(), dict(os.environ, DEVWIDGET_SPARE='', IPYKERNEL_CELL_NAME=''), "
        "sorted(name for name in sys.modules if name.startswith(('torch', 'transformers', 'accelerate')))]"
    )
    ready_spare(kernel, "transformers.models.bert.modeling_bert")
    assert same_warm_and_cold(kernel, "%device xla", facts)[0]


@needs("torch")
def test_the_way_back_outlasts_the_worker_whose_temporary_module_it_has_imported(kernel):
    kernel.run("import os, sys, torch.distributed.nn\nassert '_remote_module_non_scriptable' in sys.modules")
    ready_spare(kernel, "torch.distributed.nn")
    spares = kernel.status()["spare"]["pids"]
    kernel.run("%%device cpu --count 2\nthere = os.getpid()")
    assert set(kernel.value("[there, os.getpid()]")) <= set(spares)
