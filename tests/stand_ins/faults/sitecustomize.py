"""Makes a process fail at one step of a switch. The file that DEVWIDGET_TEST_FAULT names says where and how."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path


def reach(step):
    path = Path(os.environ["DEVWIDGET_TEST_FAULT"])
    with contextlib.suppress(FileNotFoundError):
        where, how = path.read_text().split()
        if where == step:
            path.rename(path.with_suffix(".reached"))
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            for _ in range(12_000):  # one long sleep could overlook a signal
                time.sleep(0.05)


class Tripwire:
    """A variable that reaches the steps of saving and loading."""

    def __reduce__(self):
        reach("save")
        return load_tripwire, ()


def load_tripwire():
    reach("load")
    return Tripwire()


if "devwidget.worker.launcher" in sys.orig_argv:
    reach("start")
elif "devwidget.frameworks.probe_main" in sys.orig_argv:
    reach("probe")
