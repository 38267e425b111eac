"""Runs the Windows tests, and the portable core of the others, on a Windows Python under Wine."""

import contextlib
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from environments import require
from kernels import clean_env

ROOT = Path(__file__).parents[2]
HOME = (ROOT / ".venv-windows").resolve()
WINE, PYTHON = Path(__file__).with_name("wine"), HOME / "env/Scripts/python.exe"
PREFIX = HOME / "prefix"
SECONDS_FOR_A_TEST = 600
WINDOWS = "tests/platforms/test_windows.py"
FRAMEWORKS = f"{WINDOWS}::test_torch_and_jax_are_guarded_and_go_on_training"
ESSENTIAL = f"""
{WINDOWS}::test_a_switch_brings_the_notebook_and_removes_the_old_worker
{WINDOWS}::test_the_connection_is_signed_encrypted_and_on_loopback
{WINDOWS}::test_an_interrupt_reaches_the_worker
"""
PORTABLE = """
tests/host/relay/test_relay.py::test_cells_run_in_another_process_under_the_hosts_session
tests/host/relay/test_relay.py::test_input_can_be_interrupted_and_asked_again
tests/host/relay/test_relay.py::test_completion_and_help_come_from_the_worker
tests/host/relay/test_relay.py::test_an_error_aborts_the_queued_cells
tests/host/relay/test_relay.py::test_widgets_work_both_ways
tests/host/relay/test_relay.py::test_a_subshell_answers_during_a_cell
tests/host/session/test_streaming.py::test_they_stream_to_a_worker_to_the_host_and_from_it
tests/carry/snapshot/test_memory.py::test_large_records_wait_on_the_disk_if_they_can
tests/host/storage/test_saves.py::test_a_save_of_version_1_opens
tests/platforms/test_launch_environment.py::test_writes_before_the_import_are_no_part_of_it
"""
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they run by themselves here")


@pytest.fixture
def wine(launches):
    require(shutil.which("wine") and PYTHON.exists(), "needs Wine, and the folder that .ci/windows builds")


def end_what_runs_in_our_prefix():
    subprocess.run(["wineserver", "--kill"], env=clean_env(WINEPREFIX=PREFIX))
    # A server that has died leaves its processes waiting.
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("WINEPREFIX") == str(PREFIX):
            with contextlib.suppress(psutil.Error):
                process.kill()


def start_wine_server(log_file):
    """Start Wine's server, and return a process that ends when it does. It may die without a word."""
    end_what_runs_in_our_prefix()
    env = clean_env(WINEPREFIX=PREFIX)
    subprocess.run(["wineserver", "--persistent"], env=env, stdout=log_file, stderr=log_file, check=True)
    return subprocess.Popen(["wineserver", "--wait"], env=env)


def pytest_under_wine(arguments, env, log):
    """Run pytest under Wine, and return its exit status, or None if Wine itself has died or frozen."""
    options = ["-v", "-o", "addopts=", "-p", "no:cacheprovider", f"--timeout={SECONDS_FOR_A_TEST}"]

    def is_frozen():  # pytest's own time limit would have spoken by now
        return time.time() - log.stat().st_mtime > SECONDS_FOR_A_TEST + 60

    with (
        log.open("wb") as file,
        start_wine_server(file) as server,
        subprocess.Popen(
            [WINE, PYTHON, "-m", "pytest", *options, *arguments],
            cwd=ROOT,
            env=clean_env(**env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Wine's console needs pipes, not files
            stderr=subprocess.STDOUT,
        ) as wine,
        subprocess.Popen("cat", stdin=wine.stdout, stdout=file) as copier,
    ):
        try:
            while wine.poll() is None and server.poll() is None and not is_frozen():
                time.sleep(1)
            return wine.poll() if server.poll() is None else None
        finally:
            end_what_runs_in_our_prefix()
            with contextlib.suppress(subprocess.TimeoutExpired):
                copier.wait(5)
            copier.kill()


@pytest.mark.timeout(2500)
@pytest.mark.parametrize(
    ("tests", "env"),
    [
        pytest.param(ESSENTIAL, {}, id="essential"),
        pytest.param(
            f"{PORTABLE} {WINDOWS} --deselect={FRAMEWORKS}", {}, id="all", marks=pytest.mark.exhaustive
        ),
        pytest.param(
            FRAMEWORKS,
            {"PYTHONPATH": f"Z:{HOME}/slow-imports/site-packages"},
            id="torch and jax",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_the_tests_pass_on_a_windows_python(wine, tmp_path, tests, env):
    report, log = tmp_path / "report.xml", tmp_path / "log"
    for _ in range(3):
        status = pytest_under_wine([f"--junitxml=Z:{report}", *tests.split()], env, log)
        output = log.read_text(errors="replace")
        if status is not None:
            break
        # Wine 8's server sometimes dies, which says nothing of the tests.
        warnings.warn(f"Wine died or froze after this:\n{output[-2000:]}", stacklevel=1)
    assert status == 0, output
    suite = ElementTree.parse(report).find("testsuite")
    assert suite.get("skipped") == "0" and int(suite.get("tests")) >= len(tests.split()), output
