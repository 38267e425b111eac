"""A notebook moves to another Python environment on the same machine."""

import json
import os
import sys

import pytest
from environments import FRAMEWORKS, python_of, python_without
from kernels import LabComm, is_running, needs, until, untrue
from kernelspecs import IPYKERNEL, PACKAGE_ROOT, install

TRAINING = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def forward(self, x):
        return self.layer(x)
def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        value = loss.item()
    return value
def begin():
    global model, optimizer, x, y
    torch.manual_seed(0)
    model, x = Net(), torch.randn(32, 4)
    y, optimizer = x.sum(1, keepdim=True), torch.optim.Adam(model.parameters(), lr=0.05)
begin()
"""


@pytest.fixture
def start_notebook(start_kernel, tmp_path):
    return lambda python=sys.executable, **env: start_kernel(
        "%load_ext devwidget", env={"JUPYTER_PATH": tmp_path, **env}, python=python
    )


@pytest.fixture
def second_python(tmp_path):
    """An environment of its own that borrows this one's libraries, but not its frameworks or devwidget."""
    return python_without(tmp_path / "second", *FRAMEWORKS, "devwidget", "editable")


@needs("torch_xla")
def test_training_with_the_newest_torch_goes_on_on_xla(start_notebook, tmp_path):
    install(tmp_path, "xla-env", [sys.executable, *IPYKERNEL], {"TPU_SKIP_MDS_QUERY": "1"})
    kernel = start_notebook(python_of("{}.{}".format(*sys.version_info)), PYTHONPATH=PACKAGE_ROOT)
    kernel.run(TRAINING)
    unbroken = kernel.value("train(8)")
    kernel.run("begin()\ntrain(5)")
    newest = kernel.value("torch.__version__")

    summary = kernel.run("%device xla --kernel xla-env").text

    assert f"torch {newest} \u2192 2.9.0" in summary
    assert kernel.value("train(3)") == pytest.approx(unbroken, rel=1e-4)
    assert kernel.value("str(model.layer.weight.device)") == "xla:0"
    assert kernel.status()["frameworks"]["torch_xla"]["state"] == "frozen"


SETTINGS = """
import os, sys, unittest.mock
with unittest.mock.patch.dict(os.environ): pass  # writes every variable back
os.environ["MY_SETTING"] = "travels"
os.environ["LD_LIBRARY_PATH"] += ":/more"
"""


@pytest.fixture
def in_the_second(start_notebook, tmp_path, second_python):
    """A notebook that has made settings and moved to the second environment."""
    install(tmp_path, "second", [second_python, *IPYKERNEL], {"FORWARDED": "${ASKED_FOR}"})
    launch = {"API_TOKEN": "stays-at-home", "LD_LIBRARY_PATH": "/launch/lib", "ASKED_FOR": "yes"}
    kernel = start_notebook(**launch, PATH=f"{sys.prefix}/bin:{os.defpath}", DEVWIDGET_KERNELS="configured")
    kernel.run(f"{SETTINGS}%device cpu --kernel second --env GIVEN=1")
    return kernel


def test_the_notebooks_settings_travel_and_those_of_its_launch_stay(in_the_second, second_python):
    env = in_the_second.value("dict(os.environ)")
    assert [env["MY_SETTING"], env["GIVEN"], env["FORWARDED"]] == ["travels", "1", "yes"]
    assert "stays-at-home" not in str(env)
    assert "/launch/lib" not in str(env)
    assert env["PATH"] == f"{second_python.parent}:{os.defpath}"


def test_both_environments_are_offered_and_list_their_devices(in_the_second):
    offered = LabComm(in_the_second).state(lambda state: state["kernels"])["kernels"]
    assert offered == ["configured", "second"]
    for name in ("local", "second"):
        listed = json.loads(in_the_second.run(f"%device list --kernel {name} --json").stdout)
        assert "cpu" in [device["spec"] for device in listed]


def test_the_choice_lasts_until_the_notebook_returns_to_its_own_settings(in_the_second, second_python):
    kernel = in_the_second
    kernel.run("%device restart\nos.environ['PATH'] += ':/only/there'\n%env SET_THERE=1")
    assert kernel.value("sys.executable") == str(second_python)
    left = kernel.status()["worker_pid"]

    kernel.run("%device cpu --kernel local")

    env = kernel.value("dict(os.environ)")
    assert kernel.value("sys.executable") == sys.executable
    assert [env["API_TOKEN"], env["SET_THERE"]] == ["stays-at-home", "1"]
    assert env["LD_LIBRARY_PATH"] == "/launch/lib:/more"
    assert "/only/there" not in env["PATH"]
    until(lambda: not is_running(left))


def test_a_kernel_that_does_not_fit_is_refused_with_the_next_step(start_notebook, tmp_path, second_python):
    libraries, ahead = tmp_path / "libraries", tmp_path / "ahead"
    (libraries / "a_distribution-1.dist-info").mkdir(parents=True)
    (libraries / "a_distribution-1.dist-info" / "METADATA").write_text("Name: a-distribution\n")
    (libraries / "a_distribution-1.dist-info" / "top_level.txt").write_text("only_here\n")
    (libraries / "only_here.py").write_text("class Thing: pass")
    ahead.mkdir()
    (ahead / "sitecustomize.py").write_text("import devwidget.core.protocol as p\np.VERSION = 999")
    install(tmp_path, "second", [second_python, *IPYKERNEL])
    install(tmp_path, "bare", [second_python, *IPYKERNEL], {"PYTHONPATH": ""})
    install(tmp_path, "ahead", [second_python, *IPYKERNEL], {"PYTHONPATH": f"{ahead}:{PACKAGE_ROOT}"})
    install(tmp_path, "broken", ["sh", "-c", "echo no such queue >&2; exit 3"])
    install(tmp_path, "other-language", ["R"], language="R")
    kernel = start_notebook(PYTHONPATH=f"{libraries}:{PACKAGE_ROOT}")
    kernel.run("thing = __import__('only_here').Thing()")

    for name, expected in {
        "secnod": ["Did you mean second?"],
        "other-language": ["runs R, not Python"],
        "broken": ["exited with status 3", "no such queue"],
        "bare": ["does not have devwidget", f"{second_python} -m pip install {PACKAGE_ROOT}"],
        "ahead": ["speaks protocol 999", f"{second_python} -m pip install"],
        "second": ["lacks only_here (for thing)", "pip install a-distribution", "--drop thing or --fresh"],
    }.items():
        error = kernel.attempt(f"%device cpu --kernel {name}").error
        assert all(part in error for part in [*expected, "Still in the host kernel"]), error

    assert "Now on cpu --kernel second" in kernel.run("%device cpu --kernel second --drop thing").text


def test_functions_do_not_move_to_another_minor_version(start_notebook, tmp_path):
    other = python_of("3.11" if sys.version_info[:2] != (3, 11) else "3.12")
    install(tmp_path, "other", [other, *IPYKERNEL])
    kernel = start_notebook()
    kernel.run("data = [1, 2]\ndef function(): pass")

    error = kernel.attempt("%device cpu --kernel other").error

    assert "cannot move from Python 3." in error
    assert "--fresh" in error
    kernel.run("%device cpu --kernel other --drop function")
    assert kernel.value("[data, __import__('sys').executable]") == [[1, 2], str(other)]


JITTED = """
import functools, jax, jax.numpy as jnp
@functools.partial(jax.jit, static_argnames="n", donate_argnums=0)
def power(x, n): return x if n == 1 else x * power(x + 0, n - 1)
power.note = "mine"
class Model:
    def __init__(self): self.scale, self.step = 3.0, jax.jit(self.apply, static_argnums=1)
    def apply(self, x, times=1): return x * self.scale * times
model = Model()
placed = jax.jit(lambda x: x + 1, out_shardings=jax.sharding.SingleDeviceSharding(jax.devices()[0]))
slope = jax.grad(lambda x: x * x)
"""
JITTED_AFTER = """
    power(jnp.array(2.0), 3) == 8 and power(jnp.array(2.0), n=2) == 4 and power.note == "mine"
    model.step(2.0, times=2) == 12 and model.step.__wrapped__.__self__ is model
    placed(1) == 2 and "add" in placed.lower(1).as_text()
"""


@needs("jax")
def test_jitted_functions_load_under_another_version_of_jax(start_kernel):
    start = "%load_ext devwidget\n%device cpu"
    first = start_kernel(start, JITTED, "%device save jitted")
    second = start_kernel(start, python=python_of("3.13" if sys.version_info[:2] != (3, 13) else "3.14"))

    text = second.run("%device load jitted").text

    assert untrue(second, JITTED_AFTER) == {}
    old, new = (kernel.value("jax.__version__") for kernel in (first, second))
    change = f"jax {old} \u2192 {new} (make again what has code of {old} in it: slope)"
    assert (change in text) == (old != new)
