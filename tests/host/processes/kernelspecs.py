"""Kernelspecs for the tests of --kernel."""

import json
import os
import sys
from pathlib import Path

import psutil

import devwidget

PACKAGE_ROOT = Path(devwidget.__file__).parents[1]
IPYKERNEL = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]
# Behind another program, a kernel is taken to be on another machine: it gets its variables in chunks.
WRAPPED = ["env", sys.executable, *IPYKERNEL]


def install(folder, name, argv, env=None, **fields):
    """`folder` is for JUPYTER_PATH."""
    spec = {"argv": list(map(str, argv)), "display_name": name, "language": "python", **fields}
    spec["env"] = {"PYTHONPATH": str(PACKAGE_ROOT), **(env or {})}
    (folder / "kernels" / name).mkdir(parents=True)
    (folder / "kernels" / name / "kernel.json").write_text(json.dumps(spec))


def steps(result):
    """Every state of a cell's progress line."""
    return [
        display["data"]["text/plain"]
        for display in result.of("display_data") + result.of("update_display_data")
    ]


def snapshots_in_memory(pid):
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        try:
            links.append(os.readlink(descriptor))
        except FileNotFoundError:
            continue
    return [link for link in links if link.startswith("/memfd:devwidget")]


def peak_memory(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def kernels_below(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        try:
            found += [child.pid] * ("ipykernel" in " ".join(child.cmdline()))
        except psutil.NoSuchProcess:
            continue
    return found
