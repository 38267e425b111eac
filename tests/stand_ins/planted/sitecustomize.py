"""Plants faults in devwidget, for its selftest to find. PLANTED_FAULTS names them, with commas between."""

import os
import struct
import sys
from pathlib import Path

FAULTS = set(os.environ["PLANTED_FAULTS"].split(","))

# What a faulty move would do to the variables, as code that runs after each. The first name has to be there.
DAMAGE = {
    "optimizer state": ("optimizer", "optimizer.state.clear()"),
    "views": ("row", "row = row.clone()"),
    "weights": ("recurrent", "recurrent.weight_ih_l0.data.zero_()"),
    "pinning": ("pinned", "pinned = pinned.clone()"),
    "card numbers": ("Second", "if Second.device.index: Second.device = torch.device(Second.device.type, 0)"),
    "kernels": ("doubling", "del doubling"),
    "placement": ("kept", "kept = kept.cpu()"),
}


def nothing(*arguments, **options):
    return None


def after(kind, name, addition):
    original = getattr(kind, name)

    def wrapper(*arguments, **options):
        result = original(*arguments, **options)
        addition(*arguments)
        return result

    setattr(kind, name, wrapper)


def plant_in_worker():
    from devwidget.bridge.control import Bridging
    from devwidget.core.import_hooks import when_imported
    from devwidget.frameworks import TORCH
    from devwidget.guard.guard import Guard
    from devwidget.worker.requests.incoming import Load, TakeOver

    damage = [DAMAGE[name] for name in FAULTS & DAMAGE.keys()]

    def do_damage(request, workspace):
        variables = workspace.agent.shell.user_ns
        for name, code in damage:
            if name in variables:
                exec(code, variables)

    def forget_random_states():
        from devwidget.carriers.torch.random_states import RandomStates

        RandomStates.write = nothing

    after(TakeOver, "perform", do_damage)
    if "saves" in FAULTS:
        after(Load, "perform", lambda load, _: load.save and damage.append(("kept", "kept.zero_()")))
    if "random states" in FAULTS:
        when_imported("torch", forget_random_states)
    for fault, owner, name in (
        ("options", TORCH, "set_option"),
        ("fatal errors", TORCH, "fatal_cause"),
        ("bridge", Bridging, "start"),
        ("notices", Guard, "say"),
    ):
        if fault in FAULTS:
            setattr(owner, name, nothing)


def plant_in_host():
    from devwidget.core.errors import DeviceError
    from devwidget.frameworks import selection
    from devwidget.host.processes.worker import WorkerProcess
    from devwidget.host.session.move import Move
    from devwidget.host.storage.parking import ParkPlan
    from devwidget.host.templates.pool import TemplatePool

    def go_on_holding_the_card(*_):
        (Path(os.environ["STAND_IN_NPU_USAGE"]) / str(os.getpid())).write_bytes(struct.pack("2q", 1 << 30, 0))

    def end_if_on_a_card(worker, end=WorkerProcess.end):
        if (Path(os.environ["STAND_IN_NPU_USAGE"]) / str(worker.pid)).exists():
            end(worker)

    def refuse_a_restart(move, source, target):
        if (old := move._origin.state.target) and old.label == target.label:
            raise DeviceError("a planted refusal")

    if "template" in FAULTS:
        TemplatePool.for_worker = nothing
    if "memory" in FAULTS:
        after(ParkPlan, "conclusion", go_on_holding_the_card)
    if "old workers" in FAULTS:
        WorkerProcess.end = end_if_on_a_card
    if "restarts" in FAULTS:
        after(Move, "_save", refuse_a_restart)
    if "selection" in FAULTS:
        selection.select = lambda target: os.environ.update(ASCEND_RT_VISIBLE_DEVICES="-1")


if "devwidget.worker.launcher" in sys.orig_argv:
    plant_in_worker()
elif "ipykernel_launcher" in sys.orig_argv:
    plant_in_host()
