"""A file that cannot be handed over exactly stops the move, or is named, and loses nothing."""

import gzip
import sys
from pathlib import Path

import pytest
from handing_over import switch
from kernels import install, needs

from devwidget.core.errors import UnmovableVariables

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits or list of maps")
LIBRARY = """
import mmap, os
class Mapped:
    def __init__(self, path): self.__setstate__(os.path.abspath(path))
    def __getstate__(self): return self.path
    def __setstate__(self, path):
        with open(path) as file:
            self.path, self._map = path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
"""


@pytest.fixture
def kernel(emptied_worker, tmp_path):
    install(tmp_path / "packages", {"library.py": LIBRARY})
    emptied_worker.run(
        f"import sys\nsys.path.append({str(tmp_path / 'packages')!r})\nimport gzip, os, library"
    )
    return emptied_worker


def test_a_member_of_an_archive_that_is_being_written_stops_the_switch(notebook):
    notebook.run("import zipfile\narchive = zipfile.ZipFile('a.zip', 'w')\nmember = archive.open('m', 'w')")
    with pytest.raises(UnmovableVariables, match="close it first"):
        notebook.switch()
    notebook.run("member.close()")


def test_a_reader_of_a_pipe_becomes_a_placeholder(notebook):
    notebook.run("import csv, os\nrows = csv.reader(open(os.pipe()[0]))")
    assert "pipe" in notebook.switch()
    with pytest.raises(Exception, match="left behind"):
        next(notebook["rows"])


REPLACED_ON_THE_WAY = """
def replace():
    if not os.path.exists('moved'): os.rename('log', 'moved')
    open('log', 'w').close()
class Replacing:
    def __reduce__(self): return replace, ()
held = [Replacing(), open('log', 'w')]
held[1].write('kept')
"""


def test_a_file_that_is_replaced_during_the_switch_stops_it_and_goes_on(kernel, tmp_path):
    kernel.run(REPLACED_ON_THE_WAY)
    assert "log open, which is another file there" in kernel.attempt("%device restart").error
    switch(kernel, "del held[0]\n%device restart")
    kernel.run("held[0].write(' too')\nheld[0].close()")
    assert (tmp_path / "moved").read_text() == "kept too"


@on_linux
def test_a_map_of_a_replaced_file_keeps_its_old_data(notebook):
    notebook.run("""
import os, numpy as np
np.save("a.npy", np.full(4, 7))
read, written = np.load("a.npy", mmap_mode="r"), np.load("a.npy", mmap_mode="r+")
part = written[:2]
np.save("b.npy", np.zeros(4, int))
os.replace("b.npy", "a.npy")""")
    notebook.switch()
    notebook.run("part += 1")
    assert notebook.value("read.tolist()[2:], written.tolist()") == ([7, 7], [8, 8, 7, 7])
    assert notebook.value("np.load('a.npy').tolist()") == [0] * 4


@on_linux
def test_an_object_that_would_map_a_replaced_file_by_its_name_stops_the_switch(kernel):
    kernel.run("print('old', file=open('rows', 'w'))\ntable = library.Mapped('rows')\nos.remove('rows')")
    kernel.run("print('new', file=open('rows', 'w'))")
    assert "which has been replaced since" in kernel.attempt("%device restart").error


FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def room(nbytes): resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, resource.RLIM_INFINITY))
text = os.urandom(4000).hex()
"""


@on_linux
@pytest.mark.parametrize(
    ("opening", "command"),
    [
        ("log = open('log', 'w')", "restart"),
        ("log = open('log', 'w+')", "save kept"),
        ("log = gzip.open('log', 'wt')", "restart"),
        ("library.hidden = [open('log', 'w')]", "restart"),
    ],
)
def test_a_flush_that_fails_stops_the_move_and_keeps_the_text(kernel, tmp_path, opening, command):
    log = "log" if opening.startswith("log") else "library.hidden[0]"
    # The limit is on a file's size, so the log starts beyond all that a move writes.
    kernel.run(f"{FULL_DISK}\n{opening}\n{log}.flush()\nos.lseek({log}.fileno(), 1 << 30, 0)")
    kernel.run(f"{log}.write(text)\nroom((1 << 30) + 100)")
    error = kernel.attempt(f"%device {command}").error
    kernel.run(f"room(resource.RLIM_INFINITY)\n{log}.close()\nlibrary.hidden = None")
    assert "log cannot be written (File too large)" in error
    with Path(tmp_path, "log").open("rb") as file:
        head, _ = file.read(4096).rstrip(b"\0"), file.seek(1 << 30)
        rest = file.read()
    written = gzip.decompress(head + rest) if "gzip" in opening else rest
    assert written.decode() == kernel.value("text")


@needs("jax")
def test_the_copies_of_a_comparison_do_not_write_to_the_notebooks_files(kernel, tmp_path):
    kernel.run("import tempfile\nlog, packed = open('log', 'w'), gzip.open('log.gz', 'wt')")
    kernel.run("named = tempfile.NamedTemporaryFile(dir='.')\nlog.write('a')\npacked.write('a')")
    kernel.run("%%device compare cpu interpreter\nlog.write('copy')\npacked.write('copy')\nnamed.close()\n1")
    kernel.run("log.close()\npacked.close()")
    assert (tmp_path / "log").read_bytes() == gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"a"
    assert kernel.value("os.path.exists(named.name)")


def test_a_file_is_refused_as_the_argument_of_a_call(kernel):
    kernel.run("import devwidget\nlog = open('log', 'w')")
    assert "it holds a file" in kernel.attempt("devwidget.run(print, log, on='cpu')").error
