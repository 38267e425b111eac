"""Whether a snapshot from another Python installation can be loaded in this one."""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import DeviceError
from . import imports


def check(setup: Mapping[str, Any]) -> None:
    theirs, ours = setup["python"], list(sys.version_info[:2])
    if theirs and theirs != ours:
        raise DeviceError(
            "functions and classes cannot move from Python {}.{} to {}.{}. ".format(*theirs, *ours)
            + "Use a kernel with the same minor version"
            + (", or start without the variables: add --fresh" if setup["shell"] else "")
        )
    needed = {name: user for name, (user, _) in setup["packages"].items() if user and name != "__main__"}
    missing = {
        name: user
        for name, user in needed.items()
        if name not in sys.modules and not importlib.util.find_spec(name)
    }
    if missing:
        listed = ", ".join(f"{name} (for {user})" for name, user in missing.items())
        install = " ".join(setup.get("install_as", {}).get(name, name) for name in missing)
        raise DeviceError(
            f"that kernel lacks {listed}. Install it there with: "
            f"{sys.executable} -m pip install {install}\n"
            f"Or go on without: add --drop {','.join(dict.fromkeys(missing.values()))} or --fresh"
        )


def version_differences(packages: Mapping[str, Sequence[str]]) -> list[str]:
    imports.import_all(name for name, (user, _) in packages.items() if user)
    here = {
        name: str(getattr(sys.modules[name], "__version__", "")) for name in packages if name in sys.modules
    }
    changes = [
        f"{name} {packages[name][1]} \u2192 {now}" for name, now in here.items() if now != packages[name][1]
    ]
    return [f"other versions there: {', '.join(changes)}"] if changes else []
