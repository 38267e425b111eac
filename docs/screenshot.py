"""Make the README's screenshot from a real JupyterLab. Needs Chromium, Playwright, JAX and torch_xla."""

import argparse
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent / "tests"), str(DOCS.parent / "tests" / "ui" / "browser")]

from lab import Server, launch_chromium, see  # noqa: E402

CELLS = [
    "import jax.numpy as jnp\n\nweights = jnp.ones((1024, 1024))\nweights.devices()",
    "%env XLA_FLAGS=--xla_force_host_platform_device_count=8",
]


def photograph(server: Server, theme: str, output: Path) -> None:
    server.set("@jupyterlab/apputils-extension/themes", theme=f"JupyterLab {theme.title()}")
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport={"width": 1100, "height": 560})
        notebook = server.visit(page, server.write(CELLS, name="example.ipynb"))
        notebook.run(*range(len(CELLS)))
        see(notebook.alerts)
        notebook.picker.click()
        notebook.entry("xla").hover()
        page.screenshot(path=output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--output", type=Path, default=DOCS / "screenshot.png")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            photograph(server, arguments.theme, arguments.output)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
