"""What Python 3.15 has added. See tables.py."""

import dataclasses
import os
import sys

from devwidget.core.patches import Patches
from devwidget.guard.writes import Write, watch_environment


def test_a_frozen_dict_keeps_what_it_shares(switch):
    layers = [8]
    frozen = frozendict(layers=layers)
    switch()
    assert type(frozen) is frozendict
    assert frozen["layers"] is layers


def test_a_frozen_dict_may_be_in_a_cycle(switch):
    ring = frozendict(members=[])
    ring["members"].append(ring)
    switch()
    assert ring["members"][0] is ring


def test_a_subclass_of_frozen_dict_is_not_made_again(switch):
    class Doubled(frozendict):
        def __new__(cls, size):
            return super().__new__(cls, size=2 * size)

    doubled = Doubled(2)
    switch()
    assert (type(doubled), doubled) == (Doubled, {"size": 4})


def test_a_sentinel_stays_one_object(switch):
    UNSET = sentinel("UNSET", repr="<unset>")

    def is_unset(value=UNSET):
        return value is UNSET

    switch()
    assert is_unset()
    assert (repr(UNSET), UNSET.__name__, UNSET.__module__) == ("<unset>", "UNSET", "__main__")


def test_a_librarys_sentinel_is_the_librarys_again(switch):
    markers = [dataclasses.MISSING]
    switch()
    assert markers[0] is dataclasses.MISSING


def test_a_comprehension_that_unpacks_still_does(switch):
    def flattened(rows):
        return [*row for row in rows]

    switch()
    assert flattened([[1], [2, 3]]) == [1, 2, 3]


def test_an_alias_in_a_class_keeps_its_qualified_name(switch):
    class Grid:
        type Index = tuple[int, int]

    switch()
    assert Grid.Index.__qualname__ == "Grid.Index"


def test_a_lazy_import_stays_lazy(notebook, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    notebook.run("lazy import colorsys\nlazy from colorsys import rgb_to_hsv as to_hsv")
    notebook.switch()
    assert "colorsys" not in sys.modules
    assert notebook.value("to_hsv is colorsys.rgb_to_hsv")


def test_a_lazy_import_of_what_is_missing_stops_nothing(notebook):
    notebook.run("lazy import not_installed.part as part")
    notebook.switch()
    assert repr(notebook["part"]) == "<lazy_import 'not_installed.part'>"


def test_the_guard_sees_each_variable_that_clearing_the_environment_removes(monkeypatch):
    monkeypatch.setenv("WATCHED", "1")
    seen, patches, before = [], Patches(), dict(os.environ)
    watch_environment(seen.append, patches)
    try:
        os.environ.clear()
    finally:
        patches.undo()
        os.environ.update(before)
    assert Write("WATCHED", None, __name__, clearing=True) in seen


def test_lazy_imports_from_one_package_all_arrive(host):
    host.run("lazy import wsgiref.headers\nlazy import wsgiref.util\nimport sys")
    host.run("%device cpu")
    assert not host.value("'wsgiref' in sys.modules")
    assert host.value("[wsgiref.headers.__name__, wsgiref.util.__name__]") == [
        "wsgiref.headers",
        "wsgiref.util",
    ]
