"""CUDA 12 and CUDA 13 from pip. torch and JAX each bring one, and the two share some file names."""

from collections.abc import Iterator

from ..core.status import Finding
from . import builds

_MAJORS = (12, 13)
_OVERLAPPING = ("cudnn", "nccl", "nvshmem")
OLDEST_DRIVERS = {12: 525, 13: 580}


def major_of_torch() -> int | None:
    version = builds.torch_build().get("cuda")
    return int(version.partition(".")[0]) if version else None


def jax_extra() -> str:
    """Return JAX's extra that shares torch's libraries, or else the one that most drivers can run."""
    return f"cuda{max(major_of_torch() or 0, _MAJORS[0])}"


def mixture() -> Iterator[Finding]:
    """Report libraries that are installed for both CUDA versions, and the commands that mend this."""
    doubled = [
        name for name in _OVERLAPPING if all(builds.version(f"nvidia-{name}-cu{major}") for major in _MAJORS)
    ]
    if not doubled:
        return
    wanted = 13 if (major_of_torch() or 13) >= 13 else 12
    unwanted = next(major for major in _MAJORS if major != wanted)
    plugin_packages = [
        name for part in ("plugin", "pjrt") if builds.version(name := f"jax-cuda{unwanted}-{part}")
    ]
    # Removing one version takes the other's files along, so those are installed again.
    reinstalls = [
        f"{name}=={builds.version(name)}" for name in (f"nvidia-{library}-cu{wanted}" for library in doubled)
    ]
    steps = [
        "pip uninstall -y "
        + " ".join([*plugin_packages, *(f"nvidia-{name}-cu{unwanted}" for name in doubled)]),
        "pip install --force-reinstall --no-deps " + " ".join(reinstalls),
        *([f'pip install "jax[cuda{wanted}]"'] if plugin_packages else []),
    ]
    message = f"CUDA 12 and CUDA 13 are both installed, and overwrite each other's {', '.join(doubled)}"
    yield Finding("wheel", message, " && ".join(steps))
