"""A stand-in for JAX's CUDA plugin: a CPU client under the name `cuda`, with one device for each card."""

import fcntl
import json
import os
import traceback

import pynvml
from jax._src import hardware_utils, xla_bridge
from jax._src.lib import xla_client

held = []


def make_client():
    machine = pynvml.machine()
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", "0" if machine.get("serves_unmasked") else "").split(",")
    cards = [
        card for number, card in enumerate(machine["cards"]) if {card.get("uuid"), str(number)} & {*mask}
    ]
    if not cards or machine.get("broken") or os.environ.get("STAND_IN_BROKEN"):
        raise RuntimeError("CUDA_ERROR_NO_DEVICE")
    for card in cards:
        if card.get("mode") == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS:
            held.append(os.open(f"{os.environ['STAND_IN_MACHINE']}.{card['uuid']}", os.O_CREAT | os.O_RDWR))
            try:
                fcntl.flock(held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE: the card is busy") from None
    start = {
        "pid": os.getpid(),
        "cards": [card["uuid"] for card in cards],
        "is_probe": any(frame.filename.endswith("probe_main.py") for frame in traceback.extract_stack()),
        "preallocates": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") != "false",
    }
    with open(os.environ["STAND_IN_MACHINE"] + ".starts", "a") as log:
        print(json.dumps(start), file=log)
    return xla_client.make_cpu_client(num_devices=len(cards))


def initialize():
    if why := pynvml.machine().get("plugin_error"):
        raise RuntimeError(why)
    # As the real one does up to JAX 0.9.1.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" and not os.environ.get("JAX_SKIP_CUDA_CONSTRAINTS_CHECK"):
        raise RuntimeError("operation cuInit(0) failed: CUDA_ERROR_NO_DEVICE")
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    xla_bridge.register_backend_factory("cuda", make_client, priority=400, fail_quietly=False)
