"""What a notebook holds on several cards, with real torch on a stand-in driver. The tests go on from each other."""

import pytest
from cards import npu_machine
from kernels import needs, untrue

pytestmark = [needs("torch"), pytest.mark.slow]

ON_TWO_CARDS = """
import torch
torch.manual_seed(3)
first, second, name, bare = torch.device("npu:0"), torch.device("npu:1"), {}, torch.device("npu")
dev1, near, far = "npu:1", torch.nn.Linear(2, 2).to(first), torch.nn.Linear(2, 2).to(second)
optimizer = torch.optim.Adam([*near.parameters(), *far.parameters()])
def step():
    optimizer.zero_grad(); far(near(torch.ones(2, device=first)).to(second)).sum().backward(); optimizer.step()
step()
parallel = torch.nn.DataParallel(torch.nn.Linear(2, 2).to(first), [0, 1])
pinned, sparse = torch.ones(4).pin_memory(), torch.eye(2).to_sparse().to(second)
learning = torch.nn.Parameter(torch.eye(2).to_sparse().to(second))
stream, urgent, default = torch.npu.Stream(second), torch.npu.Stream(priority=-1), torch.npu.current_stream()
began, ended, generic = torch.npu.Event(True), torch.npu.Event(True), torch.Event("npu", enable_timing=True)
began.record()
def draw(device, generator=None): return torch.rand(2, device=device, generator=generator).tolist()
def foresee(card):
    draw(f"npu:{card}"); state = torch.npu.get_rng_state(card); numbers = draw(f"npu:{card}")
    torch.npu.set_rng_state(state, card)
    return numbers
coming = [foresee(0), foresee(1)]
generator, twin, for_loader = torch.Generator(second).manual_seed(1), torch.Generator(second).manual_seed(1), torch.Generator()
draw(second, generator); from_twin = [draw(second, twin) for _ in range(2)][1]; del twin
cards_own = torch.npu.default_generators[1]
torch.npu.set_device(1); torch.npu.set_per_process_memory_fraction(0.5, 0)
"""
AS_AT_FIRST = """
[str(first), str(second), dev1, str(bare)] == ["npu:0", "npu:1", "npu:1", "npu"]
(near.weight.device, far.weight.device, optimizer.state[far.weight]["exp_avg"].device) == (first, second, second)
step() is None
parallel.device_ids == [0, 1] and parallel.src_device_obj == first
pinned.is_pinned() and sparse.device == learning.device == second and sparse.to_dense().sum().item() == 2
stream.device == second and urgent.priority == -1 and default == torch.npu.current_stream(0)
(began.record(), ended.record(), generic.record()) and began.elapsed_time(ended) >= 0
generator.device == second and for_loader.device.type == "cpu"
torch.npu.current_device() == 1 and [*map(torch.npu.get_per_process_memory_fraction, (0, 1))] == [0.5, 1]
"""


@pytest.fixture(scope="module")
def notebook(start_shared_kernel, tmp_path_factory):
    env = npu_machine(tmp_path_factory.mktemp("cards"))
    return start_shared_kernel("%load_ext devwidget\n%device npu", ON_TWO_CARDS, env=env)


def test_a_visit_to_the_cpu_names_what_waits_there(notebook):
    summary = notebook.run("%device cpu --retarget first,second,dev1,bare").text
    for words in (
        "Not in pinned memory here: pinned.",
        "On the CPU until the notebook is back on npu: sparse, learning.",
        "Unusable until the notebook is back on npu: stream, urgent, default, began, ended, generic.",
        "Events that are new, without the moment that they had recorded: began.",
        "Generators that are now on cpu, which has its own random numbers: generator, cards_own.",
    ):
        assert words in summary
    truths = """
step() is None and [str(second), dev1] == ["cpu", "cpu"]
len(draw(second, generator)) == 2 and parallel(torch.ones(1, 2)).is_cpu and sparse.is_cpu
"""
    assert untrue(notebook, truths) == {}
    assert "works again once the notebook is back on npu" in notebook.attempt("stream.synchronize()").error


def test_fewer_cards_fold_and_say_so(notebook):
    preview = notebook.run("%device npu:1 --dry-run").text
    assert "Folded onto fewer cards, until their own are back: far" in preview
    summary = notebook.run("%device npu:1").text
    assert "Folded onto fewer cards, until their own are back: far" in summary and "second = npu:0" in summary
    truths = """
step() is None and far.weight.device == second == sparse.device == stream.device == generator.device == first
parallel.device_ids == [0] and dev1 == "npu:0" and torch.npu.current_device() == 0 and pinned.is_pinned()
"""
    assert untrue(notebook, truths) == {}


def test_all_returns_to_its_own_card_with_its_random_state(notebook):
    summary = notebook.run("%device npu").text
    assert "Moved to npu:1: far" in summary and "Folded" not in summary
    assert untrue(notebook, AS_AT_FIRST) == {}
    assert notebook.value("[draw('npu:0'), draw('npu:1')]") == notebook.value("coming")
    assert notebook.value("draw(second, generator)") == notebook.value("from_twin")


def test_folding_straight_from_two_cards(notebook):
    notebook.run("cards_own = torch.npu.default_generators[0]")
    summary = notebook.run("%device npu:0").text
    assert "Moved to npu:0: far" in summary and "dev1 = 'npu:0'" in summary and "first =" not in summary
    assert untrue(notebook, "step() is None and cards_own is torch.npu.default_generators[0]") == {}


def test_an_assert_that_first_shows_in_a_library_is_a_failure(notebook):
    notebook.attempt("raise RuntimeError('CUBLAS_STATUS_NOT_SUPPORTED')")
    assert notebook.status()["frameworks"]["torch"]["state"] == "frozen"
    notebook.attempt("""
try: torch.ones(1, device="npu")[torch.tensor([9], device="npu")].cpu()
except RuntimeError: raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED") from None
""")
    state = notebook.status()["frameworks"]["torch"]
    assert state["state"] == "failed" and "device-side assert" in state["note"]
    summary = notebook.run("%device restart").text
    for words in (
        "generator (generator that is unreadable on its device)",
        "Streams that have the usual priority, since theirs was unreadable: stream, urgent.",
        "Unreadable, so its numbers may repeat: the random state of torch's device.",
    ):
        assert words in summary
    assert untrue(notebook, "stream.synchronize() is None and pinned.tolist() == [1] * 4") == {}


def test_random_state_and_the_default_device_need_no_tensor_to_follow(notebook):
    notebook.run("%device npu --fresh")
    notebook.run("""
import torch
torch.manual_seed(1); torch.set_default_device("npu:1")
first, wanted = torch.rand(2).tolist(), torch.rand(2).tolist()
torch.manual_seed(1); torch.rand(2); for_loader = torch.Generator()
""")
    assert "Bridging" not in notebook.run("%device restart").text
    assert not notebook.value("torch.npu.is_initialized()")
    assert notebook.value("torch.rand(2).tolist()") == notebook.value("wanted")
    assert "Now cpu: torch's default device" in notebook.run("%device cpu").text
    notebook.run("""
assert torch.ones(1).is_cpu
torch.manual_seed(1)
device = torch.device("cpu"); made_here = torch.Generator(device).manual_seed(2)
""")
    assert "Bridging is on" in notebook.run("%device npu").text
    truths = """
torch.rand(2).tolist() == first and str(torch.get_default_device()) == "npu:1"
torch.rand(2, device=device, generator=made_here).device == device == torch.device("npu:0")
"""
    assert untrue(notebook, truths) == {}


@needs("jax")
def test_arrays_of_a_framework_that_cannot_follow_stop_the_switch(notebook):
    notebook.run("%device cpu --fresh\nimport jax, torch; table, x = jax.numpy.ones(2), torch.ones(2)")
    for line in ("%device npu --dry-run", "%device npu"):
        error = notebook.attempt(line).error
        assert (
            "jax cannot use it (its npu plugin is not installed), so table would be left on the CPU" in error
        )
        assert "add: --keep table" in error and "Still on cpu" in error
    notebook.run("%device npu --keep table\nlater = table + 1\n%device restart")
    assert notebook.value("[x.device.type, later.device.platform]") == ["npu", "cpu"]


def test_with_no_device_selected_what_belongs_to_a_card_stays_on_it(notebook):
    notebook.run("%device off --fresh")
    notebook.run("import torch; stream, generator = torch.npu.Stream(1), torch.Generator('npu:1')")
    notebook.run("%device restart")
    assert notebook.value("[str(stream.device), str(generator.device)]") == ["npu:1", "npu:1"]
