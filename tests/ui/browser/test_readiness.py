"""What the toolbar tells the kernel of a coming switch, and what it shows of a long one."""

import re

import psutil
import pytest
from kernels import until
from lab import see
from playwright.sync_api import expect

START = "import os\nos.environ['DEVWIDGET_SPARE'] = 'on'\nprint('process', os.getpid())"
SLOW = """import numpy, time
class Slow:
    def __getstate__(self): return 0.4
    __setstate__ = staticmethod(time.sleep)
parts = [(Slow(), numpy.ones(500_000)) for _ in range(12)]"""


def kernel_process(notebook, cell):
    output = notebook.run(cell)
    see(output, "process")
    return psutil.Process(int(output.inner_text().split()[-1]))


@pytest.mark.exhaustive
def test_an_open_list_or_a_remembered_device_starts_a_template_and_a_long_switch_has_a_bar(
    open_notebook, tmp_path
):
    notebook = open_notebook(START, SLOW, START)
    host = kernel_process(notebook, 0)
    notebook.run(1)
    notebook.page.wait_for_timeout(2000)
    assert host.children() == []
    notebook.picker.click()
    until(host.children)
    notebook.entry("cpu").click()
    status = notebook.page.locator(".devwidget-status")
    see(status, re.compile(r"loading variables.* MiB of 45\.8 MiB, about \d+ s left"))
    expect(status.get_by_role("progressbar")).to_be_visible()
    notebook.page.screenshot(path=tmp_path / "bar.png")
    notebook.expect_device("cpu")
    expect(status.get_by_role("progressbar")).to_be_hidden()

    notebook.restart_kernel()
    until(kernel_process(notebook, 2).children)
    see(notebook.offer, "Return to cpu")
