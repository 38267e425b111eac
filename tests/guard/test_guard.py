"""Mistakes with device settings, and correct code that looks like one."""

from dataclasses import dataclass, field

import pytest
from kernels import needs

from devwidget.guard.ineffective_settings import ineffective
from devwidget.guard.spelling import intended
from devwidget.selection.settings import SETTINGS

FLAG = "--xla_force_host_platform_device_count=3"
ARRAY = "import os, jax\njax.numpy.ones(2)"
DTYPE = "str(jax.numpy.ones(1).dtype)"


@dataclass
class Case:
    """`truth` shows that the change really was ignored, or really worked."""

    name: str
    cells: list
    truth: str
    notices: list = field(default_factory=list)


CASES = [
    Case(
        "PJRT_DEVICE in a loop",
        [
            "import os, torch, torch_xla\nfor kind in ('CPU', 'CUDA', 'CPU'):\n    os.environ['PJRT_DEVICE'] = kind\n    a = torch.rand(2, device=torch_xla.device())"
        ],
        "torch_xla.real_devices() == ['CPU:0']",
        [["late", "PJRT_DEVICE"]],
    ),
    Case(
        "XLA_FLAGS after an array",
        [ARRAY, f"%env XLA_FLAGS={FLAG}"],
        "jax.device_count() == 1",
        [["late", "XLA_FLAGS"]],
    ),
    Case(
        "XLA_FLAGS between import and array",
        ["import jax", f"%env XLA_FLAGS={FLAG}", ARRAY],
        "jax.device_count() == 3",
    ),
    Case(
        "x64 just after the import",
        ["import os, jax\nos.environ['JAX_ENABLE_X64'] = '1'"],
        f"{DTYPE} == 'float32'",
        [["late", "JAX_ENABLE_X64"]],
    ),
    Case(
        "x64 just before the import",
        [f"import os\nos.environ['JAX_ENABLE_X64'] = '1'\n{ARRAY}"],
        f"{DTYPE} == 'float64'",
    ),
    Case(
        "a set-up cell run again",
        ["%env JAX_ENABLE_X64=1", ARRAY, "%env JAX_ENABLE_X64=1", "%env JAX_ENABLE_X64=true"],
        f"{DTYPE} == 'float64'",
    ),
    Case(
        "a .env file after the import",
        [
            "import jax, pathlib\npathlib.Path('.env').write_text('JAX_ENABLE_X64=1')",
            "import dotenv\ndotenv.load_dotenv('.env')",
        ],
        f"{DTYPE} == 'float32'",
        [["late", "JAX_ENABLE_X64"]],
    ),
    Case(
        "jax.config after an array",
        [ARRAY, "jax.config.update('jax_platforms', 'cuda')"],
        "jax.default_backend() == 'cpu'",
        [["late", "jax_platforms"]],
    ),
    Case(
        "a live jax.config option",
        [ARRAY, "jax.config.update('jax_enable_x64', True)"],
        f"{DTYPE} == 'float64'",
    ),
    Case(
        "threads after importing torch",
        ["import torch\nbefore = torch.get_num_threads()", "%env OMP_NUM_THREADS=1"],
        "torch.get_num_threads() == before",
        [["late", "OMP_NUM_THREADS"]],
    ),
    Case(
        "torch_xla's own writes",
        [
            f"%env XLA_FLAGS={FLAG}",
            ARRAY,
            "import torch, torch_xla\nt = torch.ones(2, device='xla')",
            f"%env XLA_FLAGS={FLAG}",
        ],
        "t.device.type == 'xla'",
    ),
    Case(
        "a shell escape",
        [f"!export XLA_FLAGS={FLAG}", "import jax"],
        "jax.device_count() == 1",
        [["ineffective", "XLA_FLAGS"]],
    ),
    Case(
        "a missing letter",
        [f"%env XLA_FLAG={FLAG}", "import jax"],
        "jax.device_count() == 1",
        [["misspelt", "XLA_FLAG"]],
    ),
    Case(
        "kept quotes",
        [f'%env XLA_FLAGS="{FLAG}"', "import os"],
        "os.environ['XLA_FLAGS'][0] == '\"'",
        [["malformed", "XLA_FLAGS"]],
    ),
    Case(
        "other variables",
        [ARRAY, "os.environ.update(HF_TOKEN='abc', CUDA_HOME='x', TOKENIZERS_PARALLELISM='false')"],
        "os.environ['HF_TOKEN'] == 'abc'",
    ),
]


def started_in(case, place):
    """The guard is the same in a host and in a worker, so most cases only repeat themselves in the latter."""
    cells = str(case.cells)
    marks = [needs(*(name for name in ("jax", "torch", "torch_xla", "dotenv") if name in cells))]
    if place == "worker" and case.name not in ("XLA_FLAGS after an array", "x64 just before the import"):
        marks.append(pytest.mark.exhaustive)
    return pytest.param(case, place, id=f"{case.name}, in the {place}", marks=marks)


@pytest.mark.parametrize(
    ("case", "place"), [started_in(case, place) for case in CASES for place in ("host", "worker")]
)
def test_a_notice_comes_just_when_a_setting_is_ignored(start_kernel, case, place):
    kernel = start_kernel("%load_ext devwidget", "%device cpu" if place == "worker" else "")
    assert [notice for cell in case.cells for notice in kernel.run(cell).notices] == case.notices
    assert kernel.value(case.truth)


@pytest.fixture(scope="module")
def frozen(start_shared_kernel):
    pytest.importorskip("jax")
    setting = "%env XLA_FLAGS=--xla_cpu_enable_fast_min_max=true"
    return start_shared_kernel("%load_ext devwidget", setting, ARRAY, "original = os.environ['XLA_FLAGS']")


LATE_WRITES = {
    "putenv": f"os.putenv('XLA_FLAGS', '{FLAG}')",
    "bytes": f"os.environb[b'XLA_FLAGS'] = b'{FLAG}'",
    "del": "del os.environ['XLA_FLAGS']",
    "unsetenv": "os.unsetenv('XLA_FLAGS')",
    "a loop": "for count in range(2, 50): os.environ['XLA_FLAGS'] = f'--xla_force_host_platform_device_count={count}'",
    "a thread": f"import threading\nthread = threading.Thread(target=os.environ.update, kwargs=dict(XLA_FLAGS='{FLAG}'))\nthread.start()\nthread.join()",
}
HARMLESS_WRITES = {
    "a passing patch": "from unittest import mock\nwith mock.patch.dict(os.environ, OTHER='1'): pass",
    "the platform in use": "os.environ['JAX_PLATFORMS'] = 'cpu'\njax.config.update('jax_platform_name', 'cpu')",
    "the values in force": "os.environ['JAX_ENABLE_X64'] = '0'\nos.environ.setdefault('XLA_FLAGS', '--other')",
    "a child's environment": "import subprocess\nsubprocess.run('true', env={**os.environ, 'XLA_FLAGS': '--other'})",
    "another runtime's": "os.environ['PJRT_DEVICE'] = 'CPU'\nos.environ['CUDA_VISIBLE_DEVICES'] = ''",
}


@pytest.mark.parametrize("write", LATE_WRITES.values(), ids=LATE_WRITES)
def test_a_late_write_by_any_route_is_pending_until_it_is_taken_back(frozen, write):
    assert frozen.run(write).notices == [["late", "XLA_FLAGS"]]
    assert list(frozen.status()["pending"]) == ["XLA_FLAGS"]
    assert frozen.run("os.environ['XLA_FLAGS'] = original").notices == []
    assert frozen.status()["pending"] == {}


@pytest.mark.parametrize("write", HARMLESS_WRITES.values(), ids=HARMLESS_WRITES)
def test_a_write_that_changes_nothing_for_the_runtime_gets_no_notice(frozen, write):
    assert frozen.run(write).notices == []


def test_a_plugin_that_is_registered_late_gets_a_notice(frozen):
    registration = "import jax.extend\njax.extend.backend.register_backend_factory('mine', list)"
    assert frozen.run(registration).notices == [["late", "register_plugin"]]


@needs("jax")
def test_following_the_banners_live_advice_clears_what_is_pending(host):
    advice = host.run("import jax\n%env JAX_ENABLE_X64=1").text.rpartition("without a restart: ")[2]
    host.run(advice)
    assert host.status()["pending"] == {}


@needs("jax")
def test_apply_makes_a_late_setting_true(host):
    assert "Nothing to apply" in host.run("%device apply").text
    host.run(f"{ARRAY}\n%env XLA_FLAGS={FLAG}\n%env JAX_ENABLE_X64=1\n%device apply")
    assert host.value(f"[jax.device_count(), {DTYPE}]") == [3, "float64"]
    assert host.status()["pending"] == {}
    host.run("%env JAX_PLATFORMS=tpu")
    assert "Cannot switch to tpu" in host.attempt("%device apply").error


def test_guard_modes_last_across_switches(host):
    host.run("import numpy, os\n%device guard error\n%device cpu")
    refused = host.attempt("os.environ['OPENBLAS_NUM_THREADS'] = '7'")
    assert refused.reply["ename"] == "FrozenError"
    assert "numpy was imported" in refused.error
    assert host.value("os.environ.get('OPENBLAS_NUM_THREADS')") != "7"
    assert host.status()["pending"] == {}
    assert host.run("%device guard off\n%env OPENBLAS_NUM_THREADS=7").notices == []


@pytest.mark.parametrize(
    ("line", "notices"),
    [
        ("%env JAX_PLATFORMS=cuda", [["conflict", "JAX_PLATFORMS"]]),
        ("%env JAX_PLATFORMS=cpu", []),
        ("%env PJRT_DEVICE=TPU", [["conflict", "PJRT_DEVICE"]]),
        ("%env PJRT_DEVICE=cpu", [["malformed", "PJRT_DEVICE"]]),
        ("%env CUDA_VISIBLE_DEVICES=0", [["conflict", "CUDA_VISIBLE_DEVICES"]]),
        ("%env CUDA_VISIBLE_DEVICES=-1", []),
        ("%env CUDA_VISIBLE_DEVICES=77", [["malformed", "CUDA_VISIBLE_DEVICES"]]),
        ("%env CUDA_VISIBLE_DEVICES=cuda:0", [["malformed", "CUDA_VISIBLE_DEVICES"]]),
        ("%env JAX_ENABLE_X64=1  # doubles", [["malformed", "JAX_ENABLE_X64"]]),
        ("%env XLA_FLAGS=\u2013xla_dump_to=x", [["malformed", "XLA_FLAGS"]]),
        ("%env XLA_PYTHON_CLIENT_MEM_FRACTION=.5", []),
        ("%env XLA_PYTHON_CLIENT_MEM_FRACTION=50%", [["malformed", "XLA_PYTHON_CLIENT_MEM_FRACTION"]]),
        ("import os\nos.putenv('JAX_DISABLE_JIT', '1')", [["ineffective", "JAX_DISABLE_JIT"]]),
        ("%env LD_LIBRARY_PATH=/opt/mine", [["late", "LD_LIBRARY_PATH"]]),
    ],
)
def test_writes_in_a_worker_on_the_cpu(shared_worker, line, notices):
    assert shared_worker.run(line).notices == notices


@needs("jax")
def test_a_device_count_is_judged_also_when_it_is_set_through_jax_config(host):
    def set_count(count):
        return host.attempt(f"import jax\njax.config.update('jax_num_cpu_devices', {count})")

    assert set_count(4).notices == []
    host.run("%device cpu --count 2")
    assert set_count(2).notices == []
    overriding = set_count(3)
    assert overriding.notices == [["conflict", "jax_num_cpu_devices"]]
    host.run(overriding.text.rpartition("run: ")[2])
    assert host.value("jax.device_count()") == 2
    late = set_count(3)
    assert late.reply["ename"] == "RuntimeError"
    assert late.notices == []
    assert host.status()["pending"] == {}


def test_a_value_is_never_markup(shared_worker):
    html = shared_worker.run("%env JAX_ENABLE_X64=<img src=x>").displays[0]["data"]["text/html"]
    assert "<img" not in html
    assert "&lt;img" in html


@needs("jax")
def test_a_silent_fall_back_to_the_cpu_is_announced(host):
    if host.value("__import__('devwidget').is_available('cuda')"):
        pytest.skip("this machine has a usable card")
    result = host.run(f"%env JAX_PLATFORMS=cuda,cpu\n{ARRAY}")
    assert result.notices == [["fallback", "JAX_PLATFORMS"]]
    assert "started on CPU, not on cuda" in result.text


@needs("jax")
def test_unloading_restores_all_that_was_wrapped(start_kernel):
    wrapped = (
        "[os.putenv, os.unsetenv, jax.config.update, jax._src.xla_bridge.backends, shell.run_code, shell.showtraceback, "
        "shell.kernel.finish_metadata, shell.kernel._publish_status, dict(shell.kernel.shell_handlers), "
        "dict(shell.kernel.control_handlers), list(sys.meta_path), list(shell.events.callbacks['post_run_cell'])]"
    )
    kernel = start_kernel(
        f"import os, sys, jax\nshell = get_ipython()\nbefore = {wrapped}", "%load_ext devwidget\n%device"
    )
    assert not kernel.value(f"before == {wrapped}")
    kernel.run("%unload_ext devwidget")
    assert kernel.value(f"before == {wrapped}")
    assert kernel.run("%env JAX_ENABLE_X64=1").notices == []
    reloaded = kernel.run("%load_ext devwidget\n%env JAX_DISABLE_JIT=1")
    assert reloaded.notices == [["late", "JAX_ENABLE_X64"], ["late", "JAX_DISABLE_JIT"]]


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("%%bash\nexport CUDA_VISIBLE_DEVICES=1\necho $CUDA_VISIBLE_DEVICES", ["CUDA_VISIBLE_DEVICES"]),
        ("!PJRT_DEVICE=TPU", ["PJRT_DEVICE"]),
        ("!export A=1 PJRT_DEVICE='TPU'  # for later", ["PJRT_DEVICE"]),
        ("import os\nos.system('export PJRT_DEVICE=TPU')", ["PJRT_DEVICE"]),
        ("CUDA_VISIBLE_DEVICES = 0, 1", ["CUDA_VISIBLE_DEVICES"]),
        ("!PJRT_DEVICE=TPU python train.py", []),
        ("!export PJRT_DEVICE=TPU && python train.py", []),
        ("%%bash\nexport PJRT_DEVICE=TPU\npython train.py", []),
        ("!echo 'export PJRT_DEVICE=TPU' >> ~/.bashrc", []),
        ("%%writefile run.sh\nexport PJRT_DEVICE=TPU", []),
        ("# !export PJRT_DEVICE=TPU\ntext = 'export PJRT_DEVICE=TPU'", []),
        ("PJRT_DEVICE = 'TPU'\nrun(env={'x': PJRT_DEVICE})", []),
        ("XLA_FLAGS = os.environ.get('XLA_FLAGS')", []),
    ],
)
def test_a_setting_that_never_reaches_the_process_is_noticed(cell, names):
    from IPython.core.inputtransformer2 import TransformerManager

    assert [notice.setting for notice in ineffective(cell, TransformerManager().transform_cell)] == names


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("CUDA_VISIBLE_DEVICE", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_VISABLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        ("CDUA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        ("cuda_visible_devices", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_VISIBLE_DEVICES ", "CUDA_VISIBLE_DEVICES"),
        ("JAX_PLATFORM", "JAX_PLATFORMS"),
        ("PJRT_DEVICES", "PJRT_DEVICE"),
        ("OPM_NUM_THREADS", "OMP_NUM_THREADS"),
        *[
            (name, None)
            for name in ("TF_XLA_FLAGS", "GPU_NUM_DEVICES", "TBB_NUM_THREADS", "MLU_VISIBLE_DEVICES")
        ],
        *[
            (name, None)
            for name in ("NVIDIA_VISIBLE_DEVICES", "XLA_USE_FP16", "TPU_LIBRARY_PATH", "LIBRARY_PATH")
        ],
        *[(name, None) for name in ("PYTORCH_HIP_ALLOC_CONF", "NUMBA_NUM_THREADS", "TPU_VISIBLE_DEVICES")],
    ],
)
def test_a_misspelt_setting_is_traced_to_the_one_that_was_meant(name, meant):
    assert intended(name) == meant


def test_no_known_setting_is_a_near_miss():
    assert not any(intended(name) for name, row in SETTINGS.items() if row.in_environment)


def test_restoring_the_environment_does_not_make_a_specs_settings_last(host):
    host.run("%device interpreter\nimport os, unittest.mock\nwith unittest.mock.patch.dict(os.environ): pass")
    host.run("%device cpu")
    assert host.value("os.environ.get('JAX_DISABLE_JIT')") is None


@needs("jax")
def test_a_guard_that_comes_late_asks_the_runtime_and_admits_what_it_cannot_see(start_kernel):
    kernel = start_kernel(
        "%env JAX_DEBUG_NANS=1\n%env XLA_PYTHON_CLIENT_PREALLOCATE=false",
        "import jax\njax.devices()",
        f"%env XLA_FLAGS={FLAG}\n%env JAX_ENABLE_X64=1",
    )
    assert kernel.run("%load_ext devwidget").notices == [["late", "JAX_ENABLE_X64"], ["late", "XLA_FLAGS"]]
    assert kernel.status()["pending"] == {"JAX_ENABLE_X64": "1", "XLA_FLAGS": FLAG}

    advice = kernel.run("%env JAX_PLATFORMS=tpu").text
    assert "But tpu cannot be used here: this machine has no such device. Usable here: cpu" in advice
    kernel.run("%env JAX_PLATFORMS=cpu")
    assert "But tpu cannot" in kernel.run("JAX_PLATFORMS = 'tpu'").text

    unsure = kernel.run("%env XLA_FLAGS=\n%env JAX_ENABLE_X64=0\n%device apply").text
    assert "when you set XLA_PYTHON_CLIENT_PREALLOCATE, so it cannot tell" in unsure
    kernel.run(f"%env XLA_FLAGS={FLAG}\n%device apply")
    assert kernel.value("jax.device_count()") == 3
