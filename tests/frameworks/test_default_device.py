"""--default-device puts the whole notebook on the device, and `unused` says when that is needed."""

import pytest
from kernels import LabComm, needs

pytestmark = [needs("torch_xla"), pytest.mark.slow]

NOTEBOOK = """
import concurrent.futures, multiprocessing, numpy as np, matplotlib.pyplot as plt, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler, random_split
torch.manual_seed(0)
generator = torch.Generator().manual_seed(1)
features = torch.from_numpy(np.linspace(-1, 1, 64, dtype="float32").reshape(16, 4))
targets = features @ torch.randn(4, 1, generator=generator) + torch.rand(16, 1)
gain = torch.randn(1, generator=generator, requires_grad=True)
class Noisy(Dataset):
    def __len__(self): return 8
    def __getitem__(self, i):
        noise = torch.randn(4)
        assert noise.is_cpu
        return noise, targets[i]
first, second = random_split(TensorDataset(features, targets), [8, 8], generator=generator)
loaders = [
    DataLoader(first, 4, shuffle=True),
    DataLoader(second, 4, shuffle=True, generator=generator, num_workers=2, timeout=30),
    DataLoader(Noisy(), 4, num_workers=1, timeout=30),
    DataLoader(Noisy(), 4, sampler=WeightedRandomSampler([1, 2, 3], 4, generator=generator)),
]
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1))
optimizer, losses = torch.optim.SGD([*model.parameters(), gain], 0.01), []
for loader in loaders:
    for x, y in loader:
        optimizer.zero_grad(); loss = (gain * model(x) - y).square().mean(); loss.backward(); optimizer.step()
        losses.append(loss.detach())
torch.save({"model": model.state_dict(), "order": torch.randperm(4)}, "saved.pt")
saved = torch.load("saved.pt")
model.load_state_dict(saved["model"])
line, = plt.plot(losses); plt.imshow(model[0].weight.detach()); plt.close()
results = [*np.asarray(line.get_ydata()).tolist(), *saved["order"].numpy().tolist(), gain.grad.item()]
"""
BUSY = "import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end:\n    {work}"


def test_a_whole_notebook_runs_on_the_device_with_the_numbers_of_the_cpu(start_kernel):
    kernel = start_kernel(NOTEBOOK, "%load_ext devwidget")
    on_cpu = kernel.value("results")
    assert "Bridging is on" in kernel.run("%device xla --default-device --fresh").text
    assert kernel.run(NOTEBOOK).notices == []
    assert kernel.value("results") == pytest.approx(on_cpu, rel=1e-3)
    assert kernel.value("[one.is_xla for one in (model[0].weight, gain, x, loss)]") == [True] * 4
    assert kernel.value("[str(torch.get_default_device()), torch.ones(1, device='cpu').is_cpu]") == [
        "xla:0",
        True,
    ]
    kernel.run("""
with torch.device("meta"): empty = nn.Linear(2, 2)
in_thread = concurrent.futures.ThreadPoolExecutor().submit(torch.ones, 1).result()
def in_child(size): return torch.ones(size).sum().item()
with multiprocessing.Pool(1) as pool: from_child = pool.apply_async(in_child, (3,)).get(30)
""")
    assert kernel.value("[empty.weight.is_meta, in_thread.is_xla, from_child]") == [True, True, 3]


def test_an_unused_accelerator_is_pointed_out_once_and_the_cure_works(host):
    host.run("%device xla")
    host.run("""
import devwidget, pandas, time, torch
assert torch.ones(1, device=devwidget.infer_device()).is_xla
device = "cpu"
model, x, by_choice = torch.nn.Linear(256, 256), torch.randn(256, 256), torch.ones(1)
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, i): return (x @ x).sum()
frame = pandas.DataFrame(x.numpy())
""")
    assert host.status()["bridging"] is False
    for work in (
        "for batch in torch.utils.data.DataLoader(Slow()): pass",
        "frame.rolling(9).median(); x.numpy() @ x.numpy(); time.sleep(0.02)",
        "(x @ x).to('xla').sum().item()",
    ):
        assert host.run(BUSY.format(seconds=11, work=work)).notices == []
    train = "optimizer.zero_grad(); (model(x) @ x).sum().backward(); optimizer.step()"
    told = host.run(BUSY.format(seconds=16, work=train))
    assert told.notices == [["unused", "--default-device"]]
    cure = told.text.rpartition("run: ")[2]
    assert cure == "%device xla:cpu --default-device"
    assert host.run(BUSY.format(seconds=11, work="x @ x")).notices == []

    comm = LabComm(host)
    button = comm.state()["notices"][0]["cure"]
    assert button == {"label": "Put the whole notebook on the device", "spec": "restart --default-device"}

    host.run(f"{cure} --keep by_choice\n{train}")
    menu = comm.state(lambda state: state["remember"]["flags"])["menu"]
    assert menu["current"] == "xla --default-device"
    assert [one["spec"] for one in menu["entries"] if one["section"] == "Whole notebook on the device"] == [
        menu["current"]
    ]
    assert host.value("[model.weight.is_xla, x.is_xla, device, by_choice.is_cpu]") == [
        True,
        True,
        "xla",
        True,
    ]
