"""Which frameworks are installed, and what they were built for, read from their files."""

import ast
import importlib.metadata
import platform
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

FRAMEWORKS = ("jax", "torch", "torch_xla")
# A module called jax.py, or a bare folder called torch, is the user's and not the framework.
_MARKERS = {"jax": "_src", "torch": "version.py", "torch_xla": "runtime.py"}


def folder(package: str) -> Path | None:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        spec = None
    for candidate in (spec, PathFinder.find_spec(package, [entry for entry in sys.path if entry])):
        for location in (candidate and candidate.submodule_search_locations) or ():
            if Path(location, _MARKERS.get(package, "")).exists():
                return Path(location)
    return None


def installed() -> list[str]:
    return [name for name in FRAMEWORKS if folder(name)]


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def torch_accelerator() -> str | None:
    """The vendor that the installed torch was built for."""
    location = folder("torch")
    if location is None:
        return None
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "mps"
    text = (location / "version.py").read_text()
    for name, kind in (("hip", "rocm"), ("cuda", "cuda"), ("xpu", "xpu")):
        match = re.search(rf"^{name}\b[^=\n]*= *(None|'[^']*'|\"[^\"]*\")", text, re.MULTILINE)
        if match and ast.literal_eval(match[1]):
            return kind
    return None


def jax_plugins() -> list[str]:
    """The names of the plugin modules that JAX would load."""
    names = [entry.name for entry in importlib.metadata.entry_points(group="jax_plugins")]
    spec = PathFinder.find_spec("jax_plugins")
    for location in (spec and spec.submodule_search_locations) or ():
        names += [path.stem for path in Path(location).iterdir() if not path.name.startswith(("_", "."))]
    return sorted(set(names))


def torch_xla_plugins() -> list[str]:
    entries = importlib.metadata.entry_points(group="torch_xla.plugins")
    return [entry.name for entry in entries if not entry.value.startswith("torch_xla.")]


def advertised_plugins() -> dict[str, list[str]]:
    """PJRT plugins that installed packages register themselves, and the frameworks each is for."""
    found: dict[str, list[str]] = {}
    for framework, names in (("jax", jax_plugins()), ("torch_xla", torch_xla_plugins())):
        for name in names:
            if not re.search("cuda|rocm|tpu|oneapi", name.lower()):
                found.setdefault(re.sub(r"^(jax|xla)[_-]|[_-]plugin$", "", name.lower()), []).append(
                    framework
                )
    return found


def able(kind: str) -> tuple[list[str], dict[str, str]]:
    """The installed frameworks that were built for a kind of hardware, and why each other was not."""
    reasons: dict[str, str | None] = {}
    for name in installed():
        if kind == "tpu":
            reasons[name] = "it needs torch_xla" if name == "torch" else None
            if name != "torch" and not folder("libtpu"):
                reasons[name] = "libtpu is not installed"
        elif name == "torch_xla":
            reasons[name] = f"it has no {kind} backend"
        elif name == "jax":
            word = "oneapi" if kind == "xpu" else kind
            found = any(word in plugin.lower() for plugin in jax_plugins())
            reasons[name] = None if found else f"its {kind} plugin is not installed"
        else:
            build = torch_accelerator()
            out_of_tree = kind not in ("cuda", "rocm", "xpu", "mps")
            reasons[name] = None if build == kind or out_of_tree else f"it is a {build or 'CPU-only'} build"
    return [name for name, why in reasons.items() if not why], {
        name: why for name, why in reasons.items() if why
    }


def why_none(unable: dict[str, str]) -> str:
    details = "; ".join(f"{name}: {reason}" for name, reason in unable.items())
    return f"no installed framework can use it ({details or 'neither jax nor torch is installed'})"
