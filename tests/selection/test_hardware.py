"""The inventory, `auto`, the doctor and card selection, on stand-in machines."""

import json
import shutil
import subprocess
import sys

import pytest
from kernels import clean_env, needs
from machines import GIB, STAND_INS, card, nvidia_machine

from devwidget import DeviceError
from devwidget.core.platform import machine as this_machine
from devwidget.frameworks import EXPLICIT, builds
from devwidget.selection import inventory, resolve
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import Request

FOUR = [card(1), card(2, free=15), card(3, free=4, processes=[[4242, 12 * GIB]]), card(4, free=9)]


def python(code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=clean_env(**env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def cli(*arguments, **env):
    return python(f"import devwidget.cli; devwidget.cli.main({[*arguments, '--json']})", **env)


def cards(**env):
    return python(
        "import json; from devwidget.selection import inventory, preferences; print(json.dumps([one.to_dict() for one in inventory.gpus(preferences.Preferences(), wait=False)]))",
        **env,
    )


RESOLVE = """
import json
from devwidget import DeviceError
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import request_for
from devwidget.selection.resolve import resolve
try: target = resolve(request_for({!r}), Preferences()); print(json.dumps([target.name, target.env["CUDA_VISIBLE_DEVICES"], target.note]))
except DeviceError as error: print(json.dumps(str(error)))
"""


@needs("jax")
def test_cards_are_chosen_by_uuid_within_the_launch_mask(start_kernel, tmp_path):
    kernel = start_kernel(
        "%load_ext devwidget", env={**nvidia_machine(tmp_path, *FOUR), "CUDA_VISIBLE_DEVICES": "2,3"}
    )
    listed = kernel.run("%device list").text
    assert "Model 3" in listed and "pid 4242 (12.0 GiB)" in listed and "Model 1" not in listed
    assert kernel.run("%env CUDA_VISIBLE_DEVICES=0").notices == [["conflict", "CUDA_VISIBLE_DEVICES"]]
    kernel.run("import os, jax\n%device cpu\nx = jax.numpy.arange(3)")
    summary = kernel.run("%device cuda:1").text
    assert "Moved to cuda: x" in summary and "cuda:1 is cuda:0" in summary
    assert kernel.value("os.environ['CUDA_VISIBLE_DEVICES']") == FOUR[3]["uuid"]
    status = kernel.status()
    assert (status["device"], status["frameworks"]["jax"]["devices"]) == ("cuda:1", ["cuda:0"])
    assert "JAX preallocates 75%" in status["memory_policy"]
    assert (
        "launch mask, CUDA_VISIBLE_DEVICES=2,3, leaves only cuda:0, cuda:1"
        in kernel.attempt("%device cuda:2").error
    )
    assert "Already on" in kernel.run("%device cuda:GPU-44").text
    late = kernel.run("%env CUDA_VISIBLE_DEVICES=2")
    assert late.notices == [["late", "CUDA_VISIBLE_DEVICES"]] and late.text.endswith("%device cuda:0")
    if builds.folder("torch"):
        assert "torch cannot use it" in summary
        kernel.run("import torch")
        assert "torch is in use too" in kernel.run("%device status").text
    kernel.run("%device apply")
    assert kernel.value("[os.environ['CUDA_VISIBLE_DEVICES'], x.tolist()]") == [FOUR[2]["uuid"], [0, 1, 2]]


@needs("jax")
def test_a_card_that_cannot_compute_is_refused(start_kernel, tmp_path):
    kernel = start_kernel("%load_ext devwidget", env=nvidia_machine(tmp_path, card(1), broken=True))
    error = kernel.attempt("%device gpu").error
    assert "no installed framework can use it" in error and "CUDA_ERROR_NO_DEVICE" in error
    assert kernel.status()["device"] is None


@needs("jax")
@pytest.mark.parametrize(
    ("spec", "env", "expected"),
    [
        ("auto", {}, ["cuda:1", FOUR[1]["uuid"], "most free memory"]),
        ("auto", {"LOCAL_RANK": "3"}, ["cuda:3", FOUR[3]["uuid"], "LOCAL_RANK=3"]),
        ("auto", {"LOCAL_RANK": "4"}, "LOCAL_RANK=4 is out of range for 4 cuda devices"),
        ("auto", {"LOCAL_RANK": "first"}, "LOCAL_RANK=first is not a device's number"),
        ("cuda:3,0", {}, ["cuda:3,0", f"{FOUR[3]['uuid']},{FOUR[0]['uuid']}", "cuda:3 is cuda:0"]),
        ("cuda:0,GPU-11", {}, "names a card twice"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "leaves no card"),
    ],
)
def test_resolution(tmp_path, spec, env, expected):
    found = python(RESOLVE.format(spec), **nvidia_machine(tmp_path, *FOUR), **env)
    assert (
        expected in found
        if isinstance(expected, str)
        else found[:2] == expected[:2] and expected[2] in found[2]
    )


@needs("jax")
def test_mig_slices_lost_cards_and_unsupported_queries(tmp_path):
    slices = [
        {"name": "Model 1 MIG 1g", "uuid": f"MIG-{name}", "free": GIB, "total": GIB} for name in ("aa", "bb")
    ]
    shy = {"name": "Model 3", "uuid": "GPU-33"}
    env = nvidia_machine(tmp_path, card(1, slices=slices), {"error": 15}, shy, card(4, mode=2))
    found = cards(**env)
    assert [one["uuid"] for one in found if one["usable"]] == ["MIG-aa", "MIG-bb", "GPU-33"]
    assert (
        "GPU is lost" in found[2]["reason"]
        and found[3]["memory_total"] is None
        and "Prohibited" in found[4]["reason"]
    )
    assert python(RESOLVE.format("cuda:mig-b"), **env)[:2] == ["cuda:1", "MIG-bb"]


@pytest.fixture
def libcuda(tmp_path):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("building the stand-in driver needs gcc on Linux")
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        tmp_path / "libcuda.so.1",
        STAND_INS / "libcuda.c",
    ]
    subprocess.run(command, check=True)
    return {**nvidia_machine(tmp_path, card(1), card(2)), "LD_LIBRARY_PATH": tmp_path}


def test_a_numeric_launch_mask_counts_in_the_drivers_order(libcuda):
    assert [one["name"] for one in cards(**libcuda, CUDA_VISIBLE_DEVICES="0")] == ["Model 2"]
    assert [
        one["name"] for one in cards(**libcuda, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    ] == ["Model 1"]


def test_the_driver_is_frozen_once_started_and_looking_does_not_start_it(start_kernel, libcuda):
    kernel = start_kernel(
        "%load_ext devwidget\nimport ctypes; driver = ctypes.CDLL('libcuda.so.1')", env=libcuda
    )
    assert (
        kernel.run("%device status\n%env CUDA_VISIBLE_DEVICES=1").notices == []
        and not kernel.status()["frozen"]
    )
    late = kernel.run("driver.cuInit(0)\n%env CUDA_VISIBLE_DEVICES=0")
    assert "the CUDA driver started in cell 3, line 1" in late.text and kernel.status()["frozen"]


@needs("torch")
def test_an_accelerator_that_is_not_cuda():
    code = """
import json, os, sys, devwidget
def infer(rank):
    os.environ["LOCAL_RANK"] = rank
    try: return devwidget.infer_device()
    except devwidget.DeviceError as error: return str(error).partition(";")[0]
found = [[one.spec for one in devwidget.devices() if one.kind == "npu"], infer("1"), "torch" in sys.modules]
import torch
print(json.dumps([*found, *map(infer, ["", "1", "2", "x"])]))
"""
    assert python(code, PYTHONPATH=STAND_INS / "accelerator") == [
        *(["npu:0", "npu:1"], "npu:1", False, "npu", "npu:1"),
        "LOCAL_RANK=2 is out of range for 2 npu devices",
        "LOCAL_RANK=x is not a device's number",
    ]


def test_local_rank_is_ignored_on_the_cpu():
    code = "import devwidget, json; print(json.dumps(devwidget.infer_device()))"
    assert python(code, LOCAL_RANK="nonsense", CUDA_VISIBLE_DEVICES="") in ("cpu", "mps")


def pci_device(folder, name, **files):
    (folder / name).mkdir()
    for file, text in files.items():
        (folder / name / file).write_text(text + "\n")


def test_tpus_are_found_on_the_bus_and_no_runtime_is_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(this_machine, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(builds, "folder", lambda name, marker="": None if name == "torch" else tmp_path)
    pci_device(tmp_path, "network", vendor="0x1ae0", device="0x0042")
    cpu = resolve.resolve(Request("xla"), Preferences())
    assert (cpu.name, cpu.env["TPU_SKIP_MDS_QUERY"], cpu.env["JAX_PLATFORMS"]) == ("xla:cpu", "1", "cpu")
    pci_device(tmp_path, "chip", vendor="0x1ae0", device="0x0063")
    for spec in ("tpu", "xla", "auto"):
        target = resolve.resolve(Request(spec), Preferences())
        assert (target.hardware, target.exclusive, target.device("torch")) == ("tpu", True, "xla:0")
        assert (target.env["PJRT_DEVICE"], target.env["JAX_PLATFORMS"]) == ("TPU", "tpu,cpu")
    monkeypatch.setattr(builds, "folder", lambda name, marker="": tmp_path if name == "jax" else None)
    with pytest.raises(DeviceError, match="libtpu is not installed"):
        resolve.resolve(Request("tpu"), Preferences())


@pytest.mark.parametrize(
    ("kind", "specs", "request_spec", "torch_device", "mask"),
    [
        ("mps", ["mps"], "gpu", "mps:0", {}),
        ("rocm", ["rocm:0", "rocm:1"], "gpu:1", "cuda:0", {"HIP_VISIBLE_DEVICES": "1"}),
        ("xpu", ["xpu:0", "xpu:1"], "xpu:1", "xpu:0", {"ZE_AFFINITY_MASK": "1"}),
    ],
)
def test_other_vendors(monkeypatch, kind, specs, request_spec, torch_device, mask):
    from devwidget.core import cache
    from devwidget.hardware import accelerator
    from devwidget.hardware import nvml as nvidia

    class Probe:
        def __init__(self, *arguments):
            pass

        def answer(self, timeout):
            return {"devices": [{"spec": spec, "name": "card"} for spec in specs]}

    monkeypatch.setattr(accelerator, "Probe", Probe)
    monkeypatch.setattr(nvidia, "all_cards", list)
    monkeypatch.setattr(cache, "recall", lambda key: None)
    monkeypatch.setattr(cache, "remember", lambda *arguments, **options: None)
    monkeypatch.setattr(EXPLICIT, "built_for", lambda: kind)
    monkeypatch.setattr(builds, "folder", lambda name, marker="": name == "torch" or None)
    target = resolve.resolve(Request(request_spec), Preferences())
    assert (target.hardware, target.device("torch")) == (
        kind,
        torch_device,
    ) and mask.items() <= target.env.items()
    assert [one.frameworks for one in inventory.gpus(Preferences(), wait=True)] == [["torch"]] * len(specs)


def shadow_packages(folder, **packages):
    """Installed packages that hold nothing but what the doctor reads."""
    for name, (version, files) in packages.items():
        (folder / name).mkdir()
        (folder / f"{name}-{version}.dist-info").mkdir()
        (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        for file, text in {"__init__.py": "", **files}.items():
            (folder / name / file).write_text(text)


CPU_TORCH = ("2.13.0+cpu", {"version.py": "cuda: Optional[str] = None\n"})


@needs("jax")
def test_the_doctor_names_wrong_wheels_and_no_secret(tmp_path):
    env = nvidia_machine(tmp_path, card(1))
    shutil.copy(STAND_INS / "nvidia/pynvml.py", tmp_path)
    shadow_packages(tmp_path, torch=CPU_TORCH, torch_xla=("2.9.0", {"runtime.py": ""}))
    report = cli("doctor", **{**env, "PYTHONPATH": tmp_path}, HF_TOKEN="hunter2222", XLA_FLAGS="--some_flag")
    found = report["frameworks"]
    assert (found["jax"]["link"], found["jax"]["fix"]) == ("plugin", 'pip install "jax[cuda12]"')
    assert found["torch"]["link"] == "wheel" and "CPU-only" in found["torch"]["message"]
    assert found["torch_xla"]["fix"] == 'pip install "torch==2.9.*"'
    assert report["settings"]["XLA_FLAGS"] == "--some_flag" and "hunter2222" not in str(report)


@needs("jax")
@pytest.mark.parametrize(
    ("machine", "env", "link", "words"),
    [
        ({"error": 18}, {}, "driver", "version mismatch"),
        ({}, {"CUDA_VISIBLE_DEVICES": ""}, "mask", "leaves no card"),
        ({}, {"CUDA_VISIBLE_DEVICES": '"0"'}, "mask", "the quotes"),
        ({"held": True}, {}, "device", "held by process 4242"),
        ({"broken": True}, {}, "runtime", "CUDA_ERROR_NO_DEVICE"),
        ({}, {}, "ok", "it can use cuda:0"),
    ],
)
def test_the_doctor_finds_the_first_broken_link(tmp_path, machine, env, link, words):
    only = card(1, mode=3, processes=[[4242, GIB]]) if machine.get("held") else card(1)
    base = nvidia_machine(tmp_path, only, **machine)
    missing = "raise ImportError('libpython3.11.so.1.0: cannot open shared object file')"
    shadow_packages(
        tmp_path, torch=CPU_TORCH, torch_xla=("2.13.0", {"runtime.py": "", "__init__.py": missing})
    )
    found = cli("doctor", **{**base, "PYTHONPATH": f"{base['PYTHONPATH']}:{tmp_path}"}, **env)["frameworks"]
    assert found["jax"]["link"] == link and words in found["jax"]["message"]
    assert "needs the shared library libpython" in found["torch_xla"]["message"]


@needs("jax")
def test_the_doctor_knows_when_forking_is_unsafe(start_kernel, tmp_path):
    shadow_packages(tmp_path, torch=CPU_TORCH, torch_xla=("2.9.0", {"runtime.py": ""}))
    kernel = start_kernel("%load_ext devwidget\nimport jax", env={"PYTHONPATH": tmp_path})
    assert "fork" not in kernel.run("%device doctor").stdout
    assert "no longer safe to fork: jax has started" in kernel.run("jax.devices()\n%device doctor").stdout


@needs("jax", "torch")
@pytest.mark.slow
def test_a_torch_that_cannot_use_the_card_is_never_shown_on_it(start_kernel, libcuda):
    kernel = start_kernel("%load_ext devwidget\nimport torch", env=libcuda)
    error = kernel.attempt("%device cuda").error
    assert "no framework that this notebook has imported can use it" in error and "import that first" in error
    assert "torch cannot use it" in kernel.run("import ctypes, jax\n%device cuda").text
    started = kernel.run("ctypes.CDLL('libcuda.so.1').cuInit(0)")
    assert started.notices == [["fallback", "CUDA_VISIBLE_DEVICES"]]
    assert kernel.status()["frameworks"]["torch"]["devices"] == ["cpu"]
