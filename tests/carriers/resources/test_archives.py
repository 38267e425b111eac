"""Compressed files and archives go on where they were."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import numpy as np

COMPRESSORS = (gzip, bz2, lzma)
TEXT = "".join(f"{number}\n" for number in range(9000))


def add_member(tar, name):
    info = tarfile.TarInfo(name)
    info.size = 4
    tar.addfile(info, io.BytesIO(b"data"))


def test_a_compressed_reader_keeps_its_place(switch):
    for compressor in COMPRESSORS:
        Path(f"in-{compressor.__name__}").write_bytes(compressor.compress(TEXT.encode()))
    readers = [compressor.open(f"in-{compressor.__name__}", "rt") for compressor in COMPRESSORS]
    list(map(next, readers))
    switch()
    assert list(map(next, readers)) == ["1\n"] * 3
    switch()
    assert {reader.read() for reader in readers} == {TEXT[4:]}


def test_a_compressed_writer_makes_one_whole_file(switch):
    writers = [module.open(f"out-{module.__name__}", "wt") for module in COMPRESSORS]
    [file.write("start") for file in writers]
    switch()
    [file.write("1") for file in writers]
    switch()
    for module, file in zip(COMPRESSORS, writers, strict=True):
        file.write("2")
        file.close()
        assert module.decompress(Path(f"out-{module.__name__}").read_bytes()) == b"start12"


def test_a_compressed_writer_to_memory_goes_on(switch):
    memory = io.BytesIO()
    to_memory = gzip.open(memory, "wt")
    to_memory.write("start")
    switch()
    to_memory.write("1")
    to_memory.close()
    assert gzip.decompress(memory.getvalue()) == b"start1"


def test_closed_compressed_files_stay_closed(switch):
    closed = [module.open(f"closed-{module.__name__}", "wt") for module in COMPRESSORS]
    [file.close() for file in closed]
    switch()
    assert all(file.closed for file in closed)


def test_the_members_of_a_zip_file_keep_their_places(switch):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("packed", TEXT, zipfile.ZIP_DEFLATED)
        with archive.open("stored", "w") as written_member:
            written_member.write(TEXT.encode())
    opened = zipfile.ZipFile("in.zip")
    with opened.open("packed") as read_member:
        read_member.read(1)
    members = [io.TextIOWrapper(opened.open(name)) for name in ("packed", "stored")]
    list(map(next, members))
    switch()
    assert [member.read() for member in members] == [TEXT[2:]] * 2
    assert opened.read("packed").decode() == TEXT
    assert (written_member.closed, read_member.closed) == (True, True)


def test_a_member_of_a_tar_file_keeps_its_place(switch):
    Path("text").write_text(TEXT)
    with tarfile.open("in.tgz", "w|gz") as streamed:
        streamed.add("text")
    extracted = io.TextIOWrapper(tarfile.open("in.tgz").extractfile("text"))
    next(extracted)
    switch()
    assert extracted.read() == TEXT[2:]


def test_a_zip_file_that_is_being_written_gets_all_its_members(switch):
    zipped = zipfile.ZipFile("out.zip", "w")
    zipped.writestr("0", "data")
    switch()
    zipped.writestr("1", "data")
    switch()
    zipped.close()
    with zipfile.ZipFile("out.zip") as result:
        assert (result.namelist(), result.testzip()) == (["0", "1"], None)


def test_a_tar_file_that_is_being_written_gets_all_its_members(switch):
    tars = [tarfile.open(f"out.t{kind}", f"w:{kind}") for kind in ("", "gz", "xz")]
    switch()
    [add_member(tar, "1") for tar in tars]
    switch()
    for tar in tars:
        add_member(tar, "2")
        tar.close()
        with tarfile.open(tar.name) as result:
            assert result.getnames() == ["1", "2"]


def test_an_npz_file_can_still_be_read(switch):
    np.savez("arrays.npz", a=np.arange(3))
    arrays = np.load("arrays.npz")
    with np.load("arrays.npz") as closed_arrays:
        pass
    switch()
    assert arrays["a"].sum() == arrays.f.a.sum() == 3
    assert closed_arrays.zip is None
