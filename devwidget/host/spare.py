"""The next worker, started ahead of time with the heavy libraries imported and no runtime started."""

import contextlib
import os
import resource
import signal
import threading
import time
from typing import Any

import psutil

from ..core import cache, children, environment
from ..core.errors import DeviceError
from ..core.settings import SETTINGS
from ..hardware import inventory, tpu
from ..hardware.memory import host_memory
from .link import Json
from .process import WorkerProcess

_NEEDS_FREE_BYTES = 2 << 30
_IDLE_BEFORE_START = 1.0
# Importing these asks about the accelerators, which starts a driver or fixes the answer for good.
_ASKS_AT_IMPORT = ("torch._dynamo", "torch_xla")
_CAP_SYS_NICE = 23


class _Spare:
    def __init__(self, env: dict[str, str], state: Json) -> None:
        self.worker = WorkerProcess(env, state["folder"])
        self.path: list[str] = state["path"]
        self.installation = cache.installation(env)
        self.modules: list[str] = []
        self.warm = threading.Event()


class SparePool:
    """Holds at most one spare. It is paused whenever a cell runs."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._spare: _Spare | None = None
        self._wanted: tuple[dict[str, str], Json] | None = None
        self._timer: threading.Timer | None = None
        self._busy = False
        self._paused = False
        self._heavy: list[str] = []
        self._unfit: list[str] | None = None
        self._quiet_since = 0.0
        self._why_none = "not started yet"

    def describe(self) -> Json:
        spare = self._spare
        if spare is None or not spare.worker.alive:
            return {"state": "none", "reason": self._why_none}
        return {
            "state": "ready" if spare.warm.is_set() else "starting",
            "pid": spare.worker.group,
            "modules": spare.modules,
        }

    def busy(self) -> None:
        with self._lock:
            self._busy = True
            if self._spare and not self._spare.warm.is_set():
                self._pause(True)

    def idle(self, env: dict[str, str], state: Json) -> None:
        """`env` and `state` are the current worker's."""
        with self._lock:
            self._busy, self._wanted = False, (env, state)
            self._pause(False)
            self._quiet_since = time.monotonic()
            if self._timer is None or self._timer.interval > _IDLE_BEFORE_START:
                self._later(_IDLE_BEFORE_START)

    def _later(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(seconds, self._review)
        self._timer.daemon = True
        self._timer.start()

    def _review(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer = None
            if self._busy or self._wanted is None:
                return
            env, state = self._wanted
            quiet = time.monotonic() - self._quiet_since
            if quiet < _IDLE_BEFORE_START * 0.9:
                self._later(_IDLE_BEFORE_START - quiet)
                return
            try:
                patience = environment.seconds(env, "DEVWIDGET_SPARE_IDLE", 1800)
            except DeviceError as error:
                self._retire(str(error))
                return
            if _turned_off(env):
                self._retire("turned off")
            elif quiet >= max(patience, _IDLE_BEFORE_START + 0.5):
                self._retire("retired after a long idle time")
            elif host_memory()[0] < _NEEDS_FREE_BYTES:
                self._retire("memory is short")
            else:
                self._refill(env, state)
                self._later(max(patience - quiet, _IDLE_BEFORE_START + 0.5))

    def _refill(self, env: dict[str, str], state: Json) -> None:
        spare = self._spare
        if spare and not (self._fits(spare, env) and spare.path == state["path"]):
            self._retire("out of date")
        if self._spare is None:
            if self._unfit == state["heavy"]:
                return
            self._spare = _Spare(env, state)
        elif not self._spare.warm.is_set() or self._heavy == state["heavy"]:
            return
        self._heavy = state["heavy"]
        self._spare.warm.clear()
        threading.Thread(
            target=self._warm_up, args=(self._spare, state["heavy"]), name="devwidget spare", daemon=True
        ).start()

    def _warm_up(self, spare: _Spare, heavy: list[str]) -> None:
        try:
            accelerated = tpu.chips() or inventory.gpus(wait=False)[0].spec != "cuda"
            spare.modules = [name for name in heavy if not (accelerated and name in _ASKS_AT_IMPORT)]
            spare.worker.wait_until_ready(1e6)
            with self._lock:
                if self._spare is spare:
                    _set_background(spare.worker.group, True)
                    self._pause(self._busy)  # a cell may have begun before there was a process to pause
            if spare.worker.call("preload", modules=spare.modules, path=spare.path)["frozen"]:
                raise DeviceError("an import started a runtime")
        except (DeviceError, KeyboardInterrupt) as error:
            with self._lock:
                if self._spare is spare:
                    self._unfit = heavy  # trying again would only fail again
                    self._retire(str(error).partition("\n")[0])
                else:
                    spare.worker.expect_exit()
        finally:
            spare.warm.set()

    @staticmethod
    def _fits(spare: _Spare, env: dict[str, str]) -> bool:
        differing = environment.difference(spare.worker.env, env)
        harmless = all(
            name.startswith("DEVWIDGET_") or (name in SETTINGS and SETTINGS[name].warm) for name in differing
        )
        return harmless and spare.worker.alive and spare.installation == cache.installation(env)

    def take(self, env: dict[str, str], carried: Json | None) -> WorkerProcess | None:
        """The spare, if a cold start would become the same. `carried` is the state that comes along."""
        with self._lock:
            spare = self._spare
            if spare is None or _turned_off(env) or not self._fits(spare, env):
                return None
            if spare.modules and not (
                carried and set(spare.modules) <= set(carried["heavy"]) and spare.path == carried["path"]
            ):
                return None
            self._pause(False)
            _set_background(spare.worker.group, False)
            self._spare, self._why_none = None, "not started yet"
        try:
            usable = spare.warm.wait(environment.start_timeout(env)) and spare.worker.alive
            if usable and not spare.worker.call("stale", timeout=10)["stale"]:
                return spare.worker
        except DeviceError:
            pass
        except BaseException:
            spare.worker.kill()
            raise
        spare.worker.kill()
        return None

    def close(self, reason: str = "there is no worker") -> None:
        with self._lock:
            self._wanted = None
            if self._timer:
                self._timer.cancel()
            self._timer = None
            self._retire(reason)

    def _retire(self, reason: str) -> None:
        spare, self._spare, self._why_none, self._paused = self._spare, None, reason, False
        if spare:
            spare.worker.kill()

    def _pause(self, pause: bool) -> None:
        group = self._spare.worker.group if self._spare else None
        if group and pause != self._paused:
            children.signal_group(group, signal.SIGSTOP if pause else signal.SIGCONT)
        self._paused = pause and bool(group)


def _turned_off(env: dict[str, str]) -> bool:
    return env.get("DEVWIDGET_SPARE", "").strip().lower() in ("0", "off", "false", "no")


def _set_background(pid: int | None, background: bool) -> None:
    """Lower the priority only in ways that this user can take back, for the spare becomes the worker."""
    if pid is None:
        return
    own = os.getpriority(os.PRIO_PROCESS, 0)
    limit: Any = resource.getrlimit(resource.RLIMIT_NICE)[0] if hasattr(resource, "RLIMIT_NICE") else 0
    with contextlib.suppress(OSError, psutil.Error):
        for thread in psutil.Process(pid).threads() if hasattr(os, "SCHED_BATCH") else ():
            os.sched_setscheduler(
                thread.id, os.SCHED_BATCH if background else os.SCHED_OTHER, os.sched_param(0)
            )
            if limit == resource.RLIM_INFINITY or limit >= 20 - own or _may_raise_priority():
                os.setpriority(os.PRIO_PROCESS, thread.id, 19 if background else own)


def _may_raise_priority() -> bool:
    """Root in a container usually may not."""
    with open("/proc/self/status") as status:
        capabilities = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff"))
    return bool(capabilities >> _CAP_SYS_NICE & 1)
