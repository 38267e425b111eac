"""Everyday jobs, in a notebook where nobody has typed a magic of devwidget's."""

import re

import pytest
from kernels import UNSAVEABLE, needs
from lab import Server, see
from playwright.sync_api import expect

WHERE = "print('on', __import__('devwidget').status().device)"
TRACES = """import psutil
shell = get_ipython()
print('loaded', 'device' in shell.magics_manager.magics['line'], 'cells', len(In) - 1, 'children', psutil.Process().children())
print('names', sorted(shell.user_ns.keys() - shell.user_ns_hidden.keys()), 'path', '' in __import__('sys').path)"""
NO_TRACE = "loaded True cells 1 children []\nnames ['psutil', 'shell'] path True"


@needs("jax")
def test_a_late_setting_is_noticed_applied_and_returned_to(server, open_notebook):
    server.use_theme("Dark")
    (server.root / "beside").mkdir()
    for name in ("devwidget", "msgspec", "pynvml"):
        (server.root / "beside" / f"{name}.py").write_text("open('was run', 'w')")
    notebook = open_notebook(
        TRACES,
        "import os, jax\nos.environ['API_TOKEN'] = 'hunter2'\nprint(jax.device_count(), 'devices')",
        "%env XLA_FLAGS=--xla_force_host_platform_device_count=3",
        name="beside/blank.ipynb",
    )
    see(notebook.run(0), NO_TRACE)
    expect(notebook.cell(0).locator(".jp-InputPrompt")).to_have_text("[1]:")
    notebook.expect_device("none")
    assert not (server.root / "beside" / "was run").exists()
    for path in (server.root / "beside").glob("*.py"):
        path.unlink()

    notebook.run(1, 2)
    see(notebook.alerts, "count=3 has no effect")
    notebook.alerts.get_by_role("button", name="Apply and keep variables").click()
    see(notebook.run(1), "3 devices")
    expect(notebook.alerts).to_have_count(0)
    notebook.picker.click()
    expect(notebook.highlighted).to_contain_text("cells run in this worker")
    notebook.highlighted.click()
    expect(notebook.cell(1)).to_be_focused()
    notebook.page.keyboard.press("Control+Enter")
    see(notebook.cell(1), re.compile(r"\[5\]:.*3 devices", re.DOTALL))
    settings = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    assert notebook.save().metadata.devwidget == {"version": 1, "settings": settings}
    notebook.choose("cpu")
    assert notebook.save().metadata.devwidget == {"version": 1, "spec": "cpu", "settings": settings}

    notebook.restart_kernel()
    notebook.start(0)  # without waiting for the new kernel
    see(notebook.output(0), NO_TRACE)
    notebook.restart_kernel()
    notebook.offer.click()
    notebook.start(1)
    notebook.expect_device("cpu")
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[1]:")
    see(notebook.output(1), "3 devices")


def test_a_choice_overtakes_the_queued_cells_or_stops_them(open_notebook, waiting_cell):
    notebook = open_notebook(
        f"stuck = {UNSAVEABLE}\nimport socket\nplug = socket.socket()", waiting_cell.source, WHERE, WHERE
    )

    def choose_with_cells_queued():
        waiting_cell.hold()
        for index in (1, 2, 3):
            notebook.start(index)
        see(notebook.output(1), "waiting")
        notebook.pick("cpu")
        see(notebook.status, "Queued: cpu")
        notebook.expect_shown("cpu (queued)")
        notebook.expect_kernel("busy")
        waiting_cell.release()
        see(notebook.output(1), "released")

    notebook.run(0)
    choose_with_cells_queued()
    see(notebook.alerts, "Cannot switch to cpu")
    for index in (2, 3):
        expect(notebook.cell(index).locator(".jp-InputPrompt")).to_have_text("[ ]:")
    expect(notebook.output(3)).to_be_empty()
    notebook.expect_shown("No device")

    notebook.alerts.get_by_role("button", name="Switch without stuck").click()
    notebook.expect_device("cpu")
    see(notebook.alerts, re.compile(r"Left behind: .*plug \(.*socket"))
    notebook.alerts.get_by_role("button", name="Dismiss").click()
    expect(notebook.alerts).to_have_count(0)

    notebook.restart_kernel()
    notebook.expect_shown("No device")
    notebook.run(2)  # a choice cannot overtake cells that came before devwidget's load
    choose_with_cells_queued()
    for index in (2, 3):
        see(notebook.output(index), "on cpu")
    notebook.expect_kernel("idle")


@pytest.mark.exhaustive
def test_notebook_7_has_the_picker_the_banner_and_the_details(chromium, tmp_path):
    server = Server(tmp_path, application="notebook")
    page = chromium.new_page()
    try:
        notebook = server.visit(page, server.write(["import numpy\n%env OPENBLAS_NUM_THREADS=7", WHERE]))
        notebook.run(0)
        see(notebook.alerts, "OPENBLAS_NUM_THREADS=7 has no effect")
        notebook.pick("cpu")
        see(notebook.run(1), "on cpu")
        notebook.expect_shown("cpu")
        expect(notebook.alerts).to_have_count(0)
        notebook.from_palette("Show Device Details")
        see(notebook.details, "Now in force, after coming too late: OPENBLAS_NUM_THREADS=7")
    finally:
        page.screenshot(path=tmp_path / "last.png")
        page.close()
        server.stop()
