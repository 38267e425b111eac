"""Starting the right kind of worker."""

from ...core import environment
from . import launch
from .forking import Spawn
from .local import LocalWorker
from .remote import RemoteWorker
from .worker import Launch, WorkerEvents, WorkerProcess


def start_here(
    env: dict[str, str], folder: str | None, events: WorkerEvents, spawn: Spawn | None
) -> LocalWorker:
    return LocalWorker(Launch(launch.kernel_spec(None), None, env, folder, spawn), events)


def start_in_kernel(
    kernel: str, user_env: environment.Changes, folder: str | None, events: WorkerEvents
) -> WorkerProcess:
    spec = launch.kernel_spec(kernel)
    kind = LocalWorker if launch.is_on_this_machine(spec) else RemoteWorker
    return kind(Launch(spec, kernel, launch.foreign_env(spec, user_env), folder), events)
