"""benchmarks/notebooks.py, which runs notebooks with and without switches."""

import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from kernels import clean_env

pytestmark = pytest.mark.usefixtures("launches")
TOOL = Path(__file__).parents[1] / "benchmarks" / "notebooks.py"


def compare(folder, cells, *options):
    """The exit status, the report, and the counts: cells, refused, differ, unstable, fail anyway."""
    path = folder / "notebook" / "it.ipynb"
    path.parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), path)
    command = [sys.executable, TOOL, path, "--cache", folder / "cache", *options]
    done = subprocess.run(command, env=clean_env(), capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, done.stdout, [int(count) for count in done.stdout.splitlines()[-1].split()[:5]]


def test_a_notebook_whose_outputs_agree_passes(tmp_path):
    cells = [
        "import os, random\nprint(random.random(), object(), os.getcwd())",
        "print(os.urandom(8).hex())\n1 / 0",
    ]
    status, report, counts = compare(tmp_path, cells)
    assert (status, counts) == (0, [2, 0, 0, 1, 1]), report
    assert "[remark]" not in report


def test_differences_and_refusals_are_reported(tmp_path):
    cells = ["import os\nfirst = os.getpid()", "print(os.urandom(8).hex())\nprint(os.getpid() == first)"]
    status, report, counts = compare(tmp_path, cells)
    assert (status, counts) == (1, [2, 0, 1, 1, 0]), report
    assert "- stdout| True" in report
    assert "+ stdout| False" in report

    status, report, counts = compare(tmp_path, cells, "--switch", "%device nonsense")
    assert (status, counts) == (1, [2, 2, 0, 1, 0]), report
    assert "nonsense" in report
