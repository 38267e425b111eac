"""What a test needs of the machine besides its own Python."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def require(is_there, reason):
    """Skip a test on a machine that lacks something. The gate installs everything, so there it fails."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def python_of(version):
    python = ROOT / f".venv-{version}" / "bin" / "python"
    require(python.exists(), f"there is no Python {version}. To get one, run: make .venv-{version}")
    return python
