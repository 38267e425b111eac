"""Notices above the notebook, what froze a framework, and the settings."""

import pytest
from kernels import needs
from lab import see
from playwright.sync_api import expect

ON_CPU = "%load_ext devwidget\n%device cpu"


@needs("jax")
@pytest.mark.exhaustive
def test_a_late_setting_can_be_traced_and_applied(open_notebook):
    notebook = open_notebook(
        ON_CPU,
        "length = 3\nimport jax  # <i>here</i>\nkept = jax.numpy.arange(length)  # <i>there</i>",
        "%env JAX_NUM_CPU_DEVICES=3",
        "print(jax.device_count(), 'devices', kept)",
    )
    notebook.run(0, 1, 2)
    see(notebook.alerts, "JAX_NUM_CPU_DEVICES=3 has no effect")
    expect(notebook.alerts).to_contain_text("<i>here</i>")
    see(notebook.status.get_by_text("frozen"))

    notebook.alerts.get_by_role("button", name="Go to the cell that froze it").click()
    expect(notebook.cell(1).locator(".cm-content")).to_be_focused()
    see(notebook.page.get_by_text("Ln 2, Col 1"))

    notebook.status.get_by_role("button").click()
    see(notebook.details.get_by_role("row", name="jax"), "cell 2, line 3")
    expect(notebook.details).to_contain_text("<i>there</i>")
    see(notebook.details.get_by_text("Came too late: JAX_NUM_CPU_DEVICES=3"))
    notebook.page.keyboard.press("Escape")

    notebook.alerts.get_by_role("button", name="Apply and keep variables").click()
    expect(notebook.alerts).to_have_count(0)
    see(notebook.run(3), "3 devices [0 1 2]")


@pytest.mark.exhaustive
def test_each_notice_has_a_banner_until_it_is_dismissed(open_notebook):
    notebook = open_notebook(ON_CPU, "%env CUDA_VISIBLE_DEVICE=0", "!export JAX_PLATFORMS=cuda")
    notebook.run(0, 1, 2)
    see(notebook.alerts.nth(0), "Misspelt")
    see(notebook.alerts.nth(1), "No effect")
    expect(notebook.alerts.get_by_role("button")).to_have_text(["Dismiss", "Dismiss"])

    notebook.alerts.first.get_by_role("button").press("Enter")
    expect(notebook.alerts).to_have_count(1)
    notebook.reload()
    see(notebook.alerts, "No effect")
    notebook.from_palette("Dismiss Device Notices")
    expect(notebook.alerts).to_have_count(0)


@pytest.mark.exhaustive
def test_the_settings_turn_things_off(server, open_notebook):
    server.set("devwidget/plugin", showNotices=False, showMemory=False, rememberDevice=False)
    notebook = open_notebook(ON_CPU, "%env CUDA_VISIBLE_DEVICE=0")
    see(notebook.run(0, 1), "Misspelt")
    notebook.expect_device("cpu")
    expect(notebook.alerts).to_have_count(0)
    expect(notebook.status.get_by_text("iB")).to_be_hidden()
    assert "devwidget" not in notebook.save().metadata
