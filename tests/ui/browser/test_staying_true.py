"""Reloads, restarts, other kernels, other views, and what the notebook remembers."""

import pytest
from kernels import needs
from lab import Notebook, see
from playwright.sync_api import expect

ON_CPU = "%load_ext devwidget\n%device cpu"
IS_LOADED = "import sys\nprint('loaded:', 'devwidget' in sys.modules)"


@pytest.mark.exhaustive
def test_a_page_that_is_reloaded_during_a_cell_connects_at_once(open_notebook, waiting_cell):
    notebook = open_notebook(ON_CPU, waiting_cell.source)
    notebook.run(0)
    notebook.start(1)
    see(notebook.output(1), "waiting")

    notebook.reload()
    notebook.expect_device("cpu")
    notebook.expect_shown("cpu")
    notebook.pick("interpreter")
    see(notebook.status, "Queued: interpreter")
    waiting_cell.release()
    notebook.expect_device("interpreter")


@needs("jax")
@pytest.mark.exhaustive
def test_after_a_restart_the_picker_offers_to_return(server, open_notebook):
    notebook = open_notebook(IS_LOADED)
    notebook.expect_device("none")
    notebook.pick("cpu --count 2", "Device count")
    notebook.expect_device("cpu --count 2")
    expect(notebook.offer).to_be_hidden()

    notebook.restart_kernel()
    see(notebook.offer, "Return to cpu --count 2")
    expect(notebook.picker).not_to_contain_text("cpu")
    notebook.offer.click()  # without waiting for the new kernel
    notebook.expect_device("cpu --count 2")

    def restart_from_another_window():
        server.api(f"kernels/{server.api('kernels')[0]['id']}/restart", "POST")
        see(notebook.offer)

    # Whether this page gets the new kernel's first statuses is a matter of chance.
    for _ in range(4):
        restart_from_another_window()
        notebook.offer.click()
        notebook.expect_device("cpu --count 2")
    restart_from_another_window()
    notebook.wait_until_heard()
    see(notebook.run(0), "loaded: True")
    notebook.expect_device("none")


@pytest.mark.exhaustive
def test_the_picker_follows_a_change_of_kernel(server, open_notebook):
    server.add_kernel("foreign", language="foreign")
    notebook = open_notebook(ON_CPU)
    notebook.run(0)
    notebook.expect_device("cpu")

    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(notebook.picker).to_be_disabled()
    expect(notebook.status).to_be_hidden()

    change = "async name => void await jupyterapp.shell.currentWidget.sessionContext.changeKernel({name})"
    notebook.page.evaluate(change, "foreign")
    expect(notebook.picker).to_be_hidden()

    notebook.page.evaluate(change, "devwidget")
    see(notebook.picker)
    notebook.expect_device("none")
    see(notebook.offer, "Return to cpu")
    notebook.choose("interpreter")


@pytest.mark.exhaustive
def test_two_notebooks_side_by_side_have_their_own_devices(server, open_notebook):
    left = open_notebook(ON_CPU)
    left.run(0)
    right = Notebook(server, left.page, server.write(["1"]), position=1)
    left.command("docmanager:open", path=right.name, options={"mode": "split-right"})
    right.wait_for_kernel()
    left.page.set_viewport_size({"width": 1280, "height": 720})
    left.command("filebrowser:activate")
    right.expect_shown("No device")

    right.choose("interpreter")
    see(left.page.locator("#filebrowser"))
    see(left.picker, "cpu")
    see(right.picker, "interpreter")
    left.cell(0).click()
    left.expect_device("cpu")
    right.expect_shown("interpreter")


@pytest.mark.exhaustive
def test_two_views_of_a_notebook_agree(server, open_notebook):
    first = open_notebook(ON_CPU, "%env CUDA_VISIBLE_DEVICE=0")
    first.run(0, 1)
    first.command("docmanager:clone")
    second = Notebook(server, first.page, first.name, position=1)
    see(second.alerts, "Misspelt")
    first.alerts.get_by_role("button", name="Dismiss").click()
    expect(second.alerts).to_have_count(0)

    second.choose("interpreter")
    first.expect_shown("interpreter")
    first.page.locator("#jp-main-dock-panel .lm-TabBar-tabCloseIcon:visible").last.click()
    expect(second.view).to_have_count(0)
    first.choose("cpu")


@pytest.mark.exhaustive
def test_stored_metadata_runs_nothing_and_only_a_plain_spec_is_offered(server, open_notebook):
    server.set("devwidget/plugin", watch=False)
    notebook = open_notebook(IS_LOADED, devwidget={"version": 1, "spec": "interpreter"})
    see(notebook.offer, "Return to interpreter")
    see(notebook.run(0), "loaded: False")

    store = "value => jupyterapp.shell.currentWidget.model.setMetadata('devwidget', value)"
    for unfit in (
        "cpu",
        ["cpu"],
        {"version": 2, "spec": "cpu"},
        {"version": 1, "spec": ["cpu"]},
        {"version": 1, "spec": "cpu --env A=1"},
        {"version": 1, "spec": "<b>cpu</b>"},
        {"version": 1, "spec": "cpu\n1"},
        {"version": 1, "spec": "c" * 1000},
        {"version": 1},
        {"version": 1, "spec": "cpu", "flags": ["--fresh"]},
        {"version": 1, "spec": "cpu", "settings": "A=1"},
        {"version": 1, "spec": "cpu", "settings": {"XLA_FLAGS": 1}},
    ):
        notebook.page.evaluate(store, {"version": 1, "spec": "cuda:0,1 --kernel gpu"})
        see(notebook.offer)
        notebook.page.evaluate(store, unfit)
        expect(notebook.offer).to_be_hidden()

    notebook.page.evaluate(store, {"version": 1, "spec": "cpu", "settings": {"LD_LIBRARY_PATH": "."}})
    notebook.offer.click()
    see(notebook.alerts, "asks for LD_LIBRARY_PATH, which only a cell may set")
    notebook.page.evaluate(store, {"version": 1, "spec": "interpreter"})
    notebook.offer.click()
    notebook.expect_device("interpreter")
