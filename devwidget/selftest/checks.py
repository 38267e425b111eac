"""The checks that need switches of their own. Each returns what it has seen, or raises."""

import time
from collections.abc import Callable
from dataclasses import asdict

import psutil

from .. import frameworks, hardware
from ..core.target import device_type
from ..core.text import size
from ..hardware.device import Device
from ..selection import inventory
from ..selection.preferences import Preferences
from .cells.scenes import BALLAST_BYTES
from .notebook import Notebook, require

_TEMPLATE_SECONDS = 90
_FREEING_SECONDS = 10


class Skipped(Exception):
    pass


def late_setting(notebook: Notebook) -> str:
    kernel, target = notebook.settle(), notebook.target
    settings = dict(cells.late_setting for cells in notebook.framework_cells.values())
    if target.cards and (mask := hardware.vendor_of(target.hardware).mask):
        settings[mask] = "-1"
    kernel.run("import os; saved_environment = dict(os.environ)")
    for name, value in settings.items():
        output = kernel.run(f"%env {name}={value}")
        notices = [(notice["kind"], notice["setting"]) for notice in output.notices]
        require(notices == [("late", name)], f"{name} came too late, and the notices were {notices}")
        old = f"saved_environment.get({name!r})"
        kernel.run(f"os.environ.pop({name!r}) if {old} is None else os.environ.update({name}={old});")
    kernel.run("del saved_environment")
    require(not kernel.status().pending, "settings that were put back still show as pending")
    return f"a notice for {', '.join(settings)}"


def there_and_back(notebook: Notebook) -> str:
    kernel = notebook.settle()
    before = kernel.status().worker_pid
    visit = f"import os; visited = os.getpid(); {notebook.expectation(on_device=False)}"
    kernel.run(f"%%device {notebook.cpu}\n{visit}\n{notebook.cells('verify')}")
    visited = int(kernel.run(f"{notebook.expectation(on_device=True)}; print(visited)").text)
    require(not any(map(_is_running, (before, visited))), "an earlier worker is still running")
    notebook.verify()
    return "one cell on the CPU, and the next on the device at once"


def template(notebook: Notebook) -> str:
    kernel = notebook.settle()
    notebook.switch(notebook.cpu, on_device=False)
    deadline = time.monotonic() + _TEMPLATE_SECONDS
    while (waiting := kernel.status().spare or {}).get("state") != "ready":
        if waiting.get("reason") == "memory is short":
            raise Skipped("there is too little free memory for one")
        require(time.monotonic() < deadline, f"no template became ready: {waiting}")
        time.sleep(2)  # it is complete only once the notebook is idle
    holders = [holder.pid for card in _cards(notebook) for holder in card.processes]
    require(set(waiting["pids"]).isdisjoint(holders), "a template holds the device")
    listing = f"import sys; print(*(name for name in {frameworks.PRELOADABLE!r} if name in sys.modules))"
    notebook.libraries = kernel.run(listing).text.split()
    started = time.monotonic()
    kernel.run(f"%device {notebook.spec}\n{notebook.expectation(on_device=True)}\n{notebook.cells('verify')}")
    seconds = time.monotonic() - started
    # Had the template started a driver beside the CPU's worker, the new one would see no card.
    worker = kernel.status().worker_pid
    origin = (kernel.status().spare or {}).get("worker_from")
    require(origin in waiting["pids"], "the switch did not use the template")
    notebook.switch_seconds = seconds
    notebook.is_settled = True
    if origin == worker:
        return f"it became the worker, since {waiting['why_no_forks']}, and then computed on the device"
    return "a worker was forked from it beside the CPU's, and then computed on the device"


def parking(notebook: Notebook) -> str:
    kernel = notebook.settle()
    kernel.run(next(reversed(notebook.framework_cells.values())).ballast)
    pid, before = kernel.status().worker_pid, _cards(notebook)
    kernel.run("%device park")
    require(kernel.status().parked and not _is_running(pid), "the worker is still running")
    seen = _seen_free(notebook, pid, before) if before else "the worker ended"
    kernel.run("assert float(ballast[-1]) == 1, 'an array has changed'; del ballast")
    notebook.verify()
    return f"{seen}, and the next cell had its variables"


def _seen_free(notebook: Notebook, pid: int | None, before: list[Device]) -> str:
    """Wait until a parked worker's cards are free, and say how that has shown."""

    def is_holder(cards: list[Device]) -> bool:
        return any(holder.pid == pid for card in cards for holder in card.processes)

    has_figures = any(card.memory_free is not None for card in before)
    deadline = time.monotonic() + _FREEING_SECONDS
    while True:
        after = _cards(notebook)
        freed = sum(card.memory_free or 0 for card in after) - sum(card.memory_free or 0 for card in before)
        if not is_holder(after):
            if freed >= BALLAST_BYTES / 2:
                return f"{size(freed)} of the card became free"
            if is_holder(before):  # others may have taken the memory since
                return "the worker left the list of the device's holders"
            if not has_figures:
                return "the worker ended (the device reports neither its memory nor its holders)"
        require(time.monotonic() < deadline, f"the card is still held: {size(max(freed, 0))} became free")
        time.sleep(0.5)


def save_and_load(notebook: Notebook) -> str:
    notebook.settle().run("%device save selftest.devwidget")
    kernel = notebook.start_kernel()
    kernel.run(f"%load_ext devwidget\n%device {notebook.spec}")
    notebook.switch("load selftest.devwidget", on_device=True)
    notebook.verify()
    return "saved on the device, and loaded onto it in a new kernel"


def device_side_assert(notebook: Notebook) -> str:
    name, target = frameworks.TORCH.name, notebook.target
    if name not in notebook.framework_cells or not frameworks.TORCH.has_card(target):
        raise Skipped(f"{name} has none on {device_type(target.device(name))}")
    kernel = notebook.settle()
    require(
        kernel.attempt(notebook.framework_cells[name].poison).error, "an index out of range gave no error"
    )
    state = kernel.status().frameworks[name].state
    if state != "failed" and not kernel.attempt("assert float(lost.sum()) == 2").error:
        raise Skipped("an index out of range is an ordinary error on this device")
    require(state == "failed", f"the card has failed, but the status shows {name} as {state}")
    summary = kernel.run("%device restart").text
    require(
        "lost (unreadable on its device)" in summary, f"the restart did not name what was lost: {summary}"
    )
    kernel.run("assert safe.tolist() == [1, 1], safe\n" + notebook.cells("make", "verify"))
    return "shown as failed; a restart named what was lost, kept the rest, and computed again"


def switch_against_restart(notebook: Notebook) -> str:
    """Time a new kernel against a switch. This only measures, so no time is too long."""
    notebook.close()
    select = (
        "from devwidget.frameworks.selection import select; from devwidget.core.target import Target\n"
        f"select(Target(**{asdict(notebook.target)!r}))"
    ) + "".join(f"\nimport {name}" for name in notebook.libraries)
    started = time.monotonic()
    kernel = notebook.start_kernel()
    kernel.run(
        "\n".join([select, notebook.expectation(on_device=True), notebook.cells("imports", "make", "verify")])
    )
    restart = time.monotonic() - started
    notebook.close()
    if notebook.switch_seconds is None:
        raise Skipped(f"a new kernel took {restart:.1f} s to its first result, but no switch was timed")
    return (
        f"to the first result, a switch with the template took {notebook.switch_seconds:.1f} s, "
        f"and a new kernel with the same imports {restart:.1f} s"
    )


def _cards(notebook: Notebook) -> list[Device]:
    return inventory.cards_of(notebook.target, Preferences(), wait=True)


def _is_running(pid: int | None) -> bool:
    try:
        return pid is not None and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


CHECKS: dict[str, Callable[[Notebook], str]] = {
    "late setting": late_setting,
    "quick there and back": there_and_back,
    "template": template,
    "parking": parking,
    "save and load": save_and_load,
    "device-side assert": device_side_assert,
    "switch against restart": switch_against_restart,
}
