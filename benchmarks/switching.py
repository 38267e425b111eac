"""What a switch costs: against a restart, with libraries, and with data."""

import contextlib
import functools
import importlib.util
import itertools
import statistics
import subprocess
import sys
import threading
import time

import psutil
from harness import IMPORTS, PRODUCTS, Kernel, interleaved, on_worker, peer, report
from peers import AT_HAND, free_memory

LIBRARIES = f"""{IMPORTS}, torchvision
from transformers import BertConfig, BertModel
model = BertModel(BertConfig(vocab_size=100, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64))
"""
FORWARD = f"float(model(torch.ones(1, 8, dtype=torch.long)).pooler_output.detach().sum()) + {PRODUCTS}"
SHAPES = {
    "arrays": "import numpy; data = [numpy.random.rand(1 << 23) for _ in range(16)]",
    "short strings": "data = [f'token number {n}' for n in range(6_000_000)]",
    "strings of 1,000 characters": "data = [f'{n:1000}' for n in range(500_000)]",
    "small dicts": "data = [{'id': n, 'name': str(n), 'values': [n, n / 2]} for n in range(1_000_000)]",
    "three lists of strings": "a, b, c = ([f'{tag} number {n}' for n in range(2_000_000)] for tag in 'abc')",
    "instances": "class Row:\n    def __init__(self, n): self.id, self.name = n, str(n)\ndata = [Row(n) for n in range(2_000_000)]",
}


def restart(kernel, code):
    start = time.perf_counter()
    kernel.manager.restart_kernel()
    kernel.client.wait_for_ready()
    kernel.time(code)
    return time.perf_counter() - start


def when_ready(kernel, code):
    """What the template does after one measure is not the next one's."""
    kernel.wait_for_spare()
    seconds = kernel.time(code)
    kernel.wait_for_spare()
    return seconds


def first_switch(peers):
    """Each in a new kernel, with a variable in its environment for which no device has been checked."""

    def first(*, waits):
        env = {"NEVER_CHECKED": str(time.time())}
        with Kernel("%load_ext devwidget", IMPORTS, PRODUCTS, spare=True, env=env) as kernel:
            if waits:
                kernel.wait_for_spare()
            return kernel.time(f"%device cpu\n{PRODUCTS}")

    with Kernel(IMPORTS, PRODUCTS) as plain:
        times = interleaved(
            5,
            idle=lambda: first(waits=True),
            at_once=lambda: first(waits=False),
            restart=lambda: restart(plain, f"{IMPORTS}\n{PRODUCTS}"),
        )
    report("first switch to first result, after idle time", times["idle"], "kernel restart", times["restart"])
    report("the same, with no idle time", times["at_once"], "kernel restart", times["restart"])


def switches(peers):
    def line():
        return f"%device cpu --count {next(counts)}\n{PRODUCTS}"

    counts = itertools.cycle([2, 2, 3, 3])
    with (
        Kernel(IMPORTS, PRODUCTS) as plain,
        on_worker(IMPORTS, spare=True) as warm,
        on_worker(IMPORTS) as cold,
    ):
        measures = {
            "warm": lambda: when_ready(warm, line()),
            "cold": lambda: cold.time(line()),
            "restart": lambda: restart(plain, f"{IMPORTS}\n{PRODUCTS}"),
        }
        interleaved(2, **measures)  # each device is checked once
        times = interleaved(5, **measures)
        report(
            "later switch to first result, after idle time", times["warm"], "kernel restart", times["restart"]
        )
        report("later switch to first result, no template", times["cold"], "kernel restart", times["restart"])
        status = warm.wait_for_spare()
        waiting = sum(proportional_size(pid) for pid in status["spare"]["pids"])
        worker = psutil.Process(status["worker_pid"])
        waiting += proportional_size(worker.ppid()) if psutil.LINUX else 0  # the worker's keeper
        resident = worker.memory_info().rss
        print(
            f"| all that waits (PSS) | {waiting >> 20} MiB | a worker's resident memory | {resident >> 20} MiB "
            f"| {waiting / resident:.2f} |",
            flush=True,
        )


def proportional_size(pid):
    usage = psutil.Process(pid).memory_full_info()
    return getattr(usage, "pss", usage.rss)


def in_a_row(peers):
    """With transformers, and with no idle time at all, as under Run All."""

    def run_all():
        env = {"NEVER_CHECKED": str(time.time())}
        with Kernel("%load_ext devwidget", LIBRARIES, FORWARD, spare=True, env=env) as kernel:
            first = kernel.time(f"%device cpu\n{FORWARD}")
            switches = [kernel.time(f"%device cpu --count {2 + turn % 2}\n{FORWARD}") for turn in range(10)]
            visits = [kernel.time(f"%%device cpu\n{FORWARD}") for _ in range(5)]
            kernel.time(f"import devwidget\ndef call(model): return {FORWARD}")
            calls = [kernel.time("devwidget.run(call, model, on='cpu')") for _ in range(3)]
        return (
            first,
            statistics.median(switches),
            max(switches),
            statistics.median(visits),
            max(visits),
            calls,
        )

    def fresh_python():
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"{LIBRARIES}\n{FORWARD}"], check=True, capture_output=True)
        return time.perf_counter() - start

    with Kernel(LIBRARIES, FORWARD) as plain:
        rounds = [(run_all(), restart(plain, f"{LIBRARIES}\n{FORWARD}"), fresh_python()) for _ in range(3)]
    ours, restarts, pythons = zip(*rounds, strict=True)
    *columns, calls = zip(*ours, strict=True)
    labels = (
        "the first switch under Run All",
        *("each of ten switches in a row", "the slowest of those"),
        *("each of five `%%device` cells in a row", "the slowest of those"),
    )
    for label, column in zip(labels, columns, strict=True):
        report(label, statistics.median(column), "kernel restart", statistics.median(restarts))
    calling = statistics.median(itertools.chain(*calls))
    report("`devwidget.run` in a notebook", calling, "a fresh Python", statistics.median(pythons))


def libraries(peers):
    def first():
        with Kernel("%load_ext devwidget", LIBRARIES, FORWARD, spare=True) as kernel:
            kernel.wait_for_spare()
            return kernel.time(f"%device cpu\n{FORWARD}")

    counts, has_xla = itertools.cycle([2, 3]), importlib.util.find_spec("torch_xla")
    with Kernel(LIBRARIES, FORWARD) as plain, on_worker(LIBRARIES, FORWARD, spare=True) as kernel:
        measures = {
            "first switch": first,
            "later switch": lambda: when_ready(kernel, f"%device cpu --count {next(counts)}\n{FORWARD}"),
            "`%%device cpu`, there and back": lambda: when_ready(kernel, f"%%device cpu\n{FORWARD}"),
            "restart": lambda: restart(plain, f"{LIBRARIES}\n{FORWARD}"),
        }
        times = interleaved(3, **measures)
    if has_xla:  # with no compilation for XLA in it, which a restart does not have either
        with on_worker(LIBRARIES, FORWARD, spare=True) as kernel:
            visits = [when_ready(kernel, f"%%device xla\n{PRODUCTS}") for _ in range(3)]
        times["`%%device xla`, there and back"] = statistics.median(visits)
    theirs = times.pop("restart")
    for what, seconds in times.items():
        report(f"with transformers and torchvision: {what}", seconds, "kernel restart", theirs)


def carrying(peers):
    def added(kernel, setup, rounds=3, before=lambda: None):
        """What the variables add to a switch. Without imports to wait for, nothing hides part of it."""

        def switch(code):
            kernel.time(f"%reset -f\nimport torch, jax\n{code}")
            kernel.wait_for_spare()
            before()
            return kernel.time("%device restart")

        times = interleaved(rounds, full=lambda: switch(setup), empty=lambda: switch("pass"))
        return times["full"] - times["empty"]

    def tensors(mebibytes):
        return f"data = [torch.rand({mebibytes} << 14) for _ in range(16)]"

    def variables(count):
        return f"globals().update({{f'v{{n}}': [n, str(n)] for n in range({count})}})"

    with on_worker(IMPORTS, spare=True) as kernel:
        rounds = []
        for _ in range(3):
            ours, at_hand = added(kernel, tensors(1024), 1), added(kernel, tensors(1024), 1, free_memory)
            kernel.wait_for_spare()
            rounds.append({"ours": ours, "at hand": at_hand, **peer(peers, "carry")})
        medians = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
        ours, at_hand = medians.pop("ours"), medians.pop("at hand")
        for name, seconds in medians.items():
            report("1 GiB of tensors, added time", at_hand if name == AT_HAND else ours, name, seconds)
        report(
            "4 GiB of tensors, added time",
            added(kernel, tensors(4096)),
            "0.4 GiB",
            added(kernel, tensors(410)),
        )
        report(
            "100,000 variables, added time",
            added(kernel, variables(100_000)),
            "10,000",
            added(kernel, variables(10_000)),
        )


def plain_data(peers):
    """Without a template and without imports, so that a switch is short and the data's share is large."""
    shapes = {
        "dicts": "data = [{'id': n, 'name': str(n), 'values': [n, n / 2]} for n in range(N)]",
        "instances": "class Row: pass\ndata = [Row() for _ in range(N)]\nfor n, row in enumerate(data): row.id = n",
    }

    def switch(code):
        kernel.time(f"%device restart --fresh\n{code}")
        return kernel.time("%device restart")

    with on_worker() as kernel:
        for what, code in shapes.items():
            sizes = {"none": "pass", "some": f"N = 100_000\n{code}", "many": f"N = 1_000_000\n{code}"}
            times = interleaved(3, **{name: functools.partial(switch, one) for name, one in sizes.items()})
            added = [times[name] - times["none"] for name in ("many", "some")]
            report(f"1,000,000 {what}, added time", added[0], "100,000", added[1])


def peak_memory(peers):
    """The most that the kernel's processes and its files in memory take beyond what they took before."""

    def in_use(kernel):
        total, host = psutil.virtual_memory().shared, psutil.Process(kernel.manager.provisioner.pid)
        for process in (host, *host.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += (used := process.memory_info()).rss - used.shared
        return total

    def peak_of_switch(kernel):
        samples, is_done = [in_use(kernel)], threading.Event()

        def sample():
            while not is_done.wait(0.005):
                samples.append(in_use(kernel))

        (sampler := threading.Thread(target=sample)).start()
        kernel.time("%device restart")
        is_done.set()
        sampler.join()
        return max(samples) - samples[0]

    for what, code in SHAPES.items() if psutil.LINUX else ():
        with on_worker("import numpy.random") as kernel:
            empty, before = peak_of_switch(kernel), in_use(kernel)
            kernel.time(code)
            size = in_use(kernel) - before
            peak = peak_of_switch(kernel) - empty
        print(
            f"| peak memory, {what} | {peak >> 20:,} MiB | their size | {size >> 20:,} MiB | {peak / size:.2f} |",
            flush=True,
        )
