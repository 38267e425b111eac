"""The manual agrees with the code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from devwidget.selection.settings import SETTINGS

ROOT = Path(__file__).parents[1]
README, DEVELOPMENT = ROOT / "README.md", ROOT / "docs/development.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *MANUAL]
SOURCES = (
    "devwidget/**/*.py",
    "benchmarks/*.py",
    "docs/*.py",
    "labextension/src/**/*.ts",
    "notebooks/*.ipynb",
)
DEADLINES = {
    "the process's start": "process:start",
    "`import numpy`": "numpy:import",
    "`import numba`": "numba:import",
    "`import numexpr`, which pandas does if it is installed": "numexpr:import",
    "`import polars`": "polars:import",
    "the first use of huggingface_hub, as by `import transformers`": "huggingface_hub:import",
    "`import datasets`": "datasets:import",
    "`import keras`": "keras:import",
    "`import jax`": "jax:import",
    "JAX's first array or device query": "jax:start",
    "`import torch`": "torch:import",
    "torch's first use of a card": "torch:start",
    "torch_xla's start": "torch_xla:start",
    "torch_xla's first tensor": "torch_xla:tensor",
    "the CUDA driver's start": "cuda:start",
    "ROCm's start": "rocm:start",
    "Level Zero's start, on Intel GPUs": "xpu:start",
    "the NPU driver's start": "npu:start",
    "libtpu's start": "tpu:start",
    "a moment that the guard does not see, so these are never called late": None,
}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The relative ones, each as a file and an anchor."""
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def broken(targets):
    return [
        f"{path}#{anchor}"
        for path, anchor in targets
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_table_of_deadlines_is_the_guards():
    section = prose(ROOT / "docs/guard.md").partition("\n## Deadlines\n")[2].partition("\n## ")[0]
    _header, *rows = re.findall(r"(?m)^\| (.+) \| (.+) \|$", section)
    documented = {(DEADLINES[moment], entry) for moment, entries in rows for entry in entries.split(", ")}
    known = {
        (deadline, f"`{name}`") for name, row in SETTINGS.items() for deadline in row.deadlines or [None]
    }
    known |= {
        (row.early_key[1], f"the `{row.early_key[0]}` of `{name}`")
        for name, row in SETTINGS.items()
        if row.early_key
    }
    assert documented == known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    assert broken(links(page)) == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_reader_is_led_to_every_page(page):
    index = DEVELOPMENT if page.parent.name == "internals" else README
    assert page.resolve() in {path for path, _ in links(index)}


def test_the_pages_that_code_names_exist():
    text = "\n".join(path.read_text() for pattern in SOURCES for path in ROOT.glob(pattern))
    named = re.findall(r"\b(docs/[\w/-]+\.\w+)(?:#([\w-]+))?", text)
    assert named
    assert broken((ROOT / path, anchor) for path, anchor in named) == []
