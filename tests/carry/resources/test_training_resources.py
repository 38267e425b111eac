"""What a training loop leaves open: writers, progress bars and a loader's iterator."""

from handing_over import fail_a_switch, switch
from kernels import needs

TRAINING = """
import torch, tqdm
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torch.utils.tensorboard import SummaryWriter
class Learner:
    def __init__(self): self.model, self.writer = torch.nn.Linear(2, 2), SummaryWriter("runs", purge_step=0)
class Stream(IterableDataset):
    def __iter__(self): yield from range(4)
def loaders():
    data, seeded = TensorDataset(torch.arange(24)), lambda: torch.Generator().manual_seed(1)
    return [DataLoader(data, 2), DataLoader(data, 2, True), DataLoader(data, 2, True, generator=seeded()),
            DataLoader(data, 2, True, generator=seeded(), num_workers=1)]
def begin():
    torch.manual_seed(0); made = loaders(); started = list(map(iter, made))
    for one in started: next(one)
    return made, started, iter(made[1])
def take(started, count): return [[next(one)[0].tolist() for _ in range(count)] for one in started]
def finish(made, started, unstarted): return [[batch[0].tolist() for batch in one] for one in (*started, unstarted, *made)]
learner, stream = Learner(), iter(DataLoader(Stream(), 2))
learner.writer.add_scalar("loss", 1, 1)
for _ in (finished := tqdm.trange(2)): pass
bar = tqdm.tqdm(total=3); bar.update()
state = begin(); expected = take(state[1], 1), take(state[1], 3), finish(*state)
state = begin()
"""
CHECK = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
learner.writer.add_scalar("loss", 3, 3); learner.writer.close()
assert [one.step for one in EventAccumulator("runs").Reload().Scalars("loss")] == [1, 2, 3]
assert (first, second, finish(*state)) == expected and len(state[1][3]) == 12
assert [batch.tolist() for batch in stream] == [[0, 1], [2, 3]] and finished.n == 2
bar.update(); bar.close()
"""


@needs("torch", "tensorboard", "tqdm")
def test_a_training_loop_goes_on(host):
    host.run(TRAINING)
    host.run("%device cpu --dry-run")
    switch(host, "first = take(state[1], 1)\n%device cpu")
    host.run("second = take(state[1], 3); learner.writer.add_scalar('loss', 2, 2); bar.update();")
    fail_a_switch(host, "%device off")
    switch(host, "%device off")
    assert "3/3" in host.run(CHECK).text


@needs("torch", "tensorboard")
def test_tensorboard_reads_steps_in_order_after_switches_within_a_second(host):
    host.run(
        "import time\nfrom torch.utils.tensorboard import SummaryWriter\n"
        "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator"
    )
    switch(host, "%device cpu")
    host.run(
        "time.sleep(1 - time.time() % 1); writer = SummaryWriter('runs'); writer.add_scalar('loss', 1, 1)"
    )
    switch(host, "%device off")
    host.run("writer.add_scalar('loss', 2, 2); writer.close()")
    assert host.value("[one.step for one in EventAccumulator('runs').Reload().Scalars('loss')]") == [1, 2]
