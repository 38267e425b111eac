"""Reducers for open files. Each layer moves by itself, so that objects which share one go on sharing it."""

import contextlib
import ctypes
import functools
import io
import mmap
import os
import pickle
import re
import sys
from collections.abc import Iterator
from typing import Any

from ...carry.api import LOADING, Alive, Gone, Packing, Reducer, blank, rebuilder
from ...carry.ownership import flushing
from ...carry.ownership.staying_behind import require
from ...carry.reducer_helpers import built, by_attributes, find, on_release, on_take_over, refuse_in_call
from ...compat import text_files
from ...core.modules import is_users
from ...core.platform import descriptors, files

Source = tuple[str | None, files.Identity, Any]
"""A file's path and identity, and its content if it has no name."""
_BUFFERS = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_TEXT_NUMBERS = ("chunk_size", "telling", "encoding_start_of_stream", "decoded_chars_used", "b2cratio")
_TEXT_OBJECTS = ("decoded_chars", "snapshot")
_TEXT_CODECS = ("encoder", "decoder")


def _source(descriptor: int) -> Source:
    path = descriptors.path_of(descriptor)
    content = None if path else pickle.PickleBuffer(descriptors.content_of(descriptor))
    return path, files.identity(descriptor), content


def _open(source: Source, flags: int) -> int:
    path, identity, content = source
    if path:
        return descriptors.open_existing(find((path, identity)), flags)

    def copy() -> io.BufferedRandom:
        file = io.BufferedRandom(io.FileIO(files.nameless_file(), "r+"))
        file.write(content)
        file.flush()
        return file

    return descriptors.reopen(LOADING.get().once(("file", identity[:3]), copy).fileno(), flags)


def _reduce_raw(file: io.FileIO, packing: Packing) -> Any:
    state = dict(vars(file))
    if file.closed:
        return built(_closed_raw, (type(file), file.mode), state)
    descriptor = file.fileno()
    if noun := descriptors.kind_of_stream(descriptor):
        raise Alive(noun)
    if file.writable():
        refuse_in_call(packing, "file")
    if state.get("name") == descriptor:
        del state["name"]
    flags, locks = descriptors.flags_of(file), descriptors.locks_on(descriptor)
    if locks is None:
        raise Alive("locked file")
    on_release(packing, functools.partial(_detach, file))
    if locks:
        packing.ties[packing.variable] = "holds a lock on a file"
    name = descriptors.passing_name_of(descriptor)
    arguments = type(file), file.mode, _source(descriptor), flags, file.tell(), locks
    return built(_raw, (*arguments, name) if name else arguments, state)


def _detach(file: io.FileIO) -> None:
    """Point a file's descriptor elsewhere, so that late writes, as by an exit handler, vanish quietly."""
    with io.FileIO(files.nameless_file()) as nowhere:
        os.dup2(nowhere.fileno(), file.fileno(), inheritable=False)


def _check_changes(source: Source, flags: int, position: int) -> bool:
    """Raise if writing on would overwrite changes since the save. Return whether writing follows the end."""
    (path, saved, _), loading = source, LOADING.get()
    if not (path and loading.purpose.lasts) or path == os.devnull:
        return False
    writes, size = flags & files.ACCESS != os.O_RDONLY, saved[3]
    follows_end = writes and position == size
    if files.identity(find((path, saved)))[3:] != saved[3:]:
        if writes and not (follows_end or flags & os.O_APPEND):
            raise Gone(f"the file {path} has changed since, and writing on would overwrite that")
        opening = "Changed since, so writing goes on at the end" if writes else "Changed since"
        loading.remarks.setdefault(opening, []).append(path)
    return follows_end


@rebuilder("io.raw")
def _raw(
    kind: type,
    mode: str,
    source: Source,
    flags: int,
    position: int,
    locks: list[files.FileLock],
    passing_name: str | None = None,
) -> Any:
    follows_end = _check_changes(source, flags, position)
    file, real = blank(kind), io.FileIO(_open(source, flags))
    # Until it is this process's own, nothing that is written or closed here reaches the file.
    if not source[0] or flags & files.ACCESS == os.O_RDONLY:
        descriptor = os.dup(real.fileno())
    elif flags & files.ACCESS == os.O_RDWR:
        descriptor = _open(source, os.O_RDONLY)
    else:
        descriptor = files.nameless_file()
    io.FileIO.__init__(file, descriptor, mode)
    os.lseek(descriptor, position, os.SEEK_SET)

    def take_over() -> None:
        with real:
            if file.closed:
                return
            real.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
            if follows_end and os.fstat(real.fileno()).st_size != position:
                real.seek(0, os.SEEK_END)
            os.dup2(real.fileno(), descriptor, inheritable=False)
        for lock in locks:
            descriptors.take_lock(descriptor, lock)
        if passing_name:
            descriptors.give_name(descriptor, passing_name)

    on_take_over(f"the file {source[0] or passing_name}", take_over)
    return file


@rebuilder("io.closed_raw")
def _closed_raw(kind: type, mode: str) -> Any:
    file = blank(kind)
    io.FileIO.__init__(file, os.open(os.devnull, os.O_RDWR), mode)
    io.FileIO.close(file)
    return file


@contextlib.contextmanager
def _as_if_open(file: Any) -> Iterator[None]:
    """Make a closed file seem open inside this block, since no layer can be built on a closed file."""
    answers = dict.fromkeys(("readable", "writable", "seekable", "tell"), lambda: True) if file.closed else {}
    vars(file).update(answers)
    yield
    for name in answers:
        del vars(file)[name]


def _reduce_buffer(file: Any, packing: Packing) -> Any:
    base = next(base for base in _BUFFERS if isinstance(file, base))
    if file.raw is None:
        return built(_detached, (type(file), base), dict(vars(file)))
    if not file.closed:
        require(file.raw, packing)
        if file.writable():
            flushing.flush(file)
        elif not file.seekable():
            raise Alive("stream")
    size = base.__sizeof__(file) - type(file).__basicsize__
    position = file.tell() if not file.closed and file.readable() else None
    return built(_buffer, (type(file), base, file.raw, size, position), dict(vars(file)))


@rebuilder("io.buffer")
def _buffer(kind: type, base: Any, raw: Any, size: int, position: int | None) -> Any:
    file = blank(kind)
    if position is not None:
        raw.seek(position)
    with _as_if_open(raw):
        base.__init__(file, raw, size if size > 0 else io.DEFAULT_BUFFER_SIZE)
    return file


@rebuilder("io.detached")
def _detached(kind: type, base: Any) -> Any:
    file = blank(kind)
    base.__init__(file, io.BytesIO())
    base.detach(file)
    return file


def _reduce_text(file: Any, packing: Packing) -> Any:
    for name in ("stdin", "__stdin__", "__stdout__", "__stderr__"):
        if file is getattr(sys, name):
            return getattr, (sys, name)
    if file.buffer is None:
        return built(_detached, (type(file), io.TextIOWrapper), dict(vars(file)))
    if not text_files.TEXT_FIELDS.works():
        raise Alive("file")
    fields, place = text_files.fields_of(file), {}
    if not file.closed:
        require(file.buffer, packing)
        if file.writable():
            flushing.flush(file)
        place = {name: getattr(fields, name) for name in _TEXT_NUMBERS}
        place |= {name: fields.get(name) for name in _TEXT_OBJECTS}
        place |= {name: codec.getstate() for name in _TEXT_CODECS if (codec := fields.get(name))}
    options = file.encoding, file.errors, fields.get("readnl"), file.line_buffering, file.write_through
    return built(_text, (type(file), file.buffer, options, place), dict(vars(file)))


@rebuilder("io.text")
def _text(kind: type, buffer: Any, options: tuple[Any, ...], place: dict[str, Any]) -> Any:
    text_files.TEXT_FIELDS.require()
    file = blank(kind)
    with _as_if_open(buffer):
        io.TextIOWrapper.__init__(file, buffer, *options)
    fields = text_files.fields_of(file)
    for name, value in place.items():
        if name in _TEXT_CODECS:
            fields.get(name).setstate(value)
        elif name in _TEXT_OBJECTS:
            fields.put(name, value)
        else:
            setattr(fields, name, value)
    return file


def _reduce_in_memory(file: Any, packing: Packing) -> Any:
    """Reduce a `BytesIO` or `StringIO`.

    Having a reducer also gets it pickled again after the trials, in which its wrappers are flushed.
    """
    return built(_closed_in_memory, (type(file),), dict(vars(file))) if file.closed else NotImplemented


@rebuilder("io.closed_in_memory")
def _closed_in_memory(kind: type) -> Any:
    file, base = blank(kind), io.BytesIO if issubclass(kind, io.BytesIO) else io.StringIO
    base.__init__(file)
    base.close(file)
    return file


def _reduce_other_stream(file: Any, packing: Packing) -> Any:
    """Reduce the user's own kind of stream as an ordinary object, whose `close` must not run here."""
    for name in ("stdout", "stderr"):
        if file is getattr(sys, name):
            return getattr, (sys, name)
    modules = {base.__module__ for base in type(file).__mro__} - {"io", "_io", "builtins", "abc"}
    if not modules or not all(map(is_users, modules)):
        raise Alive("file")
    on_release(packing, lambda: vars(file).update({"__IOBase_closed": True}))
    return by_attributes(file)


def _reduce_temporary(wrapper: Any, packing: Packing) -> Any:
    require(wrapper.file, packing)
    # The others are the file's attributes and methods, which it has looked up.
    state = {
        name: attribute for name, attribute in vars(wrapper).items() if not hasattr(attribute, "_closer")
    }
    return built(blank, (type(wrapper),), state)


def _reduce_remover(closer: Any, packing: Packing) -> Any:
    on_release(packing, lambda: vars(closer).update(delete=False))
    return built(blank, (type(closer),), dict(vars(closer)), _finish_remover)


@rebuilder("io.finish_remover")
def _finish_remover(closer: Any, state: dict[str, Any]) -> None:
    vars(closer).update(state, delete=False)
    LOADING.get().duties.append(lambda: vars(closer).update(delete=state["delete"]))


def _note_temporary_folder(folder: Any, packing: Packing) -> Any:
    if packing.purpose.lasts and os.path.isdir(folder.name):
        packing.after_load(_miss_folder, folder.name)
    return NotImplemented


@rebuilder("io.miss_folder")
def _miss_folder(path: str) -> None:
    if not os.path.isdir(path):
        LOADING.get().remarks.setdefault("Deleted since", []).append(f"the temporary folder {path}")


def _address_of(memory: mmap.mmap) -> int:
    """Return the address of a memory map, which ctypes itself tells only for a writable one."""
    address, size = ctypes.c_void_p(), ctypes.c_ssize_t()
    ctypes.pythonapi.PyObject_AsReadBuffer(
        ctypes.py_object(memory), ctypes.byref(address), ctypes.byref(size)
    )
    return address.value or 0


def _reduce_map(memory: mmap.mmap, packing: Packing) -> Any:
    if memory.closed:
        return _closed_map, (type(memory),)
    shown = dict(re.findall(r"(\w+)=(\w+)", mmap.mmap.__repr__(memory)))
    try:
        file, is_shared = descriptors.mapping_at(_address_of(memory))
    except OSError:
        raise Alive("memory map") from None
    access = getattr(mmap, shown["access"])
    with file or contextlib.nullcontext():
        if file and (is_shared or access == mmap.ACCESS_READ):
            source, offset, content = _source(file.fileno()), int(shown["offset"]), None
        else:
            source, offset, content = None, 0, memory[:]
    return _map, (type(memory), source, len(memory), access, offset, content, memory.tell())


@rebuilder("io.map")
def _map(
    kind: Any, source: Source | None, size: int, access: int, offset: int, content: Any, position: int
) -> Any:
    if source:
        with io.FileIO(_open(source, os.O_RDONLY if access == mmap.ACCESS_READ else os.O_RDWR)) as file:
            memory = mmap.mmap.__new__(kind, file.fileno(), size, access=access, offset=offset)
    else:
        memory = mmap.mmap.__new__(kind, -1, size, access=access)
        if access != mmap.ACCESS_READ:
            memory[:] = content
    memory.seek(position)
    return memory


@rebuilder("io.closed_map")
def _closed_map(kind: Any) -> Any:
    with mmap.mmap.__new__(kind, -1, 1) as memory:
        return memory


def _reduce_spooled(file: Any, packing: Packing) -> Any:
    require(file._file, packing)
    return by_attributes(file)


REDUCERS: dict[str, Reducer] = {
    "_io.FileIO": _reduce_raw,
    **{f"_io.{base.__name__}": _reduce_buffer for base in _BUFFERS},
    "_io.TextIOWrapper": _reduce_text,
    "_io.BytesIO": _reduce_in_memory,
    "_io.StringIO": _reduce_in_memory,
    "_io._IOBase": _reduce_other_stream,
    "tempfile._TemporaryFileWrapper": _reduce_temporary,
    "tempfile._TemporaryFileCloser": _reduce_remover,
    "tempfile.SpooledTemporaryFile": _reduce_spooled,
    "tempfile.TemporaryDirectory": _note_temporary_folder,
    "mmap.mmap": _reduce_map,
}
