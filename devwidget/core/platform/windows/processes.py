"""Starting, pausing, interrupting and ending processes. A group is a job, which ends with its maker."""

import _thread
import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import psutil
import pywintypes
import win32api
import win32con
import win32job
from jupyter_client.win_interrupt import send_interrupt
from tornado.ioloop import PeriodicCallback

from ... import debugger
from .. import reaper
from ..kept_forks import Child

assert sys.platform == "win32"

NUDGE = signal.SIGBREAK
"""The signal that wakes the main thread. It is only simulated, so a late one is harmless."""
GROUP_OPTIONS: Mapping[str, Any] = {"creationflags": win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW}
"""The options that suspend a child until `form_group`, so that none of its children is born outside.

They also keep the server's Ctrl+C from reaching it.
"""
_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000374: "a damaged heap",
    0xC0000409: "an abort",
}
_WAKE_MS = 100
_jobs: dict[int, Any] = {}


@debugger.unseen()
def start_group(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(command, **GROUP_OPTIONS, **options)


@debugger.unseen()
def start_reaper() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(reaper.command(), creationflags=subprocess.CREATE_NO_WINDOW, **reaper.OPTIONS)


def _job_name(leader: int) -> str:
    return f"devwidget-{leader}"


def form_group(leader: int) -> None:
    """Put a child that was started with `GROUP_OPTIONS` into a new job, and let it run."""
    if leader in _jobs:  # a template that becomes a worker
        return
    _jobs[leader] = job = win32job.CreateJobObject(None, _job_name(leader))
    limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
    # No child may break away: a virtual environment's launcher has them all do so where they can.
    limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
    process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, leader)
    win32job.AssignProcessToJobObject(job, process)
    psutil.Process(leader).resume()


def forget_group(leader: int) -> None:
    _jobs.pop(leader, None)


def interrupt_group(leader: Child) -> None:
    """Interrupt a kernel by the event that its launcher has made."""
    send_interrupt(vars(leader)["win32_interrupt_event"])


def kill_group(leader: int) -> None:
    if job := _jobs.get(leader):
        win32job.TerminateJobObject(job, 1)


terminate_group = kill_group


def pause_group(leader: int, pause: bool) -> None:
    for member in _members(_jobs.get(leader)):
        with contextlib.suppress(psutil.Error):
            (member.suspend if pause else member.resume)()


def terminate_children(patience: float) -> None:
    children = others_in_group()
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.terminate()
    psutil.wait_procs(children, patience)


def nudge_main_thread() -> None:
    _thread.interrupt_main(NUDGE)


def wake_for_signals(loop: Any) -> Callable[[], None]:
    """Wake a loop regularly, and return a function that stops this.

    A signal's handler runs only once the main thread stops waiting.
    """
    waking = PeriodicCallback(lambda: None, _WAKE_MS)
    loop.add_callback(waking.start)
    return lambda: loop.add_callback(waking.stop)


def others_in_group() -> list[psutil.Process]:
    """The living processes that would end with this one, also those whose parent has ended."""
    lineage = [os.getpid(), *(parent.pid for parent in psutil.Process().parents())]
    for leader in lineage:  # a virtual environment's python.exe starts the real one as its child
        with contextlib.suppress(pywintypes.error):
            job = win32job.OpenJobObject(win32job.JOB_OBJECT_QUERY, False, _job_name(leader))
            return [member for member in _members(job) if member.pid not in lineage]
    return []


def wait_for_group(leader: int, patience: float) -> None:
    """Wait until a job is empty: a killed process holds its device and its files until it has ended."""
    deadline = time.monotonic() + patience
    while _pids(_jobs.get(leader)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _pids(job: Any) -> Sequence[int]:
    return win32job.QueryInformationJobObject(job, win32job.JobObjectBasicProcessIdList) if job else ()


def _members(job: Any) -> list[psutil.Process]:
    members = []
    for pid in _pids(job):
        with contextlib.suppress(psutil.Error, OSError):
            member = psutil.Process(pid)
            if "conhost.exe" not in "".join(member.cmdline()[:1]).lower():  # the hidden console
                members.append(member)
    return members


def start_mark(process: psutil.Process) -> int:
    """Return a number that tells a process from a later one with its id. The boot time wavers here."""
    return round(process.create_time())


def ending(code: int) -> str:
    """How a process ended, as a phrase."""
    if code in _CRASHES:
        return f"crashed with {_CRASHES[code]} (status {code:#x})"
    return f"exited with status {code:#x}" if code >> 30 else f"exited with status {code}"


def set_background(pid: int, background: bool) -> None:
    priority = psutil.IDLE_PRIORITY_CLASS if background else psutil.Process().nice()
    for member in _members(_jobs.get(pid)):
        with contextlib.suppress(psutil.Error):
            member.nice(priority)


def set_expendable(pid: int, expendable: bool) -> None:
    """Do nothing: here an allocation fails when memory runs out, and no process is ended."""


def forgo_core_dumps() -> None:
    """Keep a crash from opening a dialog and waiting for a click."""
    win32api.SetErrorMode(win32con.SEM_FAILCRITICALERRORS | win32con.SEM_NOGPFAULTERRORBOX)


def stack_bytes() -> int:
    """The size of this thread's stack."""
    low, high = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(high))
    return high.value - low.value


def soft_limits() -> dict[str, int]:
    return {}


def set_soft_limits(limits: Mapping[str, int]) -> None:
    """Do nothing, since the limits in a save from another system mean nothing here."""


def become(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Run a command and exit with its status, since here nothing can take a process's place."""
    if (program := shutil.which(command[0], path=env.get("PATH"))) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    child = subprocess.Popen([program, *command[1:]], env=env, creationflags=win32con.CREATE_SUSPENDED)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends it to the command too
    form_group(child.pid)
    sys.exit(ctypes.c_int(child.wait()).value)
