"""Files, and what reads and writes through them."""

import gzip

from handing_over import switch, take_turns
from kernels import needs

FILES = r"""
import codecs, csv, fcntl, io, mmap, os, shelve, sys, tempfile, weakref, dbm.dumb
lines = [f"línea {i}\n" for i in range(5000)]
for name, encoding in (("utf8", "utf-8"), ("utf16", "utf-16")):
    with open(name, "w", encoding=encoding, newline="\r\n") as leftover: leftover.writelines(lines)
iterated = [open("utf8"), open("utf16", encoding="utf-16")]
for one in iterated: [next(one) for _ in range(2000)]
told = open("utf8", newline=""); told.readline(); mark = told.tell()
writers = {mode: open(f"out-{mode}", mode, encoding="utf-16", newline="\r\n") for mode in ("w", "a", "x", "w+")}
for one in writers.values(): one.write("start\n")
by_line = open("by-line", "w", 1, "ascii", "replace"); fcntl.flock(by_line, fcntl.LOCK_EX)
binary = open("utf8", "rb"); binary.read(1)
renamed = open("before", "wb", 0); os.rename("before", "after")
weakref.finalize(renamed, os.remove, os.path.abspath("after"))
deleted = open("deleted", "w+"); os.remove("deleted"); deleted.write("start")
nameless, named, spooled = tempfile.TemporaryFile(), tempfile.NamedTemporaryFile("w", dir="."), tempfile.SpooledTemporaryFile(2)
named.write("start")
memory = io.BytesIO(); first, second = (io.TextIOWrapper(memory, write_through=through) for through in (False, True)); first.write("start")
mapped_file = tempfile.TemporaryFile(buffering=0); mapped_file.write(b"....."); mapped = mmap.mmap(mapped_file.fileno(), 0)
with open("utf8") as one: viewed = mmap.mmap(one.fileno(), 0, access=mmap.ACCESS_READ)
with open("table", "w", newline="") as one: done = csv.writer(one); done.writerows([["k"], *([i] for i in range(9))])
with open("table") as one: finished = csv.reader(one)
rows = csv.DictReader(open("table")); next(rows)
class Log:
    def __init__(self): self.file = open("log", "w", newline=""); self.rows = csv.DictWriter(self.file, "ab", delimiter=";")
class Tee(io.TextIOBase):
    def write(self, text): self.last = text
log, tee, shelf, recoded = Log(), Tee(), shelve.Shelf(dbm.dumb.open(os.path.abspath("shelf"))), codecs.open("utf8", encoding="utf-8")
streams, entry = [sys.stdout, sys.__stderr__], next(one for one in os.scandir(os.getcwd()) if one.name == "utf8")
os.remove("utf16"); os.mkdir("sub"); os.chdir("sub")
"""
FILES_TURN = r"""
assert [next(one) for one in iterated] == [lines[2000 + n]] * 2
assert told.tell() == mark and told.readline() == "línea 1\r\n"; told.seek(mark)
assert (leftover.closed, leftover.name, leftover.mode, leftover.encoding) == (True, "utf16", "w", "utf-16")
assert binary.tell() == 1 + n and binary.read(1) and binary.name == "utf8"
for one in (*writers.values(), deleted, named, first, tee): one.write(f"{n}")
for one in (renamed, nameless, spooled, mapped): one.write(b"%d" % n)
by_line.write("é\n"); assert open("../by-line").read() == "?\n" * (n + 1)
try: fcntl.flock(open("../by-line"), fcntl.LOCK_EX | fcntl.LOCK_NB); assert False
except BlockingIOError: pass
assert first.buffer is second.buffer is memory and viewed.readline().decode().split()[1] == str(n)
assert next(rows) == {"k": str(n + 1)} and rows.reader.line_num == n + 3
log.rows.writerow({"a": n, "b": "x"}); shelf[str(n)] = n
assert recoded.readline().split()[1] == str(n) and streams == [sys.stdout, sys.__stderr__] and entry.is_file()
assert os.path.exists(named.name) and not os.listdir()
"""
FILES_END = r"""
os.chdir("..")
for mode, one in writers.items():
    one.close(); assert open(f"out-{mode}", "rb").read() == "start\r\n0123".encode("utf-16")
for one in (deleted, nameless, spooled, first, mapped_file): one.seek(0)
assert deleted.read() == first.read() == "start0123" and mapped_file.read() == b"0123."
assert nameless.read() == spooled.read() == open("after", "rb").read() == b"0123"
named.flush(); assert open(named.name).read() == "start0123"
named.close(); assert not os.path.exists(named.name) and not os.path.exists("utf16")
log.file.close(); assert open("log").read() == "0;x\n1;x\n2;x\n3;x\n" and sorted(shelf.values()) == [0, 1, 2, 3]
"""

ARCHIVES = r"""
import bz2, gzip, io, lzma, os, tarfile, zipfile, numpy as np
def add(tar, name):
    info = tarfile.TarInfo(name); info.size = 4; tar.addfile(info, io.BytesIO(b"data"))
kinds, text = (gzip, bz2, lzma), "".join(f"{i}\n" for i in range(9000))
closed = []
for kind in kinds:
    with kind.open(f"in.{kind.__name__}-data", "wt") as one: one.write(text); closed.append(one)
readers = [kind.open(f"in.{kind.__name__}-data", "rt") for kind in kinds]
writers = [kind.open(f"out.{kind.__name__}-data", "wt") for kind in kinds]
memory = io.BytesIO(); writers.append(gzip.open(memory, "wt"))
with zipfile.ZipFile("in.zip", "w") as archive:
    archive.writestr("packed", text, zipfile.ZIP_DEFLATED)
    with archive.open("stored", "w") as member: member.write(text.encode())
opened = zipfile.ZipFile("in.zip")
with opened.open("packed") as read_member: read_member.read(1)
readers += [io.TextIOWrapper(opened.open(name)) for name in ("packed", "stored")]
open("text", "w").write(text)
with tarfile.open("in.tgz", "w|gz") as streamed: streamed.add("text")
readers.append(io.TextIOWrapper(tarfile.open("in.tgz").extractfile("text")))
for one in readers: next(one)
for one in writers: one.write("start")
zipped, tars = zipfile.ZipFile("out.zip", "w"), [tarfile.open(f"out.t{kind}", f"w:{kind}") for kind in ("", "gz", "xz")]
np.savez("arrays.npz", a=np.arange(3)); arrays = np.load("arrays.npz")
with np.load("arrays.npz") as closed_arrays: pass
"""
ARCHIVES_TURN = r"""
assert [next(one) for one in readers] == [f"{n + 1}\n"] * 6 and all(one.closed for one in [*closed, member])
assert arrays["a"].sum() == arrays.f.a.sum() == 3 and opened.read("packed").decode() == text
for one in writers: one.write(str(n))
zipped.writestr(str(n), "data")
for one in tars: add(one, str(n))
"""
ARCHIVES_END = r"""
assert {one.read() for one in readers} == {text[10:]}
for one in (*writers, zipped, *tars): one.close()
assert {kind.open(f"out.{kind.__name__}-data").read() for kind in kinds} == {gzip.decompress(memory.getvalue())} == {b"start0123"}
assert zipfile.ZipFile("out.zip").namelist() == list("0123") and not zipfile.ZipFile("out.zip").testzip()
assert [tarfile.open(one.name).getnames() for one in tars] == [list("0123")] * 3
"""


def test_files_go_on_where_they_were(host):
    take_turns(host, FILES, FILES_TURN, FILES_END)


def test_compressed_files_and_archives_go_on_where_they_were(host):
    take_turns(host, ARCHIVES, ARCHIVES_TURN, ARCHIVES_END)


def test_what_cannot_be_handed_over_is_named(host, tmp_path):
    host.run(
        "import csv, os, zipfile\nlog = open('log', 'w'); log.write('kept')\n"
        "archive = zipfile.ZipFile('a.zip', 'w'); member = archive.open('m', 'w')"
    )
    assert "close it first" in host.attempt("%device cpu").error
    host.run(
        "member.close()\n"
        "def replace(): os.rename('log', 'moved'); open('log', 'w').close()\n"
        "class Replacing:\n    def __reduce__(self): return replace, ()\n"
        "held = [Replacing(), log]; del log"
    )
    assert "log open, which is another file there" in host.attempt("%device cpu").error
    switch(host, "del held[0]\n%device cpu")
    assert "pipe" in host.run("rows = csv.reader(open(os.pipe()[0]))\n%device restart").text
    assert "left behind" in host.attempt("next(rows)").error
    host.run("held[0].write(' too'); held[0].close()")
    assert (tmp_path / "moved").read_text() == "kept too"


@needs("jax")
def test_copies_do_not_write_to_the_notebooks_files(worker, tmp_path):
    worker.run(
        "import devwidget, gzip, tempfile\nlog, packed = open('log', 'w'), gzip.open('log.gz', 'wt')\n"
        "named = tempfile.NamedTemporaryFile(dir='.'); log.write('a'); packed.write('a')"
    )
    worker.run("%%device compare cpu interpreter\nlog.write('copy'); packed.write('copy'); named.close(); 1")
    assert "it holds a file" in worker.attempt("devwidget.run(print, log, on='cpu')").error
    worker.run("log.close(); packed.close(); open(named.name)")
    assert (tmp_path / "log").read_bytes() == gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"a"
