"""The toolbar's picker, the status bar and the commands."""

import re

import pytest
from lab import see
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, pytest.mark.slow]

ON_CPU = "%load_ext devwidget\n%device cpu"
PID = "import os; print('pid', os.getpid())"


def test_the_first_choice_loads_devwidget_and_carries_the_variables(open_notebook):
    notebook = open_notebook("kept = 41", PID, "kept + 1")
    host = notebook.run(0, 1).inner_text()
    see(notebook.picker)
    expect(notebook.status).to_be_hidden()

    notebook.choose("cpu")
    expect(notebook.picker).to_have_value("cpu")
    see(notebook.status, re.compile(r"\d [MG]iB"))
    expect(notebook.run(1)).not_to_contain_text(host)
    see(notebook.run(2), "42")
    expect(notebook.cell(2).locator(".jp-InputPrompt")).to_have_text("[4]:")
    assert notebook.save().metadata.devwidget == {"version": 1, "spec": "cpu"}

    notebook.picker.select_option("off")
    notebook.expect_device("none")
    see(notebook.run(1), host)
    assert "devwidget" not in notebook.save().metadata


def test_opening_the_list_shows_free_memory_and_why_a_device_is_unusable(open_notebook):
    notebook = open_notebook("%device plugin gone plugin.so", "import os; os.remove('plugin.so')")
    notebook.picker.click()
    expect(notebook.picker.locator("[value=cpu]")).to_have_text(re.compile(r"CPU.*\d [MGT]iB free"))
    notebook.page.keyboard.press("Escape")
    notebook.expect_device("none")

    (notebook.server.root / "plugin.so").touch()
    notebook.run(0, 1)
    notebook.picker.click()
    expect(notebook.picker.locator("[value=gone]")).to_contain_text("unavailable: there is no file")
    expect(notebook.picker.locator("[value=gone]")).to_be_disabled()


def test_a_kernel_without_devwidget_says_how_to_install_it(server, open_notebook, tmp_path):
    (tmp_path / "devwidget.py").write_text("raise ModuleNotFoundError(\"No module named 'devwidget'\")")
    server.add_kernel("bare", PYTHONPATH=str(tmp_path))
    notebook = open_notebook("1", kernel="bare")
    notebook.picker.select_option("cpu")
    see(notebook.alerts, "%pip install")
    expect(notebook.picker).to_have_value("off")


def test_a_choice_during_a_cell_is_queued_until_the_cell_ends(open_notebook, waiting_cell):
    notebook = open_notebook(ON_CPU, waiting_cell.source, "%device status")
    notebook.run(0)
    notebook.expect_device("cpu")
    notebook.start(1)
    see(notebook.output(1), "waiting")

    notebook.picker.select_option("interpreter")
    see(notebook.status, "Queued: interpreter")
    expect(notebook.picker.locator(":checked")).to_contain_text("interpreter (queued)")
    notebook.expect_kernel("busy")

    waiting_cell.release()
    see(notebook.output(1), "released")
    notebook.expect_device("interpreter")
    notebook.expect_kernel("idle")
    expect(notebook.run(2)).to_contain_text("Device: interpreter")


def test_a_failed_switch_shows_the_reason_as_text_and_the_true_device(open_notebook):
    stuck = "class Stuck:\n    def __reduce__(self): raise TypeError('<b>no</b>')\nstuck = Stuck()"
    notebook = open_notebook(ON_CPU, stuck)
    notebook.run(0, 1)
    notebook.expect_device("cpu")
    notebook.picker.select_option("interpreter")
    see(notebook.alerts, "Cannot switch to interpreter")
    expect(notebook.alerts).to_contain_text("<b>no</b>")
    expect(notebook.picker).to_have_value("cpu")
    notebook.expect_device("cpu")

    notebook.alerts.get_by_role("button", name="Dismiss").click()
    expect(notebook.alerts).to_have_count(0)
    expect(notebook.view.locator(".devwidget-banner")).to_be_hidden()


def test_the_keyboard_is_enough(open_notebook):
    notebook = open_notebook(ON_CPU)
    keyboard = notebook.page.keyboard
    notebook.run(0)
    notebook.expect_device("cpu")

    notebook.picker.focus()
    keyboard.press("ArrowUp")
    see(notebook.view.get_by_text("Enter to switch"))
    keyboard.press("Escape")
    expect(notebook.picker).to_have_value("cpu")
    keyboard.press("i")
    expect(notebook.picker).to_have_value("interpreter")
    notebook.expect_device("cpu")
    keyboard.press("Enter")
    notebook.expect_device("interpreter")

    notebook.status.get_by_role("button").press("Enter")
    see(notebook.details, "Framework")
    keyboard.press("Escape")
    expect(notebook.details).to_have_count(0)
    expect(notebook.status.get_by_role("button")).to_be_focused()

    notebook.from_palette("Change Device")
    notebook.page.get_by_role("dialog").get_by_role("combobox").select_option(index=1)
    keyboard.press("Enter")
    notebook.expect_device("cpu")

    notebook.from_palette("Show Device Details")
    see(notebook.details, "worker")
    worker = notebook.details.get_by_role("heading").inner_text()
    notebook.details.get_by_role("button", name="Restart worker").press("Enter")
    expect(notebook.details).to_have_count(0)
    notebook.status.get_by_role("button").click()
    see(notebook.details, "worker")
    expect(notebook.details.get_by_role("heading")).not_to_have_text(worker, use_inner_text=True)


def test_a_breakpoint_survives_a_switch(open_notebook):
    notebook = open_notebook(ON_CPU, "first = 1\nsecond = first + 1\nprint('after', second)")
    notebook.run(0)
    notebook.expect_device("cpu")
    notebook.view.locator(".jp-DebuggerBugButton").click()
    expect(notebook.view.locator(".jp-DebuggerBugButton")).to_have_attribute("aria-pressed", "true")
    notebook.cell(1).locator(".cm-content").click()
    lines = notebook.cell(1).locator(".cm-breakpoint-gutter .cm-gutterElement:visible")
    lines.nth(1).click()
    marker = lines.locator("svg").or_(lines.get_by_text("●"))  # text in JupyterLab 4.4
    see(marker)

    notebook.choose("interpreter")
    see(marker)
    notebook.start(1)
    see(notebook.cell(1).locator(".jp-DebuggerEditor-highlight"), "second = first + 1")
    notebook.command("debugger:continue")
    see(notebook.output(1), "after 2")
