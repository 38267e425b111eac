"""The private, nameless file that holds a snapshot during a switch."""

import errno
import io
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..core import children
from ..core.errors import DeviceError
from ..core.text import size
from ..hardware.memory import host_memory

PROC = Path("/proc")
_MARGIN = 64 << 20


class Spool:
    """In memory if there is room, else on disk. /dev/shm, which containers keep small, is not used."""

    def __init__(
        self, nbytes: int, env: Mapping[str, str], *, loaded_here: bool = True, on_disk: bool = False
    ) -> None:
        """With `loaded_here`, this machine's memory must also hold the loaded copy."""
        self.nbytes = nbytes
        self._folder: Path | None = None
        available = host_memory()[0]
        if loaded_here and nbytes > available:
            raise DeviceError(
                f"a second copy of the variables needs {size(nbytes)} of memory, "
                f"and {size(available)} is free. "
                "Delete large variables or leave them behind with --drop; %device where lists them"
            )
        chosen = env.get("DEVWIDGET_SPOOL")
        own_descriptors = PROC / str(os.getpid()) / "fd"
        fits = loaded_here and not on_disk and 2 * nbytes + _MARGIN < available
        if fits and not chosen and hasattr(os, "memfd_create") and own_descriptors.is_dir():
            self.file = io.FileIO(os.memfd_create("devwidget-snapshot"), "r+")
            os.fchmod(self.file.fileno(), 0o600)
            self.path = str(own_descriptors / str(self.file.fileno()))
            return
        parent = chosen or tempfile.gettempdir()
        try:
            if shutil.disk_usage(parent).free < nbytes:
                raise OSError(errno.ENOSPC, f"only {size(shutil.disk_usage(parent).free)} is free")
            self._folder = children.private_folder(parent)
            self.path = str(self._folder / "snapshot")
            self.file = io.FileIO(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+")
        except OSError as error:
            raise no_room(nbytes, parent, error) from None

    def read(self, offset: int, nbytes: int) -> bytes:
        return os.pread(self.file.fileno(), nbytes, offset)

    def append(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        try:
            while view:
                view = view[self.file.write(view) :]
        except OSError as error:
            raise no_room(self.nbytes, self.path, error) from None

    def close(self) -> None:
        self.file.close()
        if self._folder:
            children.remove_folder(self._folder)
            self._folder = None


def no_room(nbytes: int, where: str, error: OSError) -> DeviceError:
    return DeviceError(
        f"the snapshot ({size(nbytes)}) cannot be written to {where}: {error.strerror}. "
        "To use another disk, run: %env DEVWIDGET_SPOOL=FOLDER"
    )
