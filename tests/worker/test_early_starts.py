"""What started a runtime too early to fork, and the way to a worker in which it has not."""

import re

from kernels import needs
from machines import shadow_packages


def advised_line(text):
    return re.search(r"run: (%device restart.*)", text)[1]


@needs("jax")
def test_the_guilty_import_is_named_and_not_repeated(start_kernel, tmp_path):
    eager = "import jax\nCORES = jax.device_count()\n"
    shadow_packages(tmp_path, eager=("1", {"__init__.py": eager}), torch=("2.9.0+cpu", {"version.py": ""}))
    shadow_packages(tmp_path, torch_xla=("2.9.0", {"runtime.py": ""}))
    (tmp_path / "eager-1.dist-info/RECORD").write_text("eager/__init__.py,,\n")
    (tmp_path / "work").mkdir()
    kernel = start_kernel(
        "%load_ext devwidget\n%device cpu",
        "rate = 0.1\nimport eager",
        env={"PYTHONPATH": tmp_path},
        cwd=tmp_path / "work",
    )
    report = kernel.run("%device doctor").stdout
    assert "in cell 2, line 2 (import eager), by the import of eager" in report
    assert "Not imported again, since that starts a runtime: eager" in kernel.run(advised_line(report)).text
    assert not kernel.status()["frozen"]
    assert kernel.value("rate") == 0.1


@needs("jax", "torch_xla")
def test_spawn_gets_a_hint_after_a_switch_has_started_xla(worker):
    worker.run("""
import jax, torch
class Witness:
    def __getstate__(self): return True
    def __setstate__(self, _):
        import os, torch_xla
        os.environ["STARTED"] = str(torch_xla._XLAC._xla_runtime_is_initialized())
witness, table, model = Witness(), jax.numpy.ones(1), torch.nn.Linear(1, 1)
""")
    worker.run("%device xla\nimport torch_xla.distributed.xla_multiprocessing as xmp")
    # On a TPU, torch_xla hangs if JAX has started first.
    assert worker.value("__import__('os').environ['STARTED']") == "True"
    error = worker.attempt("xmp.spawn(print, start_method='fork')").error
    assert "Runtime is already initialized" in error
    assert advised_line(error) == "%device restart --keep model"
    worker.run(advised_line(error))
    assert worker.status()["frameworks"]["torch_xla"]["state"] != "frozen"
    assert worker.value("model.bias.is_cpu")
