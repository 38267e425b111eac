from pathlib import Path

import pytest
from environments import require

sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
from lab import Server, find_chromium, launch_chromium  # noqa: E402


@pytest.fixture(scope="session")
def server(private_home, launches, tmp_path_factory):
    require(find_chromium(), "there is no chromium on PATH")
    server = Server(tmp_path_factory.mktemp("lab"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def chromium(server):
    # Playwright keeps an event loop running in this thread, which must not outlast the browser tests.
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(chromium, server, tmp_path):
    page = chromium.new_page(viewport={"width": 1500, "height": 1000})
    crashes = []
    page.on("pageerror", lambda error: crashes.append(error.stack or ""))
    yield page
    page.screenshot(path=tmp_path / "last.png")  # for whoever looks into a failure
    page.close()
    server.stop_kernels()
    server.reset_settings()
    assert not [stack for stack in crashes if "/extensions/devwidget/" in stack]


@pytest.fixture
def open_notebook(server, page):
    return lambda *cells, **options: server.visit(page, server.write(cells, **options))


@pytest.fixture
def waiting_cell(tmp_path):
    """A cell that runs until it is released."""
    return WaitingCell(tmp_path / "released")


class WaitingCell:
    def __init__(self, flag: Path):
        self.release, self.hold = flag.touch, lambda: flag.unlink(missing_ok=True)
        self.source = (
            f"import os, time\nprint('waiting')\nwhile not os.path.exists({str(flag)!r}):\n"
            "    time.sleep(0.05)\nprint('released')"
        )
