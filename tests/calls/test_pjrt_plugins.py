"""PJRT plugins, which the user names or a package advertises."""

import _ctypes
import importlib.util
from pathlib import Path

import pytest
from kernels import needs

import devwidget

pytestmark = needs("jax")

NO_PLUGIN = _ctypes.__file__


def plugin_library():
    (folder,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
    return Path(folder, "xla_cpu_pjrt.so")


@needs("xla_plugins")
def test_a_plugin_is_used_although_jax_was_frozen(host, tmp_path):
    host.run("import jax\nfrom jax._src import xla_bridge\nx = jax.numpy.ones((2, 2))")
    host.run(f"xla_bridge.register_plugin('mine', priority=500, library_path={str(plugin_library())!r})")
    assert host.value("list(xla_bridge._backends)") == ["cpu"]  # the trap
    (tmp_path / "a:b,c.so").symlink_to(plugin_library())
    summary = host.run("%device plugin mine a:b,c.so\n%device mine").text
    assert "Moved to mine: x" in summary
    assert host.value("(x @ x).device.client is xla_bridge._backends['mine']")
    assert host.status()["frameworks"]["jax"]["devices"][0] == "mine:0"


@needs("xla_plugins", "torch_xla")
def test_a_plugin_of_another_api_version_is_refused(worker):
    worker.run(f"import torch_xla\nkept = 1\n%device plugin mine {plugin_library()}")
    error = worker.attempt("%device mine").error
    assert "torch_xla cannot use it" in error
    assert "PJRT_ExecuteOptions" in error
    assert (worker.status()["device"], worker.value("kept")) == ("cpu", 1)


@pytest.fixture(scope="module")
def on_the_cpu(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget\n%device cpu")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        pytest.param("%device plugin mine missing.so", "there is no file", id="missing"),
        pytest.param(f"%device plugin cuda {NO_PLUGIN}", "would shadow", id="named like a device"),
        pytest.param(f"%device plugin mine {NO_PLUGIN}\n%device mine", "GetPjrtApi", id="another library"),
    ],
)
def test_what_is_no_plugin_is_refused(on_the_cpu, cell, words):
    assert words in on_the_cpu.attempt(cell).error
    assert on_the_cpu.status()["device"] == "cpu"


def test_advertised_plugins_are_listed(tmp_path, monkeypatch, launches):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[jax_plugins]\nacme = acme_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [device.frameworks for device in devwidget.devices() if device.spec == "acme"] == [["jax"]]
