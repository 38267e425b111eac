"""Machines with cards: a stand-in with two "npu" cards that compute (stand_ins/cards), or a real one."""

import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from environments import require
from kernels import needs

import devwidget

STAND_IN = Path(__file__).parent / "stand_ins" / "cards"

# The parameters of a fixture that goes to an accelerator.
NPU = pytest.param("npu", marks=pytest.mark.cards)
XLA = pytest.param("xla", marks=needs("torch_xla"))
XLA_AS_A_REPETITION = pytest.param("xla", marks=[needs("torch_xla"), pytest.mark.exhaustive])
# These tests fill the card, so they are left to: make test PYTEST_ARGS="-m gpu -n 0"
ON_A_REAL_CARD = [pytest.mark.gpu, pytest.mark.exhaustive, pytest.mark.usefixtures("nvidia_card")]


@pytest.fixture(scope="session")
def cards(tmp_path_factory):
    """The variables to add to the environment of a process on that machine. All such share its cards."""
    return {
        "PYTHONPATH": str(STAND_IN),
        "STAND_IN_NPU_DRIVER": str(built_driver()),
        "STAND_IN_NPU_USAGE": str(tmp_path_factory.mktemp("npu-usage")),
    }


@pytest.fixture(scope="module")
def start_beside(request, start_shared_kernel):
    """Start kernels with devwidget loaded, on a machine that has a given `device`. They do not select it."""

    def start(device, *cells):
        env = request.getfixturevalue("cards") if device == "npu" else None
        kernel = start_shared_kernel("%load_ext devwidget", *cells, env=env)
        kernel.device = device
        return kernel

    return start


@pytest.fixture(scope="session")
def nvidia_card():
    if not any(device.kind == "cuda" and device.uuid for device in devwidget.devices()):
        pytest.skip("this machine has no NVIDIA card")


def built_driver():
    """It is compiled once for each version of its source and of torch."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("not installed: torch")
    require(sys.platform == "linux" and shutil.which("g++"), "the stand-in cards need Linux and g++")
    import fcntl

    source = STAND_IN / "driver.cpp"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    cache = Path(tempfile.gettempdir()) / f"devwidget-cards-{os.getuid()}"
    cache.mkdir(mode=0o700, exist_ok=True)
    driver = cache / f"{digest}-torch-{importlib.metadata.version('torch')}.so"
    with driver.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second worker waits instead of compiling too
        if not driver.exists():
            torch = Path(importlib.util.find_spec("torch").origin).parent
            partial = driver.with_suffix(f".{os.getpid()}.partial")
            command = ["g++", "-std=c++20", "-O0", "-w", "-shared", "-fPIC", source, "-o", partial]
            command += [f"-I{torch / 'include'}", f"-L{torch / 'lib'}", "-lc10", "-ltorch_cpu"]
            built = subprocess.run(command, capture_output=True, text=True)
            if built.returncode:
                pytest.fail(f"the stand-in cards do not compile:\n{built.stderr}", pytrace=False)
            partial.rename(driver)
    return driver
