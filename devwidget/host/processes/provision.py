"""Getting one kernel from its provisioner, and giving it back."""

import asyncio
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from ...core import debugger
from ...core.platform import processes
from ...core.platform.kept_forks import Child
from ...worker.template.messages import Run
from . import launch
from .forking import Spawn

T = TypeVar("T")
_LATE_ARRIVAL_SECONDS = 600
_WITHDRAW_AGAIN_SECONDS = 15  # the job may not have been in the queue yet
_RELEASE_SECONDS = 30
_OPENS_ITS_OWN_LOG = ("distributed-provisioner",)  # and fails if it is given one
_loop_lock = threading.Lock()


class _FromTemplate(LocalProvisioner):
    """A provisioner that has a template start the kernel, and launches one itself only if that fails."""

    start_from_template: Callable[[], Any]

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        self.process = self.start_from_template()
        return self.connection_info if self.process else await super().launch_kernel(cmd, **kwargs)


class Provision:
    """One kernel's provisioner. The methods block, and are for one thread."""

    def __init__(self, spec: KernelSpec, name: str | None, folder: Path) -> None:
        self._manager = launch.manager_for(spec, name, folder)
        self._provisioner_name = launch.provisioner_name(spec)

    @property
    def connection(self) -> Mapping[str, Any]:
        return self._manager.get_connection_info()

    @property
    def process(self) -> Child | None:
        """The child that is the kernel, or that stands for it as ssh does."""
        provisioner = self._manager.provisioner
        is_plain = type(provisioner) in (LocalProvisioner, _FromTemplate)
        return provisioner.process if isinstance(provisioner, LocalProvisioner) and is_plain else None

    def use_template(self, spawn: Spawn, env: dict[str, str], log: Path) -> None:
        manager = self._manager
        manager.provisioner = provisioner = _FromTemplate(kernel_spec=manager.kernel_spec, parent=manager)
        run = Run(env, (os.devnull, str(log), str(log)), manager.connection_file)
        provisioner.start_from_template = functools.partial(spawn, run)

    def start(self, env: Mapping[str, str], folder: str | None, log: Path, given_up: threading.Event) -> None:
        with log.open("ab") as output:
            streams = () if self._provisioner_name in _OPENS_ITS_OWN_LOG else ("stdout", "stderr")
            options = {"env": dict(env), "cwd": folder, **dict.fromkeys(streams, output)}
            if self._provisioner_name == launch.LOCAL:
                options.update(processes.GROUP_OPTIONS)
            self._run(self._start(options, given_up))

    async def _start(self, options: Mapping[str, Any], given_up: threading.Event) -> None:
        starting = asyncio.ensure_future(self._manager.start_kernel(**options))
        while not (starting.done() or given_up.is_set()):
            await asyncio.wait([starting], timeout=0.1)
        if not starting.done() and self._provisioner_name != launch.LOCAL:
            await self._withdraw(starting)
        try:
            await starting
        finally:
            self._silence_failure()

    async def _withdraw(self, starting: "asyncio.Future[None]") -> None:
        """Withdraw a launch, or wait for it: some provisioners can end a kernel only once it has started."""
        deadline = time.monotonic() + _LATE_ARRIVAL_SECONDS
        while not starting.done() and time.monotonic() < deadline:
            with contextlib.suppress(Exception):
                if self._manager.provisioner and self._manager.has_kernel:
                    await self._manager.provisioner.kill()
            await asyncio.wait([starting], timeout=_WITHDRAW_AGAIN_SECONDS)
        starting.cancel()

    def has_ended(self) -> bool:
        return not self._run(self._is_alive())

    async def _is_alive(self) -> bool:
        return bool(await self._manager.is_alive())

    def release(self) -> None:
        with contextlib.suppress(Exception):  # the other side may be out of reach
            self._run(self._release())

    async def _release(self) -> None:
        manager = self._manager
        try:
            if manager.provisioner and manager.has_kernel and not self.process:
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await manager.provisioner.kill()
                    while await self._is_alive():  # a provisioner's own wait() may block the loop
                        await asyncio.sleep(0.1)
        finally:
            await manager.cleanup_resources()

    def _silence_failure(self) -> None:
        """Take the manager's copy of a launch's error, which asyncio would print in some later cell."""
        if self._manager.ready.done():
            self._manager.ready.exception()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._provisioner_name == launch.LOCAL:  # never held up by a provisioner that blocks
            return asyncio.run(work)
        with _loop_lock:
            loop = _lasting_loop(os.getpid())
        return asyncio.run_coroutine_threadsafe(work, loop).result()


@functools.cache
def _lasting_loop(process: int) -> asyncio.AbstractEventLoop:
    """Return the one event loop of all provisioners.

    They expect that, as in a server: the first launch's listener serves the later ones.
    """
    loop = asyncio.new_event_loop()
    debugger.unseen_thread("devwidget provisioners", loop.run_forever)
    return loop
