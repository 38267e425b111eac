"""Values that stand for something in this process, and so cannot move."""

import collections.abc
import contextlib
import functools
import gc
import io
import re
import sys

import psutil

from ..core.modules import is_library, library_names

# By package and class name, so that telling a handle imports nothing.
_KINDS = {
    "file": "_io._IOBase tempfile._TemporaryFileWrapper tempfile.SpooledTemporaryFile mmap.mmap "
    "zipfile.ZipFile tarfile.TarFile numpy.NpzFile h5py.HLObject _csv.writer _csv.reader csv.DictWriter "
    "shelve.Shelf codecs.StreamReaderWriter posix.DirEntry pandas.ExcelWriter pandas.HDFStore "
    "torch.SummaryWriter builtins.safe_open matplotlib.PdfPages",
    "socket": "_socket.socket zmq.Socket zmq.Context socketserver.BaseServer",
    "lock": "_thread.lock _thread.RLock threading.Condition threading.Event threading.Semaphore "
    "threading.Barrier multiprocessing.SemLock multiprocessing.Event asyncio._LoopBoundMixin",
    "queue": "queue.Queue _queue.SimpleQueue multiprocessing.Queue",
    "thread": "threading.Thread _thread._local concurrent.Executor",
    "process": "subprocess.Popen multiprocessing.BaseProcess multiprocessing.Pool devwidget.Worker",
    "task": "concurrent.Future _asyncio.Future asyncio.AbstractEventLoop builtins.coroutine",
    "generator": "builtins.generator builtins.async_generator",
    "progress bar": "tqdm.tqdm rich.Progress",
    "widget": "ipywidgets.Widget comm.BaseComm",
    "log handler": "logging.Handler",
    "regular expression match": "re.Match",
    "traceback": "builtins.traceback builtins.frame",
}
_BY_CLASS = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_KERNELS_OWN = re.compile(r"/history\.sqlite[\w-]*$|/devwidget-\w{8}/(log|native-\w+)$")
_CONNECTION_ENDINGS = ("Connection", "Cursor", "connection", "cursor")


@functools.lru_cache(maxsize=4096)
def kind_of_type(cls: type) -> str | None:
    if issubclass(cls, io.StringIO | io.BytesIO):
        return None  # data, not a handle
    for name in library_names(cls):
        if kind := _BY_CLASS.get(name):
            return kind
    if not is_library(str(cls.__module__)):
        return None  # the user's own iterator is an ordinary object
    if cls.__name__.endswith(_CONNECTION_ENDINGS) and not str(cls.__module__).startswith(
        ("torch", "matplotlib")
    ):
        return "connection"
    return "iterator" if issubclass(cls, collections.abc.Iterator) else None


def kind_of(value: object) -> str | None:
    if value is sys.stdout or value is sys.stderr:
        return None
    kind: type = type(value)
    if kind.__name__ == "ArrayImpl" and value.is_deleted():  # type: ignore[attr-defined]
        return "donated array"
    return kind_of_type(kind)


def flush_open_files() -> None:
    """Wherever they are held, so that the next process finds on disk all that was written."""
    if not _has_files_open_for_writing():
        return  # the search takes a fifth of a second once torch is imported
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(Exception):  # closed, detached or read-only
                value.flush()


def _has_files_open_for_writing() -> bool:
    """Besides the kernel's own history and logs."""
    try:
        files = psutil.Process().open_files()
    except psutil.Error:
        return True
    return any(getattr(file, "mode", "w") != "r" and not _KERNELS_OWN.search(file.path) for file in files)
