"""A stand-in for NVML. The machine is described by the JSON file that STAND_IN_MACHINE names."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NO_PERMISSION = 3, 4
NVML_ERROR_NOT_FOUND, NVML_ERROR_LIBRARY_NOT_FOUND = 6, 12
NVML_COMPUTEMODE_PROHIBITED, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 2, 3
NVML_DEVICE_MIG_ENABLE = 1


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({15: "GPU is lost", 18: "Driver/library version mismatch"}.get(value, value))
        self.value = value


def machine():
    return json.loads(Path(os.environ["STAND_IN_MACHINE"]).read_text())


def starts():
    """What the stand-in for JAX's plugin has noted of each process that took cards."""
    path = Path(os.environ["STAND_IN_MACHINE"] + ".starts")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def nvmlInit():
    if error := machine().get("error"):
        raise NVMLError(error)


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion():
    return "555.42"


def nvmlDeviceGetCount():
    return len(machine()["cards"])


def nvmlDeviceGetHandleByIndex(index):
    card = machine()["cards"][index]
    if "error" in card:
        raise NVMLError(card["error"])
    return card


def nvmlDeviceGetName(card):
    return card["name"]


def nvmlDeviceGetUUID(card):
    return card["uuid"]


def nvmlDeviceGetMemoryInfo(card):
    if "total" not in card:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return SimpleNamespace(free=card["free"], total=card["total"], used=card["total"] - card["free"])


def nvmlDeviceGetComputeRunningProcesses(card):
    alive = [
        start
        for start in starts()
        if card["uuid"] in start["cards"] and Path(f"/proc/{start['pid']}/exe").exists()
    ]
    holders = [*card.get("processes", []), *([start["pid"], None] for start in alive)]
    return [SimpleNamespace(pid=pid, usedGpuMemory=memory) for pid, memory in holders]


def nvmlDeviceGetComputeMode(card):
    return card.get("mode", 0)


def nvmlDeviceGetMigMode(card):
    if "slices" not in card:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return [1, 1]


def nvmlDeviceGetMaxMigDeviceCount(card):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(card, index):
    if index >= len(card["slices"]):
        raise NVMLError(NVML_ERROR_NOT_FOUND)
    return card["slices"][index]
