"""The program of a local worker or template: ipykernel, with no open port and no history session."""

import sys
from pathlib import Path

from . import host_classes
from .ipykernel.hardening import harden_worker

TEMPLATE_OPTION = "--template"
"""The option that makes this process a template. It takes the place of `-f`, and its value is an address."""


def main() -> None:
    from ipykernel.kernelapp import IPKernelApp
    from IPython.core.history import HistoryManager

    harden_worker(lambda: Path(IPKernelApp.instance().connection_file).parent)
    # It goes on with the host's session, so that %history reads as that of one kernel.
    HistoryManager.new_session = lambda manager, conn=None: None
    HistoryManager.end_session = lambda manager: manager.writeout_cache()
    host_classes.adopt(sys.argv)
    if sys.argv[1] == TEMPLATE_OPTION:
        from .template.serving import Template

        _, address = sys.argv.pop(1), sys.argv.pop(1)
        Template(address).serve()
    else:
        IPKernelApp.launch_instance()


if __name__ == "__main__":
    main()
