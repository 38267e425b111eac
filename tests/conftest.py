import os

import pytest
from hypothesis import HealthCheck, settings
from kernels import Kernel

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test reads the developer's IPython or Jupyter settings, or tries a TPU."""
    home = tmp_path_factory.mktemp("home")
    for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        os.environ[name] = str(home / name.lower())
    # A spare costs a core, so only its own tests have one.
    os.environ.update(TPU_SKIP_MDS_QUERY="1", DEVWIDGET_SPARE="off")


def kernel_starter(folder):
    started = []

    def start(*cells, cwd=folder, **options):
        started.append(Kernel(cwd, **options))
        for cell in cells:
            started[-1].run(cell)
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture
def start_kernel(tmp_path):
    """Start kernels that have run the given cells."""
    yield from kernel_starter(tmp_path)


@pytest.fixture(scope="module")
def start_shared_kernel(tmp_path_factory):
    yield from kernel_starter(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def host(start_kernel):
    """A kernel with devwidget loaded, and no worker."""
    return start_kernel("%load_ext devwidget")


@pytest.fixture
def worker(start_kernel):
    """A kernel whose cells run in a worker on the CPU."""
    return start_kernel("%load_ext devwidget\n%device cpu")


@pytest.fixture(scope="module")
def shared_worker(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget\n%device cpu")
