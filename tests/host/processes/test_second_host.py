"""A notebook moves to a second host and back, through gateway-provisioners over SSH."""

import os

import ipykernel
import pytest
import two_hosts
from environments import require
from kernels import WAITING, needs, until
from kernelspecs import peak_memory, snapshots_in_memory, steps

HALF_A_BAR = "\u2588" * 4
NOTEBOOK = """
import socket, torch, zlib
tensors = [torch.arange(n, n + (1 << 25), dtype=torch.int32) for n in range(8)]
class Sums:
    def __call__(self):
        return [zlib.crc32(tensor.numpy()) for tensor in tensors]
sums = Sums()
"""


@pytest.fixture
def hosts(tmp_path, launches):
    require(not two_hosts.missing(), two_hosts.missing())
    with two_hosts.TwoHosts(tmp_path) as both:
        yield both


def cut_half_way(hosts, kernel, line, step):
    since, request = len(kernel.published), kernel.submit(line)
    kernel.wait_for_text(f"{step} variables, {HALF_A_BAR}", since)
    assert not snapshots_in_memory(kernel.pid)
    hosts.cut()
    return request


@needs("torch")
def test_a_gibibyte_moves_there_and_back_and_a_cut_loses_nothing(hosts):
    kernel = hosts.start_notebook(DEVWIDGET_LEASE=30)
    kernel.run(f"%device cpu\n{NOTEBOOK}")
    before = kernel.value("sums()")

    failed = kernel.collect(cut_half_way(hosts, kernel, "%device cpu --kernel far", "sending"))
    assert "connection to it was lost" in failed.error
    assert "Still on cpu" in failed.error
    assert kernel.value("[socket.gethostname(), sums()]") == ["near", before]
    hosts.mend()

    there = kernel.run("%device cpu --kernel far")
    assert "(1.0 GiB)" in there.text
    assert any("MiB of 1.0 GiB at " in step and "B/s" in step for step in steps(there))
    assert kernel.value("[socket.gethostname(), sums()]") == ["far", before]

    kernel.run("tensors[0] += 1")
    changed = kernel.value("sums()")
    request = cut_half_way(hosts, kernel, "%device cpu --kernel local", "fetching")
    kernel.wait_for_text("waiting for the lost connection")
    hosts.mend()
    assert kernel.collect(request).ok
    assert kernel.value("[socket.gethostname(), sums()]") == ["near", changed]

    assert peak_memory(kernel.pid) < 1 << 29
    until(lambda: not hosts.far_kernels(), 120)  # the one that the first cut stranded has ended by itself


def test_only_the_notebooks_settings_cross_and_the_summary_says_how(hosts):
    kernel = hosts.start_notebook(API_TOKEN="stays-at-home")
    there = kernel.run("%env MY_SETTING=travels\n%device cpu --kernel far")
    assert f"folder {hosts.notebook_folder} does not exist there" in there.text
    env = kernel.value("dict(__import__('os').environ)")
    assert env["MY_SETTING"] == "travels"
    assert "stays-at-home" not in str(env)
    assert str(hosts.near_files) not in str(env)
    encrypted = bool(kernel.value("get_ipython().kernel.parent.shell_socket.curve_server"))
    assert encrypted == (ipykernel.version_info >= (7, 3)) == ("not encrypted" not in there.text)


def test_an_interrupted_launch_leaves_no_kernel_there(hosts):
    kernel = hosts.start_notebook()
    request = kernel.submit("%device cpu --kernel far")
    until(hosts.far_kernels)
    kernel.manager.interrupt_kernel()
    assert "it was interrupted" in kernel.collect(request).error
    until(lambda: not hosts.far_kernels())


def test_a_kernel_that_is_left_ends_in_good_order(hosts):
    kernel = hosts.start_notebook()
    # Its handler is registered as a library's would be. One of the user's own would come along.
    farewell = hosts.far_files / "farewell"
    visit = kernel.run(
        "x = 1\n%device interpreter --kernel far-unencrypted\n"
        f"eval('register(open, path, mode)', dict(vars(__import__('atexit')), path={str(farewell)!r}, mode='w'));\n"
        "%device off"
    )
    assert "not encrypted" in visit.text
    assert kernel.value("x") == 1
    until(lambda: not hosts.far_kernels())
    assert farewell.exists()


def test_an_interrupt_reaches_a_cell_there(hosts):
    kernel = hosts.start_notebook()
    kernel.run("%device cpu --kernel far")
    request = kernel.submit(WAITING)
    kernel.wait_for_text("waiting")
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).reply["ename"] == "KeyboardInterrupt"


def test_a_lost_connection_is_reported_and_the_next_cell_gets_a_new_kernel_there(hosts):
    kernel = hosts.start_notebook()
    kernel.run("x = 1\n%device cpu --kernel far")
    hosts.cut()
    kernel.wait_for_text("the connection to it was lost. Its variables are gone")
    stranded = set(hosts.far_kernels())
    hosts.mend()
    assert "NameError" in kernel.attempt("x").text
    assert kernel.value("__import__('socket').gethostname()") == "far"

    kernel.close()
    until(lambda: set(hosts.far_kernels()) <= stranded)
    assert not [name for name in os.listdir(hosts.near_files) if name.startswith("devwidget-")]
