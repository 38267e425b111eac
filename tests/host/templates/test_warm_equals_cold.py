"""A worker from a template is the same as one that starts cold."""

import sys

import pytest
from kernels import needs, until
from machines import machine_for_jax_alone, starts_on
from waiting import origin, ready_template

from devwidget.selection.settings import SETTINGS
from devwidget.worker.template.messages import can_take_late

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")
LOOKING_AROUND = """
import logging, os, sys, tempfile
from IPython import get_ipython
shell = get_ipython()
seen = [type(shell).__name__, "IPKernelApp" in shell.config, hasattr(shell, "kernel"), os.environ["MPLBACKEND"]]
seen += [type(sys.stdout).__name__, sys.stderr.isatty(), sys.stdout.encoding]
log = logging.getLogger("looking")
log.addHandler(logging.StreamHandler())
write = sys.stdout.write
shell.register_magic_function(lambda line: print("magic", line), magic_name="looking")
scratch = tempfile.TemporaryDirectory()
"""
GENERATORS = """
import multiprocessing, random, numpy
unseeded = random.Random(), numpy.random.default_rng(), numpy.random.RandomState()
seeded = random.Random(1), numpy.random.default_rng(2**100), numpy.random.RandomState(1)
"""


def same_warm_and_cold(kernel, switch, facts):
    templates = kernel.status()["spare"]["pids"]
    kernel.run(switch)
    assert origin(kernel) in templates
    warm = kernel.value(facts)
    kernel.run("%env DEVWIDGET_SPARE=off\n%device restart")
    assert origin(kernel) is None
    assert kernel.value(facts) == warm
    return warm


def test_a_library_finds_the_notebooks_shell_and_streams_at_its_import(frameworkless_with):
    kernel = frameworkless_with(
        {"looking.py": LOOKING_AROUND}, "import looking\n%device cpu", "%device restart"
    )
    shown = kernel.run("looking.write('out\\n')\n%looking too\nlooking.log.warning('err')")
    assert shown.stdout == "out\nmagic too\n"
    assert "err" in shown.text
    facts = (
        "[looking.seen, looking.shell is get_ipython(), os.path.isdir(looking.scratch.name), In[1], "
        "get_ipython().history_manager.enabled, looking.__file__ in getattr(looking.shell.kernel, '_kernel_modules', ())]"
    )
    warm = same_warm_and_cold(kernel, "%device restart", facts)
    assert warm[0][:3] + warm[1:3] == ["ZMQInteractiveShell", True, True, True, True]


@needs("torch")
def test_each_fork_draws_its_own_numbers_unless_a_library_has_seeded_them(start_with):
    kernel = start_with({"generators.py": GENERATORS}, "import devwidget, generators, random, numpy, torch")
    template = ready_template(kernel, "generators", "torch")
    kernel.run(
        "def draw():\n"
        "    from devwidget.worker.template.heritage import HERITAGE\n"
        "    unseeded = [source.random() for source in (*generators.unseeded, random, numpy.random)]\n"
        "    unseeded.append(generators.multiprocessing.current_process().authkey.hex())\n"
        "    seeded = [source.random() for source in generators.seeded]\n"
        "    return HERITAGE.template_pid, [*unseeded, torch.rand(1).item()], seeded"
    )
    first, second = kernel.value("[devwidget.run(draw, on='cpu') for _ in range(2)]")
    assert first[0] == second[0] == template
    assert set(first[1]).isdisjoint(second[1])
    assert first[2] == second[2] == kernel.value("draw()[2]")


@needs("torch")
@pytest.mark.parametrize("threads", [1, 3])
def test_a_fork_has_torchs_thread_pool_whoever_has_set_its_size(start_with, threads):
    kernel = start_with(
        {"frugal.py": "import torch\ntorch.set_num_threads(1)"},
        f"import threading, torch, frugal\ntorch.set_num_threads({threads})",
    )
    template = ready_template(kernel, "frugal")
    kernel.run(
        "def sizes_in_threads():\n"
        "    from concurrent.futures import ThreadPoolExecutor\n"
        "    start = threading.Barrier(8)\n"
        "    def size(_): return start.wait(), torch.ones(9).sum(), torch.get_num_threads()\n"
        "    return sorted({found[-1] for found in ThreadPoolExecutor(8).map(size, range(8))})\n"
        "%device cpu"
    )
    assert [origin(kernel), kernel.status()["spare"]["why_no_forks"]] == [template, None]
    assert kernel.value("sizes_in_threads()") == [threads]


@pytest.mark.parametrize(
    ("code", "why"),
    [
        (
            "import threading, time\nthreading.Thread(target=time.sleep, args=[999], daemon=True).start()",
            "a library has started a thread (",
        ),
        ("file = open(__file__)", "holding.py open"),
        ("import mmap\nmemory = mmap.mmap(-1, 10)", "open"),
    ],
    ids=["thread", "file", "shared memory"],
)
def test_a_template_whose_forks_would_differ_becomes_the_worker(frameworkless_with, code, why):
    kernel = frameworkless_with({"holding.py": code}, "import holding\n%device cpu")
    assert origin(kernel) == kernel.status()["worker_pid"]
    ready_template(kernel, "holding")
    spare = kernel.status()["spare"]
    assert why in spare["why_no_forks"]
    there = int(kernel.run("%%device cpu --strict\nprint(os.getpid())").stdout)
    assert {there, kernel.value("os.getpid()")} == set(spare["pids"])


def test_what_was_written_to_a_librarys_own_file_is_flushed(frameworkless_with, tmp_path):
    kernel = frameworkless_with({"journal.py": "file = open('journal', 'a')"}, "import journal\n%device cpu")
    assert origin(kernel) == kernel.status()["worker_pid"]
    kernel.run("journal.file.write('kept')\n%device restart")
    assert (tmp_path / "journal").read_text() == "kept"


def test_the_template_has_the_modules_of_the_notebooks_objects(frameworkless_with):
    libraries = {
        "factory/__init__.py": "def make():\n    from .models import Model\n    return Model()",
        "factory/models.py": "import os\nimported_in = os.getpid()\nclass Model: pass",
        "scanning.py": "import os\nown = {name: value for name, value in os.environ.items() if name.startswith('SCAN_')}",
    }
    kernel = frameworkless_with(libraries, "import factory, scanning\nmodels = {'best': [factory.make()]}")
    template = ready_template(kernel, "factory.models", "scanning")
    kernel.run("del models\n%device cpu")
    assert kernel.value("sys.modules['factory.models'].imported_in") == template


@needs("jax")
def test_a_library_that_reads_a_setting_at_import_sees_that_of_its_own_worker(start_with):
    counting = {"counting.py": "import os\ncount = os.environ.get('JAX_NUM_CPU_DEVICES')"}
    kernel = start_with(counting, "import counting\n%device cpu")
    assert kernel.run("%%device cpu --count 3\nprint(counting.count)").stdout == "3\n"
    assert kernel.value("counting.count") is None


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("import mine", "runs your module mine"),
        ("__import__('IPython').get_ipython().kernel.comm_manager", "uses the kernel's comm_manager"),
    ],
    ids=["user's module", "kernel"],
)
def test_a_library_that_needs_a_real_worker_is_not_imported_ahead(frameworkless_with, tmp_path, code, fault):
    libraries = {
        "before.py": "",
        "plugging.py": f"try: {code}\nexcept BaseException: pass",
        "after.py": "import sys\ncame_second = 'plugging' in sys.modules",
    }
    (tmp_path / "mine.py").write_text("open('ran', 'a').write('x')")
    kernel = frameworkless_with(libraries, "%device cpu\nimport mine, before, plugging, after")
    until(lambda: kernel.status()["spare"].get("left_out"), pause=0.3)
    template = ready_template(kernel, "before")
    assert f"Not imported ahead: plugging, which {fault}" in kernel.run("%device status").text
    assert (tmp_path / "ran").read_text() == "x"
    kernel.run("%device restart")
    assert [origin(kernel), kernel.value("after.came_second")] == [template, True]


@needs("jax")
def test_an_import_that_would_take_a_card_is_stopped_before_it_does(start_with, packages):
    env = machine_for_jax_alone(packages.parent)
    env["PYTHONPATH"] += f":{packages}"
    starting = {"starting.py": "import jax\njax.devices()\nopen('started', 'a').write('x')"}
    kernel = start_with(starting, "%device cuda\nimport jax, starting", env=env)
    starts = starts_on(packages.parent)
    until(lambda: kernel.status()["spare"].get("left_out") == {"starting": "starts a runtime"}, pause=1.3)
    ready_template(kernel, "jax")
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
def test_a_warm_worker_equals_a_cold_one(start_with):
    kernel = start_with({}, "%device cpu")
    names = [row.name for row in SETTINGS.values() if row.in_environment]
    facts = (
        f"[{{name: os.environ.get(name) for name in {names}}}, {{k: str(v) for k, v in jax.config.values.items()}}, "
        "status().frozen, len(jax.devices()), torch_xla.real_devices(), torch.get_num_threads(), torch.initial_seed()]"
    )
    kernel.run("import os, jax, torch, torch_xla\nfrom devwidget import status")
    ready_template(kernel, "torch_xla")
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
    ready_template(kernel, "transformers.models.bert.modeling_bert")
    assert same_warm_and_cold(kernel, "%device xla", facts)[0]


def test_a_call_may_set_a_variable_before_it_imports_one_of_the_notebooks_libraries(frameworkless_with):
    kernel = frameworkless_with(
        {"moody.py": "import os\nmood = os.environ.get('MOOD')"}, "import devwidget, moody"
    )
    ready_template(kernel, "moody")
    kernel.run(
        "def cheer(): os.environ['MOOD'] = 'good'\n"
        "def call():\n    cheer()\n    import moody\n    return moody.mood\n"
        "with devwidget.Worker('cpu') as worker: found = worker.run(call)"
    )
    assert kernel.value("[found, devwidget.run(call, on='cpu'), moody.mood]") == ["good", "good", None]
