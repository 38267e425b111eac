import subprocess
import sys

import pytest

ENDING = """
import multiprocessing.resource_tracker, subprocess, sys
from devwidget.core.platform import processes
multiprocessing.resource_tracker.ensure_running()
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
processes.terminate_children(3600)
assert child.poll() is not None
"""


@pytest.mark.skipif(sys.platform == "win32", reason="has no resource tracker")
def test_a_switch_does_not_wait_for_the_resource_tracker():
    subprocess.run([sys.executable, "-c", ENDING], check=True, timeout=120)
