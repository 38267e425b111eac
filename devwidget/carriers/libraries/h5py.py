"""The carrier of HDF5 files and their objects. A writable file is locked until the old process lets go."""

import contextlib
import io
import os
from dataclasses import dataclass, field
from typing import Any

import h5py

from ...carry.api import LOADING, Alive, Packing, blank, rebuilder
from ...carry.reducer_helpers import TableCarrier, find, locate, on_release, on_take_over, refuse_in_call
from ...core.errors import DeviceError
from ...core.platform import descriptors


@dataclass
class _Opening:
    """One opening of a file, and the objects that belong to it, each with its name in the file."""

    file: Any
    members: list[tuple[Any, bytes | None]] = field(default_factory=list)

    def bind(self, member: Any, name: bytes | None) -> None:
        if not self.file:
            reopened = _closed(type(member))
        elif isinstance(member, h5py.AttributeManager):
            reopened = self.file[name].attrs
        else:
            reopened = self.file if name is None else self.file[name]
        vars(member).update(vars(reopened))


def _reduce(value: Any, packing: Packing) -> Any:
    if not value._id.valid:
        return _closed, (type(value),)
    file = h5py.File(h5py.h5i.get_file_id(value._id))
    name = None if isinstance(value, h5py.File) else h5py.h5i.get_name(value._id) or b""
    if name == b"":
        raise DeviceError("it holds an HDF5 object that has no name in its file")
    if file.mode != "r":
        refuse_in_call(packing, "file")
        file.flush()
    access = file.id.get_access_plist()
    options = {"libver": file.libver, "rdcc_nbytes": access.get_cache()[2]}
    if file.driver == "sec2" and (path := descriptors.path_of(file.id.get_vfd_handle())):
        source: Any = locate(path)
    elif file.driver == "core" and not access.get_fapl_core()[1]:
        source = file.id.get_file_image()
    elif file.mode == "r":
        raise Alive("file")
    else:
        raise DeviceError(f"it is writing to {file.filename}, which cannot be opened again; close it first")
    on_release(packing, file.close)
    return _member, (
        type(value),
        name,
        (file.id.id, file.filename, source, file.mode, file.swmr_mode, options),
    )


@rebuilder("h5py.member")
def _member(kind: type, name: bytes | None, file: tuple[Any, ...]) -> Any:
    member, opening = blank(kind), LOADING.get().once(("h5py", file[0]), lambda: _open(*file[1:]))
    opening.members.append((member, name))
    opening.bind(member, name)
    return member


def _open(name: str, source: Any, mode: str, is_swmr: bool, options: dict[str, Any]) -> _Opening:
    if isinstance(source, bytes):
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fapl_core(backing_store=False)
        access.set_file_image(source)
        flags = h5py.h5f.ACC_RDONLY if mode == "r" else h5py.h5f.ACC_RDWR
        return _Opening(h5py.File(h5py.h5f.open(os.fsencode(name), flags, access)))
    path = find(source)
    path = name if os.path.exists(name) and os.path.samefile(name, path) else path
    if mode == "r":
        return _Opening(h5py.File(path, mode, swmr=is_swmr, **options))
    # Meanwhile it can be read. As a stream it takes no lock, and HDF5 does not count it as open.
    opening, stream = _Opening(None), io.FileIO(path)
    with contextlib.suppress(OSError):  # the latest format says within the file that it is being written
        opening.file = h5py.File(stream, "r")

    def take_over() -> None:
        with stream, opening.file or contextlib.nullcontext():
            opening.file = None
        opening.file = h5py.File(path, "r+", **options)
        for member in opening.members:
            opening.bind(*member)
        if is_swmr:
            opening.file.swmr_mode = True

    on_take_over(f"the file {path}", take_over)
    return opening


@rebuilder("h5py.closed")
def _closed(kind: type) -> Any:
    with h5py.File(io.BytesIO(), "w") as file:
        file["type"] = file.create_dataset("data", (0,), "i1").dtype
        samples = file, file["/"], file["data"], file["type"], file.attrs
    closed = blank(kind)
    vars(closed).update(vars(next(sample for sample in samples if issubclass(kind, type(sample)))))
    return closed


CARRIER = TableCarrier(dict.fromkeys(("h5py.HLObject", "h5py.AttributeManager"), _reduce))
