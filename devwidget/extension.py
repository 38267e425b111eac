"""Loading devwidget into an IPython shell, as a host or as a worker."""

from typing import Any

from .ui.host import Host
from .ui.magic import DeviceMagic
from .worker.agent import current_agent


def load(shell: Any) -> None:
    agent = current_agent(shell)
    if agent.owner is None and hasattr(shell, "kernel"):
        agent = Host(shell).agent
    elif agent.installed:
        return
    agent.install()
    magic = DeviceMagic(agent).function()
    for table in shell.magics_manager.magics.values():
        agent.patches.set(table, "device", magic)
    if isinstance(agent.owner, Host):
        agent.owner.install()


def unload(shell: Any) -> None:
    """A worker goes on running the cells. Loading again brings the magic and the guard back."""
    current_agent(shell).uninstall()


def become_worker(shell: Any) -> None:
    from .worker.service import Service

    unload(shell)  # the user's configuration may have loaded devwidget already, as a host
    Service(shell)
    load(shell)
    shell.extension_manager.loaded.add("devwidget")
