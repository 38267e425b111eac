"""A notebook that was written for the CPU. It runs as one cell, before its tensors move.

Each function that is marked as a case returns what it has computed, and leaves the variables as they were.
"""

import concurrent.futures
import copy
import io

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad, jacrev, vmap
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cpu"
net = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
x, image = torch.randn(6, 4), torch.rand(4, 4)
index, lengths = torch.tensor([2, 0]), torch.tensor([2, 3])
history = [torch.tensor(1.0), torch.tensor(0.5)]
lstm, gru = nn.LSTM(4, 3, batch_first=True), nn.GRU(4, 3, batch_first=True)
sequences = torch.randn(2, 3, 4)
packed = pack_padded_sequence(sequences, [3, 2], batch_first=True)
loader = DataLoader(TensorDataset(torch.randn(4, 4)), batch_size=2)
layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True).eval()
encoder = nn.TransformerEncoder(layer, 1, nn.LayerNorm(4)).eval()
nn.init.normal_(encoder.norm.bias)
grid = torch.arange(1.0, 17).reshape(4, 4)
turned = grid.t()
sparse = torch.eye(6).to_sparse()
compiled = torch.compile(net, backend="aot_eager", fullgraph=True)


def fresh(*shape):
    """A new tensor, which is on the CPU."""
    return torch.linspace(-1, 1, int(np.prod(shape))).reshape(shape).clone()


def leaf(*shape):
    return fresh(*shape).requires_grad_()


def seeded():
    return torch.Generator().manual_seed(7)


def fit(model, optimizer, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(model(fresh(6, 4)), fresh(6, 2))
        loss.backward()
        optimizer.step()
    return loss


def flattened(value):
    """The shapes and the numbers in a value, as one list."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().float().numpy()
    if isinstance(value, np.ndarray | np.generic):
        return [*value.shape, *value.ravel().tolist()]
    if isinstance(value, list | tuple):
        return [number for part in value for number in flattened(part)]
    return [value]


def case(function):
    def run():
        torch.manual_seed(0)
        return flattened(function())

    return run


@case
def arithmetic():
    return x + fresh(6, 4), fresh(2, 6) @ x, x * torch.tensor(2.0), x.sum() * fresh(2), x * np.ones(4)


@case
def lists_of_tensors():
    joined, stacked = torch.cat([fresh(1, 4), x]), torch.stack([x.sum(), torch.tensor(1.0)])
    return joined, stacked, torch.einsum("ab,cb", x, fresh(2, 4))


@case
def keywords():
    return torch.add(input=fresh(4), other=x), F.cross_entropy(x, torch.zeros(6).long(), weight=fresh(4) + 2)


@case
def comparisons():
    return torch.allclose(x, fresh(6, 4)), torch.equal(x.cpu(), x), x > fresh(4)


@case
def batches():
    return [net(batch) for (batch,) in loader]


@case
def masks():
    mask = fresh(6, 4) > 0
    return x[mask], x.masked_fill(mask, 0), torch.where(mask, x, 0), fresh(6, 4)[x > 0]


@case
def indices():
    subscripted = fresh(3, 2)[index], fresh(3, 3)[:, index[0]], fresh(3, 3)[index, 0]
    return subscripted, fresh(3).gather(0, index), F.embedding(torch.tensor([1]), x)


@case
def indices_straight_from_a_sort():
    return image.index_select(0, x[0].sort()[1]), F.embedding(x.max(1)[1], image)


@case
def conversions_to_numpy():
    arrays = image.numpy(), np.asarray(history), np.asarray(x, dtype="float64")
    return arrays, np.mean(x.numpy()), np.arange(3)[index]


@case
def plots():
    (line,) = plt.plot(history)
    shown = plt.imshow(image)
    plt.hist(x[0])
    plt.scatter(x[0], x[1], c=x[2])
    plt.close()
    return np.asarray(line.get_ydata()), shown.get_array().data


@case
def generators():
    return [
        torch.multinomial(image, 2, generator=seeded()),
        x.clone().normal_(generator=seeded()),
        torch.bernoulli(image, generator=seeded()),
        torch.normal(x, fresh(4) + 2, generator=seeded()),
    ]


@case
def a_generator_for_the_device():
    generator = torch.Generator(device=device).manual_seed(1)
    drawn = torch.randn(3, generator=generator, device=device, requires_grad=True)
    # A card has random numbers of its own. XLA borrows the CPU's generator.
    wanted = torch.randn(3, generator=generator.manual_seed(1), device=generator.device)
    is_generator = isinstance(generator, torch.Generator)
    return drawn.cpu() - wanted.cpu(), drawn.is_leaf, drawn.device == x.device, is_generator


@case
def seeding():
    torch.manual_seed(3)
    first = torch.rand_like(x)
    torch.manual_seed(3)
    return torch.equal(first, torch.rand_like(x))


@case
def lengths_on_the_device():
    output, state = lstm(pack_padded_sequence(sequences, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(output), state, x.tensor_split(lengths)


@case
def a_packed_sequence():
    return packed.batch_sizes.is_cpu, pad_packed_sequence(packed), gru(packed)[1], nn.GRU(4, 2)(packed)[1]


@case
def a_fresh_hidden_state():
    return lstm(fresh(2, 3, 4), (fresh(1, 2, 3), fresh(1, 2, 3))), gru(sequences, fresh(1, 2, 3))


@case
def attention_masks():
    return layer(sequences, src_mask=nn.Transformer.generate_square_subsequent_mask(3))


@case
def sparse_tensors():
    return sparse @ x, torch.sparse.mm(sparse, x), x.to_sparse().to_dense()


@case
def what_runs_only_on_the_host():
    return x.clone().apply_(abs), x.share_memory_()


@case
def writes_to_a_tensor_on_the_cpu():
    total = fresh(4)
    alias, array = total, total.numpy()
    total += x[0]
    total.mul_(x[1])
    total[index] = x[2, :2]
    total.index_add_(0, index, x[3, :2])
    return array, total is alias, total.is_cpu


@case
def writes_to_a_tensor_on_the_device():
    written = x.clone()
    written[0].lerp_(fresh(4), 0.5)
    written[1] = fresh(4)
    written[fresh(6) > 0.9] = fresh(1, 4)
    return written, written.device == x.device


@case
def an_out_argument():
    out = torch.empty(6, 2)
    result = torch.mm(x, fresh(4, 2), out=out)
    return out, result is out, out.is_cpu


@case
def writes_to_lists_of_tensors():
    means = [fresh(4), x[0].clone()]
    torch._foreach_lerp_(means, [x[1], fresh(4)], 0.5)
    return means, means[0].is_cpu


@case
def an_operator_that_writes():
    total = fresh(4)
    torch.ops.aten.add_.Tensor(total, x[0])
    return total, total.is_cpu


@case
def running_statistics():
    norm = nn.BatchNorm1d(4)
    return norm(x), norm.running_mean, norm.running_var


@case
def renormed_embeddings():
    table = nn.Embedding(3, 4, max_norm=0.1)
    return table(index), table.weight


@case
def setting_data_or_grad():
    model = copy.deepcopy(net)
    model[0].weight.data = fresh(3, 4)
    model[0].bias.grad = fresh(3)
    return model(x), model[0].bias.grad


@case
def gradients():
    weight, scale = leaf(4), torch.tensor(2.0, requires_grad=True)
    ((x + weight) * x * scale).sum().backward()
    return weight.grad, scale.grad, weight.grad.is_cpu


@case
def a_given_gradient():
    weight = leaf(4)
    (x * weight).backward(fresh(6, 4))
    return weight.grad, torch.autograd.grad(x * weight, weight, fresh(6, 4))


@case
def second_derivatives():
    point = leaf(4)
    (slope,) = torch.autograd.grad(net(point).sum(), point, create_graph=True)
    slope.square().sum().backward(inputs=[point])
    return point.grad


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, values, power, weight):
        context.save_for_backward(values, weight)
        return values * weight

    @staticmethod
    def backward(context, gradient):
        values, weight = context.saved_tensors
        return gradient * weight, None, gradient * values


@case
def a_custom_function():
    values, weight = leaf(6, 4), x.clone().requires_grad_()
    Scale.apply(values, 2, weight).sum().backward()
    return values.grad, weight.grad


@case
def hooks():
    hooked = x.clone().requires_grad_()
    hooked.register_hook(lambda gradient: gradient.masked_fill(fresh(4) > 0, 0))
    hooked.sum().backward()
    return hooked.grad


@case
def checkpointing():
    weight = leaf(4, 2)
    for is_reentrant in (False, True):
        rows = x.clone().requires_grad_()
        checkpoint(lambda rows: (rows @ weight).tanh(), rows, use_reentrant=is_reentrant).sum().backward()
    return weight.grad


@case
def checkpointed_dropout():
    ones = torch.ones_like(x, requires_grad=True)
    output = checkpoint(lambda rows: F.dropout(rows) * rows, ones, use_reentrant=False)
    output.sum().backward()
    return torch.allclose(ones.grad, 2 * output)


@case
def a_new_model():
    model = nn.Linear(4, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    model(x).sum().backward()
    optimizer.step()
    return model.weight


@case
def a_model_that_is_moved_by_hand():
    model = nn.Linear(4, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    return [fit(model.to(place), optimizer) for place in ("cpu", device, "cpu")]


@case
def an_optimizers_closure():
    model = copy.deepcopy(net)
    return torch.optim.SGD(model.parameters(), 0.1).step(lambda: model(fresh(1, 4)).sum())


@case
def a_fused_optimizer():
    model = copy.deepcopy(net)
    return fit(model, torch.optim.AdamW(model.parameters(), 0.1, fused=True))


@case
def inference_mode():
    with torch.inference_mode():
        return net(fresh(6, 4))[0], x[0], net(x).requires_grad


@case
def autocast_for_the_cpu():
    with torch.autocast("cpu", torch.bfloat16):
        output = net(nn.Linear(4, 4)(fresh(6, 4)))
    return output.float() / 100, output.dtype == torch.bfloat16, net(x).dtype == torch.float32


@case
def autocast_for_the_device():
    with torch.autocast(device, torch.bfloat16):
        output = net(fresh(6, 4))
    return output.float() / 100, output.dtype == torch.bfloat16


@case
def a_model_that_was_compiled_before():
    rows = leaf(6, 4)
    compiled(rows).sum().backward(inputs=[rows])
    return rows.grad


@case
def a_function_that_is_compiled_afterwards():
    def mix(rows):
        return torch.cat([rows, torch.ones(1, 4)])[index].add_(torch.ones(4)) * torch.tensor(2.0)

    return torch.compile(mix, backend="eager", fullgraph=True)(x)


@case
def the_default_compiler():
    # Only on XLA does devwidget stand in for it. Elsewhere it would build native code.
    return torch.compile(net, backend="inductor" if x.is_xla else "eager")(fresh(6, 4))


@case
def function_transforms():
    return [
        grad(lambda weight: (x @ weight).sum())(fresh(4)),
        vmap(net)(fresh(3, 4)),
        jacrev(net)(fresh(4)),
        vmap(grad(lambda weight, row: (weight @ row) ** 2), (None, 0))(fresh(4), x),
        functional_call(net, {"0.bias": fresh(3)}, x),
    ]


@case
def threads():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda rows: net(fresh(rows, 4)).detach().numpy(), (1, 2)))


@case
def going_back_to_a_checkpoint():
    model = copy.deepcopy(net)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    best = copy.deepcopy(model.state_dict())
    fit(model, optimizer, 4)
    model.load_state_dict(best)
    return fit(model, optimizer, 4), list(best.values())


@case
def saving_with_safetensors():
    from safetensors.torch import load, save

    return load(save(net.state_dict()))["0.weight"]


@case
def a_new_loader():
    return [net(rows) for (rows,) in DataLoader(TensorDataset(x), 4, shuffle=True)]


@case
def saving_with_torch():
    file = io.BytesIO()
    torch.save(net.state_dict(), file)
    file.seek(0)
    model = copy.deepcopy(net).cpu()
    model.load_state_dict(torch.load(file))
    return model(x)


@case
def two_ratios_of_the_same_tensors():
    return (image - grid) / grid, (image - grid) / image


@case
def the_same_operands_in_other_places():
    orders = (image, grid, image), (image, grid, grid), (image, image.clone(), grid), (grid, image, image)
    return [(torch.addcmul(*order), torch.cat(order)) for order in orders]


@case
def the_same_gradients_in_other_places():
    first, second = (x[:3].clone().requires_grad_() for _ in range(2))
    a, b, c = first.unbind()
    ((a + b) + 2 * c).sum().backward()
    a, b, c = second.unbind()
    (2 * a + (b + c)).sum().backward()
    return first.grad, second.grad


@case
def writes_to_what_the_cpu_copies():
    base = grid.clone()
    scaled = base.t() * 2
    for copied in (base.t().contiguous(), base[:, :2].reshape(-1), scaled.flatten(), turned.contiguous()):
        copied *= 5
    return base, scaled, turned


@case
def writes_to_what_the_cpu_shares():
    base = grid.clone()
    for alias in (base.contiguous(), base[1:].reshape(-1), base.t().t().flatten()):
        alias += 1
    return base


@case
def a_write_to_a_contiguous_copy_of_a_split_output():
    left = net(x).split(1, dim=1)[0].contiguous()
    left[0] = -1.0
    return left


@case
def strides():
    corner = grid.t()[1:, 1:]
    return corner.is_contiguous(), corner.stride(), corner.storage_offset(), corner.as_strided((2,), (3,))


@case
def diagonals_and_views_with_gaps():
    cube = x.reshape(2, 3, 4).clone()
    cube.diagonal().add_(1)
    cube.as_strided((2, 2), (8, 1)).neg_()
    return cube, cube.diagonal()


@case
def a_gradient_that_accumulates():
    weight = grid.clone().requires_grad_()
    for _ in range(5):
        weight.sum().backward()
    return weight.grad


def with_gradient(function, shape=(2, 3, 2, 2)):
    values = x.reshape(shape).clone().requires_grad_()
    result = function(values)
    (result * fresh(*result.shape or [1])).sum().backward()
    return result, values.grad


@case
def kernels_that_xla_gets_wrong():
    frozen = nn.BatchNorm2d(3).eval()
    functions = (
        *(F.elu, frozen, torch.amax, lambda values: torch.linalg.vector_norm(values, torch.inf)),
        lambda values: values.norm(torch.inf, 1),
        lambda values: F.interpolate(values, scale_factor=1.7),
        lambda values: F.max_pool2d(values.view(1, 1, 4, 6), 2, dilation=2),
        lambda values: F.pixel_shuffle(values.view(1, 12, 1, 2)[:, :9], 3),
        lambda values: F.cross_entropy(values.flatten(), index[0], reduction="none"),
        lambda values: values[0, 0, 0, 0].amax(-1),
        torch.linalg.svdvals,
    )
    return [with_gradient(function) for function in functions], (x > 0).count_nonzero(0)


@case
def running_statistics_on_the_device():
    norm = nn.BatchNorm1d(4).to(device)
    return norm(x), norm(x[:2]), norm.running_mean, norm.running_var


@case
def a_lazy_layer():
    return nn.LazyLinear(2).to(device)(x)


@case
def a_seeded_initializer():
    layer = copy.deepcopy(net[0])
    layer.reset_parameters()
    return layer.bias, nn.init.uniform_(layer.weight, -2, 2).clone(), nn.init.xavier_normal_(layer.weight)


@case
def seeded_draws_from_tensors():
    return torch.randn_like(x), image.multinomial(2), torch.distributions.Normal(x, 1).sample(), torch.rand(2)


@case
def encoders_with_padding():
    padding, with_gap = torch.tensor([[False, False, True], [False] * 3]), torch.eye(2, 3).bool()
    on_cpu = nn.TransformerEncoder(copy.deepcopy(layer).cpu(), 1).eval()
    with torch.no_grad():
        skipping = [encoder(sequences, src_key_padding_mask=mask) for mask in (padding, with_gap)]
        skipping.append(on_cpu(fresh(2, 3, 4), src_key_padding_mask=padding))
    return skipping, encoder(sequences, src_key_padding_mask=padding)


@case
def integer_products():
    return index @ index, index[:, None] @ torch.arange(3)[None]


@case
def binary_cross_entropy_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        return F.binary_cross_entropy(image.bfloat16(), grid / 20)


@case
def backward_through_a_recurrent_layer_in_eval_mode():
    frozen, inputs = nn.LSTM(4, 2, 2, dropout=0.5, batch_first=True).to(device).eval(), leaf(2, 3, 4)
    (frozen(inputs)[0].sum() + frozen(pack_padded_sequence(inputs, [3, 2], True))[0].data.sum()).backward()
    return inputs.grad


@case
def deterministic_mode():
    torch.use_deterministic_algorithms(True)
    try:
        return with_gradient(lambda values: F.adaptive_avg_pool2d(values, 3), (1, 1, 4, 6)), (
            x @ image
        ).histc(3)
    finally:
        torch.use_deterministic_algorithms(False)


@case
def copies_to_the_cpu_that_need_not_block():
    into = fresh(4).copy_(x[2], non_blocking=True).tolist()
    return into, x[0].to("cpu", non_blocking=True).tolist(), x[1].to("cpu", torch.float64, True).tolist()


@case
def loading_onto_the_device():
    results = []
    for is_zipped in (True, False):
        file = io.BytesIO()
        torch.save(nn.Linear(4, 2), file, _use_new_zipfile_serialization=is_zipped)
        file.seek(0)
        model = torch.load(file, map_location=device, weights_only=False)
        results += [model(x), model.weight.device == x.device, model.weight.requires_grad]
    return results


@case
def scripting_saving_and_loading():
    # Newer versions of torch hide these names.
    script, load = torch.jit._script.script, torch.jit._serialization.load
    saved = script(net).save_to_buffer()
    loaded = load(io.BytesIO(saved))
    return loaded(x), loaded(fresh(1, 4)), script(encoder)(sequences)


@case
def writes_through_numpy():
    table, small = torch.zeros(20000, 100, device=device), grid.clone()
    table.data.numpy()[:] = 1
    small.t()[1:].numpy()[0] = -1
    np.asarray(small)[0] *= 2
    zeros = torch.zeros(3, 2, device=device)
    zeros[1].detach().numpy()[:] = 1
    return table[-1].sum(), small, zeros


@case
def layouts_through_conversions():
    wide, changed, turned_in_place = grid.t().to(torch.float64), grid.clone().t(), x.clone().t_()
    changed.data = grid.clone()
    for flat in (wide.t().flatten(), changed.reshape(-1), turned_in_place.reshape(-1)):
        flat[0] = -5
    pixels = x.reshape(1, 2, 3, 4).contiguous(memory_format=torch.channels_last)
    return wide, changed, turned_in_place, pixels.stride()


@case
def strides_in_compiled_code():
    return torch.compile(lambda rows: rows * rows.is_contiguous(), backend="eager", fullgraph=True)(x)


@case
def rows_of_a_long_axis():
    column = fresh(40, 2).to(device).requires_grad_()
    parts = [column[-3], column[5:9:2], *list(column)[:2], *column.split(2)[-2:]]
    sum(part.sum() for part in parts).backward()
    return parts, column.grad


@case
def draws_in_function_transforms():
    noisy = vmap(lambda row: row + torch.randn_like(row), randomness="different")(x)
    return noisy, grad(lambda row: (row * torch.randn_like(row)).sum())(x[0])


@case
def a_spectrum():
    return torch.fft.rfft(x).abs().argmax()


@case
def a_checkpoint_with_a_loss_and_a_random_state():
    file = io.BytesIO()
    torch.save({"loss": net(x).mean(), "random": torch.get_rng_state()}, file)
    file.seek(0)
    saved = torch.load(file, map_location=device)
    torch.set_rng_state(saved["random"])
    return saved["loss"]
