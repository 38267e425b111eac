"""The status, the inventory and the variables as tables."""

import time
from collections.abc import Sequence

from ..carry.devices.where import Location
from ..core.status import FrameworkStatus, Status
from ..core.text import MimeBundle, duration, moment, size, some, table
from ..hardware.device import Device

_STATES = {"absent": "not installed", "unloaded": "not imported", "imported": "imported, not frozen"}


def headline(status: Status) -> str:
    if status.parked:
        return (
            f"Parked: no worker holds {status.device or 'a device'}. The next cell brings the variables back."
        )
    if status.device is None:
        where = f"worker {status.worker_pid}" if status.worker_pid else "the host kernel"
        return f"No device selected: cells run in {where}."
    count = f" with {status.count} devices" if status.count else ""
    kernel = f" of the kernel {status.kernel}" if status.kernel else ""
    worker = f", in worker {status.worker_pid}{kernel}" if status.worker_pid else ""
    return f"Device: {status.device}{count}{worker}. {'Frozen' if status.frozen else 'Not frozen'}."


def status_table(status: Status, *, with_headline: bool = True, lasts: bool = False) -> MimeBundle:
    rows = [
        [
            name,
            _STATES.get(framework.state, framework.state),
            some(framework.devices or [], 4),
            _cause(framework),
        ]
        for name, framework in status.frameworks.items()
    ]
    notes = []
    if status.pending:
        late = ", ".join(
            f"{name}={value}" if value is not None else f"{name} unset"
            for name, value in status.pending.items()
        )
        notes.append(f"Came too late: {late}. To apply, run: %device apply")
    if status.bridging:
        notes.append("Bridging is on: CPU and device tensors work together. Off: %device restart --strict")
    for device in dict.fromkeys(status.retargeted.values()):
        places = (place for place, written in status.retargeted.items() if written == device)
        notes.append(f"Retargeted to {device}: {', '.join(places)}")
    if status.memory_policy:
        notes.append(f"Memory: {status.memory_policy}")
    if status.held_by_host:
        notes.append(status.held_by_host)
    if status.guard != "warn":
        notes.append(f"Guard: {status.guard}")
    if spare := status.spare:
        packages = dict.fromkeys(name.partition(".")[0] for name in spare.get("modules", ()))
        detail = spare.get("reason") or some(packages) or "no library imported"
        notes.append(f"Template for the next worker: {spare['state']} ({detail})")
        if why := spare.get("why_no_forks"):
            notes.append(f"Each switch uses up a template, since {why}")
        notes += [
            f"Not imported ahead: {name}, which {why}" for name, why in spare.get("left_out", {}).items()
        ]
    notes += _checkpoint_and_parking_notes(status, lasts=lasts)
    above = headline(status) if with_headline else ""
    return table(["Framework", "State", "Runs on", "Frozen by"], rows, above, "\n".join(notes))


def _checkpoint_and_parking_notes(status: Status, *, lasts: bool) -> list[str]:
    """Return the notes on checkpoints and parking.

    A table that `lasts` is not drawn again as time passes, so it gives the time in place of the age.
    """
    notes, why = [], status.why_no_checkpoint
    if last := status.checkpoint:
        when = f"at {moment(last['time'])}" if lasts else f"{duration(time.time() - last['time'])} ago"
        without = f", without {some(last['without'])}" if last["without"] else ""
        notes.append(f"Checkpoint: written {when}, after cell {last['cell']} ({size(last['size'])}){without}")
    if why:
        notes.append(f"No {'newer ' if last else ''}checkpoint: {why}")
    if status.why_not_parked:
        notes.append(f"Not parked: {status.why_not_parked}")
    elif status.idle_seconds and not status.parked:
        notes.append(f"Parks after {duration(status.idle_seconds)} without a cell")
    return notes


def _cause(framework: FrameworkStatus) -> str:
    place = str(framework.frozen_by or ("code outside the cells seen" if framework.state == "frozen" else ""))
    return ": ".join(filter(None, [place, framework.note]))


def free_memory(device: Device) -> str:
    if device.memory_total is None:
        return "shared with the CPU" if device.unified else ""
    total = size(device.memory_total)
    return total if device.memory_free is None else f"{size(device.memory_free)} free of {total}"


def device_table(devices: Sequence[Device]) -> MimeBundle:
    columns = {
        "Device": [device.spec for device in devices],
        "Name": [device.name for device in devices],
        "Memory": [free_memory(device) for device in devices],
        "Frameworks": [
            ", ".join(device.frameworks) if device.usable else f"unusable: {device.reason}"
            for device in devices
        ],
        "Held by": [
            some(
                f"pid {holder.pid}" + (f" ({size(holder.memory)})" if holder.memory else "")
                for holder in device.processes
            )
            for device in devices
        ],
        "UUID": [device.uuid or "" for device in devices],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True))


def variable_table(rows: Sequence[Location], limit: int = 200) -> MimeBundle:
    cells = [[row.name, row.framework, row.device, size(row.nbytes), row.why] for row in rows[:limit]]
    if len(rows) > limit:
        below = f"and {len(rows) - limit:,} smaller ones"
    else:
        below = "" if rows else "No variable holds an array."
    return table(["Variable", "Library", "Device", "Size", "Why there"], cells, below=below)
