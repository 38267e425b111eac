"""The toolbar's picker, the status bar and the commands."""

import re

import pytest
from lab import see
from playwright.sync_api import expect

ON_CPU = "%load_ext devwidget\n%device cpu"
PID = "import os\nprint('pid', os.getpid())"


@pytest.mark.exhaustive
def test_unwatched_the_first_choice_loads_devwidget_and_carries_the_variables(server, open_notebook):
    server.set("devwidget/plugin", watch=False)
    stuck = "class Stuck:\n    def __reduce__(self): raise TypeError('<b>no</b>')\nstuck = Stuck()"
    notebook = open_notebook("kept = 41", PID, "kept + 1", stuck, "del stuck\n%unload_ext devwidget")
    host = notebook.run(0, 1).inner_text()
    see(notebook.picker, "Not watched")
    expect(notebook.status).to_be_hidden()

    notebook.choose("cpu")
    notebook.expect_shown("cpu")
    see(notebook.status, re.compile(r"\d [MG]iB"))
    expect(notebook.run(1)).not_to_contain_text(host)
    see(notebook.run(2), "42")
    expect(notebook.cell(2).locator(".jp-InputPrompt")).to_have_text("[4]:")
    assert notebook.save().metadata.devwidget == {"version": 1, "spec": "cpu"}

    notebook.pick("off")
    notebook.expect_device("none")
    see(notebook.run(1), host)
    assert "devwidget" not in notebook.save().metadata

    notebook.run(3)
    notebook.pick("interpreter")
    see(notebook.alerts, "Cannot switch to interpreter")
    expect(notebook.alerts).to_contain_text("<b>no</b>")
    notebook.expect_shown("No device")
    notebook.expect_device("none")
    notebook.alerts.get_by_role("button", name="Dismiss").click()
    expect(notebook.alerts).to_have_count(0)
    expect(notebook.view.locator(".devwidget-banner")).to_be_hidden()

    notebook.run(4)
    notebook.expect_shown("Not watched")
    notebook.choose("cpu")


@pytest.mark.exhaustive
def test_the_open_list_keeps_its_entries_and_only_enter_chooses(server, open_notebook, waiting_cell):
    (server.root / "plugin.so").touch()
    notebook = open_notebook(
        f"{waiting_cell.source}\n%device plugin early plugin.so",
        "%device plugin gone plugin.so",
        "os.remove('plugin.so')",
    )
    keyboard = notebook.page.keyboard
    notebook.expect_device("none")
    notebook.picker.press("Space")
    expect(notebook.entry("cpu")).to_have_text(re.compile(r"CPU.*\d [MGT]iB free"))
    keyboard.press("ArrowDown")
    expect(notebook.highlighted).to_have_attribute("data-spec", "cpu")
    keyboard.press("Escape")
    expect(notebook.list).to_have_count(0)
    expect(notebook.picker).to_be_focused()
    notebook.run(1)
    notebook.expect_device("none")

    notebook.start(0)
    see(notebook.output(0), "waiting")
    notebook.picker.press("ArrowDown")
    keyboard.press("i")
    entries = notebook.list.locator("[data-spec]")
    count = entries.count()
    waiting_cell.release()
    see(notebook.output(0), "early")
    expect(entries).to_have_count(count)
    expect(notebook.highlighted).to_have_attribute("data-spec", "interpreter")
    keyboard.press("Enter")
    notebook.expect_device("interpreter")

    notebook.run(2)
    notebook.picker.click()
    expect(notebook.entry("early")).to_contain_text("unavailable: there is no file")
    expect(notebook.entry("early")).to_be_disabled()
    keyboard.press("Escape")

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


@pytest.mark.exhaustive
def test_a_kernel_without_devwidget_says_how_to_install_it(server, open_notebook, tmp_path):
    (tmp_path / "devwidget.py").write_text("raise ModuleNotFoundError(\"No module named 'devwidget'\")")
    server.add_kernel("bare", PYTHONPATH=str(tmp_path))
    notebook = open_notebook("1", kernel="bare")
    see(notebook.picker, "Not watched")
    expect(notebook.alerts).to_have_count(0)
    notebook.pick("cpu")
    see(notebook.alerts, "%pip install")
    notebook.expect_shown("Not watched")


@pytest.mark.exhaustive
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
