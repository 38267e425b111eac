"""A kernel whose devwidget is not the extension's."""

import pytest
from lab import see

from devwidget.host.view import VERSION

SET_VERSION = "import devwidget.host.view\ndevwidget.host.view.VERSION = {}"


@pytest.mark.parametrize(
    "startup",
    [
        pytest.param(SET_VERSION.format(VERSION - 1), id="older"),
        pytest.param(SET_VERSION.format(VERSION + 1), id="newer", marks=pytest.mark.exhaustive),
        pytest.param("import devwidget\ndel devwidget._watch", id="oldest", marks=pytest.mark.exhaustive),
    ],
)
def test_the_user_is_told_to_update_and_cells_still_run(server, open_notebook, tmp_path, startup):
    (script := tmp_path / "startup.py").write_text(startup)
    server.add_kernel("other", PYTHONSTARTUP=str(script))
    notebook = open_notebook("print(6 * 7)", kernel="other")
    notebook.picker.click()
    see(notebook.alerts, "update devwidget")
    notebook.page.keyboard.press("Escape")
    see(notebook.run(0), "42")
    notebook.expect_shown("Not watched")
