"""What a test needs of the machine besides its own Python."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FRAMEWORKS = ("jax", "torch", "xla")


def require(is_there, reason):
    """Skip a test on a machine that lacks something. The gate installs everything, so there it fails."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def python_of(version):
    python = ROOT / f".venv-{version}" / "bin" / "python"
    require(python.exists(), f"there is no Python {version}. To get it, run: .ci/environments {version}")
    return python


def python_without(folder, *beginnings):
    """Make an environment with all of this one's packages but those whose names begin so."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.lower().lstrip("_").startswith(beginnings):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@pytest.fixture(scope="session")
def frameworkless_python(tmp_path_factory):
    """Its switches wait for no framework's check, which takes seconds for each new set of variables."""
    return python_without(tmp_path_factory.mktemp("frameworkless"), *FRAMEWORKS)


@pytest.fixture
def start_frameworkless(start_kernel, frameworkless_python):
    return lambda *cells, **options: start_kernel(*cells, python=frameworkless_python, **options)
