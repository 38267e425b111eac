"""Stand-in machines, described at the boundary of the vendor's library."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kernels import clean_env

STAND_INS = Path(__file__).with_name("stand_ins")
GIB = 1 << 30
CPU_TORCH = ("2.13.0+cpu", {"version.py": "cuda: Optional[str] = None\n"})


def card(number, free=8, **rest):
    digit = str(number)
    uuid = "GPU-" + "-".join(digit * length for length in (8, 4, 4, 4, 12))
    return {"name": f"Model {number}", "uuid": uuid, "free": free * GIB, "total": 16 * GIB, **rest}


def nvidia_machine(folder, *cards, **rest):
    """Describe a machine, or change it. Returns the environment of a process on it."""
    path = folder / "machine.json"
    path.write_text(json.dumps({"cards": cards, **rest}))
    return {"STAND_IN_MACHINE": str(path), "PYTHONPATH": str(STAND_INS / "nvidia")}


def starts_on(folder):
    """Each process in which JAX has taken cards of that machine."""
    return [json.loads(line) for line in (folder / "machine.json.starts").read_text().splitlines()]


def build_library(source, library):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("building the stand-in library needs gcc on Linux")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, source], check=True
    )
    return library


def with_libcuda(folder):
    build_library(STAND_INS / "libcuda.c", folder / "libcuda.so.1")
    return {"LD_LIBRARY_PATH": folder}


def shadow_packages(folder, **packages):
    """Installed packages that hold nothing but what the doctor reads."""
    for name, (version, files) in packages.items():
        (folder / name).mkdir()
        (folder / f"{name}-{version}.dist-info").mkdir()
        (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        for file, text in {"__init__.py": "", **files}.items():
            (folder / name / file).write_text(text)


def machine_for_jax_alone(folder, *cards, **machine):
    env = nvidia_machine(folder, *cards or [card(1)], **machine)
    shadow_packages(folder, torch=CPU_TORCH, torch_xla=("2.9.0", {"runtime.py": ""}))
    return {**env, "PYTHONPATH": f"{env['PYTHONPATH']}:{folder}"}


def python(code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=clean_env(**env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def cli(*arguments, **env):
    return python(f"import devwidget.cli\ndevwidget.cli.main({[*arguments, '--json']})", **env)


class Faults:
    """Arms the faults of stand_ins/faults."""

    SETUP = "import sitecustomize, tripped_import\ntripwire = sitecustomize.Tripwire()"

    def __init__(self, folder):
        self._file = folder / "fault"
        # Variables with this prefix are no part of what a cached device check depends on.
        self.env = {"DEVWIDGET_TEST_FAULT": self._file, "PYTHONPATH": STAND_INS / "faults"}

    def arm(self, step, how):
        self._file.with_suffix(".reached").unlink(missing_ok=True)
        self._file.write_text(f"{step} {how}")

    def reached(self):
        return self._file.with_suffix(".reached").exists()


def exclusive_card_with(faults, folder):
    """The environment of a machine whose one card takes one process at a time, and on which faults can be armed."""
    env = machine_for_jax_alone(folder, card(1, mode=3))
    return {**env, **faults.env, "PYTHONPATH": f"{env['PYTHONPATH']}:{faults.env['PYTHONPATH']}"}
