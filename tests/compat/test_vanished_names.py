"""A private name that a new version of a library lacks is an error or a named loss."""

import importlib
import sys
import types

import pytest
from kernels import needs

from devwidget import carriers
from devwidget.carry import framework_options
from devwidget.carry.notebook_snapshot import SnapshotMaker
from devwidget.compat import private_names
from devwidget.core.errors import DeviceError
from devwidget.core.patches import Patches
from devwidget.worker.ipykernel import hardening


@pytest.fixture
def with_state_of(notebook, monkeypatch):
    """Have the notebook's switches carry one library's state."""

    def carry(library):
        importlib.import_module(library)
        monkeypatch.setattr(
            SnapshotMaker,
            "_state",
            lambda maker, variables: carriers.capture(None, variables, only=[library]),
        )

    return carry


@pytest.mark.parametrize(
    "owner", [types.ModuleType("library"), type("Class", (), {}), types.SimpleNamespace()]
)
def test_a_patch_of_a_vanished_name_is_an_error(owner):
    with pytest.raises(DeviceError, match="has no _private"):
        Patches().set(owner, "_private", print)


@pytest.mark.parametrize("private", private_names.NAMES, ids=lambda private: private.name)
def test_the_summary_names_what_a_vanished_name_costs(private, notebook, monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", None)  # transformers would take the tests' for a library
    owner = pytest.importorskip(private.module)
    assert not private.has_vanished()
    *way, last = filter(None, [*private.owner.split("."), private.name])
    for step in way:
        holder, owner = owner, getattr(owner, step)
    if isinstance(owner, types.FunctionType):
        monkeypatch.setattr(holder, way[-1], lambda: None)
    else:
        monkeypatch.delattr(owner, last)
    assert f"{private.subject} (this version of {private.module} has no {private.name})" in notebook.switch()


@needs("torch")
def test_an_option_of_torch_that_cannot_be_read_is_named(notebook, monkeypatch):
    import torch

    monkeypatch.delattr(torch._C, "_check_sparse_tensor_invariants")
    assert "Left behind: torch's option sparse_checks (AttributeError" in notebook.switch()


@needs("torch")
def test_an_option_that_only_the_old_process_could_read_is_named(monkeypatch):
    import torch

    saved, remarks = {"torch": framework_options.capture()["torch"]}, []
    monkeypatch.delattr(torch._C, "_check_sparse_tensor_invariants")
    framework_options.apply(saved, (), remarks.append)
    assert [remark.partition(" (")[0] for remark in remarks] == ["not carried: torch's option sparse_checks"]


@needs("jax")
def test_the_options_of_jax_are_named_if_none_can_be_read(notebook, monkeypatch):
    import jax

    monkeypatch.delattr(type(jax.config), "values")
    assert "Left behind: jax's options (AttributeError" in notebook.switch()


@needs("jax")
def test_a_mesh_that_cannot_be_read_is_named_alone(notebook, with_state_of, monkeypatch):
    with_state_of("jax")
    monkeypatch.delattr("jax._src.mesh.get_concrete_mesh")
    assert "Left behind: JAX's mesh (AttributeError" in notebook.switch()


@needs("torch")
def test_operators_that_cannot_be_listed_are_named_alone(notebook, with_state_of, monkeypatch):
    with_state_of("torch")
    monkeypatch.delattr("torch.library._keep_alive")
    assert "Left behind: your operators from torch.library (AttributeError" in notebook.switch()


@needs("jax")
def test_the_status_says_that_a_framework_cannot_be_watched(host):
    host.run("""
from devwidget.core.import_hooks import _FINDER
_FINDER.waiting["jax"].insert(0, lambda: delattr(__import__("jax")._src.xla_bridge, "register_backend_factory"))
import jax
""")
    assert "cannot be watched" in host.status()["frameworks"]["jax"]["note"]


def test_a_worker_does_not_start_if_it_would_listen_on_a_port(monkeypatch, tmp_path):
    monkeypatch.delattr("ipykernel.iostream.IOPubThread._setup_pipe_in")
    with pytest.raises(DeviceError, match="IOPubThread has no _setup_pipe_in"):
        hardening.harden_worker(lambda: tmp_path)


def test_a_switch_names_what_ipykernel_lacks(host):
    host.run("""
from ipykernel import iostream
del iostream.IOPubThread._setup_pipe_in, iostream.OutStream._watch_pipe_fd
""")
    assert "ipykernel lacks _setup_pipe_in, _watch_pipe_fd" in host.attempt("%device cpu").error
