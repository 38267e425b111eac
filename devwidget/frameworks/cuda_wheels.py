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
    """The one that shares torch's libraries. Without those, the one that most drivers can run."""
    return f"cuda{max(major_of_torch() or 0, _MAJORS[0])}"


def mixture() -> Iterator[Finding]:
    both = [name for name in _OVERLAPPING if all(builds.version(f"nvidia-{name}-cu{one}") for one in _MAJORS)]
    if not both:
        return
    wanted = 13 if (major_of_torch() or 13) >= 13 else 12
    other = next(one for one in _MAJORS if one != wanted)
    plugin = [name for part in ("plugin", "pjrt") if builds.version(name := f"jax-cuda{other}-{part}")]
    # Removing one takes the other's files along, so those are installed again.
    again = [f"{name}=={builds.version(name)}" for name in (f"nvidia-{one}-cu{wanted}" for one in both)]
    steps = [
        "pip uninstall -y " + " ".join([*plugin, *(f"nvidia-{name}-cu{other}" for name in both)]),
        "pip install --force-reinstall --no-deps " + " ".join(again),
        *([f'pip install "jax[cuda{wanted}]"'] if plugin else []),
    ]
    message = f"CUDA 12 and CUDA 13 are both installed, and overwrite each other's {', '.join(both)}"
    yield Finding("wheel", message, " && ".join(steps))
