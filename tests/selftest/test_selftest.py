"""`devwidget selftest` passes where devwidget works, and never without the device."""

import subprocess
import sys

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from kernels import clean_env, needs
from machines import machine_for_jax_alone
from selftests import Selftest

pytestmark = [
    needs("jax", "torch", "triton"),
    pytest.mark.usefixtures("launches"),
    pytest.mark.timeout(1500),
]

FOR_CARDS = {"streams, events, pinned and sparse tensors", "several cards", "Triton", "device-side assert"}
SKIPPED = {"npu": set(), "cuda": {"device-side assert"}, "xla": FOR_CARDS, "cpu": {*FOR_CARDS, "bridging"}}
TRAINED = {"npu": "in torch", "cuda": "in jax", "xla": "in jax and torch", "cpu": "in jax and torch"}


@pytest.fixture(
    scope="module",
    params=[
        NPU,
        XLA_AS_A_REPETITION,
        *(pytest.param(spec, marks=pytest.mark.exhaustive) for spec in ("cuda", "cpu")),
    ],
)
def run(request, tmp_path_factory):
    """On the stand-in cards only torch computes, and on the stand-in for CUDA only JAX."""
    env = {}
    if request.param == "npu":
        env = {**request.getfixturevalue("cards"), "TRITON_INTERPRET": 1}
    elif request.param == "cuda":
        env = machine_for_jax_alone(tmp_path_factory.mktemp("machine"))
    run = Selftest(request.param, **env)
    run.spec = request.param
    return run


def test_it_passes(run):
    assert run.checks("failed") == {}
    assert run.exit_status == 0


def test_it_skips_only_what_the_device_lacks(run):
    assert run.checks("skipped").keys() == SKIPPED[run.spec]


def test_it_trains_in_each_framework_that_computes_there(run):
    assert run.checks("passed")["training"] == TRAINED[run.spec]


def test_it_shows_its_progress(run):
    assert "check 4 of 7: parking" in run.progress


def test_it_times_a_switch_with_the_template(run):
    assert "a switch with the template took" in run.checks("passed")["switch against restart"]


def test_it_sees_parking_free_a_card_that_reports_its_memory(run):
    assert ("of the card became free" in run.checks("passed")["parking"]) is (run.spec == "npu")


@pytest.fixture(scope="module")
def without_a_driver(tmp_path_factory):
    machine = machine_for_jax_alone(tmp_path_factory.mktemp("machine"), error=18)
    command = [sys.executable, "-m", "devwidget", "selftest", "cuda"]
    env = clean_env(**machine, HF_TOKEN="hunter2222")
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_device_that_is_not_there_is_no_pass(without_a_driver):
    assert without_a_driver.returncode == 1
    assert "FAILED  device reached:" in without_a_driver.stdout
    assert "0 passed, 1 failed" in without_a_driver.stdout


@pytest.mark.parametrize("words", ["version mismatch", "The doctor:", "Versions:"])
def test_the_text_of_a_failed_run_helps_to_find_the_cause(without_a_driver, words):
    assert words in without_a_driver.stdout


def test_the_text_holds_no_secret(without_a_driver):
    assert "hunter2222" not in without_a_driver.stdout


def test_a_framework_that_fails_there_is_no_pass(tmp_path):
    run = Selftest(**machine_for_jax_alone(tmp_path, plugin_error="Unable to load cuDNN"))
    assert run.exit_status == 1
    assert run.report["device"] == "cuda:0"
    assert run.checks("failed").keys() == {"frameworks", "device reached"}
    assert "Unable to load cuDNN" in run.checks("failed")["frameworks"]
