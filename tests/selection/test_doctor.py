"""The doctor, and what is installed, on stand-in machines."""

import json
import shutil

import pytest
from kernels import needs
from machines import (
    CPU_TORCH,
    GIB,
    STAND_INS,
    card,
    cli,
    machine_for_jax_alone,
    nvidia_machine,
    shadow_packages,
)

import devwidget
from devwidget.core.status import Finding
from devwidget.frameworks import builds
from devwidget.hardware.device import Device
from devwidget.selection import doctor, inventory
from devwidget.selection.preferences import Preferences


@needs("jax")
def test_the_doctor_names_wrong_wheels_and_no_secret(tmp_path):
    env = nvidia_machine(tmp_path, card(1))
    shutil.copy(STAND_INS / "nvidia/pynvml.py", tmp_path)
    shadow_packages(tmp_path, torch=CPU_TORCH, torch_xla=("2.9.0", {"runtime.py": ""}))
    report = cli("doctor", **{**env, "PYTHONPATH": tmp_path}, HF_TOKEN="hunter2222", XLA_FLAGS="--some_flag")
    found = report["frameworks"]
    assert (found["jax"]["link"], found["jax"]["fix"]) == ("plugin", 'pip install "jax[cuda12]"')
    assert found["torch"]["link"] == "wheel"
    assert "CPU-only" in found["torch"]["message"]
    assert found["torch_xla"]["fix"] == 'pip install "torch==2.9.*"'
    assert report["settings"]["XLA_FLAGS"] == "--some_flag"
    assert "hunter2222" not in str(report)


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
    assert found["jax"]["link"] == link
    assert words in found["jax"]["message"]
    assert "needs the shared library libpython" in found["torch_xla"]["message"]


@needs("jax")
def test_the_doctor_knows_when_forking_is_unsafe(start_kernel, tmp_path):
    shadow_packages(tmp_path, torch=CPU_TORCH, torch_xla=("2.9.0", {"runtime.py": ""}))
    kernel = start_kernel("%load_ext devwidget\nimport jax", env={"PYTHONPATH": tmp_path})
    assert "fork" not in kernel.run("%device doctor").stdout
    assert "no longer safe to fork: jax has started" in kernel.run("jax.devices()\n%device doctor").stdout


def torch_for(cuda):
    broken = "raise RuntimeError('The NVIDIA driver on your system is too old')"
    return "2.13.0", {"version.py": f"cuda: Optional[str] = '{cuda}'\n", "__init__.py": broken}


def doctor_beside(folder, *, plugin, **packages):
    """Its findings on a machine with one card. Nothing of the real torch_xla or CUDA is in sight."""
    env = nvidia_machine(folder, card(1))
    shutil.copy(STAND_INS / "nvidia/pynvml.py", folder)
    shadow_packages(folder, torch_xla=("2.9.0", {"runtime.py": ""}), **packages)
    path = f"{folder}:{env['PYTHONPATH']}" if plugin else folder
    return cli("doctor", **{**env, "PYTHONPATH": path})["frameworks"]


@needs("jax")
@pytest.mark.parametrize("major", [12, 13])
def test_the_advice_for_jax_follows_the_installed_torch(tmp_path, major):
    found = doctor_beside(tmp_path, plugin=False, torch=torch_for(f"{major}.0"))
    assert found["jax"]["fix"] == f'pip install "jax[cuda{major}]"'
    assert found["torch"]["link"] == "runtime"
    assert "driver on your system is too old" in found["torch"]["message"]
    assert ("update the driver from 555.42 to 580" in found["torch"]["fix"]) == (major == 13)


@needs("jax")
def test_two_versions_of_cuda_that_overwrite_each_other_are_found(tmp_path):
    wheels = {"nvidia_cudnn_cu12": "9.10.2", "nvidia_cudnn_cu13": "9.28.1", "jax_cuda12_plugin": "0.10.2"}
    packages = {name: (version, {}) for name, version in wheels.items()}
    found = doctor_beside(tmp_path, plugin=True, torch=torch_for("13.0"), **packages)
    assert found["jax"] == found["torch"]
    assert "overwrite each other's cudnn" in found["jax"]["message"]
    assert found["jax"]["fix"].split(" && ") == [
        "pip uninstall -y jax-cuda12-plugin nvidia-cudnn-cu12",
        "pip install --force-reinstall --no-deps nvidia-cudnn-cu13==9.28.1",
        'pip install "jax[cuda13]"',
    ]


def finding_on_jax(kernel):
    return json.loads(kernel.run("%device doctor --json").stdout)["frameworks"]["jax"]


@needs("jax")
def test_jax_platforms_gpu_gets_a_notice_and_its_failed_start_is_not_ok(start_kernel, tmp_path):
    kernel = start_kernel("%load_ext devwidget", env=machine_for_jax_alone(tmp_path, serves_unmasked=True))
    setting = kernel.run("%env JAX_PLATFORMS=gpu")
    assert setting.notices == [["malformed", "JAX_PLATFORMS"]]
    assert "cuda and rocm together" in setting.text
    assert "rocm" in kernel.attempt("import jax\njax.devices()").error
    state, finding = kernel.status()["frameworks"]["jax"], finding_on_jax(kernel)
    assert state["state"] == "failed"
    assert "rocm" in state["note"]
    assert finding["link"] == "mask"
    assert "set JAX_PLATFORMS=cuda" in finding["fix"]
    kernel.run("%device gpu")
    assert kernel.value("str(jax.devices()[0].client.platform)")
    assert kernel.status()["device"] == "cuda"


@needs("jax")
def test_a_runtime_that_has_started_is_still_tried(start_kernel, tmp_path):
    env = machine_for_jax_alone(tmp_path)
    kernel = start_kernel("%load_ext devwidget\n%device cuda\nimport jax\njax.devices()", env=env)
    assert finding_on_jax(kernel) == {"link": "ok", "message": "running on cuda:0", "fix": ""}
    nvidia_machine(tmp_path, card(1), plugin_error="Unable to load cuDNN")
    finding = finding_on_jax(kernel)
    assert finding["link"] == "runtime"
    assert "Unable to load cuDNN" in finding["message"]


@pytest.mark.parametrize(("version", "verb"), [("2.9.0", "can"), ("2.10.0", "may still"), (None, None)])
def test_the_doctor_names_torch_xlas_wrong_graphs(monkeypatch, version, verb):
    monkeypatch.setattr(builds, "version", lambda name: version if name == "torch_xla" else None)
    monkeypatch.setattr(inventory, "gpus", lambda *_, wait: [Device("cuda", "none", reason="no driver")])
    monkeypatch.setattr(doctor, "_links", lambda *_: iter([Finding("ok", "")]))
    notes = doctor.examine(devwidget.status(), Preferences()).notes
    named = [note.partition(" give wrong results")[0] for note in notes if "eager_mode(True)" in note]
    assert named == ([f"torch_xla {version} {verb}"] if version else [])
