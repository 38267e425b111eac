"""Does a notebook print the same with a switch before every cell as it does in a plain kernel?

Each notebook runs twice in a plain kernel and once with devwidget, each time in a fresh copy of its folder.
Lines in which the plain runs disagree are unstable, and are not compared. The exit status is 1 if a switch
is refused or a cell differs.
"""

import argparse
import contextlib
import difflib
import functools
import hashlib
import json
import os
import queue
import re
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import KernelManager

Lines = list[str]
"""What a cell has printed. Each line begins with where it came from, as in `stdout| 3`."""

SEEDS = {
    "numpy": "__import__('numpy').random.seed(0)",
    "torch": "__import__('torch').manual_seed(0)",
}
MASKS = {
    r"\x1b\[[\d;]*[A-Za-z]|\x08": "",  # colours and backspaces
    r"\b0x[0-9a-f]{8,}\b|(?<=\bid=)\d{12,}": "<address>",
    r"/ipykernel_\d+/": "/ipykernel_<pid>/",
    r"\b\d+s [\d.]+[mu]?s/(step|epoch)": "<timing>",  # Keras
    r"\[[\d:]+<[\d:?]+, +[\d.?]+ ?(\w+/s|s/\w+)": "[<timing>",  # tqdm
    r"(?<=\| ).* per loop \(mean .*|(CPU times|Wall time): .*": "<timing>",  # %timeit and %time
}
ROUTINE = r"(Now (on|in)|Back in) .*? s\)\.|Carried (no variables|\d+ variables? \(.*?\))\."
COLUMNS = ("cells", "refused", "differ", "unstable", "fail anyway", "plain s", "switched s")


class ThisPython(KernelSpecManager):
    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])


def printed(messages: list[dict[str, Any]]) -> Lines:
    streams = {"stdout": "", "stderr": ""}
    shown: dict[object, dict[str, str]] = {}
    for number, message in enumerate(messages):
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            streams[content["name"]] += content["text"]
        elif kind in ("execute_result", "display_data", "update_display_data"):
            data, key = content["data"], content.get("transient", {}).get("display_id", number)
            shown[key] = {"types": " ".join(sorted(data)), "shown": data.get("text/plain", "")}
        elif kind == "error":
            shown[number] = {"error": content["ename"], "message": content["evalue"]}
    return [
        f"{source}| " + line.rstrip("\r").rpartition("\r")[2]  # the last state of a progress bar
        for texts in (streams, *shown.values())
        for source, text in texts.items()
        if text
        for line in text.removesuffix("\n").split("\n")
    ]


@contextlib.contextmanager
def kernel(folder: Path, timeout: float) -> Iterator[Callable[[str, bool], Lines]]:
    """Start a kernel in a copy of the folder. Gives a function of the code and `store_history`."""

    def execute(code: str, store_history: bool) -> Lines:
        request = client.execute(code, store_history=store_history, allow_stdin=False, stop_on_error=False)
        messages: list[dict[str, Any]] = []
        deadline = time.monotonic() + timeout
        while not messages or messages[-1]["content"].get("execution_state") != "idle":
            if time.monotonic() > deadline or not manager.is_alive():
                raise RuntimeError(f"The kernel died or took over {timeout:g} s in: {code[:200]}")
            with contextlib.suppress(queue.Empty):
                message = client.get_iopub_msg(timeout=1)
                if message["parent_header"].get("msg_id") == request:
                    messages.append(message)
        return [line.replace(root, "<temporary>") for line in printed(messages)]

    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        manager = KernelManager(kernel_spec_manager=ThisPython(), transport="ipc", ip=f"{root}/socket")
        env = {**os.environ, "PYTHONHASHSEED": "0", "IPYTHONDIR": f"{root}/ipython"}
        manager.start_kernel(cwd=shutil.copytree(folder, f"{root}/notebook"), env=env)
        stack.callback(manager.shutdown_kernel)
        client = manager.client()
        client.start_channels(hb=False)
        stack.callback(client.stop_channels)
        client.wait_for_ready(timeout)
        yield execute


def run(path: Path, cells: list[str], timeout: float, switch: str | None = None) -> dict[str, Any]:
    """What each cell and each switch has printed, and how long all that took."""
    preamble = ["%load_ext devwidget"] if switch else []
    preamble += ["__import__('random').seed(0)"]
    preamble += [code for name, code in SEEDS.items() if any(name in cell for cell in cells)]
    outputs, switches, start = [], [], time.monotonic()
    with kernel(path.parent, timeout) as execute:
        if error := error_in(execute("\n".join([*preamble, "pass"]), False)):
            raise RuntimeError(f"The preamble failed: {error}")
        for cell in cells:
            if switch:
                switches.append(execute(switch, False))
            outputs.append(execute(cell, True))
    return {"cells": outputs, "switches": switches, "seconds": time.monotonic() - start}


def plain_runs(path: Path, cells: list[str], options: argparse.Namespace) -> list[dict[str, Any]]:
    modules = [one.read_text() for one in sorted(path.parent.glob("*.py"))]
    key = hashlib.sha256(json.dumps([cells, modules, SEEDS, sys.version]).encode()).hexdigest()
    file = options.cache / f"{key[:24]}.json" if options.cache else None
    if file and file.exists():
        return json.loads(file.read_text())
    runs = [run(path, cells, options.timeout) for _ in range(2)]
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(runs))
    return runs


def masked(lines: Lines) -> Lines:
    for pattern, mask in MASKS.items():
        lines = [re.sub(pattern, mask, line) for line in lines]
    return lines


def error_in(lines: Lines) -> str:
    return "\n".join(line.partition("| ")[2] for line in lines if line.startswith(("error|", "message|")))


def difference(first: Lines, second: Lines, switched: Lines) -> str:
    """A short diff, unless `switched` has all that the plain runs agree on, and no more than they have."""
    pattern, unstable = "", set()
    for tag, a, b, c, d in difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
        if tag == "equal":
            pattern += "".join(re.escape(line + "\n") for line in first[a:b])
        else:
            sources = "|".join({line.partition("|")[0] for line in first[a:b] + second[c:d]})
            pattern += rf"(?:(?:{sources})\|.*\n)" + (f"{{{b - a}}}" if b - a == d - c else "*")
            unstable.update(first[a:b])
    if re.fullmatch(pattern, "".join(line + "\n" for line in switched)):
        return ""
    diff = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, first, switched, autojunk=False).get_opcodes():
        if tag != "equal" and not (b - a == d - c and unstable.issuperset(first[a:b])):
            for sign, lines in (("-", first[a:b]), ("+", switched[c:d])):
                diff += [f"{sign} {line[:300]}" for line in lines[:5]] + [f"{sign} ..."] * (len(lines) > 5)
    return "\n".join(diff[:24]) or "An unstable line went to another kind of output."


def remarks_in(summary: Lines) -> Iterator[str]:
    for line in masked(summary):
        if not line.startswith(("types|", "error|", "message|")):
            text = re.sub(ROUTINE, "", line.partition("| ")[2]).strip()
            yield from filter(None, re.split(r"(?<=\.) (?=[A-Z])", text))


def examine(options: argparse.Namespace, path: Path) -> tuple[str, dict[str, int] | None]:
    """The report on a notebook, and its row of the table if it ran to the end. Cells count from 1."""
    notebook = nbformat.read(path, as_version=4)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    try:
        first, second = plain_runs(path, cells, options)
        switched = None if options.plain_only else run(path, cells, options.timeout, options.switch)
    except RuntimeError as error:
        return f"== {path}\n{error}", None
    report, row = [f"== {path}: {len(cells)} cells"], dict.fromkeys(COLUMNS, 0)
    remarks: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        one, two = masked(first["cells"][index]), masked(second["cells"][index])
        unstable = sum(line.startswith("- ") for line in difflib.ndiff(one, two))
        found = {"unstable": f"{unstable} of {len(one)} lines" * (one != two), "fail anyway": error_in(one)}
        if switched:
            found["refused"] = error_in(switched["switches"][index])
            found["differ"] = difference(one, two, masked(switched["cells"][index]))
            for remark in remarks_in(switched["switches"][index]):
                remarks.setdefault(remark, []).append(index + 1)
        for column, text in found.items():
            if text:
                row[column] += 1
                report.append(f"[{column}] cell {index + 1}: {cell.strip().splitlines()[0][:80]}")
                report.append(textwrap.indent(text, "    "))
    report += [f"[remark] {len(at)}x, first before cell {at[0]}: {text}" for text, at in remarks.items()]
    row |= {"cells": len(cells), "plain s": round(second["seconds"])}
    return "\n".join(report), row | {"switched s": round(switched["seconds"]) if switched else 0}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path, metavar="NOTEBOOK.ipynb")
    parser.add_argument("--switch", default="%device restart", metavar="LINE", help="runs before every cell")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps plain runs; clear it after upgrades")
    parser.add_argument("--plain-only", action="store_true", help="makes only the plain runs")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="notebooks to run at once")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for a cell or switch")
    options = parser.parse_args()
    rows = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for report, row in pool.map(functools.partial(examine, options), options.notebooks):
            print(report, end="\n\n", flush=True)
            rows.append(row)
    total = {column: sum(row[column] for row in rows if row) for column in COLUMNS}
    print(*COLUMNS, "notebook", sep="  ")
    for name, row in zip([*options.notebooks, "total"], [*rows, total], strict=True):
        print(*(f"{row[column] if row else '-':>{len(column)}}" for column in COLUMNS), name, sep="  ")
    return int(bool(total["refused"] or total["differ"] or None in rows))


if __name__ == "__main__":
    sys.exit(main())
