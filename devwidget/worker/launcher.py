"""The program of a local worker: ipykernel, with no open port and no history session of its own."""

import sys
from pathlib import Path

from . import host_classes
from .ipykernel.hardening import harden_worker


def main() -> None:
    from ipykernel.kernelapp import IPKernelApp
    from IPython.core.history import HistoryManager

    harden_worker(Path(sys.argv[sys.argv.index("-f") + 1]).parent)
    # It goes on with the host's session, so that %history reads as that of one kernel.
    HistoryManager.new_session = lambda manager, conn=None: None
    HistoryManager.end_session = lambda manager: manager.writeout_cache()
    host_classes.adopt(sys.argv)
    IPKernelApp.launch_instance()


if __name__ == "__main__":
    main()
