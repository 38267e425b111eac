"""The inventory, `auto` and card selection, on stand-in machines."""

import pytest
from kernels import needs
from machines import GIB, STAND_INS, card, nvidia_machine, python, with_libcuda

from devwidget import DeviceError, frameworks
from devwidget.core.platform import machine as this_machine
from devwidget.frameworks import TORCH, builds
from devwidget.selection import inventory, resolve
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import Request

FOUR = [card(1), card(2, free=15), card(3, free=4, processes=[[4242, 12 * GIB]]), card(4, free=9)]


def cards(**env):
    return python(
        "import json\nfrom devwidget.selection import inventory, preferences\nprint(json.dumps([gpu.to_dict() for gpu in inventory.gpus(preferences.Preferences(), wait=False)]))",
        **env,
    )


RESOLVE = """
import json
from devwidget import DeviceError
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import request_for
from devwidget.selection.resolve import resolve
try:
    target = resolve(request_for({!r}), Preferences())
    mask, order = target.env["CUDA_VISIBLE_DEVICES"], target.env.get("CUDA_DEVICE_ORDER")
    print(json.dumps([target.name, mask, target.note, order]))
except DeviceError as error:
    print(json.dumps(str(error)))
"""


@pytest.fixture
def masked(start_kernel, tmp_path):
    """A kernel that was launched with the last two of four cards."""
    machine = nvidia_machine(tmp_path, *FOUR)
    return start_kernel("%load_ext devwidget", env={**machine, "CUDA_VISIBLE_DEVICES": "2,3"})


@needs("jax")
def test_the_launch_mask_is_a_ceiling(masked):
    listed = masked.run("%device list").text
    assert "Model 3" in listed
    assert "pid 4242 (12.0 GiB)" in listed
    assert "Model 1" not in listed
    assert "CUDA_VISIBLE_DEVICES=2,3, leaves only cuda:0, cuda:1" in masked.attempt("%device cuda:2").error
    assert masked.run("%env CUDA_VISIBLE_DEVICES=0").notices == [["conflict", "CUDA_VISIBLE_DEVICES"]]


@needs("jax")
def test_a_card_is_counted_within_the_launch_mask_and_chosen_by_its_uuid(masked):
    masked.run("%device cpu\nimport os, jax\nx = jax.numpy.arange(3)")
    summary = masked.run("%device cuda:1").text
    assert "Moved to cuda: x" in summary
    assert "cuda:1 is cuda:0" in summary
    assert masked.value("os.environ['CUDA_VISIBLE_DEVICES']") == FOUR[3]["uuid"]
    status = masked.status()
    assert (status["device"], status["frameworks"]["jax"]["devices"]) == ("cuda:1", ["cuda:0"])
    assert "JAX preallocates 75%" in status["memory_policy"]
    assert "Already on" in masked.run("%device cuda:GPU-44").text


@needs("jax")
def test_a_late_mask_is_applied_as_the_card_that_it_names(masked):
    masked.run("%device cuda:1\nimport os, jax\nx = jax.numpy.arange(3)")
    late = masked.run("%env CUDA_VISIBLE_DEVICES=2")
    assert late.notices == [["late", "CUDA_VISIBLE_DEVICES"]]
    assert late.text.endswith("%device cuda:0")
    masked.run("%device apply")
    assert masked.value("[os.environ['CUDA_VISIBLE_DEVICES'], x.tolist()]") == [FOUR[2]["uuid"], [0, 1, 2]]


@needs("jax")
def test_a_card_that_cannot_compute_is_refused(start_kernel, tmp_path):
    kernel = start_kernel("%load_ext devwidget", env=nvidia_machine(tmp_path, card(1), broken=True))
    error = kernel.attempt("%device gpu").error
    assert "no installed framework can use it" in error
    assert "CUDA_ERROR_NO_DEVICE" in error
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
def test_a_spec_resolves_to_its_cards_or_is_refused(tmp_path, spec, env, expected):
    found = python(RESOLVE.format(spec), **nvidia_machine(tmp_path, *FOUR), **env)
    assert (
        expected in found
        if isinstance(expected, str)
        else found[:2] == expected[:2] and expected[2] in found[2]
    )


@needs("jax")
def test_mig_slices_are_listed_beside_lost_and_silent_cards(tmp_path):
    slices = [
        {"name": "Model 1 MIG 1g", "uuid": f"MIG-{name}", "free": GIB, "total": GIB} for name in ("aa", "bb")
    ]
    shy = {"name": "Model 3", "uuid": "GPU-33"}
    env = nvidia_machine(tmp_path, card(1, slices=slices), {"error": 15}, shy, card(4, mode=2))
    found = cards(**env)
    assert [gpu["uuid"] for gpu in found if gpu["usable"]] == ["MIG-aa", "MIG-bb", "GPU-33"]
    assert "GPU is lost" in found[2]["reason"]
    assert found[3]["memory_total"] is None
    assert "Prohibited" in found[4]["reason"]
    assert python(RESOLVE.format("cuda:mig-b"), **env)[:2] == ["cuda:1", "MIG-bb"]


@pytest.fixture
def libcuda(tmp_path):
    return {**nvidia_machine(tmp_path, card(1), card(2)), **with_libcuda(tmp_path)}


def test_a_numeric_launch_mask_counts_in_the_drivers_order(libcuda):
    assert [gpu["name"] for gpu in cards(**libcuda, CUDA_VISIBLE_DEVICES="0")] == ["Model 2"]
    assert [
        gpu["name"] for gpu in cards(**libcuda, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    ] == ["Model 1"]


def test_the_driver_is_frozen_once_started_and_looking_does_not_start_it(start_kernel, libcuda):
    kernel = start_kernel(
        "%load_ext devwidget\nimport ctypes\ndriver = ctypes.CDLL('libcuda.so.1')", env=libcuda
    )
    assert kernel.run("%device status\n%env CUDA_VISIBLE_DEVICES=1").notices == []
    assert not kernel.status()["frozen"]
    late = kernel.run("driver.cuInit(0)\n%env CUDA_VISIBLE_DEVICES=0")
    assert "the CUDA driver started in cell 3, line 1" in late.text
    assert kernel.status()["frozen"]


@needs("torch")
def test_an_accelerator_that_is_not_cuda():
    code = """
import json, os, sys, devwidget
def infer(rank):
    os.environ["LOCAL_RANK"] = rank
    try: return devwidget.infer_device()
    except devwidget.DeviceError as error: return str(error).partition(";")[0]
found = [[device.spec for device in devwidget.devices() if device.kind == "npu"], infer("1"), "torch" in sys.modules]
import torch
print(json.dumps([*found, *map(infer, ["", "1", "2", "x"])]))
"""
    assert python(code, PYTHONPATH=STAND_INS / "accelerator") == [
        *(["npu:0", "npu:1"], "npu:1", False, "npu", "npu:1"),
        "LOCAL_RANK=2 is out of range for 2 npu devices",
        "LOCAL_RANK=x is not a device's number",
    ]


def test_local_rank_is_ignored_on_the_cpu():
    code = "import devwidget, json\nprint(json.dumps(devwidget.infer_device()))"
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
def test_the_cards_of_other_vendors_are_listed_and_chosen(
    monkeypatch, kind, specs, request_spec, torch_device, mask
):
    from devwidget.core import cache
    from devwidget.hardware import nvml as nvidia
    from devwidget.hardware import probed_devices

    class Probe:
        def __init__(self, *arguments):
            pass

        def answer(self, timeout):
            return {"devices": [{"spec": spec, "name": "card"} for spec in specs]}

    monkeypatch.setattr(probed_devices, "Probe", Probe)
    monkeypatch.setattr(nvidia, "all_cards", list)
    monkeypatch.setattr(cache, "recall", lambda key: None)
    monkeypatch.setattr(cache, "remember", lambda *arguments, **options: None)
    monkeypatch.setattr(TORCH, "built_for", lambda: kind)
    monkeypatch.setattr(builds, "folder", lambda name, marker="": name == "torch" or None)
    target = resolve.resolve(Request(request_spec), Preferences())
    assert (target.hardware, target.device("torch")) == (
        kind,
        torch_device,
    )
    assert mask.items() <= target.env.items()
    assert [gpu.frameworks for gpu in inventory.gpus(Preferences(), wait=True)] == [["torch"]] * len(specs)


@needs("jax", "torch")
def test_a_torch_that_cannot_use_the_card_is_never_shown_on_it(start_kernel, libcuda):
    kernel = start_kernel("%load_ext devwidget\nimport torch", env=libcuda)
    error = kernel.attempt("%device cuda").error
    assert "no framework that this notebook has imported can use it" in error
    assert "import that first" in error
    assert "torch cannot use it" in kernel.run("import ctypes, jax\n%device cuda").text
    started = kernel.run("ctypes.CDLL('libcuda.so.1').cuInit(0)")
    assert started.notices == [["fallback", "CUDA_VISIBLE_DEVICES"]]
    assert kernel.status()["frameworks"]["torch"]["devices"] == ["cpu"]
    assert "torch is in use too" in kernel.run("%device status").text
    assert "[ok]" not in next(
        line for line in kernel.run("%device doctor").stdout.splitlines() if "torch:" in line
    )


@needs("jax", "torch")
def test_a_model_that_would_be_left_on_the_cpu_stops_the_switch(start_kernel, libcuda):
    kernel = start_kernel(
        "%load_ext devwidget\n%device cpu\nimport jax, torch",
        "model, loaded = torch.nn.Linear(1, 1), torch.utils.data.TensorDataset(torch.ones(1))",
        env=libcuda,
    )
    error = kernel.attempt("%device cuda").error
    assert "torch cannot use it (" in error
    assert "so model would be left on the CPU" in error
    assert "add: --keep model" in error
    assert kernel.status()["device"] == "cpu"


@needs("jax", "torch")
def test_the_driver_alone_does_not_put_torch_on_a_card(start_kernel, libcuda):
    kernel = start_kernel("%load_ext devwidget\nimport ctypes, torch", env=libcuda)
    kernel.run("ctypes.CDLL('libcuda.so.1').cuInit(0)")
    assert kernel.status()["frameworks"]["torch"]["devices"] == ["cpu"]


ALIKE = [card(number, name="Model") for number in (1, 2, 3)]


@needs("jax")
@pytest.mark.parametrize(
    ("machine", "spec", "env", "mask"),
    [
        (ALIKE, "cuda:1", {}, "1"),
        (ALIKE, "cuda:1,0", {"CUDA_VISIBLE_DEVICES": "1,2"}, "2,1"),
        (FOUR, "cuda:1", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "2,3"}, "3"),
        (ALIKE, "cuda", {"CUDA_VISIBLE_DEVICES": ALIKE[2]["uuid"]}, ALIKE[2]["uuid"]),
        ([{"error": 15}, *ALIKE], "cuda:1", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ALIKE[0]["uuid"]),
    ],
    ids=["alike", "within a mask", "in the bus's order", "the launcher's UUID", "beside a lost card"],
)
def test_a_mask_is_of_numbers_wherever_those_are_certain(tmp_path, machine, spec, env, mask):
    assert python(RESOLVE.format(spec), **nvidia_machine(tmp_path, *machine), **env)[1] == mask


@needs("jax")
def test_numbers_of_unlike_cards_come_with_the_order_that_they_count_in(libcuda, tmp_path):
    _, mask, note, order = python(RESOLVE.format("cuda:0"), **libcuda)
    assert (mask, order) == ("1", "FASTEST_FIRST")
    assert "Model 1" in note
    (tmp_path / "control").touch()  # of the Multi-Process Service, which renumbers cards
    assert python(RESOLVE.format("cuda:0"), **libcuda, CUDA_MPS_PIPE_DIRECTORY=tmp_path)[1] == card(1)["uuid"]


def test_a_card_that_may_not_be_opened_has_no_number(tmp_path):
    forbidden = {"error": 4}
    found = cards(**nvidia_machine(tmp_path, forbidden, card(2)), CUDA_VISIBLE_DEVICES="0")
    assert [gpu["name"] for gpu in found] == ["Model 2"]
    assert "may open no NVIDIA card" in cards(**nvidia_machine(tmp_path, forbidden))[0]["reason"]


@needs("jax")
def test_a_jetson_is_known_by_its_bare_uuid_and_shares_its_memory(tmp_path):
    bare = "54d0709b-558d-5a59-9c65-0c5fc14a21a4"
    env = nvidia_machine(tmp_path, {"name": "Orin (nvgpu)", "uuid": bare})
    assert [(gpu["uuid"], gpu["unified"]) for gpu in cards(**env)] == [(f"GPU-{bare}", True)]
    assert python(RESOLVE.format("cuda"), **env)[1] == "0"
    assert python(RESOLVE.format("cuda"), **env, CUDA_VISIBLE_DEVICES=f"GPU-{bare}")[1] == f"GPU-{bare}"


def test_a_jetson_without_nvml_is_listed_by_the_framework(monkeypatch, tmp_path):
    from devwidget.hardware import nvml, probed_devices
    from devwidget.hardware.device import Device

    def no_library():
        raise nvml.NoCards("no NVML")

    (tmp_path / "release").touch()
    monkeypatch.setattr(this_machine, "TEGRA_RELEASE", tmp_path / "release")
    monkeypatch.setattr(nvml, "all_cards", no_library)
    monkeypatch.setattr(probed_devices, "visible", lambda env, wait: [Device("cuda:0", "Xavier")])
    monkeypatch.setattr(TORCH, "built_for", lambda: "cuda")
    monkeypatch.setattr(builds, "folder", lambda name, marker="": name == "torch" or None)
    target = resolve.resolve(Request("cuda"), Preferences())
    assert (target.device("torch"), target.env["CUDA_VISIBLE_DEVICES"], target.unified) == (
        "cuda:0",
        "0",
        True,
    )


@pytest.mark.parametrize(("hip", "asks"), [("7.2.26015", False), ("7.14.0", True)])
def test_a_rocm_build_that_reads_the_masks_at_import_stays_out_of_the_template(monkeypatch, hip, asks):
    monkeypatch.setattr(builds, "torch_build", lambda: {"hip": hip})
    assert ("torch" in frameworks.asking_at_import()) == asks


@needs("jax")
def test_a_plugin_that_fails_gives_its_own_reason(start_kernel, tmp_path):
    why = "Outdated cuDNN installation found.\nVersion JAX was built against: 91200\nInstalled version: 90100"
    kernel = start_kernel("%load_ext devwidget", env=nvidia_machine(tmp_path, card(1), plugin_error=why))
    assert " ".join(why.split()) in kernel.attempt("%device cuda").error


@needs("jax")
def test_the_plugin_does_not_complain_of_the_cards_that_cpu_hides(start_kernel, tmp_path):
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env=nvidia_machine(tmp_path, card(1)))
    assert kernel.run("import jax\njax.numpy.ones(1).device.platform").text == "'cpu'"


@needs("jax", "torch")
def test_a_call_warns_of_arguments_that_stay_on_the_cpu(start_kernel, tmp_path):
    kernel = start_kernel("import devwidget, jax, torch", env=nvidia_machine(tmp_path, card(1)))
    text = kernel.run("devwidget.run(lambda x: x.device.type, torch.ones(1), on='cuda')").text
    assert "torch cannot use cuda" in text
    assert "its arrays are on the CPU in this call" in text
