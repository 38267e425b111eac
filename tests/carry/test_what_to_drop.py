"""A refusal offers to drop a library's object as a whole, and names the versions if they differ."""

import sys

import pytest
from kernels import UNSAVEABLE, install, needs

from devwidget.core.errors import UnmovableVariables

TABLES = """
import ctypes
__version__ = "2.0"
class Rows:
    def __init__(self): self.handle = ctypes.pointer(ctypes.c_int())
class Cursor:
    def __init__(self): self._sources = [Rows()]
class Trainer:
    def __init__(self, *callbacks): self.callbacks = list(callbacks)
class Blocks:
    def __reduce__(self): return blocks_of, (__version__,)
def blocks_of(version):
    if version != __version__:
        raise NotImplementedError("unknown layout")
    return Blocks()
class Frame:
    def __init__(self): self._mgr = Blocks()
"""
CLASSES = f"""
import tabular, types
class Logger:
    def __init__(self): self.handle = {UNSAVEABLE}
class MyRows(tabular.Rows): pass
"""


@pytest.fixture
def packages(tmp_path):
    install(tmp_path / "packages", {"tabular.py": TABLES})
    yield tmp_path / "packages"
    sys.modules.pop("tabular", None)


def offered(notebook):
    with pytest.raises(UnmovableVariables) as refusal:
        notebook.switch()
    return refusal.value.reasons


@pytest.mark.parametrize(
    ("cell", "path"),
    [
        ("rows = tabular.Rows()", "rows"),
        ("rows = MyRows()", "rows"),
        ("cursor = tabular.Cursor()", "cursor"),
        ("box = {'rows': tabular.Rows(), 'loss': 0.4}", "box['rows']"),
        ("run = types.SimpleNamespace(rows=tabular.Rows())", "run.rows"),
        ("trainer = tabular.Trainer(Logger())", "trainer.callbacks[0].handle"),
        (f"trainer = tabular.Trainer()\ntrainer.mine = {UNSAVEABLE}", "trainer.mine"),
    ],
    ids=["variable", "subclass", "nested", "in a dict", "in a namespace", "the user's object", "added"],
)
def test_the_offer_leaves_no_librarys_object_without_a_part(notebook, packages, monkeypatch, cell, path):
    monkeypatch.syspath_prepend(packages)
    notebook.run(CLASSES + cell)
    assert list(offered(notebook)) == [path]
    assert f"Left behind: {path} (--drop)" in notebook.switch(drop=[path])


@needs("torch")
def test_the_users_model_is_not_dropped_for_one_of_its_layers(notebook):
    notebook.run(f"""
import torch
class Net(torch.nn.Module): pass
net = Net()
net.head = torch.nn.Linear(1, 1)
net.head.bias, net.head.in_features = None, {UNSAVEABLE}""")
    assert list(offered(notebook)) == ["net.head"]


def test_a_refusal_under_another_version_names_both_and_the_whole_object(start_frameworkless, packages):
    kernel = start_frameworkless("%load_ext devwidget", env={"PYTHONPATH": packages})
    kernel.run("import tabular\nframe, loss = tabular.Frame(), 0.4\n%device save before")
    install(packages, {"tabular.py": TABLES.replace('"2.0"', '"1.5.3"')})
    for line in ("%device cpu", "%device load before"):
        error = kernel.attempt(line).error
        assert "frame: as for frame._mgr, NotImplementedError: unknown layout" in error
        assert "The cause may be a change of version: tabular 2.0 \u2192 1.5.3." in error
        assert error.endswith("--drop frame")
