"""What is installed, read from its files without importing it."""

import importlib.metadata
import itertools
import re
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path


def folder(package: str, marker: str = "") -> Path | None:
    """Find a package's folder. `marker` is an entry that tells it from a user's module or bare folder."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        spec = None
    shadowed = (PathFinder.find_spec(package, [entry]) for entry in sys.path if entry)
    for candidate in itertools.chain([spec], shadowed):
        for location in (candidate and candidate.submodule_search_locations) or ():
            if Path(location, marker).exists():
                return Path(location)
    return None


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def torch_build() -> dict[str, str]:
    """The version of each vendor's toolkit that the installed torch was built with."""
    location = folder("torch", "version.py")
    text = (location / "version.py").read_text() if location else ""
    return dict(re.findall(r"""^(hip|cuda|xpu)\b[^=\n]*= *['"]([^'"]+)""", text, re.MULTILINE))


def plugin_specs(modules: Iterable[str]) -> list[str]:
    """The specs of those PJRT plugins that are for no vendor which devwidget knows."""
    names = (name.lower() for name in modules if not re.search("cuda|rocm|tpu|oneapi", name.lower()))
    return [re.sub(r"^(jax|xla)[_-]|[_-]plugin$", "", name) for name in names]
