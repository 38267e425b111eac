"""Recovering from a checkpoint, the parked mark, and the autosave setting."""

import os
import re
import signal

import pytest
from kernels import until
from lab import Notebook, see
from playwright.sync_api import expect

OFFER = "A checkpoint has"


def see_in_details(notebook, text):
    notebook.status.get_by_role("button").click()
    see(notebook.details, text)
    notebook.page.keyboard.press("Escape")


def set_autosave(notebook, on):
    notebook.command("settingeditor:open", query="Devices")
    with notebook.page.expect_response(
        lambda reply: reply.request.method == "PUT" and "devwidget" in reply.url
    ):
        notebook.page.get_by_label("Keep a checkpoint of every notebook").set_checked(on)
    notebook.command("docmanager:open", path=notebook.name)


def test_variables_come_back_after_parking_a_crash_and_a_restart(server, open_notebook):
    server.set("devwidget/plugin", showNotices=False)
    notebook = open_notebook(
        "%load_ext devwidget\n%device cpu\n%device autosave on\nimport os\nkept = 41",
        "%device",
        "kept += 1\nprint('kept', kept, 'in', os.getpid())",
    )
    recover = notebook.alerts.get_by_role("button", name="Recover")
    marks = [
        place.get_by_text("parked", exact=True)
        for place in (notebook.view.locator(".devwidget-picker"), notebook.status, notebook.panel)
    ]
    notebook.run(0, 1)
    notebook.expect_device("cpu")
    notebook.from_palette("Park Notebook")
    for mark in marks:
        see(mark)
    notebook.expect_shown("cpu")
    expect(notebook.picker).to_have_attribute("title", re.compile("The next cell brings it back"))
    assert notebook.save().metadata.devwidget["spec"] == "cpu"
    see_in_details(notebook, "Wake")
    see(notebook.run(2), "kept 42")
    for mark in marks:
        expect(mark).to_be_hidden()

    see_in_details(notebook, re.compile(r"Checkpoint: written \d+ s ago, after cell 3 \(.*B\)"))
    os.kill(int(re.search(r"kept 42 in (\d+)", notebook.output(2).inner_text())[1]), signal.SIGKILL)
    see(notebook.alerts, "Its variables are gone")
    see(recover)
    assert notebook.alerts.inner_text().count(OFFER) == 1
    notebook.alerts.get_by_role("button", name="Dismiss").click()
    see(notebook.alerts, f"Earlier work. {OFFER}")
    recover.click()
    expect(notebook.alerts).to_have_count(0)
    see(notebook.run(2), "kept 43")

    see_in_details(notebook, "ago, after cell 4")
    notebook.restart_kernel()
    see(notebook.alerts, f"Earlier work. {OFFER}")
    notebook.expect_device("none")
    recover.click()
    notebook.expect_device("cpu")
    expect(notebook.alerts).to_have_count(0)
    see(notebook.run(2), "kept 44")


def type_and_run(notebook, source):
    notebook.cell(0).locator(".cm-content").fill(source)
    return notebook.run(0)


def new_notebook_from_launcher(server, page, position):
    page.evaluate("void jupyterapp.commands.execute('launcher:create')")
    page.locator(".jp-LauncherCard[data-category=Notebook]:visible", has_text="Python 3").first.click()
    notebook = Notebook(server, page, "Untitled.ipynb", position)
    notebook.wait_for_kernel()
    return notebook


@pytest.mark.exhaustive
def test_a_save_follows_a_new_notebook_that_is_named(server, page, open_notebook):
    server.set("devwidget/plugin", watch=False)  # so that devwidget comes only after the rename
    open_notebook("")
    study = new_notebook_from_launcher(server, page, 1)
    page.keyboard.press("ControlOrMeta+S")
    page.get_by_role("dialog").get_by_role("textbox").fill("study.ipynb")
    page.get_by_role("dialog").locator(".jp-mod-accept").click()
    until(lambda: "study.ipynb" in [session["path"] for session in server.api("sessions")])
    see(type_and_run(study, "%load_ext devwidget\nwork = 41\n%device save"), "study-")

    following = new_notebook_from_launcher(server, page, 2)
    see(type_and_run(following, "%load_ext devwidget\n%device load"), "no save of its own")
    see(type_and_run(following, "work = 0\n%device save"), "Saved")

    study.command("docmanager:open", path="study.ipynb")
    study.restart_kernel()
    study.wait_until_heard()
    study.cell(0).locator(".cm-content").fill("%load_ext devwidget\n%device load\nprint('work is', work)")
    study.start(0)
    see(study.output(0), "work is 41")


@pytest.mark.exhaustive
def test_the_setting_keeps_a_checkpoint_of_each_notebook_that_can_have_one(server, open_notebook, tmp_path):
    server.set("devwidget/plugin", autosave=True, watch=False)
    notebook = open_notebook("kept = 41", "import os\nos._exit(1)")
    notebook.run(0)
    see_in_details(notebook, "ago, after cell 1")

    notebook.start(1)
    notebook.page.get_by_role("dialog").locator(".jp-mod-accept").click()  # "Kernel Restarting"
    see(notebook.alerts, OFFER)
    notebook.alerts.get_by_role("button", name="Dismiss").click()
    expect(notebook.alerts).to_have_count(0)
    see_in_details(notebook, "No checkpoint: the notebook has no data")
    set_autosave(notebook, False)
    see_in_details(notebook, "No checkpoint: autosave is off")

    (tmp_path / "devwidget.py").write_text(
        "import builtins\nbuiltins.tries = getattr(builtins, 'tries', 0) + 1\n"
        "raise ModuleNotFoundError(\"No module named 'devwidget'\")"
    )
    server.add_kernel("lacking", PYTHONPATH=str(tmp_path))
    notebook.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")
    bare = Notebook(server, notebook.page, server.write(["print('tries:', tries)"], kernel="lacking"), 1)
    notebook.command("docmanager:open", path=bare.name)
    bare.wait_for_kernel()
    see(bare.run(0), "NameError")
    set_autosave(bare, True)
    for _ in range(2):
        see(bare.run(0), "tries: 1")
    expect(bare.alerts).to_have_count(0)
