"""A snapshot that is never stored: its reader asks the process that has made it for each part.

A request is an offset and a length. The reply is those bytes, and then the small parts that follow them.
"""

import bisect
import contextlib
import functools
import itertools
import queue
import struct
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any

from msgspec import Struct

from ...core import debugger
from ...core.platform import pipes
from . import blocks
from .writer import Snapshot

_REQUEST = struct.Struct("<QQ")
_SMALL_PART, _MOST_AHEAD, _STRETCHES_KEPT = 64 << 10, 1 << 20, 8
_BROKEN = (OSError, EOFError, AuthenticationError)


class Endpoint(Struct, frozen=True):
    address: str
    key: str
    """The secret that each side proves to the other that it knows."""


class StreamBroken(BaseException):
    """The stream has ended early. A reader would blame an `Exception` on a variable, and perhaps go on."""


class _Parts:
    """Access to any part of a snapshot, from where it lies in memory."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._blocks = snapshot, snapshot.manifest.blocks
        self._sizes = [
            len(snapshot.head),
            *(record_buffer.nbytes for record_buffer in snapshot.record_buffers),
        ]
        self._first_block = len(self._sizes)
        self._sizes += [blocks.stored_bytes(block.nbytes) for block in self._blocks]
        self._starts = list(itertools.accumulate(self._sizes, initial=0))
        self._fetcher, self._lock = ThreadPoolExecutor(1, "devwidget fetch"), threading.Lock()
        self._fetched: dict[int, Future[blocks.Sliceable]] = {}
        self._last = threading.local()

    def view(self, start: int, most: int) -> memoryview:
        number = bisect.bisect_right(self._starts, start) - 1
        offset = start - self._starts[number]
        if number < self._first_block:
            head, record_buffers = self._snapshot.head, self._snapshot.record_buffers
            return (
                record_buffers[number - 1].view(offset, most) if number else memoryview(head)[offset:][:most]
            )
        return blocks.stored_at(functools.partial(self._piece, number - self._first_block), offset)[:most]

    def small_ones_from(self, start: int) -> Iterator[memoryview]:
        """Yield the small parts from an offset on. Asking for each would take longer than copying it."""
        end = min(start + _MOST_AHEAD, self._starts[-1])
        while start < end:
            number = bisect.bisect_right(self._starts, start) - 1
            offset, nbytes = start - self._starts[number], self._sizes[number]
            is_checksum = number >= self._first_block and blocks.is_checksum(offset, nbytes)
            if nbytes > _SMALL_PART and not is_checksum:
                break
            yield (part := self.view(start, _SMALL_PART))
            start += part.nbytes

    def _piece(self, number: int, offset: int) -> memoryview:
        """Return a piece of a block.

        Each thread keeps its last piece, whose checksum it is asked for next.
        """
        if getattr(self._last, "place", None) != (number, offset):
            self._last.place = self._last.piece = None
            self._last.piece = self._memory(number)[offset : offset + blocks.PIECE]
            self._last.place = (number, offset)
        return self._last.piece  # type: ignore[no-any-return]

    def _memory(self, number: int) -> blocks.Sliceable:
        """Return a block's memory. While one array is on its way, the next is copied from its device."""
        snapshot = self._snapshot
        with self._lock:
            wanted = [
                block
                for block in (number, number + 1)
                if block < len(self._blocks) and snapshot.is_fetched(block)
            ]
            self._fetched = {
                block: self._fetched.get(block) or self._fetcher.submit(snapshot.memory_of, block)
                for block in wanted
            }
            fetching = self._fetched.get(number)
        return fetching.result() if fetching else snapshot.memory_of(number)

    def close(self) -> None:
        self._fetcher.shutdown(cancel_futures=True)


class StreamSource:
    """The sending end, which serves from its own threads. The arrays must not change until it is closed."""

    def __init__(self, snapshot: Snapshot, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._listener = Listener(endpoint.address, backlog=blocks.MAX_THREADS, authkey=endpoint.key.encode())
        self._parts: _Parts | None = _Parts(snapshot)
        self._lock = threading.Lock()
        self.failure: Exception | None = None
        """Why a part could not be read."""
        debugger.unseen_thread("devwidget stream", self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError), self._listener:  # the host may have removed the socket
            while self._parts:
                with contextlib.suppress(ConnectionError, EOFError, AuthenticationError):
                    debugger.unseen_thread("devwidget stream", self._serve, self._listener.accept())

    def _serve(self, connection: Any) -> None:
        with (
            contextlib.suppress(*_BROKEN),
            connection,
            contextlib.closing(pipes.for_sending(connection)) as pipe,
        ):
            while self._answer(connection, pipe):
                pass

    def _answer(self, connection: Any, pipe: pipes.Plain) -> bool:
        start, nbytes = _REQUEST.unpack(connection.recv_bytes())
        views, end = [], start + nbytes
        try:
            if (parts := self._parts) is None:
                return False
            while start < end:
                views.append(parts.view(start, end - start))
                start += views[-1].nbytes
            following = b"".join(parts.small_ones_from(end))
        except Exception as error:
            self.failure = self.failure or error
            return False
        for view in views:
            pipe.send(view)
        connection.send_bytes(following)
        connection.recv_bytes()  # only now may the memory behind the views be used for something else
        return True

    def close(self) -> None:
        with self._lock:
            parts, self._parts = self._parts, None
        if parts:
            with contextlib.suppress(OSError):
                Client(self.endpoint.address).close()  # which ends the wait for a reader
            parts.close()


class _ReadAhead(threading.local):
    """The last few stretches that a thread was sent unasked. A reader goes between records and blocks."""

    def __init__(self) -> None:
        self._stretches = deque[tuple[int, memoryview]](maxlen=_STRETCHES_KEPT)

    def keep(self, start: int, data: memoryview) -> None:
        self._stretches.appendleft((start, data))

    def find(self, start: int) -> memoryview:
        """Return the bytes from an offset on, as far as they are here."""
        for number, (first, data) in enumerate(self._stretches):
            if 0 <= start - first < data.nbytes:
                del self._stretches[number]
                self.keep(first, data)
                return data[start - first :]
        return memoryview(b"")


class StreamedSnapshot:
    """The reader's end. Each thread that reads at the same time has a connection of its own."""

    def __init__(self, endpoint: Endpoint, nbytes: int) -> None:
        self._endpoint, self.nbytes = endpoint, nbytes
        self._idle = queue.SimpleQueue[tuple[Any, pipes.Plain]]()
        self._opened = contextlib.ExitStack()
        self._ahead = _ReadAhead()

    def read_at(self, start: int, into: memoryview) -> int:
        if cached := self._ahead.find(start)[: into.nbytes]:
            into[: cached.nbytes] = cached
            return cached.nbytes
        into = into[: max(self.nbytes - start, 0)]
        try:
            connection, pipe = lane = self._lane()
            connection.send_bytes(_REQUEST.pack(start, into.nbytes))
            pipe.receive_into(into)
            self._ahead.keep(start + into.nbytes, memoryview(connection.recv_bytes()))
            connection.send_bytes(b"")
        except _BROKEN as error:
            raise StreamBroken from error
        self._idle.put(lane)
        return into.nbytes

    def _lane(self) -> tuple[Any, pipes.Plain]:
        with contextlib.suppress(queue.Empty):
            return self._idle.get_nowait()
        connection = self._opened.enter_context(
            Client(self._endpoint.address, authkey=self._endpoint.key.encode())
        )
        return connection, self._opened.enter_context(contextlib.closing(pipes.for_receiving(connection)))

    def close(self) -> None:
        self._opened.close()
