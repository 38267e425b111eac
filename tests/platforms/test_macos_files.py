"""Without /proc, a file's lock and a tensor's map are still not lost in silence."""

import subprocess
import sys

import pytest
from kernels import needs, untrue
from machines import STAND_INS, build_library

LIKE_A_MAC = """
import os, pathlib
from devwidget.core.platform import descriptors, maps
maps.IS_MACOS, descriptors._PROC_SELF = True, pathlib.Path("without-fdinfo")
if not descriptors._PROC_SELF.exists():  # in place of F_GETPATH
    descriptors._PROC_SELF.mkdir()
    (descriptors._PROC_SELF / "fd").symlink_to("/proc/self/fd")
"""
LOCKS = """
import fcntl
whole, shared, part, free = (open(name, "w+") for name in ("whole", "shared", "part", "free"))
fcntl.flock(whole, fcntl.LOCK_EX)
fcntl.flock(shared, fcntl.LOCK_SH)
fcntl.lockf(part, fcntl.LOCK_EX, 5, 10)
"""
TRY_LOCKING = "import fcntl\nfcntl.lockf(open('part', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
MAPS = """
import numpy as np, torch
for name in ("all of it", "a part", "private"): np.zeros(8192).tofile(name)
mapped = torch.from_numpy(np.memmap("all of it", "f8", "r+")[100:])
copied = torch.from_numpy(np.memmap("a part", "f8", "r+", offset=32768))
private = torch.from_numpy(np.memmap("private", "f8", "c"))
copied += 1
private += 2
"""


@pytest.fixture(scope="module")
def shared_mac(start_shared_kernel, tmp_path_factory):
    libproc = build_library(STAND_INS / "apple/libproc.c", tmp_path_factory.mktemp("mac") / "libproc.so")
    return start_shared_kernel("%load_ext devwidget\n%device cpu", env={"LD_PRELOAD": libproc})


@pytest.fixture
def mac(shared_mac):
    shared_mac.run(LIKE_A_MAC)
    return shared_mac


def test_a_locked_file_is_named_and_looking_takes_no_lock_away(mac):
    mac.run(LOCKS)
    mac.run("%device restart --dry-run")
    folder = mac.value("os.getcwd()")
    attempt = subprocess.run([sys.executable, "-c", TRY_LOCKING], cwd=folder, capture_output=True, text=True)
    assert "BlockingIOError" in attempt.stderr

    summary = mac.run("%device restart").text
    for name in ("whole", "shared", "part"):
        assert name in summary
        assert "locked file" in mac.attempt(f"{name}.write('a')").error
    assert "free" not in summary
    mac.run("free.write('a')\nfree.close()\ndel whole, shared, part")
    assert mac.value("pathlib.Path('free').read_text()") == "a"


@needs("torch")
def test_a_tensor_stays_a_view_of_its_file_or_is_said_to_be_a_copy(mac):
    mac.run(MAPS)
    summary = mac.run("%device restart\nmapped += 3").text
    assert "writes no longer reach the mapped file" in summary
    assert "a part" in summary
    assert "all of it" not in summary
    assert "private" not in summary
    facts = """
    np.fromfile("all of it").tolist() == [0] * 100 + [3] * 8092
    copied.tolist() == [1] * 4096
    private.tolist() == [2] * 8192 and not np.fromfile("private").any()
    """
    assert untrue(mac, facts) == {}
