"""The connection to a kernel on this machine: a private socket, or else an encrypted port on loopback."""

from pathlib import Path
from typing import Any

import zmq
from jupyter_client.manager import KernelManager
from traitlets.config import Config

from ...core.platform import files, machine


def encrypting() -> Config:
    """Return the configuration that encrypts the connection, if the kernelspec offers that."""
    config = Config()
    if zmq.has("curve") and hasattr(KernelManager, "transport_encryption"):
        config.KernelManager.transport_encryption = "auto"
    return config


def local_options(folder: Path) -> dict[str, Any]:
    """Return the options for the manager of a local kernel."""
    options = files.private_transport(folder / "k")
    return {**options, "config": encrypting()} if options["transport"] == "tcp" else options


def own_offer() -> dict[str, Any]:
    """Return what this environment's ipykernel says of encryption in its kernelspec."""
    if not machine.IS_WINDOWS:  # a private socket needs none, and a script is spared the import
        return {}
    from ipykernel.kernelspec import get_kernel_dict

    return {
        name: value for name, value in get_kernel_dict()["metadata"].items() if name == "supported_encryption"
    }
