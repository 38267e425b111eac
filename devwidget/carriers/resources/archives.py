"""Reducers for compressed files and archives.

A reader decompresses up to its old position again, and a writer goes on where it was.
"""

import io
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from ...carry.api import Alive, Packing, Reducer, blank, rebuilder
from ...carry.ownership import flushing
from ...carry.ownership.staying_behind import require
from ...carry.reducer_helpers import built, by_attributes, on_release, on_take_over
from ...core.errors import DeviceError
from ...core.platform import descriptors, files

_MOST_HELD_BACK = 64 << 20  # by a compressor
_UNFINISHED = "it is in the middle of writing {}, which only this process can finish; close it first"


def _without(value: object, *names: str) -> dict[str, Any]:
    """Return an object's attributes, with None for the named ones."""
    return {name: None if name in names else attribute for name, attribute in vars(value).items()}


def _refuse_unfinished(packing: Packing) -> None:
    """Refuse an archive being written if the snapshot lasts, since nobody may ever load and finish it."""
    if packing.purpose.lasts:
        raise Alive("archive that is being written")


def _reduce_compressed(file: Any, packing: Packing) -> Any:
    state = _without(file, "_buffer", "compress", "_compressor")
    if file.closed:
        return built(blank, (type(file),), state)
    underlying = file.fileobj if "fileobj" in state else file._fp
    if file.readable():
        require(underlying, packing)
        if not getattr(underlying, "seekable", bool)():
            raise Alive("stream")
        reader = file._buffer.raw
        recipe: Any = (), {}
        if "fileobj" not in state:
            recipe = (reader._decomp_factory, reader._trailing_error), reader._decomp_args
        return built(
            blank, (type(file),), (state, underlying, type(reader), recipe, file.tell()), _finish_reader
        )
    _refuse_unfinished(packing)
    return _reduce_gzip_writer(file, packing) if "fileobj" in state else _reduce_stream_writer(file, packing)


@rebuilder("io.finish_compressed_reader")
def _finish_reader(file: Any, saved: tuple[Any, ...]) -> None:
    state, underlying, reader, (arguments, keywords), position = saved
    underlying.seek(0)
    vars(file).update(state, _buffer=io.BufferedReader(reader(underlying, *arguments, **keywords)))
    file._buffer.seek(position)


def _reduce_gzip_writer(file: Any, packing: Packing) -> Any:
    """Reduce a gzip writer. After a flush, a new compressor can continue the same stream."""
    flushing.flush(file)
    require(file.fileobj, packing)
    on_release(packing, lambda: vars(file).update(fileobj=None))  # closed, without a trailer
    return built(blank, (type(file),), _without(file, "_buffer", "compress"), _finish_gzip_writer)


@rebuilder("io.finish_gzip_writer")
def _finish_gzip_writer(file: Any, state: dict[str, Any]) -> None:
    import gzip

    vars(file).update(state, compress=zlib.compressobj(zlib.Z_BEST_COMPRESSION, wbits=-zlib.MAX_WBITS))
    if stream := vars(gzip).get("_WriteBufferStream"):  # since Python 3.12
        file._buffer = io.BufferedWriter(stream(file), file._buffer_size)


def _reduce_stream_writer(file: Any, packing: Packing) -> Any:
    """Reduce a bz2, xz or zstd writer. Such a file may hold several streams, so the old one is ended."""
    underlying = file._fp
    is_on_disk = isinstance(underlying, io.BufferedWriter) and os.fstat(underlying.fileno()).st_nlink
    if not is_on_disk or str(underlying.name).endswith(".lzma"):
        raise DeviceError(_UNFINISHED.format("a compressed stream"))
    require(underlying, packing)
    # By the time that it is ended, a full disk could no longer stop the switch.
    free = files.free_bytes(Path(descriptors.path_of(underlying.fileno()) or ".").parent)
    if free is not None and free < min(file.tell(), _MOST_HELD_BACK) + io.DEFAULT_BUFFER_SIZE:
        raise DeviceError(
            f"the disk may be too full for the end of {underlying.name}, so make room and try again"
        )
    on_release(packing, lambda: (file.close(), underlying.flush()), first=True)
    state = _without(file, "_compressor")
    return built(blank, (type(file),), (state, type(file._compressor)), _finish_stream_writer)


@rebuilder("io.finish_stream_writer")
def _finish_stream_writer(file: Any, saved: tuple[dict[str, Any], type]) -> None:
    vars(file).update(saved[0], _compressor=saved[1]())
    on_take_over(f"the file {file._fp.name}", lambda: file._fp.seek(0, os.SEEK_END))


def _reduce_zip(archive: Any, packing: Packing) -> Any:
    if archive._writing:
        raise DeviceError(_UNFINISHED.format("a member of a zip file"))
    if archive.fp and archive.mode != "r" and not isinstance(archive.fp, io.BytesIO):
        _refuse_unfinished(packing)
    require(archive.fp, packing)
    return by_attributes(archive)


def _reduce_zip_writer(member: Any, packing: Packing) -> Any:
    if not member.closed:
        raise DeviceError(_UNFINISHED.format("a member of a zip file"))
    return by_attributes(member, _compressor=None)


def _reduce_zip_reader(member: Any, packing: Packing) -> Any:
    state = _without(member, "_decompressor", "_decrypter")
    if member.closed:
        return built(blank, (type(member),), state | {"_fileobj": None})
    require(member._fileobj._file, packing)
    if member._decrypter or not member.seekable():
        raise Alive("stream")
    return built(blank, (type(member),), (state, member.tell()), _finish_zip_reader)


@rebuilder("io.finish_zip_reader")
def _finish_zip_reader(member: Any, saved: tuple[dict[str, Any], int]) -> None:
    state, position = saved
    vars(member).update(state, _readbuffer=b"", _offset=0, _eof=False)
    member._left, member._compress_left = member._orig_file_size, member._orig_compress_size
    member._running_crc = member._orig_start_crc
    member._fileobj.seek(member._orig_compress_start)
    member._decompressor = sys.modules["zipfile"]._get_decompressor(member._compress_type)
    member.seek(position)


def _reduce_tar(archive: Any, packing: Packing) -> Any:
    if not archive.closed and archive.mode != "r" and not isinstance(archive.fileobj, io.BytesIO):
        _refuse_unfinished(packing)
    require(archive.fileobj, packing)
    return by_attributes(archive)


def _reduce_tar_stream(stream: Any, packing: Packing) -> Any:
    if stream.closed:
        return by_attributes(stream, cmp=None, zlib=None, fileobj=None)
    raise Alive("stream") if stream.mode == "r" else DeviceError(_UNFINISHED.format("a tar stream"))


def _reduce_tar_member(member: Any, packing: Packing) -> Any:
    require(member.fileobj, packing)
    return by_attributes(member)


def _reduce_arrays(arrays: Any, packing: Packing) -> Any:
    require(arrays.zip, packing)
    return built(
        blank, (type(arrays),), (_without(arrays, "f"), arrays.zip and type(arrays.f)), _finish_arrays
    )


@rebuilder("io.finish_arrays")
def _finish_arrays(arrays: Any, saved: tuple[dict[str, Any], Any]) -> None:
    state, by_attribute = saved
    vars(arrays).update(state, f=by_attribute and by_attribute(arrays))


REDUCERS: dict[str, Reducer] = {
    **dict.fromkeys(
        ("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile", "compression.ZstdFile"), _reduce_compressed
    ),
    "zipfile.ZipFile": _reduce_zip,
    "zipfile.ZipExtFile": _reduce_zip_reader,
    "zipfile._ZipWriteFile": _reduce_zip_writer,
    "tarfile.TarFile": _reduce_tar,
    "tarfile._Stream": _reduce_tar_stream,
    "tarfile._FileInFile": _reduce_tar_member,
    "numpy.NpzFile": _reduce_arrays,
}
