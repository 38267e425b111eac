"""What a training loop leaves open: writers, progress bars and a loader's iterator."""

import pytest
from journeys import IN_NOTEBOOK, Route, refused
from kernels import needs

pytestmark = needs("torch", "tensorboard", "tqdm")

if IN_NOTEBOOK:
    import time

    import torch
    import tqdm
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.data import DataLoader, IterableDataset, TensorDataset
    from torch.utils.tensorboard import SummaryWriter

    class Stream(IterableDataset):
        def __iter__(self):
            yield from range(4)

    class Unloadable:
        def __reduce__(self):
            return int, ("no",)

    # Made here, since they would draw from the global generator in the middle of another case.
    stream, model = iter(DataLoader(Stream(), 2)), torch.nn.Linear(2, 2)
    bar = tqdm.tqdm(total=3)
    bar.update()

    def steps_in(folder):
        return [event.step for event in EventAccumulator(folder).Reload().Scalars("loss")]


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    stops = {
        "a dry run": "%device cpu --dry-run",
        "a worker": "%device cpu",
        "a failed switch": refused("zz = [Unloadable()]\n%device off"),
        "the host": "del zz\n%device off",
    }
    return Route(start_shared_kernel("%load_ext devwidget"), stops)


@pytest.mark.parametrize("stop", ["a worker", "the host"])
@pytest.mark.parametrize("word", ["left behind", "placeholder", "not carried", "stopped", "error", "warning"])
def test_no_switch_complains(route, arrived, stop, word):
    assert word not in route.summaries[stop].lower()


def test_a_writer_goes_on_writing_to_its_folder(switch_to):
    class Learner:
        def __init__(self):
            self.model, self.writer = model, SummaryWriter("runs", purge_step=0)

    learner = Learner()
    learner.writer.add_scalar("loss", 1, 1)
    switch_to("a worker")
    learner.writer.add_scalar("loss", 2, 2)
    error = switch_to("a failed switch")
    assert "zz" in error
    switch_to("the host")
    learner.writer.add_scalar("loss", 3, 3)
    learner.writer.close()
    assert steps_in("runs") == [1, 2, 3]


def test_tensorboard_reads_steps_in_order_after_a_switch_within_a_second(switch_to):
    switch_to("a failed switch")
    time.sleep(1 - time.time() % 1)
    writer = SummaryWriter("quick runs")
    writer.add_scalar("loss", 1, 1)
    switch_to("the host")
    writer.add_scalar("loss", 2, 2)
    writer.close()
    assert steps_in("quick runs") == [1, 2]


def test_iterators_of_loaders_go_on_in_the_middle_of_an_epoch(switch_to):
    class Epoch:
        def __init__(self):
            torch.manual_seed(0)
            data = TensorDataset(torch.arange(24))
            forked = {"num_workers": 1, "multiprocessing_context": "fork"}
            self.loaders = [
                DataLoader(data, 2),
                DataLoader(data, 2, shuffle=True),
                DataLoader(data, 2, shuffle=True, generator=torch.Generator().manual_seed(1)),
                DataLoader(data, 2, shuffle=True, generator=torch.Generator().manual_seed(1), **forked),
            ]
            self.started = list(map(iter, self.loaders))
            self.take(1)
            self.unstarted = iter(self.loaders[1])

        def take(self, count):
            return [[next(iterator)[0].tolist() for _ in range(count)] for iterator in self.started]

        def finish(self):
            sources = [*self.started, self.unstarted, *self.loaders]
            return [[batch.tolist() for (batch,) in source] for source in sources]

    epoch = Epoch()
    unmoved = [epoch.take(1), epoch.take(3), epoch.finish()]
    epoch = Epoch()
    switch_to("a dry run")
    assert epoch.take(1) == unmoved[0]
    switch_to("a worker")
    assert epoch.take(3) == unmoved[1]
    switch_to("the host")
    assert epoch.finish() == unmoved[2]
    assert len(epoch.started[3]) == 12


def test_an_unstarted_iterator_over_a_stream_starts_at_its_beginning(switch_to):
    switch_to("the host")
    assert [batch.tolist() for batch in stream] == [[0, 1], [2, 3]]


def test_a_finished_progress_bar_keeps_its_count(switch_to):
    finished = tqdm.trange(2)
    list(finished)
    switch_to("the host")
    assert finished.n == 2


def test_an_open_progress_bar_goes_on_counting(switch_to):
    switch_to("a worker")
    bar.update()
    switch_to("the host")
    assert bar.n == 2


def test_an_open_progress_bar_is_drawn_in_the_cell_that_ends_it(arrived):
    assert "3/3" in arrived.run("bar.update(3 - bar.n)\nbar.close()").text
