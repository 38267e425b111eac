"""Whether the processor has time to spare, and whether a process is using any."""

import contextlib
import os
import time

import psutil

from .memory import control_groups

_MOSTLY = 0.7


class Load:
    """The use of this process's cores from one look to the next."""

    def __init__(self) -> None:
        self._last: tuple[float, float, dict[int, float]] | None = None

    def has_free_core(self, pids: list[int]) -> bool:
        """Whether a core would have been free since the last look, had these processes not run."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        per_core = enumerate(psutil.cpu_times(percpu=True))
        idle = sum(
            times.idle + getattr(times, "iowait", 0) for core, times in per_core if core in (cores or [core])
        )
        now, used = time.monotonic(), {pid: cpu_seconds(pid) for pid in pids}
        last, self._last = self._last, (now, idle, used)
        if _quota() < 2:
            return False
        if last is None:
            return True
        then, idle_then, used_then = last
        own = sum(seconds - used_then.get(pid, 0) for pid, seconds in used.items())
        return idle - idle_then + own >= _MOSTLY * (now - then)


def _quota() -> float:
    """Return how many cores' time a container or a batch job allows, however many are idle."""
    quotas = [float(os.cpu_count() or 1)]
    for folder in control_groups():
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            allowed, period = map(int, (folder / "cpu.max").read_text().split())
            quotas.append(allowed / period)
    return min(quotas)


def cpu_seconds(pid: int) -> float:
    """Return the processor time that a process has used, with that of the program which a launcher runs."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        members = [process, *(process.children() if psutil.WINDOWS else ())]
        return sum(sum(member.cpu_times()[:2]) for member in members)
    return 0


def wants_to_run(pid: int) -> bool:
    """Whether a process is waiting for a core or a disk, rather than stopped or asleep."""
    with contextlib.suppress(psutil.Error):
        return psutil.LINUX and psutil.Process(pid).status() in (
            psutil.STATUS_RUNNING,
            psutil.STATUS_DISK_SLEEP,
        )
    return False
