"""What tables that share memory cost in a switch: the bytes carried, against the size of the data."""

import importlib.util
import re
import statistics

from harness import on_worker

TEXT = "[f'{n:100}' for n in range(1_000_000)]"
FRAME = f"import pandas as pd; df = pd.DataFrame({{'text': {TEXT}}})"
POLARS = f"import polars as pl; df = pl.DataFrame({{'text': {TEXT}}})"
SLICES = "slices = [table.slice(1000 * n, 10) for n in range(8)]"
NOTEBOOKS = {
    "a pandas frame of Arrow text": ("pyarrow", FRAME, "df.memory_usage().sum()"),
    "the same, and four frames derived from it": (
        "pyarrow",
        f"{FRAME}; derived = df[['text']], df.text, df.assign(n=1), df.reset_index()",
        # The two new columns of numbers are data too.
        "df.memory_usage().sum() + derived[2].n.nbytes + derived[3]['index'].nbytes",
    ),
    "an Arrow table, and eight slices of 10 rows": (
        "pyarrow",
        f"import pyarrow as pa; table = pa.table({{'text': {TEXT}}}); {SLICES}",
        "table.nbytes",
    ),
    "a polars frame, four derived from it, and eight slices": (
        "polars",
        f"{POLARS}; table = df.clone(); {SLICES}\n"
        "derived = df.select('text'), df['text'], df.with_columns(n=1), df.with_row_index()",
        # Its estimate leaves out the 16 bytes that lead to each text.
        "df.estimated_size() + 16 * len(df) + derived[2]['n'].estimated_size() + derived[3]['index'].estimated_size()",
    ),
}
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def carried_bytes(kernel):
    """As the summary of a dry run gives them."""
    texts = []
    kernel.client.execute_interactive(
        "%device restart --dry-run",
        output_hook=lambda message: texts.append(message["content"].get("data", {}).get("text/plain", "")),
    )
    number, unit = re.search(r"variables? \(([\d.,]+) (\w+)\)", "".join(texts)).groups()
    return float(number.replace(",", "")) * UNITS[unit]


def tables(peers):
    for what, (library, setup, size) in NOTEBOOKS.items():
        if importlib.util.find_spec(library) is None:
            continue
        with on_worker(setup, spare=True) as kernel:
            carried, nbytes = carried_bytes(kernel), kernel.value(f"print({size})")
            seconds = []
            for _ in range(3):
                kernel.wait_for_spare(None)
                seconds.append(kernel.time("%device restart"))
        print(
            f"| {what}, carried in {statistics.median(seconds):.2f} s | {carried / 2**20:,.0f} MiB "
            f"| its size | {nbytes / 2**20:,.0f} MiB | {carried / nbytes:.2f} |",
            flush=True,
        )
