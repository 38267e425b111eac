"""Reading many large items at once. One item alone has too few pieces to keep all threads busy."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future

from ..api import Item, Receiver
from . import blocks
from .blocks import File

SMALLEST, _LARGEST_BATCH = 256 << 10, 1 << 30

Received = tuple[Receiver, list[Future[None]]]
"""What an item was read into, and the finished reads of its pieces."""


def batch_from(first: int, items: Sequence[Item], is_alike: Callable[[int], bool]) -> Iterator[int]:
    """Yield an item's index, and those of the large items like it that its variable will need next."""
    yield first
    nbytes = items[first].nbytes
    for index in range(first + 1, len(items)):
        nbytes += max(items[index].nbytes, SMALLEST)
        if items[index].variable != items[first].variable or nbytes > _LARGEST_BATCH:
            return
        if items[index].nbytes >= SMALLEST and is_alike(index):
            yield index


def read(file: File, places: Mapping[int, tuple[int, Receiver]]) -> dict[int, Received]:
    """Read each item from its start in the file. A failure stays in the reads of the item that it befell."""
    with blocks.threads_for(file) as threads:
        received = {
            index: (
                receiver,
                [
                    threads.submit(_read_piece, file, start, offset, receiver)
                    for offset in range(0, receiver.nbytes, blocks.PIECE)
                ],
            )
            for index, (start, receiver) in places.items()
        }
        for piece in itertools.chain.from_iterable(pieces for _, pieces in received.values()):
            if (error := piece.exception()) and not isinstance(error, Exception):
                raise error
    return received


def _read_piece(file: File, start: int, offset: int, receiver: Receiver) -> None:
    with receiver.part(offset, min(blocks.PIECE, receiver.nbytes - offset)) as memory:
        blocks.read_piece(file, start, offset, memory)
