import functools

import pytest
from kernels import install


@pytest.fixture
def packages(tmp_path):
    (tmp_path / "site-packages").mkdir()
    return tmp_path / "site-packages"


@pytest.fixture
def start_with(start_kernel, packages):
    """Start a kernel that has a template and some made-up libraries."""

    def start(libraries, *cells, env=None, **options):
        install(packages, libraries)
        env = {"DEVWIDGET_SPARE": "", "PYTHONPATH": packages, **(env or {})}
        return start_kernel("%load_ext devwidget\nimport os, sys, time", *cells, env=env, **options)

    return start


@pytest.fixture
def frameworkless_with(start_with, frameworkless_python):
    return functools.partial(start_with, python=frameworkless_python)
