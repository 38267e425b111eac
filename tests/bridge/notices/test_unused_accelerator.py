"""The notice `unused`, for a cell that computes on the CPU beside the accelerator that was selected."""

import types

import pytest
from cards import NPU, XLA
from kernels import LabComm, needs

pytestmark = needs("torch", "pandas")

NOTEBOOK = """
import devwidget, os, pandas, time, torch
from devwidget.bridge.notices import unused
unused._ENOUGH_SECONDS = 0.8
inferred = torch.ones(1, device=devwidget.infer_device()).device
device = "cpu"
model, x, by_choice = torch.nn.Linear(256, 256), torch.randn(256, 256), torch.ones(1)
frame = pandas.DataFrame(x.numpy())

class Slow(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, position): return (x @ x).sum()

def load():
    for batch in torch.utils.data.DataLoader(Slow()): pass

def use_other_libraries():
    frame.rolling(9).median()
    x.numpy() @ x.numpy()
    time.sleep(0.02)

def use_both():
    (x @ x).to(inferred).sum().item()

def train():
    (model(x) @ x).sum().backward()

def keep_at(work):
    end = time.monotonic() + 2.5 * unused._ENOUGH_SECONDS
    while time.monotonic() < end:
        work()
torch.set_num_threads(1)
"""
INNOCENT = ("load", "use_other_libraries", "use_both")
SPECS = {"npu": "npu:0", "xla": "xla"}
LABELS = {"npu": "npu:0", "xla": "xla:cpu"}


def train_until_told(kernel):
    since = len(kernel.published)
    request = kernel.submit("while True: train()")
    kernel.wait_for_text("has done none of the work", since)
    kernel.manager.interrupt_kernel()
    told = kernel.collect(request)
    kernel.attempt("pass", stop_on_error=False)  # it may be aborted after the interrupt
    return told


@pytest.fixture(scope="module", params=[NPU, XLA])
def seen(request, start_beside):
    """What a user sees who does some innocent work, trains on the CPU, and takes the notice's advice."""
    kernel = start_beside(request.param, f"%device {SPECS[request.param]}", NOTEBOOK)
    seen = types.SimpleNamespace(kernel=kernel, status=kernel.status())
    seen.innocent = {work: kernel.run(f"keep_at({work})").notices for work in INNOCENT}
    seen.told = train_until_told(kernel)
    seen.told_again = kernel.run("keep_at(train)").notices
    comm = LabComm(kernel)
    (seen.banner,) = comm.state()["notices"]
    seen.cure = seen.told.displays[0]["data"]["text/plain"].rpartition("run: ")[2]
    kernel.run(f"{seen.cure} --keep by_choice\ntrain()")
    seen.menu = comm.state(lambda state: state["remember"]["flags"])["menu"]
    return seen


def test_the_inferred_device_is_the_selected_one(seen):
    assert seen.kernel.value("inferred.type") == seen.kernel.device


def test_a_notebook_in_which_nothing_has_moved_is_not_bridged(seen):
    assert seen.status["bridging"] is False


@pytest.mark.parametrize("work", INNOCENT)
def test_work_that_belongs_on_the_cpu_gets_no_notice(seen, work):
    assert seen.innocent[work] == []


def test_computing_on_the_cpu_without_an_optimizer_is_pointed_out(seen):
    assert seen.told.notices == [["unused", "--default-device"]]


def test_it_is_pointed_out_only_once(seen):
    assert seen.told_again == []


def test_the_notice_ends_with_the_line_to_run(seen):
    assert seen.cure == f"%device {LABELS[seen.kernel.device]} --default-device"


def test_the_banner_has_a_button_for_the_cure(seen):
    label = "Put the whole notebook on the device"
    assert seen.banner["cure"] == {"label": label, "spec": "restart --default-device"}


def test_the_cure_moves_the_notebook(seen):
    assert seen.kernel.value("[model.weight.device.type, x.device.type]") == [seen.kernel.device] * 2
    assert seen.kernel.value("device").partition(":")[0] == seen.kernel.device


def test_the_cure_spares_what_is_kept(seen):
    assert seen.kernel.value("by_choice.is_cpu")


def test_the_menu_shows_the_cure_as_the_current_choice(seen):
    assert seen.menu["current"] == f"{SPECS[seen.kernel.device]} --default-device"


def test_the_menu_offers_each_accelerator_for_the_whole_notebook(seen):
    section = [entry for entry in seen.menu["entries"] if entry["section"] == "Whole notebook on the device"]
    specs, other_kind = (["npu:0", "npu:1"], "xla") if seen.kernel.device == "npu" else (["xla"], "npu")
    offered = [entry["spec"] for entry in section if not entry["spec"].startswith(other_kind)]
    assert offered == [f"{spec} --default-device" for spec in specs]
