"""Values that stand for something in this process. Unless a carrier hands one over, it stays behind."""

import collections.abc
import contextlib
import gc
import io
import re
import sys
from typing import Any

import psutil

from ... import frameworks
from ...core.modules import is_library, library_names
from ...core.platform import descriptors, machine
from ...core.walk import for_each_class, is_plumbing, reachable
from . import flushing

CAN_GIVE_WAY = True  # see worker/giving_way.py

# By package and class name, so that telling a handle imports nothing.
_KINDS = {
    "file": "_io._IOBase tempfile._TemporaryFileWrapper tempfile.SpooledTemporaryFile mmap.mmap "
    "zipfile.ZipFile tarfile.TarFile numpy.NpzFile h5py.HLObject _csv.writer _csv.reader csv.DictWriter "
    "shelve.Shelf codecs.StreamReaderWriter posix.DirEntry nt.DirEntry pandas.ExcelWriter pandas.HDFStore "
    "builtins.safe_open matplotlib.PdfPages pyarrow.ParquetFile pyarrow.ParquetWriter pyarrow.NativeFile",
    "view of pixels": "builtins.PixelAccess",
    "profiler": "_lsprof.Profiler",
    "context token": "_contextvars.Token",
    "socket": "_socket.socket zmq.Socket zmq.Context socketserver.BaseServer",
    "TLS context": "_ssl._SSLContext",
    "connection": "multiprocessing._ConnectionBase",
    "thread": "threading.Thread concurrent.Executor",
    "process": "subprocess.Popen multiprocessing.BaseProcess multiprocessing.Pool devwidget.Worker",
    "task": "concurrent.Future _asyncio.Future asyncio.AbstractEventLoop builtins.coroutine",
    "timer": "asyncio.Handle tornado.PeriodicCallback",
    "generator": "builtins.generator builtins.async_generator",
    "progress bar": "tqdm.tqdm rich.Progress",
    "widget": "ipywidgets.Widget comm.BaseComm ipykernel.Comm",
    "log handler": "logging.Handler",
    "traceback": "builtins.traceback builtins.frame",
}
_BY_CLASS = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_BY_CLASS |= {
    name: kind for adapter in frameworks.ADAPTERS.values() for name, kind in adapter.handles.items()
}
_KERNELS_OWN = re.compile(r"/history\.sqlite[\w-]*$|/devwidget-\w{8}/(log|native-\w+)$")


@for_each_class
def kind_of_type(cls: type) -> str | None:
    if issubclass(cls, io.StringIO | io.BytesIO):
        return None  # data, not a handle
    for name in library_names(cls):
        if kind := _BY_CLASS.get(name):
            return kind
    if not is_library(str(cls.__module__)):
        return None  # the user's own iterator is an ordinary object
    return "iterator" if issubclass(cls, collections.abc.Iterator) else None


def may_be_connection(cls: type) -> bool:
    """Whether a library's class can tell a file descriptor."""
    return any("fileno" in vars(base) and is_library(str(base.__module__)) for base in cls.__mro__)


def is_open_connection(value: Any) -> bool:
    """Whether a library's object stands for a socket or a pipe, whose number means nothing elsewhere."""
    with contextlib.suppress(Exception):  # it is closed, or only looks like a file
        descriptor = value.fileno() if may_be_connection(type(value)) else None
        if type(descriptor) is int and descriptor > 2 and descriptor not in _output_descriptors():
            return descriptors.kind_of_stream(descriptor) is not None
    return False


def kind_of(value: object) -> str | None:
    if value is sys.stdout or value is sys.stderr:
        return None
    return kind_of_type(type(value))


def files_in(value: object) -> list[Any]:
    return _files_among(list(reachable(value, skip=is_plumbing)))


def _files_among(objects: list[object]) -> list[Any]:
    """Return the files among some objects, but for those that the kernel writes its output to."""
    kinds = set(filter(_is_users_file, set(map(type, objects))))
    streams = [sys.__stdin__, sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr]
    kernels_ids = set(map(id, reachable(streams, skip=is_plumbing)))
    return [value for value in objects if type(value) in kinds and id(value) not in kernels_ids]


def _is_users_file(kind: type) -> bool:
    return kind_of_type(kind) == "file" and not str(kind.__module__).startswith(
        ("ipykernel", "IPython", "socket")
    )


def close_files(files: list[Any]) -> None:
    """Close files. A file that writes through others, as a gzip file does, is closed before them."""
    file_ids = set(map(id, files))
    for file in sorted(
        files, key=lambda file: -len(file_ids.intersection(map(id, reachable(file, skip=is_plumbing))))
    ):
        with contextlib.suppress(Exception):  # detached, or never opened
            file.close()


def flush_open_files() -> list[tuple[object, flushing.Unwritten]]:
    """Flush files wherever they are held, so that the next process finds on disk all that was written.

    Returns those that cannot be written, each with its error.
    """
    failures: list[tuple[object, flushing.Unwritten]] = []
    for file in files_being_written():
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            try:
                if file.writable():
                    flushing.flush(file)
            except flushing.Unwritten as error:
                failures.append((file, error))
            except Exception:  # closed, detached, or a broken pipe
                pass
    return failures


def files_being_written() -> list[Any]:
    # The search takes a fifth of a second once a framework is imported.
    return _files_among(gc.get_objects()) if _has_files_open_for_writing() else []


def _has_files_open_for_writing() -> bool:
    """Whether any file is open for writing, besides the kernel's own history and logs."""
    if machine.IS_WINDOWS:  # listing them is slower there than the search, and tells no modes
        return True
    try:
        files = psutil.Process().open_files()
    except psutil.Error:
        return True
    outputs = _output_descriptors()  # a server's log is often a file
    written = (file for file in files if getattr(file, "mode", "w") != "r" and file.fd not in outputs)
    return not all(_KERNELS_OWN.search(file.path) for file in written)


def _output_descriptors() -> set[int]:
    """Return the copies of the output descriptors that ipykernel gives as its streams' own."""
    kernels = (
        stream for stream in (sys.stdout, sys.stderr) if type(stream).__module__ == "ipykernel.iostream"
    )
    numbers = set()
    for stream in kernels:
        with contextlib.suppress(OSError):
            numbers.add(stream.fileno())
    return numbers
