"""The rate at which variables cross a link, beside scp's over the same link. Needs root.

python benchmarks/remote_transfer.py [--mib 1024] [--rounds 3] [--limit 1gbit]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "host" / "processes")]

import two_hosts  # noqa: E402

KERNELS = {"encrypted": "far", "signed only": "far-unencrypted"}
TARGET_RATIO = 0.5


def step_seconds(result, step):
    """From the first progress line of a step to the first line of whatever follows it."""
    lines = [
        (step in message["content"]["data"]["text/plain"], message["header"]["date"])
        for message in result.messages
        if message["msg_type"] in ("display_data", "update_display_data")
    ]
    start = next(date for within, date in lines if within)
    return (next(date for within, date in lines if date > start and not within) - start).total_seconds()


def scp_seconds(hosts, file):
    """There and back."""
    far, back = hosts.far_files / "copy", hosts.near_files / "copy"
    seconds = []
    for source, destination in ((file, f"{two_hosts.FAR}:{far}"), (f"{two_hosts.FAR}:{far}", back)):
        start = time.perf_counter()
        hosts.scp(source, destination)
        seconds.append(time.perf_counter() - start)
    far.unlink()
    back.unlink()
    return seconds


def measure(hosts, mib, rounds):
    """The seconds there and back of each round, by name. The contenders take turns."""
    payload, empty = hosts.notebook_folder / "payload", hosts.notebook_folder / "empty"
    payload.write_bytes(os.urandom(mib << 20))
    empty.touch()
    kernel = hosts.start_notebook(DEVWIDGET_SPARE="off")
    kernel.run("import numpy\ndata = numpy.fromfile('payload', 'uint8')")
    seconds = {name: [] for name in ("scp", *KERNELS)}
    for _ in range(rounds):
        # A switch's launch is not counted, so neither is scp's login.
        whole, login = scp_seconds(hosts, payload), scp_seconds(hosts, empty)
        seconds["scp"].append([whole[0] - login[0], whole[1] - login[1]])
        for name, kernelspec in KERNELS.items():
            there = step_seconds(kernel.run(f"%device cpu --kernel {kernelspec}"), "sending variables")
            seconds[name].append([there, step_seconds(kernel.run("%device off"), "fetching variables")])
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", help="the link's rate in tc's units; by default it has none")
    options = parser.parse_args()
    if reason := two_hosts.missing():
        sys.exit(f"Cannot run: {reason}.")
    with tempfile.TemporaryDirectory() as folder, two_hosts.TwoHosts(Path(folder)) as hosts:
        os.environ["IPYTHONDIR"] = os.path.join(folder, "ipython")
        if options.limit:
            hosts.limit_rate(options.limit)
        seconds = measure(hosts, options.mib, options.rounds)
    print(f"{options.mib} MiB, median of {options.rounds} rounds, link limit: {options.limit or 'none'}")
    worst = float("inf")
    for name, rounds in seconds.items():
        for way, direction in enumerate(("there", "back")):
            rate = options.mib / statistics.median(one[way] for one in rounds)
            ratios = [scp[way] / one[way] for scp, one in zip(seconds["scp"], rounds, strict=True)]
            ratio = statistics.median(ratios)
            worst = min(worst, ratio)
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name:12} {direction:6} {rate:6.0f} MiB/s  {ratio:.2f} of scp ({spread})")
    sys.exit(None if worst >= TARGET_RATIO else f"Below the target of {TARGET_RATIO} of scp's rate.")


if __name__ == "__main__":
    main()
