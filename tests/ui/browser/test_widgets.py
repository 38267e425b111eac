"""The ipywidgets panel, the worker's own widgets, and the quickstart."""

import re
import shutil
from pathlib import Path

import pytest
from kernels import UNSAVEABLE, needs
from lab import see
from playwright.sync_api import expect

ON_CPU = "%load_ext devwidget\n%device cpu"
QUICKSTART = Path(__file__).parents[3] / "notebooks" / "quickstart.ipynb"


def dropdown(notebook):
    return notebook.panel.get_by_role("combobox")


def choose_in_panel(notebook, spec):
    """By its place, since its label has the free memory, which changes."""
    option = dropdown(notebook).get_by_role("option", name=re.compile(rf"^{spec}\s\u2014"))
    dropdown(notebook).select_option(index=option.evaluate("option => option.index"))


def worker_in_panel(notebook):
    return re.search(r"worker \d+", notebook.panel.inner_text())[0]


@pytest.mark.exhaustive
def test_the_panel_and_the_workers_widgets_work_before_and_after_a_reload(open_notebook):
    notebook = open_notebook(
        ON_CPU,
        "%device",
        "import ipywidgets\nbox = ipywidgets.Text('one', description='Box')\nbox",
        "print('read', box.value)\nbox.value += '!'",
    )
    notebook.run(0, 1, 2)
    box = notebook.output(2).get_by_role("textbox")
    for text in ("two", "three"):
        see(notebook.panel.get_by_text("not frozen", exact=True))
        box.fill(text)
        see(notebook.run(3), f"read {text}")
        expect(box).to_have_value(f"{text}!")
        notebook.reload()
        expect(box).to_have_value(f"{text}!")

    static = notebook.save().cells[1].outputs[0].data
    assert "Device: cpu" in static["text/plain"]
    assert "<table" in static["text/html"]

    dropdown(notebook).click()
    for key in ("ArrowUp", "Escape"):
        notebook.page.keyboard.press(key)
    see(notebook.run(3), "read three!")
    notebook.expect_device("cpu")
    dropdown(notebook).click()
    for key in ("i", "Enter"):
        notebook.page.keyboard.press(key)
    notebook.expect_device("interpreter")
    notebook.save()
    notebook.server.stop_kernels()
    reopened = notebook.server.visit(notebook.page, notebook.name)
    see(reopened.output(1), re.compile("Device: interpreter.*last known status", re.DOTALL))
    expect(reopened.output(1)).not_to_contain_text("model not found")


@pytest.mark.exhaustive
def test_widgets_stay_alive_from_the_first_switch_on(open_notebook):
    notebook = open_notebook(
        "%load_ext devwidget\nimport ipywidgets, os, socket\nfrom tqdm.notebook import trange\nfor _ in trange(3): pass",
        "@ipywidgets.interact(k=(0, 9))\ndef show(k=2): print('twice', 2 * k, 'in', os.getpid())",
        "log, send = ipywidgets.Output(), ipywidgets.Button(description='Send')\n"
        "send.on_click(lambda _, plug=socket.socket(): plug.close())\n"
        "with log: print('first line')\ndisplay(log, send)",
        "%device restart\nwith log: print('now in', os.getpid())\nprint('pid', os.getpid())",
    )
    notebook.run(0, 1, 2)
    see(notebook.output(1), "twice 4")
    for value, reloads in ((3, False), (4, True)):
        pid = re.search(r"pid (\d+)", notebook.run(3).inner_text())[1]
        if reloads:
            notebook.save()
            notebook.reload()
        notebook.output(1).get_by_role("slider").press("ArrowRight")
        see(notebook.output(1), f"twice {2 * value} in {pid}")
        see(notebook.output(2), re.compile(f"first line.*now in {pid}", re.DOTALL))
        see(notebook.output(0), "3/3")
        expect(notebook.output(2).get_by_role("button", name="Send")).to_be_disabled()


def test_the_panel_lists_variables_restarts_and_reports_a_failure(open_notebook):
    notebook = open_notebook(
        ON_CPU,
        "%device",
        "import numpy\ngrid = numpy.zeros(1024)",
        f"stuck = [{UNSAVEABLE}]",
    )
    notebook.run(0, 1)
    see(notebook.panel.get_by_text(re.compile(r"iB of .* RAM")))
    notebook.panel.get_by_role("button", name="Variables", exact=True).click()
    see(notebook.panel.get_by_text("No variable holds an array."))
    notebook.run(2)
    see(notebook.panel.get_by_role("row", name="grid"), "8.0 KiB")

    before = worker_in_panel(notebook)
    notebook.panel.get_by_role("button", name="Restart worker").click()
    expect(notebook.panel).not_to_contain_text(before)
    notebook.choose("interpreter")
    expect(dropdown(notebook)).to_have_value(re.compile("^interpreter"))

    notebook.run(3)
    choose_in_panel(notebook, "cpu")
    see(notebook.panel.get_by_role("alert"), "stuck")
    expect(dropdown(notebook)).to_have_value(re.compile("^interpreter"))
    notebook.panel.get_by_role("button", name="Dismiss").click()
    expect(notebook.panel.get_by_role("alert")).to_have_count(0)
    expect(notebook.alerts).to_have_count(0)

    choose_in_panel(notebook, "cpu")
    notebook.panel.get_by_role("button", name="Switch without stuck").click()
    notebook.expect_device("cpu")
    see(notebook.panel.get_by_role("alert"), "Left behind: stuck")


@needs("torch_xla")
@pytest.mark.exhaustive
def test_the_dropdown_moves_to_xla_where_a_late_setting_is_caught(open_notebook):
    notebook = open_notebook(
        ON_CPU,
        "%device",
        "import torch, torch_xla\nprint(torch.ones(2, device='xla').device)",
        "%env PJRT_DEVICE=CUDA",
        "%device cuda",
    )
    notebook.run(0, 1)
    badge = notebook.panel.locator(".devwidget-badge")
    see(badge, "not frozen")
    before = worker_in_panel(notebook)
    choose_in_panel(notebook, "xla")
    see(notebook.status, "Switching to xla")
    see(notebook.panel.get_by_text("Now on xla"))
    assert worker_in_panel(notebook) != before
    notebook.expect_shown("xla")
    see(badge, "not frozen")

    see(notebook.run(2), "xla:0")
    see(badge, re.compile(r"^\W*frozen$"))
    see(notebook.run(3).locator(".devwidget-notice"), "PJRT_DEVICE=CUDA has no effect")
    see(notebook.alerts, "PJRT_DEVICE=CUDA has no effect")
    expect(notebook.panel.get_by_role("alert")).to_contain_text("PJRT_DEVICE=CUDA has no effect")
    expect(notebook.panel.get_by_role("button", name="Apply and keep variables")).to_be_visible()

    outcome = notebook.run(4)
    outcome.scroll_into_view_if_needed()
    see(outcome, re.compile(r"Now on cuda|Cannot switch to cuda: .*Still on xla"))
    expect(outcome).not_to_contain_text("Traceback")


@needs("torch")
@pytest.mark.exhaustive
def test_the_quickstart_runs(server, page):
    shutil.copy(QUICKSTART, server.root)
    notebook = server.visit(page, QUICKSTART.name)
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = [cell for cell in notebook.save().cells if cell.cell_type == "code"]
    assert not [output for cell in cells for output in cell.outputs if output.output_type == "error"]
    assert all(cell.execution_count for cell in cells)
    notebook.panel.scroll_into_view_if_needed()
    see(notebook.panel.locator(".devwidget-badge"))
    see(notebook.status)
