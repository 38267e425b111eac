"""Open files, and what reads and writes through them, go on where they were."""

import codecs
import csv
import dbm.dumb
import io
import mmap
import os
import shelve
import sys
import tempfile
import weakref
from pathlib import Path

import pytest

on_unix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file")
LINES = [f"línea {number}\n" for number in range(5000)]


def written(name, encoding="utf-8"):
    Path(name).write_text("".join(LINES), encoding, newline="\r\n")
    return name


def test_a_loop_over_lines_goes_on_in_any_encoding(switch):
    iterated = [open(written(encoding, encoding), encoding=encoding) for encoding in ("utf-8", "utf-16")]
    for _ in range(2000):
        list(map(next, iterated))
    switch()
    assert list(map(next, iterated)) == [LINES[2000]] * 2
    switch()
    assert list(map(next, iterated)) == [LINES[2001]] * 2


def test_a_position_that_was_told_before_is_still_valid(switch):
    told = open(written("told"), encoding="utf-8", newline="")
    told.readline()
    mark = told.tell()
    switch()
    assert (told.tell(), told.readline()) == (mark, "línea 1\r\n")
    told.seek(mark)
    switch()
    assert (told.tell(), told.readline()) == (mark, "línea 1\r\n")


def test_a_closed_file_still_describes_itself(switch):
    with open("leftover", "w", encoding="utf-16") as leftover:
        pass
    switch()
    assert leftover.closed
    assert (leftover.name, leftover.mode, leftover.encoding) == ("leftover", "w", "utf-16")


def test_writers_of_every_mode_neither_truncate_nor_repeat_their_byte_order_mark(switch):
    writers = [open(f"out-{mode}", mode, encoding="utf-16", newline="\r\n") for mode in ("w", "a", "x", "w+")]
    [file.write("start\n") for file in writers]
    switch()
    [file.write("1") for file in writers]
    switch()
    for file in writers:
        file.write("2")
        file.close()
        assert Path(file.name).read_bytes() == "start\r\n12".encode("utf-16")


def test_a_writer_keeps_its_buffering_and_its_handling_of_errors(switch):
    by_line = open("by-line", "w", 1, "ascii", "replace")
    switch()
    by_line.write("é\n")
    assert Path("by-line").read_text() == "?\n"


@on_unix
def test_a_file_stays_locked(real_switch):
    import fcntl

    locked = open("locked", "w")
    fcntl.flock(locked, fcntl.LOCK_EX)
    real_switch()
    with open("locked") as other, pytest.raises(BlockingIOError):
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    real_switch()
    with open("locked") as other, pytest.raises(BlockingIOError):
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_binary_reader_is_not_ahead_by_its_buffer(switch):
    binary = open(written("binary"), "rb")
    binary.read(1)
    switch()
    assert (binary.tell(), binary.read(2), binary.name) == (1, "í".encode(), "binary")


@on_unix
def test_a_file_that_was_renamed_goes_on_under_its_new_name(switch):
    renamed = open("before", "wb", 0)
    os.rename("before", "after")
    weakref.finalize(renamed, os.remove, os.path.abspath("after"))
    switch()
    renamed.write(b"1")
    switch()
    renamed.write(b"2")
    assert Path("after").read_bytes() == b"12"


@on_unix
def test_files_that_were_deleted_keep_their_content(switch):
    deleted, deleted_reader = open("deleted", "w+"), open(written("deleted-16", "utf-16"), encoding="utf-16")
    os.remove("deleted")
    os.remove("deleted-16")
    deleted.write("start")
    next(deleted_reader)
    switch()
    deleted.write("1")
    switch()
    deleted.seek(0)
    assert (deleted.read(), next(deleted_reader)) == ("start1", LINES[1])
    assert not os.path.exists("deleted-16")


def test_temporary_files_without_a_name_keep_their_content(switch):
    nameless = [tempfile.TemporaryFile(), tempfile.SpooledTemporaryFile(2)]
    [file.write(b"0") for file in nameless]
    switch()
    [file.write(b"123") for file in nameless]
    switch()
    for file in nameless:
        file.seek(0)
        assert file.read() == b"0123"


def test_a_named_temporary_file_lasts_until_it_is_closed(switch):
    named = tempfile.NamedTemporaryFile("w+", dir=".")
    named.write("start")
    switch()
    named.write("1")
    switch()
    named.seek(0)
    assert (named.read(), os.path.exists(named.name)) == ("start1", True)
    named.close()
    assert not os.path.exists(named.name)


def test_two_text_files_go_on_sharing_their_buffer_in_memory(switch):
    memory = io.BytesIO()
    buffered, direct = (io.TextIOWrapper(memory, write_through=through) for through in (False, True))
    buffered.write("start")
    switch()
    assert buffered.buffer is direct.buffer is memory
    buffered.write("1")
    buffered.seek(0)
    assert buffered.read() == "start1"


@on_unix
def test_a_map_goes_on_writing_to_its_nameless_file(switch):
    mapped_file = tempfile.TemporaryFile(buffering=0)
    mapped_file.write(b"...")
    mapped = mmap.mmap(mapped_file.fileno(), 0)
    switch()
    mapped.write(b"0")
    switch()
    mapped.write(b"1")
    mapped_file.seek(0)
    assert mapped_file.read() == b"01."


def test_a_map_whose_file_is_closed_keeps_its_position(switch):
    with open(written("viewed")) as viewed_file:
        viewed = mmap.mmap(viewed_file.fileno(), 0, access=mmap.ACCESS_READ)
    viewed.readline()
    switch()
    assert viewed.readline().split()[1] == b"1"


def test_a_csv_reader_keeps_its_row_and_its_line_number(switch):
    Path("table").write_text("k\n0\n1\n2\n")
    rows = csv.DictReader(open("table"))
    next(rows)
    switch()
    assert (next(rows), rows.reader.line_num) == ({"k": "1"}, 3)


def test_a_csv_writer_keeps_its_dialect(switch):
    log = open("log", "w", newline="")
    log_rows = csv.DictWriter(log, "ab", delimiter=";")
    switch()
    log_rows.writerow({"a": 1, "b": "x"})
    log.close()
    assert Path("log").read_text() == "1;x\n"


def test_csv_objects_whose_file_is_closed_stop_nothing(switch):
    with open("finished", "w+", newline="") as finished_file:
        finished = [csv.writer(finished_file, delimiter=";"), csv.reader(finished_file, delimiter=";")]
    switch()
    assert [table.dialect.delimiter for table in finished] == [";", ";"]


def test_a_stream_of_the_users_own_class_is_an_ordinary_object(switch):
    class Tee(io.TextIOBase):
        def write(self, text):
            self.last = text

    tee = Tee()
    tee.write("before")
    switch()
    assert tee.last == "before"


def test_a_shelf_stays_open(switch):
    shelf = shelve.Shelf(dbm.dumb.open(os.path.abspath("shelf")))
    shelf["a"] = 0
    switch()
    shelf["b"] = 1
    switch()
    assert sorted(shelf.values()) == [0, 1]
    shelf.close()


@pytest.mark.filterwarnings("ignore:codecs.open")
def test_a_reader_from_codecs_keeps_its_place(switch):
    recoded = codecs.open(written("recoded"), encoding="utf-8")
    recoded.readline()
    switch()
    assert recoded.readline().split()[1] == "1"


def test_the_standard_streams_are_the_new_processes(real_switch):
    streams = [sys.stdout, sys.__stderr__]
    real_switch()
    assert streams == [sys.stdout, sys.__stderr__]


def test_an_entry_of_a_folder_can_still_be_asked(switch):
    written("listed")
    entry = next(found for found in os.scandir(os.getcwd()) if found.name == "listed")
    switch()
    assert entry.is_file()


def test_a_file_that_was_opened_from_another_folder_is_found(switch):
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    relative = open("relative", "w")
    os.chdir("..")
    switch()
    relative.write("found")
    relative.close()
    assert Path("elsewhere/relative").read_text() == "found"
    assert not os.path.exists("relative")
