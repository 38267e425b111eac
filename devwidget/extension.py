"""Loading devwidget into an IPython shell, as a host or as a worker."""

from typing import Any

from .core import debugger
from .ui import automagic
from .ui.completion import Completer
from .ui.host import Host
from .ui.magic import DeviceMagic
from .worker.agent import current_agent


def load(shell: Any) -> None:
    agent = current_agent(shell)
    if agent.owner is None and hasattr(shell, "kernel"):
        agent = Host(shell).agent
    elif agent.installed:
        return
    debugger.hide_frames(agent.patches)
    agent.install()
    DeviceMagic(agent).install(agent.patches)
    Completer(agent).install(agent.patches)
    automagic.let_python_go_first(shell, agent.patches)
    if isinstance(agent.owner, Host):
        agent.owner.install()


def load_by_name(shell: Any) -> None:
    load(shell)
    current_agent(shell).note_typed_command()


def watch(shell: Any) -> None:
    """Load, with all that the extension's comm would otherwise import in the middle of the first cell."""
    if hasattr(getattr(shell, "kernel", None), "control_handlers"):  # another maker's kernel is left alone
        agent = current_agent(shell)
        if not (agent.installed and agent.owner):
            load(shell)
            _allow_unloading(shell)
        if isinstance(host := current_agent(shell).owner, Host):
            host.get_ready()


def _allow_unloading(shell: Any) -> None:
    """Have %unload_ext work after a silent load.

    IPython is not told of such a load, or the %load_ext that many notebooks begin with would grumble.
    """
    manager = shell.extension_manager

    def unload_extension(original: Any, name: str) -> Any:
        manager.loaded.update({name} & {"devwidget"})
        return original(name)

    current_agent(shell).patches.wrap(manager, "unload_extension", unload_extension)


def unload(shell: Any) -> None:
    """Remove the magic and the guard until the next load. A worker goes on running the cells."""
    current_agent(shell).uninstall()


def become_worker(shell: Any) -> None:
    from .worker.service import Service

    unload(shell)  # the user's configuration may have loaded devwidget already, as a host
    Service(shell)
    load(shell)
    shell.extension_manager.loaded.add("devwidget")
