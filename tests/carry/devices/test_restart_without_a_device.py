"""With no device selected, a restart keeps every card visible, and leaves all where it is."""

import types

import pytest
from kernels import needs
from machines import card, nvidia_machine

pytestmark = needs("torch")

PLACES = """{
    "mask": os.environ.get("CUDA_VISIBLE_DEVICES"),
    "platforms": os.environ.get("JAX_PLATFORMS"),
    "tensor": x.device.type,
    "name": device,
}"""


@pytest.fixture(scope="module")
def seen(start_shared_kernel, tmp_path_factory):
    """What a notebook shows after a restart, after two with a mask of the user's, and after a visit."""
    machine = nvidia_machine(tmp_path_factory.mktemp("machine"), card(0), card(1, free=12))
    notebook = "import os, torch\nx, device = torch.ones(2), 'cuda'"
    kernel = start_shared_kernel("%load_ext devwidget", notebook, env=machine)

    def after(cell):
        summary = kernel.run(cell).text
        return types.SimpleNamespace(summary=summary, places=kernel.value(PLACES), status=kernel.status())

    return types.SimpleNamespace(
        kernel=kernel,
        restart=after("%device restart"),
        masked=after("device = 'cpu'\n%env CUDA_VISIBLE_DEVICES=1,0\n%device restart\n%device restart"),
        visit=after("%%device cpu\nmask_in_the_visit = os.environ['CUDA_VISIBLE_DEVICES']"),
    )


def test_the_summary_reports_no_move(seen):
    assert "no device selected" in seen.restart.summary
    assert "Moved" not in seen.restart.summary
    assert "Retargeted" not in seen.restart.summary


def test_all_is_where_it_was(seen):
    assert seen.restart.places == {"mask": None, "platforms": None, "tensor": "cpu", "name": "cuda"}


def test_the_status_shows_a_worker_without_a_device(seen):
    assert seen.restart.status["worker_pid"] not in (None, seen.kernel.pid)
    assert seen.restart.status["device"] is None
    assert seen.restart.status["bridging"] is False


def test_a_mask_of_the_users_stays_as_it_was_written(seen):
    assert seen.masked.places == {"mask": "1,0", "platforms": None, "tensor": "cpu", "name": "cpu"}


def test_a_visit_to_the_cpu_hides_the_cards_only_while_it_lasts(seen):
    assert seen.kernel.value("mask_in_the_visit") == ""
    assert seen.visit.places == seen.masked.places


def test_a_visit_returns_to_a_worker_without_a_device(seen):
    assert seen.visit.status["device"] is None
    assert seen.kernel.value("os.getpid()") != seen.kernel.pid


def test_what_belongs_to_a_card_stays_on_it(start_kernel, cards):
    notebook = "import torch\nstream, generator = torch.npu.Stream(1), torch.Generator('npu:1')"
    kernel = start_kernel("%load_ext devwidget", notebook, "%device restart", env=cards)
    assert kernel.value("[str(stream.device), str(generator.device)]") == ["npu:1", "npu:1"]
