"""The private file that holds a snapshot during a switch, or while a notebook is parked."""

import atexit
import contextlib
import errno
import io
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from ...core import children
from ...core.errors import DeviceError, ShortOfMemory
from ...core.platform import files
from ...core.platform.memory import host_memory
from ...core.text import size
from ..devices import placement
from ..devices.placement import DeviceMap
from . import blocks
from .format import Manifest

_MARGIN = 64 << 20


class Size(Struct, frozen=True):
    """How much room a snapshot needs: stored, in memory once loaded, and on the device."""

    stored: int
    resident: int
    """What the loaded copy takes of a machine's own memory. Arrays for a device only pass through."""
    on_device: int = 0

    @classmethod
    def of(cls, manifest: Manifest, stored: int, destination: DeviceMap) -> "Size":
        pairs = zip(
            manifest.items, placement.landings(manifest.items, manifest.source, destination), strict=True
        )
        on_cpu = {
            item.block
            for item, landing in pairs
            if "cpu" in (landing.device, destination.hardware)
            # What the old worker has in unified memory is free again before the new one loads.
            or (destination.unified and (item.origin == "cpu" or manifest.purpose.lasts))
        }
        passing = [block.nbytes for number, block in enumerate(manifest.blocks) if number not in on_cpu]
        growth = sum(max(record.loaded - record.nbytes, 0) for record in manifest.records)
        on_device = sum(passing) - max(passing, default=0)
        return cls(stored, stored + growth - on_device, on_device)

    def leaves_room_for(self, nbytes: int) -> bool:
        return self.resident + nbytes + _MARGIN < host_memory()[0]

    def require_memory(self) -> None:
        """Raise unless this machine has room for the loaded copy."""
        if self.resident > (available := host_memory()[0]):
            raise ShortOfMemory.of("a second copy of the variables", self.resident, available)


class Readable(Protocol):
    """A whole snapshot, in a spool or in a save."""

    path: str

    def read(self, offset: int, nbytes: int) -> memoryview: ...
    def close(self) -> None: ...


class Places(Struct, frozen=True):
    """Two empty files for a snapshot. Only the process that makes it learns in time which one it fits in."""

    in_memory: str | None
    on_disk: str

    def choose(self, nbytes: Size, *, loaded_here: bool) -> str:
        """Return the path to write to. With `loaded_here`, memory must also hold the loaded copy."""
        if loaded_here:
            nbytes.require_memory()
        if self.in_memory and loaded_here and nbytes.leaves_room_for(nbytes.stored):
            return self.in_memory
        if (free := shutil.disk_usage(self.on_disk).free) < nbytes.stored:
            folder = str(Path(self.on_disk).parents[1])
            raise no_room(
                folder,
                OSError(errno.ENOSPC, f"it takes {size(nbytes.stored)}, and only {size(free)} is free"),
            )
        return self.on_disk


class Spool:
    """A snapshot's file, in memory if there is room, else on disk.

    /dev/shm, which containers keep small, is not used.
    """

    def __init__(self, env: Mapping[str, str], *, on_disk: bool = False) -> None:
        self._chosen = chosen = env.get("DEVWIDGET_SPOOL") or None
        self._temporary_files: Collection[str] = ()
        try:
            self._folder = children.private_folder(chosen)
            self.path = str(self._folder / "snapshot")
            self._files = {self.path: _new_file(self.path)}
        except OSError as error:
            raise no_room(chosen or "the temporary folder", error) from None
        in_memory = None if chosen or on_disk else files.memory_file()
        if in_memory:
            self._files[in_memory[1]] = in_memory[0]
        self.places = Places(in_memory[1] if in_memory else None, self.path)

    def use(self, path: str) -> None:
        """Say which of the places holds the snapshot."""
        self.path = path

    def path_for_loading(self) -> str:
        """Return a path to the snapshot, even if a cleaner of the temporary folder has deleted its file."""
        if os.path.exists(self.path):
            return self.path
        held = self._files[self.path]
        if (alias := files.PROC / str(os.getpid()) / "fd" / str(held.fileno())).exists():
            return str(alias)
        children.remove_folder(self._folder)
        try:
            self._folder = children.private_folder(self._chosen)
            path = str(self._folder / "snapshot")
            copy = self._files[path] = _new_file(path)
            for piece in blocks.pieces_at(held, 0, blocks.size_of(held)):
                blocks.write_bytes(copy, piece)
        except OSError as error:
            raise no_room(self._chosen or "the temporary folder", error) from None
        self._files.pop(self.path).close()
        self.path = path
        return path

    def remove_at_exit(self, paths: Collection[str]) -> None:
        """Remove these temporary files of the snapshot's objects, if this process ends before `close`."""
        self._temporary_files = paths
        atexit.register(self._remove_temporary_files)

    def _remove_temporary_files(self) -> None:
        for path in self._temporary_files:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)

    def read(self, offset: int, nbytes: int) -> memoryview:
        memory = memoryview(bytearray(nbytes))
        return memory[: files.read_at(self._files[self.path], offset, memory)]

    def append(self, data: memoryview) -> None:
        try:
            blocks.write_bytes(self._files[self.path], data)
        except OSError as error:
            raise no_room(self.path, error) from None

    def close(self) -> None:
        atexit.unregister(self._remove_temporary_files)
        if self._files:
            for file in self._files.values():
                file.close()
            self._files = {}
            children.remove_folder(self._folder)


def _new_file(path: str) -> io.FileIO:
    return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+")


def no_room(where: str, error: OSError) -> DeviceError:
    return DeviceError(
        f"the snapshot cannot be written to {where}: {error.strerror}. "
        "To use another disk, run: %env DEVWIDGET_SPOOL=FOLDER"
    )
