"""Runs the Windows tests, and the portable core of the others, on a Windows Python under Wine."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from environments import require
from kernels import clean_env, until

ROOT = Path(__file__).parents[2]
HOME = (ROOT / ".venv-windows").resolve()
WINE, PYTHON = Path(__file__).with_name("wine"), HOME / "env/Scripts/python.exe"
WINE_CRASHED = "wineserver crashed"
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
tests/host/session/test_saves.py::test_a_save_of_version_1_opens
tests/platforms/test_launch_environment.py::test_writes_before_the_import_are_no_part_of_it
"""
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they run by themselves here")


@pytest.fixture
def wine(launches):
    require(shutil.which("wine") and PYTHON.exists(), "needs Wine, and the folder that .ci/windows builds")


def end_what_runs_in_our_prefix():
    subprocess.run(["wineserver", "--kill"], env=clean_env(WINEPREFIX=HOME / "prefix"))
    # A server that has crashed leaves its processes waiting.
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("WINEPREFIX") == str(HOME / "prefix"):
            with contextlib.suppress(psutil.Error):
                process.kill()


def pytest_under_wine(arguments, env, log):
    command = [WINE, PYTHON, "-m", "pytest", "-o", "addopts=", "-p", "no:cacheprovider", *arguments]
    # Wine's console needs pipes, not files.
    wine = subprocess.Popen(
        command,
        cwd=ROOT,
        env=clean_env(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with wine, log.open("wb") as file, subprocess.Popen("cat", stdin=wine.stdout, stdout=file) as copier:
        try:
            until(lambda: wine.poll() is not None or WINE_CRASHED in log.read_text(errors="replace"), 1200, 1)
        finally:
            end_what_runs_in_our_prefix()
            with contextlib.suppress(subprocess.TimeoutExpired):
                copier.wait(5)
            copier.kill()
    return wine.returncode, log.read_text(errors="replace")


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
    report = tmp_path / "report.xml"
    for _ in range(2):  # Wine 8's own server sometimes crashes, which says nothing of the tests
        status, output = pytest_under_wine([f"--junitxml=Z:{report}", *tests.split()], env, tmp_path / "log")
        if WINE_CRASHED not in output:
            break
    assert status == 0, output
    suite = ElementTree.parse(report).find("testsuite")
    assert suite.get("skipped") == "0" and int(suite.get("tests")) >= len(tests.split()), output
