"""Copying a storage's bytes to or from a snapshot.

A card's bytes pass piece by piece through pinned memory, which torch keeps for the next piece. A whole copy
on the host would need fresh pages, and those take far longer than the bus.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ...carry.api import memory_at
from ...carry.snapshot import blocks
from ...core.platform import files
from ...frameworks.torch.adapter import started_backend

_PINNED_SIZES = range(1 << 20, blocks.PIECE + 1)
"""A smaller copy gains nothing, and torch would keep a larger buffer locked in memory for good."""


def fetch_part(whole: Any, offset: int, nbytes: int) -> memoryview:
    """Copy a stretch of a card's tensor of bytes to the host."""
    _wait_for(whole.device)
    return memoryview(_staging(nbytes).copy_(whole[offset : offset + nbytes]).numpy())


def fetch(tensor: Any) -> memoryview:
    """Copy all of a tensor to the host."""
    _wait_for(tensor.device)
    storage = tensor.detach().cpu().contiguous().untyped_storage()
    return memoryview(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy())


def _wait_for(device: Any) -> None:
    """Wait for all work on a device, since a copy waits only for the current stream."""
    if (started := started_backend(torch)) and started[0] == device.type:
        started[1].synchronize(device)


def _staging(nbytes: int) -> Any:
    with contextlib.suppress(RuntimeError):  # pinning takes some of the card's memory, which may be full
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=nbytes in _PINNED_SIZES)
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu")


class OnHost:
    """A `Receiver` that fills a new tensor on the CPU."""

    def __init__(self, nbytes: int, *, is_pinned: bool = False) -> None:
        self.nbytes = nbytes
        self.array = torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        self._memory = memory_at(self.array.data_ptr(), nbytes)
        files.ask_for_huge_pages(self._memory)

    def part(self, offset: int, nbytes: int) -> contextlib.AbstractContextManager[memoryview]:
        return contextlib.nullcontext(self._memory[offset : offset + nbytes])


class OnCard:
    """A `Receiver` that fills a new tensor on a card."""

    def __init__(self, nbytes: int, device: str) -> None:
        self.nbytes = nbytes
        self.array = torch.empty(nbytes, dtype=torch.uint8, device=device)
        # The reading threads are not in inference mode, even if a setup cell has entered it.
        self._is_inference = self.array.is_inference()

    @contextlib.contextmanager
    def part(self, offset: int, nbytes: int) -> Iterator[memoryview]:
        staging = _staging(nbytes)
        yield memory_at(staging.data_ptr(), nbytes)
        with torch.inference_mode(self._is_inference):
            self.array[offset : offset + nbytes].copy_(staging)
