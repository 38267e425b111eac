"""A real JupyterLab server, and a notebook in Chromium, driven as a user drives it."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import nbformat
from kernels import clean_env, until
from playwright.sync_api import expect

PATIENCE_MS = (
    int(os.environ.get("DEVWIDGET_TEST_PATIENCE", "120")) * 1000
)  # a switch to xla on a busy machine
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Tests look at cells that are scrolled out of sight.
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def find_chromium():
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def launch_chromium(playwright):
    expect.set_options(timeout=PATIENCE_MS)
    return playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)


def _free_port():
    """Two servers that start together would both settle on Jupyter's default."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, home, python=sys.executable, application="jupyterlab"):
        self.root, self._settings, self.token = home / "notebooks", home / "settings", secrets.token_hex(16)
        self.root.mkdir()
        self.is_lab = application == "jupyterlab"
        self.reset_settings()
        env = clean_env(
            PATH=f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
            IPYTHONDIR=home / "ipython",
            JUPYTER_CONFIG_DIR=home / "config",
            JUPYTER_DATA_DIR=home / "data",
            JUPYTER_RUNTIME_DIR=home / "runtime",
            JUPYTERLAB_SETTINGS_DIR=self._settings,
            JUPYTERLAB_WORKSPACES_DIR=home / "workspaces",
            JUPYTER_TOKEN=self.token,
        )
        self._kernelspecs = home / "data" / "kernels"
        port = _free_port()
        self.url = f"http://127.0.0.1:{port}/"
        options = [
            *(f"--port={port}", "--port-retries=0"),
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--ServerApp.root_dir={self.root}"),
            *("--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
            "--ServerApp.tornado_settings={'page_config_data': {'buildCheck': False}}",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        log_file = home / "server.log"
        with log_file.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", application, *options], env=env, stdout=log, stderr=log
            )
        try:
            until(lambda: self._process.poll() is not None or "is running at" in log_file.read_text(), 120)
            assert self._process.poll() is None, log_file.read_text()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._process.terminate()
        self._process.wait(60)

    def api(self, path, method="GET"):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(f"{self.url}api/{path}", headers=headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
            return json.loads(reply.read() or "null")

    def stop_kernels(self):
        for session in self.api("sessions"):
            self.api(f"sessions/{session['id']}", "DELETE")

    def reset_settings(self):
        shutil.rmtree(self._settings, ignore_errors=True)
        for plugin, values in _SETTINGS.items():
            self.set(f"@jupyterlab/{plugin}", **values)
        self.use_theme("Light")

    def use_theme(self, name):
        name = os.environ.get("DEVWIDGET_TEST_THEME", name)
        self.set("@jupyterlab/apputils-extension/themes", theme=f"JupyterLab {name.title()}")

    def set(self, plugin, **values):
        path = self._settings / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    def add_kernel(self, name, language="python", **env):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": name, "language": language, "env": env}
        (self._kernelspecs / name).mkdir(parents=True, exist_ok=True)
        (self._kernelspecs / name / "kernel.json").write_text(json.dumps(spec))

    def write(self, cells, name=None, kernel="python3", **metadata):
        name = name or f"{secrets.token_hex(4)}.ipynb"
        metadata["kernelspec"] = {"name": kernel, "display_name": kernel}
        cells = [nbformat.v4.new_code_cell(source) for source in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), self.root / name)
        return name

    def visit(self, page, name):
        """Open a notebook in a workspace of its own."""
        page.set_default_timeout(PATIENCE_MS)
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if self.is_lab else "notebooks"
        page.goto(f"{self.url}{route}/{name}?token={self.token}")
        notebook = Notebook(self, page, name)
        notebook.wait_for_kernel()
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        return notebook


class Notebook:
    """One view of a notebook: the `position`th on the page."""

    def __init__(self, server, page, name, position=0):
        self.server, self.page, self.name = server, page, name
        self.view = page.locator(".jp-NotebookPanel").nth(position)
        self.picker = self.view.get_by_role("button", name=re.compile("^Device: "))
        self.list = page.locator(".devwidget-list")
        self.highlighted = self.list.last.locator(".lm-Menu-item.lm-mod-active")
        self.offer = self.view.get_by_role("button", name=re.compile("^Return to"))
        self.alerts = self.view.locator(".devwidget-banner").get_by_role("alert")
        self.panel = self.view.locator(".devwidget-panel")
        self.status = page.locator(".devwidget-status")
        self.details = page.get_by_role("group", name="Device details")

    def wait_for_kernel(self):
        expect(self.picker).to_be_enabled()
        self.expect_kernel("idle")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def expect_kernel(self, status):
        self.page.wait_for_function(
            "status => jupyterapp.shell.currentWidget?.sessionContext?.kernelDisplayStatus === status",
            arg=status,
        )

    def wait_until_heard(self):
        """After another window's restart, Jupyter loses the kernel's output until the server listens again.

        A cell that is run by then stays at [*], with or without devwidget.
        """
        # A request is done only once its idle status has come too.
        ask = """Promise.race([
            jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestCommInfo({}).then(() => true),
            new Promise(resolve => setTimeout(resolve, 1000, false)),
        ])"""
        until(lambda: self.page.evaluate(ask), PATIENCE_MS / 1000)

    def command(self, name, **arguments):
        """Does not wait, since some commands last until a dialog is answered."""
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def from_palette(self, label):
        search = self.page.locator(".lm-CommandPalette-input")

        def stays_open():
            """A notebook that has just loaded takes the focus, which closes the palette."""
            self.page.keyboard.press("ControlOrMeta+Shift+C")
            self.page.wait_for_timeout(500)
            return search.is_visible()

        until(stays_open)
        search.fill(label)
        expect(self.page.locator(".lm-CommandPalette-item.lm-mod-active")).to_contain_text(label)
        self.page.keyboard.press("Enter")

    def cell(self, index):
        return self.view.locator(".jp-CodeCell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea").first

    def start(self, index):
        self.cell(index).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")

    def run(self, *indices):
        """Gives the output of the last of the cells."""
        for index in indices:
            prompt = self.cell(index).locator(".jp-InputPrompt")
            before = prompt.inner_text()
            self.start(index)
            expect(prompt).to_have_text(re.compile(rf"^(?!{re.escape(before.strip() or '-')})\[\d+\]:"))
        return self.output(indices[-1])

    def expect_device(self, spec):
        """The notebook has arrived there, and says so."""
        see(self.status.get_by_text(spec, exact=True))
        expect(self.status.get_by_role("status", include_hidden=True)).to_be_empty()

    def expect_shown(self, text):
        """What the toolbar says."""
        expect(self.picker.locator(".devwidget-name")).to_have_text(text)

    def entry(self, spec):
        return self.list.locator(f"[data-spec='{spec}']")

    def pick(self, spec, section=None):
        self.picker.click()
        if section:
            self.list.get_by_text(section, exact=True).click()
        self.entry(spec).click()

    def choose(self, spec):
        self.pick(spec)
        self.expect_device(spec)

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.server.root / self.name, 4)

    def reload(self):
        self.save()
        self.page.reload()
        expect(self.picker).to_be_enabled()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def restart_kernel(self):
        self.command("notebook:restart-kernel")
        self.page.get_by_role("dialog").locator(".jp-mod-accept").click()


def see(locator, text=None):
    """On the screen, and not clipped away by a parent of no height."""
    if text is not None:
        expect(locator).to_contain_text(text)
    expect(locator).to_be_visible()
    expect(locator).to_be_in_viewport(ratio=0.9)
