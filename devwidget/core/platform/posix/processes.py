"""Starting, pausing, interrupting and ending processes. A child leads a group, which its children join."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psutil

from ... import debugger
from .. import reaper
from ..kept_forks import Child
from ..lasting_children import can_be_ended

assert sys.platform != "win32"

_CAP_SYS_NICE = 23
NUDGE = signal.SIGURG
"""The signal that wakes the main thread. Without a handler it does nothing, so a late one is harmless."""
GROUP_OPTIONS: Mapping[str, Any] = {}
"""The options for Jupyter's launcher: none, since it makes a group anyway."""


@debugger.unseen()
def start_group(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(command, start_new_session=True, **options)


def start_reaper() -> "subprocess.Popen[bytes]":
    return start_group(reaper.command(), **reaper.OPTIONS)


def form_group(leader: int) -> None:
    """Do nothing, since the child has led a group from its start."""


def forget_group(leader: int) -> None:
    """Do nothing, since a group goes with its last member."""


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def interrupt_group(leader: Child) -> None:
    _signal_group(leader.pid, signal.SIGINT)


def terminate_group(leader: int) -> None:
    _signal_group(leader, signal.SIGTERM)


def kill_group(leader: int) -> None:
    _signal_group(leader, signal.SIGKILL)


def pause_group(leader: int, pause: bool) -> None:
    _signal_group(leader, signal.SIGSTOP if pause else signal.SIGCONT)


def terminate_children(patience: float) -> None:
    """Terminate the children in this process's group. Those that have left it were meant to outlive it."""
    children = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(child.pid) == os.getpgrp() and can_be_ended(child):
                child.terminate()
                children.append(child)
    psutil.wait_procs(children, patience)


def nudge_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, NUDGE)


def wake_for_signals(loop: Any) -> Callable[[], None]:
    """Do nothing, since here a signal ends any wait by itself."""
    return lambda: None


def others_in_group() -> list[psutil.Process]:
    """The living processes that would end with this one, also those whose parent has ended."""
    lineage = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    return [member for member in _members(os.getpgrp()) if member.pid not in lineage]


def wait_for_group(leader: int, patience: float) -> None:
    """Wait until a group is empty: a killed process, or a fork of it, holds its device until it ends."""
    deadline = time.monotonic() + patience
    while _members(leader) and time.monotonic() < deadline:
        time.sleep(0.02)


def _members(group: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(psutil.Process(pid))
    return members


def start_mark(process: psutil.Process) -> int:
    """Return a number that tells a process from a later one with its id, even if the clock is corrected."""
    return round(process.create_time() - psutil.boot_time())


def ending(code: int) -> str:
    """How a process ended, as a phrase."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = " (often the out-of-memory killer)" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


def set_background(pid: int, background: bool) -> None:
    """Lower the priority only in ways that this user can take back."""
    own_priority = os.getpriority(os.PRIO_PROCESS, 0)
    limit: Any = resource.getrlimit(resource.RLIMIT_NICE)[0] if hasattr(resource, "RLIMIT_NICE") else 0
    with contextlib.suppress(OSError, psutil.Error):
        for thread in psutil.Process(pid).threads() if hasattr(os, "SCHED_BATCH") else ():
            os.sched_setscheduler(
                thread.id, os.SCHED_BATCH if background else os.SCHED_OTHER, os.sched_param(0)
            )
            if limit == resource.RLIM_INFINITY or limit >= 20 - own_priority or _may_raise_priority():
                os.setpriority(os.PRIO_PROCESS, thread.id, 19 if background else own_priority)


def set_expendable(pid: int, expendable: bool) -> None:
    """Set whether Linux ends a process first when memory runs out."""
    with contextlib.suppress(OSError):
        own_score = Path("/proc/self/oom_score_adj").read_text()
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000" if expendable else own_score)


def _may_raise_priority() -> bool:
    """Whether this process may raise a priority. Root in a container usually may not."""
    with open("/proc/self/status") as status:
        capabilities = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff"))
    return bool(capabilities >> _CAP_SYS_NICE & 1)


def forgo_core_dumps() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def stack_bytes() -> int:
    """The size of the main thread's stack, counted up to the usual one."""
    usual, limit = 8 << 20, resource.getrlimit(resource.RLIMIT_STACK)[0]
    return usual if limit == resource.RLIM_INFINITY else min(limit, usual)


def soft_limits() -> dict[str, int]:
    """Return the limits on open files and core dumps. A limit on memory may suit only the old device."""
    return {name: resource.getrlimit(getattr(resource, name))[0] for name in ("RLIMIT_NOFILE", "RLIMIT_CORE")}


def set_soft_limits(limits: Mapping[str, int]) -> None:
    for name, soft in limits.items():
        hard = resource.getrlimit(getattr(resource, name))[1]
        fits = hard == resource.RLIM_INFINITY or 0 <= soft <= hard
        resource.setrlimit(getattr(resource, name), (soft if fits else hard, hard))


def become(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command, which takes over its signals and its exit status."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), env)
