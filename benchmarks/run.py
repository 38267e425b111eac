"""Every figure of benchmarks/README.md, as a ratio to its peer in the same run. Run it with: make benchmark"""

import argparse
import contextlib
import functools
import importlib.util
import os
import platform
import statistics
import sys
import tempfile
import time
from pathlib import Path

from compiling import compiled_code
from harness import IMPORTS, PRODUCTS, Kernel, behind_proxy, interleaved, on_worker, peer, report
from on_a_card import card_bridging, card_switches, card_weights
from switching import carrying, first_switch, in_a_row, libraries, peak_memory, plain_data, switches
from tables import tables

import devwidget
from devwidget.host import view

LOOP = """
start = time.perf_counter()
for _ in range(300):
    optimizer.zero_grad(); model(x).sum().backward(); optimizer.step()
print(time.perf_counter() - start)
"""
STEPS = """
import time, torch
from devwidget.core.platform.machine import preload_libpython
preload_libpython()
import torch_xla
torch.set_num_threads(1)
def training(device, width, batch):
    layers = [one for _ in range(3) for one in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model, x = torch.nn.Sequential(*layers[:-1]).to(device), torch.randn(batch, width).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-6)
    def step():
        optimizer.zero_grad(); torch.nn.functional.mse_loss(model(x), x).backward(); optimizer.step()
        if device == "xla": torch_xla.sync(wait=True)
    return step
def addition(device):
    x = torch.ones(4, device=device)
    return lambda: [x + x for _ in range(100)]
def timed(work, repeats):
    start = time.perf_counter()
    for _ in range(repeats): work()
    print(time.perf_counter() - start)
"""
EAGER = "torch_xla.experimental.eager_mode(True)"


def empty_cell(peers):
    with Kernel() as plain, on_worker(spare=True) as ours, behind_proxy() as proxy:
        ours.wait_for_spare(None)
        kernels = {"ours": ours, "plain": plain, "proxy": proxy}
        times = interleaved(
            1000, **{name: functools.partial(one.time, "pass") for name, one in kernels.items()}
        )
    report("empty cell", times["ours"], "plain ipykernel", times["plain"])
    report("empty cell through a bare proxy", times["proxy"], "plain ipykernel", times["plain"])


def cells(peers):
    with Kernel() as plain, on_worker() as ours:
        for what, code, rounds in (
            ("100,000 printed lines", "for line in range(100_000): print(line)", 41),
            ("50 MB display", "display({'text/plain': 'x' * 50_000_000}, raw=True)", 15),
        ):
            times = interleaved(
                rounds, ours=lambda code=code: ours.time(code), plain=lambda code=code: plain.time(code)
            )
            report(what, times["ours"], "plain ipykernel", times["plain"])
        for kernel in (plain, ours):
            kernel.time("import time, torch; model = torch.nn.Linear(8, 8); x = torch.ones(4, 8)")
            kernel.time("torch.set_num_threads(1); optimizer = torch.optim.SGD(model.parameters(), 1e-6)")
        times = interleaved(101, ours=lambda: ours.value(LOOP), plain=lambda: plain.value(LOOP))
        report("training loop of small operations", times["ours"], "plain ipykernel", times["plain"])
    theirs = peer(peers, "autopx")
    report("empty cell under ipyparallel's `%autopx`", theirs["autopx"], "plain ipykernel", theirs["plain"])


def bridging(peers):
    """The same code on the same device and in the same mode, so the difference is what the bridge adds to each operation."""
    if importlib.util.find_spec("torch_xla") is None:
        return
    with (
        Kernel("%env PJRT_DEVICE=CPU", STEPS, EAGER) as plain,
        Kernel("%env PJRT_DEVICE=CPU", STEPS) as lazy,
        Kernel("%load_ext devwidget\nimport torch; moved = torch.ones(1)\n%device xla", STEPS) as bridged,
        Kernel("%load_ext devwidget\n%device xla", STEPS, EAGER) as unbridged,
    ):
        kernels = {"plain": plain, "bridging": bridged, "no bridging": unbridged, "lazy": lazy}
        assert [one.value("%device status --json")["bridging"] for one in (bridged, unbridged)] == [
            True,
            False,
        ]
        for device in ("xla", "cpu"):
            for what, work, repeats in (
                ("training step of width 512", f"training({device!r}, 512, 256)", 5),
                ("training step of width 16", f"training({device!r}, 16, 8)", 20),
                ("additions of 4 numbers", f"addition({device!r})", 50),
            ):
                for kernel in kernels.values():
                    kernel.time(f"work = {work}\ntimed(work, 10)")
                measures = {
                    name: functools.partial(kernel.value, f"timed(work, {repeats})")
                    for name, kernel in kernels.items()
                }
                times = interleaved(101, **measures)
                for name in ("bridging", "no bridging"):
                    report(f"{what} on {device}, {name}", times[name], "plain ipykernel", times["plain"])
                if device == "xla" and what.startswith("training"):
                    report(f"{what} on xla, eager", times["plain"], "lazy tracing", times["lazy"])


def report_load(what, code):
    starts, loads = [], []
    for _ in range(7):
        start = time.perf_counter()
        with Kernel("pass") as kernel:
            starts.append(time.perf_counter() - start)
            loads.append(kernel.time(code))
    report(what, statistics.median(loads), "a kernel's start", statistics.median(starts))


def loading(peers):
    report_load("`%load_ext devwidget`", "%load_ext devwidget")


def watching(peers):
    """What the extension's silent load costs someone who never switches."""
    watch = "__import__('devwidget')._watch(get_ipython())"
    report_load("the silent load", watch)
    with Kernel() as plain, Kernel(watch) as ours:
        opening = {"comm_id": "toolbar", "target_name": "devwidget", "data": {"version": view.VERSION}}
        ours.client.shell_channel.send(ours.client.session.msg("comm_open", opening))
        times = interleaved(500, ours=lambda: ours.time("pass"), plain=lambda: plain.time("pass"))
    report("empty cell, watched, with no worker", times["ours"], "plain ipykernel", times["plain"])


TENSORS = "data = [torch.rand(1 << 22) for _ in range(64)]"


def saves(peers):
    """Whole commands, so the load's new worker is counted too."""

    def save_and_load():
        kernel.time(f"%reset -f\n{IMPORTS}\n{TENSORS}")
        kernel.wait_for_spare()
        seconds = kernel.time("%device save ours") + kernel.time("%device load ours")
        kernel.wait_for_spare()
        os.unlink("ours")
        return seconds

    with on_worker(IMPORTS, spare=True) as kernel:
        rounds = [{"ours": save_and_load(), **peer(peers, "keep")} for _ in range(5)]
    medians = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    ours = medians.pop("ours")
    for name, seconds in medians.items():
        report("saving and loading 1 GiB of tensors", ours, name, seconds)


def checkpoints(peers):
    """It watches the folder, since a request for the status would make a checkpoint give way."""

    def appearing(pattern):
        known = set(Path("stored").rglob(pattern))
        while not (new := set(Path("stored").rglob(pattern)) - known):
            time.sleep(0.002)
        return new.pop()

    def during_checkpoint(change, delay):
        kernel.time(change)
        partial = appearing("*.partial")
        time.sleep(delay)
        return kernel.time("pass") if partial.exists() else None

    with on_worker(IMPORTS, TENSORS, "%device autosave on") as kernel:
        first = appearing("*.devwidget").stat().st_size
        kernel.time("data[7] += 1")
        second = appearing("*.devwidget").stat().st_size
        sizes = [f"{one / 2**20:,.1f} MiB" for one in (second, first)]
        print(
            f"| checkpoint after 1 tensor of 64 changed | {sizes[0]} | the first | {sizes[1]} | {second / first:.3f} |"
        )
        for what, setup, change in (
            ("1 GiB of tensors", "pass", "for one in data: one += 1"),
            (
                "1,000,000 small dicts",
                "data = [{'id': n, 'name': str(n)} for n in range(1_000_000)]",
                "data[0]['id'] += 1",
            ),
        ):
            kernel.time(setup)
            waits = list(filter(None, (during_checkpoint(change, step * 0.1) for step in range(15))))
            empty = statistics.median(kernel.time("pass") for _ in range(200))
            for name, pick in (("median", statistics.median), ("longest", max)):
                report(
                    f"cell during a checkpoint of {what}, {name} of {len(waits)}",
                    pick(waits),
                    "empty cell",
                    empty,
                )


def waking(peers):
    def wake():
        kernel.time("%device park")
        kernel.wait_for_spare()
        return kernel.time(PRODUCTS)

    def switch():
        kernel.wait_for_spare()
        return kernel.time(f"%device restart\n{PRODUCTS}")

    with on_worker(IMPORTS, spare=True) as kernel:
        for what, setup in (("no data", "pass"), ("1 GiB of tensors", TENSORS)):
            kernel.time(setup)
            times = interleaved(5, switch=switch, wake=wake)
            report(f"waking to first result, {what}", times["wake"], "warm switch", times["switch"])


def calls(peers):
    def nothing():
        pass

    with devwidget.Worker("cpu") as worker:
        samples = []
        for _ in range(500):
            start = time.perf_counter()
            worker.run(nothing)
            samples.append(time.perf_counter() - start)
    report(
        "warm `Worker.run`", statistics.median(samples), "ipyparallel's `apply_sync`", peer(peers, "apply")
    )


def main():
    groups = {
        group.__name__: group
        for group in (
            empty_cell,
            cells,
            bridging,
            loading,
            watching,
            calls,
            first_switch,
            switches,
            libraries,
            in_a_row,
            carrying,
            plain_data,
            tables,
            peak_memory,
            saves,
            checkpoints,
            waking,
            compiled_code,
        )
    }
    on_a_card = {group.__name__: group for group in (card_switches, card_weights, card_bridging)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", required=True, type=os.path.abspath, help="a Python that has ipyparallel, dill and torch"
    )
    parser.add_argument("--only", nargs="+", choices=groups | on_a_card, default=list(groups))
    options = parser.parse_args()
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| What | devwidget | Against | Its time | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(IPYTHONDIR=folder, DEVWIDGET_SAVES=f"{folder}/stored", TPU_SKIP_MDS_QUERY="1")
        os.environ["DEVWIDGET_COMPILED"] = folder
        for name in options.only:
            (groups | on_a_card)[name](options.peers)


if __name__ == "__main__":
    sys.exit(main())
