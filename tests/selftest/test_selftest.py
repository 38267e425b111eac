"""`devwidget selftest` passes where devwidget works, and never without the device."""

import subprocess
import sys

import pytest
from cards import npu_machine
from kernels import clean_env, needs
from machines import machine_for_jax_alone
from selftests import Selftest

pytestmark = [needs("jax", "torch"), pytest.mark.slow, pytest.mark.timeout(1500)]

FOR_CARDS = {"streams, events, pinned and sparse tensors", "several cards", "Triton", "device-side assert"}


@pytest.mark.parametrize(
    ("spec", "skipped"),
    [("cpu", {*FOR_CARDS, "bridging"}), pytest.param("xla", FOR_CARDS, marks=needs("torch_xla"))],
)
def test_it_passes(spec, skipped):
    run = Selftest(spec)
    assert (run.checks("failed"), run.exit_status, run.checks("skipped").keys()) == ({}, 0, skipped)
    assert run.checks("passed")["training"] == "in jax and torch" and "check 4 of 7: parking" in run.progress
    assert "a switch with the spare took" in run.checks("passed")["switch against restart"]


@needs("triton")
def test_nothing_is_skipped_on_two_cards(tmp_path):
    run = Selftest("npu", **npu_machine(tmp_path), TRITON_INTERPRET=1)
    assert (run.checks("failed"), run.checks("skipped"), run.exit_status) == ({}, {}, 0)
    assert "of the card became free" in run.checks("passed")["parking"]


def test_a_device_that_is_not_there_is_no_pass(tmp_path):
    env = clean_env(**machine_for_jax_alone(tmp_path, error=18), HF_TOKEN="hunter2222")
    done = subprocess.run(
        [sys.executable, "-m", "devwidget", "selftest", "cuda"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 1 and "hunter2222" not in done.stdout
    for words in (
        "FAILED  device reached:",
        "version mismatch",
        "0 passed, 1 failed",
        "The doctor:",
        "Versions:",
    ):
        assert words in done.stdout


def test_a_framework_that_fails_there_is_no_pass(tmp_path):
    run = Selftest(**machine_for_jax_alone(tmp_path, plugin_error="Unable to load cuDNN"))
    assert run.exit_status == 1 and run.checks("failed").keys() == {"frameworks", "device reached"}
    assert "Unable to load cuDNN" in run.checks("failed")["frameworks"] and run.report["device"] == "cuda:0"
