"""Each check of the selftest fails, for its own reason, when devwidget has the fault that it looks for."""

import pytest
from kernels import needs
from machines import STAND_INS, python
from selftests import Selftest

pytestmark = [
    needs("torch", "triton"),
    pytest.mark.usefixtures("launches"),
    pytest.mark.timeout(1500),
    pytest.mark.exhaustive,  # each run repeats the whole selftest
]

FINDS = {
    "optimizer state": ("training", "torch's losses"),
    "views": ("restart on the device", "a view has parted from its base"),
    "weights": ("convolution and LSTM", "the layers' results"),
    "bridge": ("bridging", "on the device: RuntimeError"),
    "options": ("precision and attention options", "option is lost"),
    "pinning": ("streams, events, pinned and sparse tensors", "has left pinned memory"),
    "card numbers": ("several cards", "not card 1"),
    "kernels": ("Triton", "'doubling' is not defined"),
    "random states": ("random state", "have not gone on where they were"),
    "notices": ("late setting", "came too late, and the notices were []"),
    "old workers": ("quick there and back", "an earlier worker is still running"),
    "template": ("template", "did not use the template"),
    "memory": ("parking", "the card is still held"),
    "saves": ("save and load", "tensor([0., 0., 0., 0.]"),
    "fatal errors": ("device-side assert", "the status shows torch as frozen"),
    "selection": ("switch against restart", "No NPUs are available"),
}


def machine_with(faults, cards):
    path = f"{cards['PYTHONPATH']}:{STAND_INS / 'planted'}"
    return {**cards, "PYTHONPATH": path, "PLANTED_FAULTS": ",".join(faults), "TRITON_INTERPRET": 1}


@pytest.fixture(scope="module")
def with_all(cards):
    """One run does for these, since it goes on after a failure."""
    return Selftest("npu", **machine_with(FINDS, cards))


@pytest.mark.parametrize("fault", FINDS)
def test_a_check_finds_its_fault(with_all, fault):
    check, words = FINDS[fault]
    assert words in with_all.checks("failed")[check]


def test_a_failed_run_ends_with_the_doctors_report(with_all):
    assert with_all.exit_status == 1
    assert "torch: [" in with_all.report["doctor"]


def test_no_check_lacks_a_fault(with_all):
    # The first has its fault in test_selftest.py, and the others below.
    assert with_all.checks("passed").keys() == {"frameworks", "device reached", "switching"}
    assert with_all.checks("skipped") == {}


TOUR = """
import json, pathlib
from devwidget.selection import preferences, request, resolve
from devwidget.selftest import notebook, tour
target = resolve.resolve(request.Request("npu"), preferences.Preferences())
results = tour.tour(book := notebook.Notebook(target, pathlib.Path({folder!r}), 1200), lambda step: None)
print(json.dumps({{check.name: check.detail for check in results if check.result == "failed"}}))
book.close()
"""


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("placement", "device reached", "a tensor is on cpu, not on npu"),
        ("restarts", "switching", "a planted refusal"),
    ],
)
def test_a_fault_that_ends_the_tour_fails_all_that_had_more_to_do(cards, tmp_path, fault, check, words):
    failed = python(TOUR.format(folder=str(tmp_path)), **machine_with([fault], cards))
    assert words in failed[check]
    assert "the tour ended before" in failed["training"]
