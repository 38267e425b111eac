"""A file that the notebook needs outlasts the clean-up of the old process, and is removed at the end."""

import os

import pytest
from kernels import install, is_running, needs, until

LIBRARY = """
import atexit, os, pathlib, shutil, tempfile
def scratch_file():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    (path := pathlib.Path(folder, "rows")).write_text("kept")
    return path
def run_folder(name):
    os.mkdir(path := os.path.abspath(name))
    atexit.register(os.rmdir, path)
    return path
"""
PID_FILE = """
import atexit, os
open(path := os.path.abspath(f'{os.getpid()}.pid'), 'w').close()
atexit.register(os.remove, path)
"""


@pytest.fixture
def kernel(worker, tmp_path):
    install(tmp_path / "packages", {"library.py": LIBRARY, "pid_file.py": PID_FILE})
    worker.run(f"import sys\nsys.path.append({str(tmp_path / 'packages')!r})\nimport library")
    return worker


def close_and_wait_for_clean_up(kernel):
    helpers = [process.pid for process in kernel.descendants()]
    kernel.close()
    until(lambda: not any(map(is_running, helpers)))


def test_of_the_files_that_a_librarys_exit_handler_removes_only_a_needed_one_lasts(kernel):
    kernel.run("needed = library.scratch_file()\nreversed_path = str(library.scratch_file())[::-1]")
    assert "Error" not in kernel.run("%device restart").text
    needed, unneeded = kernel.value("[str(needed), reversed_path[::-1]]")
    assert (os.path.exists(needed), os.path.exists(unneeded)) == (True, False)
    kernel.close()
    until(lambda: not os.path.exists(needed))


def test_a_needed_file_outlasts_a_load(kernel):
    kernel.run("needed = library.scratch_file()\n%device save\n%device load")
    assert kernel.value("needed.read_text()") == "kept"


def test_a_file_that_only_seems_needed_is_removed_later(kernel, tmp_path):
    kernel.run("import pid_file\nnote = f'it was at {pid_file.path}'\n%device restart")
    assert list(tmp_path.glob("*.pid"))
    kernel.close()
    until(lambda: not list(tmp_path.glob("*.pid")))


def test_an_exit_handler_that_removes_empty_folders_takes_no_full_one(kernel, tmp_path):
    kernel.run("runs = [library.run_folder(name) for name in ('empty', 'full')]")
    kernel.run("%device restart\nopen('full/best.pt', 'w').close()")
    close_and_wait_for_clean_up(kernel)
    assert not (tmp_path / "empty").exists()
    assert (tmp_path / "full/best.pt").exists()


SCRATCH = """
import os, pathlib, shutil
class Scratch:
    def __del__(self):
        for path in self.files: os.remove(path)
        for path in self.folders: shutil.rmtree(path)
scratch = Scratch()
scratch.files = files = [os.path.abspath(name) for name in ("untouched.csv", "written.csv")]
scratch.folders = folders = [os.path.abspath(name) for name in ("untouched", "written")]
for path in folders: os.makedirs(f"{path}/deep")
for path in files: pathlib.Path(path).write_text("scratch")
"""


def test_a_dropped_objects_removal_spares_what_is_written_after_the_switch(worker, tmp_path):
    worker.run(f"{SCRATCH}\n%device restart --drop scratch")
    worker.run(
        "for path in ('written.csv', 'written/deep/best.pt'): pathlib.Path(path).write_text('results')"
    )
    close_and_wait_for_clean_up(worker)
    assert sorted(os.listdir(tmp_path)) == ["written", "written.csv"]
    assert (tmp_path / "written/deep/best.pt").read_text() == "results"


@needs("datasets")
def test_a_dataset_mapped_with_caching_off_survives_a_visit_and_parking(worker):
    worker.run("""
import datasets
datasets.disable_caching()
datasets.disable_progress_bars()
datasets.Dataset.from_dict({"a": [1, 2, 3]}).save_to_disk("raw")
ds = datasets.load_from_disk("raw").map(lambda row: {"b": 2 * row["a"]})""")
    assert "Error" not in worker.run("%%device interpreter\nrows = len(ds)").text
    assert "temporary, although it needs them: " in worker.run("%device save").text
    worker.run("%device park")
    assert worker.run("list(ds['b'])").text.endswith("[2, 4, 6]")


def test_a_folder_of_a_context_manager_that_stays_behind_lasts_until_the_kernel_ends(host):
    host.run("""
import contextlib, tempfile
@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder: yield folder
stack = contextlib.ExitStack()
folder = stack.enter_context(scratch())
%device cpu""")
    folder = host.value("folder")
    assert os.path.isdir(folder)
    host.close()
    until(lambda: not os.path.exists(folder))
