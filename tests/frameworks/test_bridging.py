"""Code that was written for the CPU gives the same results after its tensors have moved."""

import pytest
from kernels import needs

pytestmark = [needs("torch_xla"), pytest.mark.slow]

SETUP = """
import concurrent.futures, copy, io, threading, numpy as np, torch, torch.nn.functional as F
import matplotlib.pyplot as plt
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
device = "cpu"
net, x, image = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)), torch.randn(6, 4), torch.rand(4, 4)
index, lengths, history = torch.tensor([2, 0]), torch.tensor([2, 3]), [torch.tensor(1.0), torch.tensor(0.5)]
lstm, gru, sequences = nn.LSTM(4, 3, batch_first=True), nn.GRU(4, 3, batch_first=True), torch.randn(2, 3, 4)
packed = pack_padded_sequence(sequences, [3, 2], batch_first=True)
loader = DataLoader(TensorDataset(torch.randn(4, 4)), batch_size=2)
layer, sparse = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True).eval(), torch.eye(6).to_sparse()
compiled = torch.compile(net, backend="aot_eager", fullgraph=True)
def fresh(*shape): return torch.linspace(-1, 1, int(np.prod(shape))).reshape(shape).clone()
def leaf(*shape): return fresh(*shape).requires_grad_()
def seeded(): return torch.Generator().manual_seed(7)
def plain(value):
    if isinstance(value, torch.Tensor): value = value.detach().cpu().float().numpy()
    if isinstance(value, (np.ndarray, np.generic)): return [*value.shape, *value.ravel().tolist()]
    return [leaf for part in value for leaf in plain(part)] if isinstance(value, (list, tuple)) else [value]
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, values, power, weight):
        context.save_for_backward(values, weight)
        return values * weight
    @staticmethod
    def backward(context, gradient):
        values, weight = context.saved_tensors
        return gradient * weight, None, gradient * values
def fit(model, optimizer, steps=3):
    for _ in range(steps):
        optimizer.zero_grad(); loss = F.mse_loss(model(fresh(6, 4)), fresh(6, 2)); loss.backward(); optimizer.step()
    return loss
"""

# Each is the body of a function, and leaves the variables above as they were.
CASES = {
    "arithmetic": "return x + fresh(6, 4), fresh(2, 6) @ x, x * torch.tensor(2.0), x.sum() * fresh(2), x * np.ones(4)",
    "lists of tensors": "return torch.cat([fresh(1, 4), x]), torch.stack([x.sum(), torch.tensor(1.0)]), torch.einsum('ab,cb', x, fresh(2, 4))",
    "keywords": "return torch.add(input=fresh(4), other=x), F.cross_entropy(x, torch.zeros(6).long(), weight=fresh(4) + 2)",
    "comparisons": "return torch.allclose(x, fresh(6, 4)), torch.equal(x.cpu(), x), x > fresh(4)",
    "batches": "return [net(batch) for batch, in loader]",
    "masks": "mask = fresh(6, 4) > 0; return x[mask], x.masked_fill(mask, 0), torch.where(mask, x, 0), fresh(6, 4)[x > 0]",
    "indices": "return fresh(3, 2)[index], fresh(3, 3)[:, index[0]], fresh(3, 3)[index, 0], fresh(3).gather(0, index), F.embedding(torch.tensor([1]), x)",
    "sorted indices": "order = x[0].sort()[1]; return image.index_select(0, order), F.embedding(x.max(1)[1], image)",
    "numpy": "return image.numpy(), np.asarray(history), np.asarray(x, dtype='float64'), np.mean(x.numpy()), np.arange(3)[index]",
    "plots": "line, = plt.plot(history); shown = plt.imshow(image); plt.hist(x[0]); plt.scatter(x[0], x[1], c=x[2]); plt.close(); return np.asarray(line.get_ydata()), shown.get_array().data",
    "generators": "return torch.multinomial(image, 2, generator=seeded()), x.clone().normal_(generator=seeded()), torch.bernoulli(image, generator=seeded()), torch.normal(x, fresh(4) + 2, generator=seeded())",
    "a generator for the device": "made = torch.Generator(device=device).manual_seed(1); drawn = torch.randn(3, generator=made, device=device, requires_grad=True); return drawn, drawn.is_leaf, drawn.device == x.device, isinstance(made, torch.Generator)",
    "seeding": "return torch.equal(*[(torch.manual_seed(3), torch.rand_like(x))[1] for _ in range(2)])",
    "lengths": "out, state = lstm(pack_padded_sequence(sequences, lengths, batch_first=True, enforce_sorted=False)); return pad_packed_sequence(out), state, x.tensor_split(lengths)",
    "a packed sequence": "return packed.batch_sizes.is_cpu, pad_packed_sequence(packed), gru(packed)[1], nn.GRU(4, 2)(packed)[1]",
    "a fresh hidden state": "return lstm(fresh(2, 3, 4), (fresh(1, 2, 3), fresh(1, 2, 3))), gru(sequences, fresh(1, 2, 3))",
    "attention masks": "return layer(sequences, src_mask=nn.Transformer.generate_square_subsequent_mask(3))",
    "sparse tensors": "return sparse @ x, torch.sparse.mm(sparse, x), x.to_sparse().to_dense()",
    "what runs only on the host": "return x.clone().apply_(abs), x.share_memory_()",
    "in place": "total = fresh(4); same, array = total, total.numpy(); total += x[0]; total.mul_(x[1]); total[index] = x[2, :2]; total.index_add_(0, index, x[3, :2]); return array, total is same, total.is_cpu",
    "in place on the device": "y = x.clone(); view = y[0]; view.lerp_(fresh(4), 0.5); y[1] = fresh(4); y[fresh(6) > 0.9] = fresh(1, 4); return y, y.device == x.device",
    "out": "out = torch.empty(6, 2); made = torch.mm(x, fresh(4, 2), out=out); return out, made is out, out.is_cpu",
    "lists in place": "mean = [fresh(4), x[0].clone()]; torch._foreach_lerp_(mean, [x[1], fresh(4)], 0.5); return mean, mean[0].is_cpu",
    "an operator that writes": "total = fresh(4); torch.ops.aten.add_.Tensor(total, x[0]); return total, total.is_cpu",
    "running statistics": "norm = nn.BatchNorm1d(4); return norm(x), norm.running_mean, norm.running_var",
    "renormed embeddings": "table = nn.Embedding(3, 4, max_norm=0.1); return table(index), table.weight",
    "setting data and grad": "model = copy.deepcopy(net); model[0].weight.data = fresh(3, 4); model[0].bias.grad = fresh(3); return model(x), model[0].bias.grad",
    "gradients": "w = leaf(4); s = torch.tensor(2.0, requires_grad=True); ((x + w) * x * s).sum().backward(); return w.grad, s.grad, w.grad.is_cpu",
    "a given gradient": "w = leaf(4); (x * w).backward(fresh(6, 4)); return w.grad, torch.autograd.grad(x * w, w, fresh(6, 4))",
    "second derivatives": "w = leaf(4); first, = torch.autograd.grad(net(w).sum(), w, create_graph=True); first.square().sum().backward(inputs=[w]); return w.grad",
    "a custom function": "w = leaf(6, 4); y = x.clone().requires_grad_(); Scale.apply(w, 2, y).sum().backward(); return w.grad, y.grad",
    "hooks": "y = x.clone().requires_grad_(); y.register_hook(lambda gradient: gradient.masked_fill(fresh(4) > 0, 0)); y.sum().backward(); return y.grad",
    "checkpointing": "w = leaf(4, 2); [checkpoint(lambda y: (y @ w).tanh(), x.clone().requires_grad_(), use_reentrant=again).sum().backward() for again in (False, True)]; return w.grad",
    "checkpointed dropout": "y = torch.ones_like(x, requires_grad=True); out = checkpoint(lambda y: F.dropout(y) * y, y, use_reentrant=False); out.sum().backward(); return torch.allclose(y.grad, 2 * out)",
    "a new model": "model = nn.Linear(4, 2); optimizer = torch.optim.Adam(model.parameters(), 0.1); model(x).sum().backward(); optimizer.step(); return model.weight",
    "a model that is moved by hand": "model = nn.Linear(4, 2); optimizer = torch.optim.Adam(model.parameters(), 0.1); return [fit(model.to(place), optimizer) for place in ('cpu', device, 'cpu')]",
    "a closure": "model = copy.deepcopy(net); optimizer = torch.optim.SGD(model.parameters(), 0.1); return optimizer.step(lambda: model(fresh(1, 4)).sum())",
    "a fused optimizer": "model = copy.deepcopy(net); return fit(model, torch.optim.AdamW(model.parameters(), 0.1, fused=True))",
    "inference mode": "with torch.inference_mode(): return net(fresh(6, 4))[0], x[0], net(x).requires_grad",
    "autocast": "with torch.autocast('cpu', torch.bfloat16): out = net(nn.Linear(4, 4)(fresh(6, 4)))\n    return out.float() / 100, out.dtype == torch.bfloat16, net(x).dtype == torch.float32",
    "autocast for the device": "with torch.autocast(device, torch.bfloat16): out = net(fresh(6, 4))\n    return out.float() / 100, out.dtype == torch.bfloat16",
    "compiled before": "w = leaf(6, 4); compiled(w).sum().backward(inputs=[w]); return w.grad",
    "compiled after": "return torch.compile(lambda y: torch.cat([y, torch.ones(1, 4)])[index].add_(torch.ones(4)) * torch.tensor(2.0), backend='eager', fullgraph=True)(x)",
    "compiled by default": "return torch.compile(net, backend='eager' if device == 'cpu' else 'inductor')(fresh(6, 4))",
    "torch.func": "from torch.func import functional_call, grad, jacrev, vmap\n    return grad(lambda w: (x @ w).sum())(fresh(4)), vmap(net)(fresh(3, 4)), jacrev(net)(fresh(4)), vmap(grad(lambda w, row: (w @ row) ** 2), (None, 0))(fresh(4), x), functional_call(net, {'0.bias': fresh(3)}, x)",
    "threads": "with concurrent.futures.ThreadPoolExecutor(2) as pool: return list(pool.map(lambda rows: net(fresh(rows, 4)).detach().numpy(), (1, 2)))",
    "going back to a checkpoint": "model = copy.deepcopy(net); optimizer = torch.optim.SGD(model.parameters(), 0.1); best = copy.deepcopy(model.state_dict()); fit(model, optimizer, 4); model.load_state_dict(best); return fit(model, optimizer, 4), list(best.values())",
    "safetensors": "from safetensors.torch import load, save; return load(save(net.state_dict()))['0.weight']",
    "a new loader": "return [net(rows) for rows, in DataLoader(TensorDataset(x), 4, shuffle=True)]",
    "saving": "file = io.BytesIO(); torch.save(net.state_dict(), file); file.seek(0); model = copy.deepcopy(net).cpu(); model.load_state_dict(torch.load(file)); return model(x)",
}


def define(body):
    return f"def case():\n    torch.manual_seed(0)\n    {body}"


@pytest.fixture(scope="module")
def moved(start_shared_kernel):
    kernel = start_shared_kernel("%load_ext devwidget", SETUP)
    kernel.on_cpu = {}
    for name, body in CASES.items():
        kernel.run(define(body) + "\nresult = plain(case())")
        kernel.on_cpu[name] = kernel.value("result")
    kernel.summary = kernel.run("%device xla").text
    return kernel


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_that_of_the_cpu(moved, name):
    moved.run(define(CASES[name]) + "\nresult = plain(case())")
    assert moved.value("result") == pytest.approx(moved.on_cpu[name], abs=2e-4)


def test_bridging_is_announced_and_new_tensors_start_on_the_cpu(moved):
    assert "Bridging is on" in moved.summary and "Bridging is on" in moved.run("%device status").text
    assert moved.status()["bridging"] is True
    assert moved.value("[one.device.type for one in (x, torch.ones(1), x + fresh(4))]") == [
        "xla",
        "cpu",
        "xla",
    ]


@pytest.mark.parametrize(
    "code, kind, text",
    [
        (
            "fresh(2, 3) @ fresh(2, 3)",
            "RuntimeError",
            "mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)",
        ),
        ("torch.cat([x, fresh(3)])", "RuntimeError", "dimension"),
        ("fresh(2)[index]", "IndexError", "index 2 is out of bounds"),
        ("net[0].bias.numpy()", "RuntimeError", "Can't call numpy() on Tensor that requires grad"),
        ("leaf(4).add_(x[0])", "RuntimeError", "a leaf Variable that requires grad"),
        ("torch.add(x, 'one')", "TypeError", "add()"),
    ],
)
def test_other_errors_are_torchs_own(moved, code, kind, text):
    result = moved.attempt(code)
    assert result.reply["ename"] == kind and text in result.error
    assert "During handling" not in result.text and "bridge/mode.py" not in result.text


def test_loops_that_know_nothing_of_xla_do_not_compile_at_each_step(moved):
    moved.run("""
import torch_xla.debug.metrics as metrics
model = copy.deepcopy(net); optimizer = torch.optim.SGD(model.parameters(), 0.1)
def compilations(work):
    for _ in range(4): work()
    before = metrics.counter_value("UncachedCompile")
    for _ in range(10): work()
    return metrics.counter_value("UncachedCompile") - before
shuffled = DataLoader(TensorDataset(x), 3, shuffle=True)
""")
    assert moved.value("compilations(lambda: fit(model, optimizer, 1).item())") == 0
    assert moved.value("compilations(lambda: [rows.sum().item() for rows, in shuffled])") == 0


def test_a_line_that_keeps_copying_is_told_once(moved):
    assert moved.run("for _ in range(5): net(fresh(1, 4))").notices == []
    assert moved.run("for _ in range(200): x[torch.tensor([1])] * torch.tensor(2.0)").notices == []
    moved.run("def score(rows):\n    return x @ rows")
    loop = "for _ in range(200):\n    score(fresh(4))\n    x - fresh(4)"
    first = moved.run(loop)
    assert first.notices == [["copying", "bridging"]]
    assert "line 2 (return x @ rows)" in first.text and "line 3 (x - fresh(4))" in first.text
    assert '.to("xla:0")' in first.text and "%device xla:cpu --default-device" in first.text
    assert moved.run(loop).notices == []
    assert ".cpu() once" in moved.run("for _ in range(200): x.numpy()").text


def test_a_write_that_cannot_reach_its_tensor_is_pointed_out(moved):
    assert (
        moved.run("y = x.clone(); shown = y.numpy(); doubled = (y * 2).numpy(); doubled[0] = 0").notices == []
    )
    for write in ("shown[0] = 0", "y.detach().numpy()[0] = 0", "np.asarray(y).fill(0)"):
        told = moved.run(write)
        assert told.notices == [["copying", "numpy"]] and "its tensor was not" in told.text
    assert moved.run("y.numpy().copy()[0] = 0").notices == []


def test_bridging_lasts_while_moved_tensors_do_and_strict_turns_it_off(host):
    host.run("import torch; weight = torch.ones(2, 2)")
    assert "Bridging would be on" in host.run("%device xla --dry-run").text
    assert "Bridging" not in host.run("%device xla --strict").text
    no_mode = "torch._C._len_torch_function_stack() == 0"
    assert host.status()["bridging"] is False and host.value(no_mode)
    for code in ("weight @ torch.ones(2, 2)", "weight.numpy()", "torch.ones(2, 2)[weight.long()]"):
        own, added = host.attempt(code).error.rsplit("\n", 1)
        assert (
            "devwidget" not in own and "moved weight to xla:0" in added and added.endswith("%device xla:cpu")
        )
    assert "--strict" not in host.attempt("torch.ones(2) @ torch.ones(3)").error

    host.run("weight = weight * 2\n%device cpu")
    assert host.status()["bridging"] is False and host.value(no_mode)
    assert host.value("torch.nn.GRU(1, 1)(torch.ones(1, 1))[0].is_cpu")
    host.run("%device xla")
    assert host.value("(weight @ torch.ones(2)).tolist()") == [4, 4]

    # What the user's own code has put on the device is not devwidget's mixture.
    host.run("del weight\n%device restart\nown = torch.ones(2, 2, device='xla'); beside = torch.ones(2, 2)")
    assert "Bridging" not in host.run("%device restart").text and host.value(no_mode)
    assert "--strict" not in host.attempt("own @ beside").error


def test_a_call_is_bridged_and_can_use_the_inferred_device():
    import torch

    import devwidget

    fresh = lambda: (str(torch.ones(1, device=devwidget.infer_device()).device), devwidget.status().bridging)  # noqa: E731

    with devwidget.Worker("xla") as worker:
        assert worker.run(fresh) == ("xla:0", False)
        assert worker.run(lambda ones: ones @ torch.ones(2), torch.ones(2, 2)).tolist() == [2, 2]
