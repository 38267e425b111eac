"""A DataLoader iterator's place in its epoch: the batches that are ready, and the indices of the rest."""

import collections
import inspect
import itertools
import types
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, dataloader

from ...carry.api import Alive, Packing, Reducer, blank, rebuilder
from ...carry.reducer_helpers import built, on_release
from ...core.platform.forks import in_fork
from ...core.walk import reachable
from .tensors import storage_key
from .training import DATASET_CONTENTS

_NOUN = "data loader's iterator"
_MOST_STEPS = 10_000_000
_WITH_WORKERS = dataloader._MultiProcessingDataLoaderIter
_MACHINERY = ("multiprocessing", "threading", "queue", "itertools")
_WORKERS_OPTIONS = ("_prefetch_factor", "_in_order", "_worker_init_fn")


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, dataloader._BaseDataLoaderIter):
        return _reduce_with_workers if issubclass(kind, _WITH_WORKERS) else _reduce_iterator
    return _reduce_rest if kind is _Rest else None


class _Rest:
    """The indices that a sampler had yet to give. Its generators advance where it would have drawn."""

    def __init__(self, steps: Any, generators: list[Any]) -> None:
        self.steps, self.generators = collections.deque(steps), generators

    def __iter__(self) -> "_Rest":
        return self

    def __next__(self) -> Any:
        indices, draws = self.steps.popleft() if self.steps else ([], [])
        for number, before, after in draws:
            if _state(self.generators[number]) == before:  # or else going there would repeat numbers
                self.generators[number].set_state(torch.frombuffer(bytearray(after), dtype=torch.uint8))
        if not indices:
            raise StopIteration
        return indices[0]


def _reduce_rest(rest: _Rest, packing: Packing) -> Any:
    return _rest, (list(rest.steps), rest.generators)


@rebuilder("torch.rest_of_epoch")
def _rest(steps: Any, generators: list[Any]) -> _Rest:
    return _Rest(steps, generators)


def _state(generator: Any) -> bytes:
    return bytes(generator.get_state().numpy())


def _rest_of(iterator: Any) -> Any:
    """Return the rest of an iterator's sampler, or None if that has not begun and so has drawn nothing."""
    indices, sampler = iterator._sampler_iter, iterator._index_sampler
    if not isinstance(indices, types.GeneratorType):
        return indices
    if inspect.getgeneratorstate(indices) == inspect.GEN_CREATED or _is_streamed(iterator):
        return None
    generators = [part for part in reachable(sampler) if type(part) is torch._C.Generator]

    def run_ahead() -> list[Any]:
        torch.set_num_threads(1)  # a fork has none of the pool's threads
        steps, before = [], list(map(_state, generators))
        for _ in range(_MOST_STEPS):
            step, after = list(itertools.islice(indices, 1)), list(map(_state, generators))
            pairs = enumerate(zip(before, after, strict=True))
            steps.append((step, [(number, old, now) for number, (old, now) in pairs if old != now]))
            if not step:
                return steps
            before = after
        raise OverflowError

    try:
        return _Rest(in_fork(run_ahead) if indices.gi_frame else [], generators)
    except ChildProcessError:
        raise Alive(f"{_NOUN}, whose sampler cannot be read to its end") from None


def _is_streamed(iterator: Any) -> bool:
    return isinstance(iterator._dataset, IterableDataset)


def _reduce_iterator(iterator: Any, packing: Packing) -> Any:
    stream = getattr(iterator._dataset_fetcher, "dataset_iter", None)
    fetcher, restarts = iterator._dataset_fetcher, False
    if isinstance(stream, types.GeneratorType) and stream.gi_frame:
        if inspect.getgeneratorstate(stream) != inspect.GEN_CREATED:
            raise Alive(f"{_NOUN} over a running generator")
        fetcher, restarts = blank(type(fetcher)), True
        vars(fetcher).update(vars(iterator._dataset_fetcher), dataset_iter=None)
    state = vars(iterator) | {"_sampler_iter": _rest_of(iterator), "_dataset_fetcher": fetcher}
    packing.after_load(_begin, iterator, restarts)
    return built(blank, (type(iterator),), state)


@rebuilder("torch.begin_epoch")
def _begin(iterator: Any, restarts_stream: bool) -> None:
    """Make again an iterator's generators that had not begun, which runs none of their code."""
    if iterator._sampler_iter is None:
        iterator._sampler_iter = iter(iterator._index_sampler)
    if restarts_stream:
        iterator._dataset_fetcher.dataset_iter = iter(iterator._dataset)
    iterator._pin_memory = iterator._pin_memory and torch.accelerator.is_available()


def _ready_batches(iterator: Any) -> list[Any]:
    """Wait for the batches that the workers have been asked for, and file them as `next` would have."""
    while iterator._tasks_outstanding:
        number, batch = iterator._get_data()
        iterator._tasks_outstanding -= 1
        iterator._task_info[number] += (batch,)
    return [iterator._task_info[number][1] for number in sorted(iterator._task_info)]


def _without_workers(iterator: Any) -> dict[str, Any]:
    """Return an iterator's attributes without its processes and queues, which starting it makes anew."""
    with torch._C.DisableTorchFunction():  # a default device would refuse the generator
        sample = dataloader._BaseDataLoaderIter(DataLoader([0], generator=torch._C.Generator()))
    from_loader = {*vars(sample), *_WORKERS_OPTIONS}
    if not from_loader <= vars(iterator).keys():
        raise Alive(f"{_NOUN}, whose workers this version of torch starts in an unknown way")
    state = {name: value for name, value in vars(iterator).items() if name != "_task_info"}  # filed apart
    return {name: value for name, value in state.items() if name in from_loader or not _is_machinery(value)}


def _is_machinery(value: object) -> bool:
    return any(str(type(part).__module__).partition(".")[0] in _MACHINERY for part in reachable(value))


def _reduce_with_workers(iterator: Any, packing: Packing) -> Any:
    if "_next_data" in vars(iterator):  # it has moved before, and has not started its workers since
        state = {name: value for name, value in vars(iterator).items() if name != "_next_data"}
    else:
        if _is_streamed(iterator) and not iterator._shutdown:
            raise Alive(f"{_NOUN}, whose workers are reading a stream")
        if not iterator._in_order and not iterator._shutdown:
            raise Alive(f"{_NOUN}, whose batches come in no order")
        state = _without_workers(iterator)
        state |= {
            "_ready": [] if iterator._shutdown else _ready_batches(iterator),
            "_sampler_iter": _Rest([], []) if iterator._shutdown else _rest_of(iterator),
            "_start_method": "spawn" if iterator._workers_done_event._flag._semlock.name else "fork",
            "_shutdown": True,
        }
        on_release(packing, iterator._shutdown_workers)
    for value in reachable(state["_ready"]):
        if isinstance(value, torch.Tensor):
            packing.host_data[storage_key(value)] = DATASET_CONTENTS
    return built(blank, (type(iterator),), state, _finish_with_workers)


@rebuilder("torch.finish_iterator_with_workers")
def _finish_with_workers(iterator: Any, state: dict[str, Any]) -> None:
    def next_data() -> Any:
        if not iterator._ready:
            _start_workers(iterator)
            return iterator._next_data()
        if isinstance(batch := iterator._ready.pop(0), torch._utils.ExceptionWrapper):
            batch.reraise()
        return batch

    vars(iterator).update(state, _next_data=next_data)


def _start_workers(iterator: Any) -> None:
    """Start an iterator's workers at their first use, so that they are forked from the whole notebook."""
    rest, count = iterator._sampler_iter, iterator._num_yielded
    if isinstance(rest, _Rest) and not any(indices for indices, _ in rest.steps):
        next(rest)  # it ends here
    loader = DataLoader(
        iterator._dataset,
        **{"batch_sampler": rest} if iterator._auto_collation else {"sampler": rest, "batch_size": None},
        **{name[1:]: getattr(iterator, name) for name in (*_WORKERS_OPTIONS, "_num_workers", "_collate_fn")},
        pin_memory=iterator._pin_memory,
        timeout=iterator._timeout,
        multiprocessing_context=iterator._start_method,
        # With their old seeds, the workers would repeat this epoch's random numbers.
        generator=torch.Generator().manual_seed(iterator._base_seed ^ count),
    )
    sampler = iterator._index_sampler
    _WITH_WORKERS.__init__(iterator, loader)
    del iterator._next_data
    vars(iterator).update(_index_sampler=sampler, _num_yielded=count)
