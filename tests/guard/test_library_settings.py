"""The settings of libraries beside the frameworks. Small libraries with the same habits stand in for them."""

import pytest
from kernels import install

LIBRARIES = {
    "huggingface_hub/__init__.py": "",
    "huggingface_hub/constants.py": """
import os
HF_HOME = os.getenv("HF_HOME", os.path.expanduser("~/usual"))
HF_HUB_CACHE = os.path.join(HF_HOME, "hub")
""",
    "numba/__init__.py": "",
    "polars/__init__.py": "",
    "cluster.py": """
import multiprocessing, os, subprocess, sys, threading
def _start_worker():
    os.environ["POLARS_MAX_THREADS"] = "1"
    worker = multiprocessing.get_context("spawn").Process(target=os.getpid)
    worker.start()
    worker.join()
def start():
    loop = threading.Thread(target=_start_worker)
    loop.start()
    loop.join()
def ask_a_worker():
    os.environ["POLARS_MAX_THREADS"] = "1"
    code = "import os\\nprint(os.environ['POLARS_MAX_THREADS'])"
    return subprocess.check_output([sys.executable, "-S", "-c", code], text=True).strip()
""",
    "settings_file.py": """
import os
def load(**settings):
    os.environ.update(settings)
""",
    "pandas/__init__.py": "class DataFrame: pass",
    "cudf/__init__.py": "import pandas",
    "cudf/pandas/__init__.py": """
LOADED = False
def install():
    global LOADED
    LOADED = True
def load_ipython_extension(shell):
    install()
""",
}
RESET = "import os\nos.environ.pop('POLARS_MAX_THREADS', None)\n%device guard warn"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("packages"), LIBRARIES)
    return {"PYTHONPATH": folder}


@pytest.fixture(scope="module")
def shared(start_shared_kernel, environment):
    imports = "import os, subprocess, sys, cluster, numba, polars, settings_file"
    return start_shared_kernel("%load_ext devwidget", imports, env=environment)


@pytest.fixture
def kernel(shared):
    yield shared
    shared.run(RESET)


def test_a_late_cache_folder_gets_a_notice_of_what_the_next_switch_does(start_frameworkless, environment):
    kernel = start_frameworkless("%load_ext devwidget", "import os, huggingface_hub", env=environment)
    assert kernel.run("%env HF_HOME=first").notices == []
    kernel.run("import huggingface_hub.constants as hub")
    assert kernel.run("%env HF_HOME=first/").notices == []
    late = kernel.run("os.environ['HF_HOME'] = 'second'")
    assert late.notices == [["late", "HF_HOME"]]
    assert "The next switch puts it in force, but moves no files: what is in first " in late.text
    assert kernel.value("hub.HF_HOME") == "first"
    assert "Now in force, after coming too late: HF_HOME=second" in kernel.run("%device cpu").text
    assert kernel.value("hub.HF_HOME") == "second"
    assert kernel.run("%env HF_HOME=third").notices == [["late", "HF_HOME"]]


@pytest.mark.parametrize("name", ["NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"])
def test_a_thread_count_is_late_after_its_librarys_import(kernel, name):
    assert kernel.run(f"%env {name}=7").notices == [["late", name]]
    assert kernel.run(f"del os.environ[{name!r}]").notices == []


@pytest.mark.parametrize("cell", ["cluster.start()", "assert cluster.ask_a_worker() == '1'"])
def test_a_librarys_write_for_its_children_gets_no_notice(kernel, cell):
    assert kernel.run(cell).notices == []
    assert kernel.status()["pending"] == {}
    assert not kernel.value("hasattr(subprocess.Popen.__init__, '__wrapped__')")


def test_a_librarys_write_for_the_user_is_late_although_the_user_starts_a_process(kernel):
    cell = "settings_file.load(POLARS_MAX_THREADS='3'), subprocess.run([sys.executable, '-S', '-c', ''])"
    assert kernel.run(cell).notices == [["late", "POLARS_MAX_THREADS"]]
    assert kernel.status()["pending"] == {"POLARS_MAX_THREADS": "3"}


def test_a_strict_guard_refuses_a_write_for_the_user_and_lets_a_cluster_start(kernel):
    kernel.run("%device guard error")
    assert kernel.attempt("settings_file.load(POLARS_MAX_THREADS='3')").reply["ename"] == "FrozenError"
    assert kernel.run("cluster.start()").notices == []
    assert kernel.value("os.environ['POLARS_MAX_THREADS']") == "1"


def test_the_next_worker_gets_a_childs_setting_only_if_the_user_repeats_it(start_frameworkless, environment):
    kernel = start_frameworkless("%load_ext devwidget", "import os, cluster, polars", env=environment)
    kernel.run("cluster.ask_a_worker()\n%device cpu")
    assert kernel.value("os.environ.get('POLARS_MAX_THREADS')") is None
    assert kernel.run("cluster.start()").notices == []
    assert kernel.run("%env POLARS_MAX_THREADS=1").notices == [["late", "POLARS_MAX_THREADS"]]
    kernel.run("%device apply")
    assert kernel.value("os.environ.get('POLARS_MAX_THREADS')") == "1"


def test_cudf_pandas_is_late_only_after_the_users_own_import_of_pandas(kernel):
    assert kernel.run("import cudf.pandas\ncudf.pandas.install()").notices == []
    assert kernel.run("import pandas as pd\nframe = pd.DataFrame()\ncudf.pandas.install()").notices == []
    late = kernel.run("cudf.pandas.LOADED = False\n%load_ext cudf.pandas")
    assert late.notices == [["late", "cudf.pandas"]]
    assert "cudf.pandas has no effect on pd, frame" in late.text
    assert kernel.value("cudf.pandas.LOADED")
