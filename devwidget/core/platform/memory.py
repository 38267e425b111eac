"""The memory that this process may still use."""

import contextlib
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def host_memory() -> tuple[int, int]:
    """Available and total bytes, within the limits of a container or a batch job."""
    system = psutil.virtual_memory()
    available, total = system.available, system.total
    for folder in control_groups():
        for limit_file, used_file, cache_key in (
            ("memory.max", "memory.current", "inactive_file"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limit = int((folder / limit_file).read_text())
                stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / used_file).read_text()) - int(stats.get(cache_key, 0))
                available, total = min(available, max(limit - used, 0)), min(total, limit)
    return available, total


def resident(pid: int) -> int | None:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return None


def own_bytes(pid: int) -> int | None:
    """Return a process's resident memory, less the libraries' shared files where the system tells them."""
    try:
        used = psutil.Process(pid).memory_info()
    except psutil.Error:
        return None
    return used.rss - getattr(used, "shared", 0)


def control_groups() -> set[Path]:
    folders = {CGROUP, CGROUP / "memory"}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in ("", "memory"):
                group = Path(path.lstrip("/"))
                folders.update(CGROUP / controller / part for part in (group, *group.parents))
    return folders
