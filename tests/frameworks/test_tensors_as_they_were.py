"""Tensors arrive with their shapes, dtypes, values and gradients, on each device and back on the CPU."""

import io
from pathlib import Path

import pytest
from cards import npu_machine
from kernels import needs

from devwidget.carry import check
from devwidget.carry.placement import DeviceMap
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot

torch = pytest.importorskip("torch")
CPU = DeviceMap(name="cpu")
SEEDS = 260

FAMILIES = Path(__file__).with_name("tensor_families.py").read_text()
NOTEBOOK = f"""
families = {{seed: family(seed) for seed in range({SEEDS})}}
odd = oddities()

table = torch.nn.Embedding(3, 2, sparse=True)
table(torch.tensor([1])).sum().backward()

model, losses = torch.nn.Linear(2, 1), []
for _ in range(3):
    loss = model(torch.ones(2)).sum()
    loss.backward()
    losses.append(loss.detach())

offset = torch.nn.Parameter(torch.tensor(0.5))
baseline = offset.expand(6)
baseline.sum().backward()
model.level = torch.nn.Parameter(torch.tensor(0.5))
levels = model.level.expand(6)

start = torch.tensor([1.0, 2.0], requires_grad=True)
middle = start * 3
middle.retain_grad()
middle.square().sum().backward()

for size in (16, len(torch.get_rng_state())):
    model.register_buffer(f"ones_{{size}}", torch.ones(size, dtype=torch.uint8))
    model.register_buffer(f"zeros_{{size}}", torch.zeros(size, dtype=torch.uint8))
state = torch.get_rng_state()
first_draw = torch.rand(1).item()
"""
ON_THE_DEVICE = """
seeds = [seed for seed in range(1000, 1065) if dtype_of(seed) not in (torch.uint16, torch.float8_e4m3fn)]
natives, odd_natives = {seed: family(seed, place) for seed in seeds}, oddities(place)
parts = [part.detach() for part in torch.zeros(2, device=place)]
"""


def moved(**variables):
    """The variables after a checked snapshot."""
    reader = SnapshotReader(io.BytesIO(Snapshot(variables, CPU, is_checked=True).to_bytes()), {})
    reader.load(CPU)
    assert check.differences(reader.expectations, reader.values, {}) == {}
    return reader.values


def test_families_of_views_arrive_as_they_were_in_one_process():
    from tensor_families import described, family

    families = {seed: family(seed) for seed in range(4 * SEEDS)}
    assert described(moved(families=families)["families"]) == described(families)


def test_a_gradient_that_was_assigned_to_a_result_is_kept():
    result = torch.ones(2, requires_grad=True) * 2
    result.grad = torch.full((2,), 7.0)
    assert moved(result=result)["result"].grad.tolist() == [7, 7]


class Tagged(torch.Tensor):
    pass


def test_a_result_of_a_subclass_keeps_its_type_and_its_retained_gradient():
    result = torch.ones(2).as_subclass(Tagged).requires_grad_() * 2
    result.retain_grad()
    result.sum().backward()
    copy = moved(result=result)["result"]
    assert (type(copy), copy.requires_grad, copy.grad.tolist()) == (Tagged, True, [1, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2).to_sparse_csr(),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.nn.Parameter(torch.ones(2, device="meta")),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
    ],
    ids=["sparse", "compressed", "meta", "meta parameter", "jagged"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_without_a_plain_storage_keeps_its_gradient(make):
    tensor = make().requires_grad_()
    tensor.grad = tensor.detach().clone()
    copy = moved(tensor=tensor, result=tensor * 2)["tensor"]
    assert (type(copy), copy.requires_grad, copy.grad.layout) == (type(tensor), True, tensor.layout)


@pytest.fixture(
    scope="module",
    params=[
        "cpu",
        pytest.param("xla", marks=[needs("torch_xla"), pytest.mark.slow]),
        pytest.param("npu", marks=pytest.mark.slow),
    ],
)
def notebook(request, start_shared_kernel, tmp_path_factory):
    """A kernel that has gone to a device. It stays there until a test asks for `returned`."""
    env = npu_machine(tmp_path_factory.mktemp("cards")) if request.param == "npu" else None
    kernel = start_shared_kernel("%load_ext devwidget", FAMILIES, NOTEBOOK, env=env)
    kernel.device, kernel.before = request.param, kernel.value("described(families)")
    kernel.run(f"%device {request.param}")
    yield kernel
    kernel.close()


def test_families_of_views_arrive_as_they_were(notebook):
    assert notebook.device in notebook.value(
        "[view.device.type for views in families.values() for view in views]"
    )
    assert notebook.value("described(families)") == notebook.before


def test_the_losses_of_a_training_loop_stay_scalars(notebook):
    assert notebook.value("[loss.shape, torch.stack(losses).shape]") == [[], [3]]


def test_a_trained_scalar_moves_while_an_expanded_view_of_it_is_alive(notebook):
    assert notebook.value("[offset.shape, offset.grad.item(), baseline.shape]") == [[], 6, [6]]


def test_a_models_scalar_keeps_its_shape_and_its_view(notebook):
    notebook.run("model.level.detach().add_(1)")
    assert notebook.value("[model.level.shape, levels.tolist()]") == [[], [1.5] * 6]


def test_a_retained_gradient_is_still_there(notebook):
    assert notebook.value("middle.grad.tolist()") == [6, 12]


def test_outdated_views_and_gradients_arrive_as_they_were(notebook):
    assert notebook.value("summarized(odd)") == notebook.value("summarized(oddities())")


def test_a_sparse_gradient_stays_with_its_parameter(notebook):
    assert notebook.value("table.weight.grad.device == table.weight.device")
    assert notebook.value("table.weight.grad.cpu().to_dense().tolist()") == [[0, 0], [1, 1], [0, 0]]


def test_a_mask_with_the_size_of_a_random_state_moves_with_its_model(notebook):
    assert notebook.value("[mask.device.type for mask in model.buffers()]") == [notebook.device] * 4


def test_a_random_state_can_still_be_set(notebook):
    notebook.run("generator = torch.Generator().set_state(state)")
    assert notebook.value("torch.rand(1, generator=generator).item() == first_draw")


@pytest.fixture(scope="module")
def returned(notebook):
    """The same kernel back on the CPU, with more tensors that were made on the device."""
    notebook.run(f"place = {notebook.device!r}\n{ON_THE_DEVICE}")
    notebook.natives = notebook.value("[described(natives), summarized(odd_natives)]")
    notebook.run("%device restart" if notebook.device == "cpu" else "%device cpu")
    return notebook


def test_families_come_back_as_they_were(returned):
    assert returned.value("described(families)") == returned.before


def test_what_was_made_on_the_device_comes_back_as_it_was(returned):
    assert returned.value("[described(natives), summarized(odd_natives)]") == returned.natives


def test_equal_parts_of_one_tensor_do_not_come_back_as_one(returned):
    assert returned.value("[(parts[0].add_(1)).item(), parts[1].item()]") == [1, 0]
