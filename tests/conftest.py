import functools
import gc
import os
from importlib.util import find_spec

import pytest
import tables
from hypothesis import HealthCheck, settings
from in_process import InProcessNotebook, quiet_shell
from journeys import fellow_cases
from jupyter_client.provisioning import LocalProvisioner
from kernels import Kernel

from devwidget.core.platform import machine

pytest_plugins = ["cards", "environments", "journeys"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# A test gets each mark whose fixtures it uses, directly or through another fixture.
_MARKED_FIXTURES = {
    "kernel": {"start_kernel", "start_shared_kernel", "launches"},
    "shared": {"shared_worker"},
    "browser": {"chromium"},
    "wine": {"wine"},
    "cards": {"cards"},
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for mark, fixtures in _MARKED_FIXTURES.items():
            if fixtures.intersection(item.fixturenames):
                item.add_marker(mark)
        if any("torch_xla" in mark.kwargs.get("packages", ()) for mark in item.iter_markers("skipif")):
            item.add_marker("xla")
    # Some of these take minutes, for which the other cores would wait at the end.
    launching = {item.path for item in items if "launches" in item.fixturenames}
    items.sort(key=lambda item: item.path not in launching)


def pytest_pyfunc_call(pyfuncitem):
    """Run a case of a table. Other tests are called as usual."""
    for name in tables.FIXTURES:
        if run := pyfuncitem.funcargs.get(name):
            run(tables.case_of(pyfuncitem.path, pyfuncitem.originalname))
            return True


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test reads the developer's IPython or Jupyter settings, or tries a TPU."""
    home = tmp_path_factory.mktemp("home")
    for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        os.environ[name] = str(home / name.lower())
    os.environ["DEVWIDGET_COMPILED"] = str(home)
    os.environ.update(TPU_SKIP_MDS_QUERY="1", DEVWIDGET_SPARE=os.environ.get("DEVWIDGET_TEST_SPARE", "off"))
    # Idle threads would otherwise spin on the cores that other tests need, also at each import of numpy.
    os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def libpython_for_torch_xla(tmp_path_factory):
    """Beside some Pythons, such as conda's, a plain kernel cannot import torch_xla without this."""
    if find_spec("torch_xla") and (library := machine.libpython()):
        folder = tmp_path_factory.mktemp("libpython")
        (folder / library.name).symlink_to(library)
        os.environ["LD_LIBRARY_PATH"] = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")


def kernel_starter(folder, **usual_env):
    started = []

    def start(*cells, cwd=folder, env=None, **options):
        started.append(Kernel(cwd, env={**usual_env, **(env or {})}, **options))
        for cell in cells:
            started[-1].run(cell)
        return started[-1]

    yield start
    for kernel in started:
        kernel.close(now=True)  # ending in good order would add a quarter to a test that uses torch


@pytest.fixture
def start_kernel(tmp_path):
    """Start kernels that have run the given cells."""
    yield from kernel_starter(tmp_path)


@pytest.fixture(scope="module")
def start_shared_kernel(tmp_path_factory):
    """These kernels have a template, as users' do. For one short test, it would cost more than it saves."""
    yield from kernel_starter(tmp_path_factory.mktemp("shared"), DEVWIDGET_SPARE="on")


@pytest.fixture
def no_template(monkeypatch):
    """For a test that counts a kernel's processes, or tells them apart by their command lines."""
    monkeypatch.setenv("DEVWIDGET_SPARE", "off")


@pytest.fixture
def host(start_kernel):
    """A kernel with devwidget loaded, and no worker."""
    return start_kernel("%load_ext devwidget")


@pytest.fixture
def worker(start_kernel):
    """A kernel whose cells run in a worker on the CPU."""
    return start_kernel("%load_ext devwidget\n%device cpu")


@pytest.fixture(params=["host", "worker"])
def host_or_worker(request, start_kernel):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def launches():
    """Allow a test to start kernels in its own way: through a script, a server or `devwidget.run`."""


@pytest.fixture(autouse=True)
def no_kernel_without_a_fixture(request, monkeypatch):
    """Keep the tests that are not marked `kernel` quick."""
    if not request.node.get_closest_marker("kernel"):
        monkeypatch.setattr(LocalProvisioner, "launch_kernel", _refuse_to_launch)


def _refuse_to_launch(*arguments, **options):
    raise AssertionError("this test starts a kernel, so it needs the fixture `launches`")


@pytest.fixture(scope="module")
def shared_worker(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget\n%device cpu")


@pytest.fixture
def emptied_worker(shared_worker, tmp_path):
    """The file's shared worker, without variables and in the test's own folder. It keeps its imports."""
    shared_worker.run(f"%reset -f\n__import__('os').chdir({str(tmp_path)!r})\n%device cpu")
    return shared_worker


@pytest.fixture(scope="session")
def shell_in_process():
    return quiet_shell()


@pytest.fixture
def notebook(shell_in_process, monkeypatch, tmp_path):
    """A notebook without a kernel, whose variables can be switched."""
    monkeypatch.chdir(tmp_path)
    gc.freeze()  # so that a switch searches the notebook's objects, and not those of pytest and the frameworks
    notebook = InProcessNotebook(shell_in_process, monkeypatch)
    yield notebook
    notebook.clear()
    gc.unfreeze()


@pytest.fixture(params=["in process", pytest.param("in a kernel", marks=pytest.mark.kernel)])
def switch(request):
    """See tables.py."""
    if request.param == "in a kernel":
        return request.getfixturevalue("real_switch")
    return functools.partial(tables.run_in_process, notebook=request.getfixturevalue("notebook"))


@pytest.fixture(scope="module")
def table_kernel(start_shared_kernel):
    """The kernel in which a file's cases begin. A file may have a fixture of this name of its own."""
    return start_shared_kernel("%load_ext devwidget")


@pytest.fixture(scope="module")
def real_switch(request, table_kernel):
    """See tables.py. The first case to ask for it runs all of its file."""
    names = fellow_cases(request.session, request.module, tables.FIXTURES)
    failures = tables.run_together([tables.case_of(request.path, name) for name in names], table_kernel)
    table_kernel.close(now=True)

    def report(case):
        if case.name in failures:
            pytest.fail(failures[case.name], pytrace=False)

    return report
