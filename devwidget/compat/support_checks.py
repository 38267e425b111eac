"""For the doctor: the versions that are tested, and the tricks that fail their self-test here."""

import contextlib
import importlib
import pkgutil
import tomllib
from pathlib import Path

from .tricks import TRICKS


def tested_versions() -> dict[str, list[str]]:
    """Return the tested versions of each distribution, as their first two numbers."""
    return tomllib.loads(Path(__file__).with_name("tested_versions.toml").read_text(encoding="utf-8"))


def is_among(version: str, tested: list[str]) -> bool:
    return ".".join(version.split(".")[:2]) in tested


def failed_tricks() -> dict[str, str]:
    """Say what happens instead of each failing trick. A framework's count once its carrier is imported."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        with contextlib.suppress(ModuleNotFoundError):  # a Python that was built without SQLite
            importlib.import_module(f".{module.name}", __package__)
    return {trick.subject: trick.otherwise for trick in TRICKS if not trick.works()}
