"""What was one object, or a view of another, stays so."""

import argparse
import dataclasses
import functools
import inspect
import io
import os
import sys
import types
import weakref

import numpy as np
from kernels import needs


class Target:
    label = "alive"


def test_a_list_that_holds_itself_stays_one_list(switch):
    looped = [1]
    looped.append(looped)
    alias = {"it": looped}
    switch()
    assert alias["it"] is looped is looped[1]


def test_views_of_a_dict_see_later_changes(switch):
    table = {"a": 1}
    keys, proxy = table.keys(), types.MappingProxyType(table)
    switch()
    table["b"] = 2
    assert "b" in keys
    assert proxy["b"] == 2


def test_a_memoryview_writes_to_its_bytearray(switch):
    data = bytearray(b"abcd")
    part = memoryview(data)[1:3]
    switch()
    part[0] = 0
    assert data == b"a\0cd"


def test_weak_references_reach_their_object(switch):
    target = Target()
    weak, weak_values = weakref.proxy(target), weakref.WeakValueDictionary(it=target)
    switch()
    assert weak.label == "alive"
    assert weak_values["it"] is target


def test_an_iterator_keeps_its_place(switch):
    steps = enumerate(iter([1, 2, 3]))
    next(steps)
    switch()
    assert list(steps) == [(1, 2), (2, 3)]


def test_text_in_memory_can_be_read(switch):
    text = io.StringIO("kept")
    switch()
    assert text.read() == "kept"


def test_the_sentinels_of_the_standard_library_stay_its_own(switch):
    sentinels = [dataclasses.MISSING, inspect.Parameter.empty, functools._NOT_FOUND]
    switch()
    assert sentinels == [dataclasses.MISSING, inspect.Parameter.empty, functools._NOT_FOUND]


def test_a_parser_still_suppresses_its_help_option(switch):
    parser = argparse.ArgumentParser()
    switch()
    assert vars(parser.parse_args([])) == {}


def test_the_environment_and_the_search_path_are_the_new_processes(real_switch):
    from os import environ
    from sys import path as search_path

    real_switch()
    assert environ is os.environ
    assert search_path is sys.path


def test_numpys_nan_is_told_from_any_other(switch):
    gaps, column = ["a", np.nan, float("nan")], np.array(["a", np.nan], object)
    switch()
    assert [value is np.nan for value in (*gaps, *column)] == [False, True, False, False, True]


def test_a_subclass_of_ndarray_keeps_its_attributes_and_its_memory(switch):
    class WithUnit(np.ndarray):
        def __array_finalize__(self, other):
            self.unit = getattr(other, "unit", "m")

    raw = np.zeros(4)
    lengths = raw[:3].view(WithUnit)
    lengths.unit = "km"
    switch()
    raw[0] = 5
    assert (lengths[0], lengths.unit, lengths[1:].unit) == (5, "km", "km")


def test_a_masked_array_stays_a_view(switch):
    unmasked = np.zeros(2)
    masked = np.ma.array(unmasked, mask=[0, 1])
    switch()
    unmasked[0] = 5
    assert masked.tolist() == [5, None]


def test_a_row_of_a_structured_array_stays_a_view(switch):
    structured = np.zeros(3, "i4,f4")
    records = np.rec.array(structured)
    rows = [structured[1], records[2], structured[::2][1]]
    switch()
    rows[0]["f0"], rows[1].f0, rows[2]["f0"] = 1, 2, 3
    assert structured["f0"].tolist() == [0, 1, 3]
    assert records.f0.tolist() == [0, 0, 2]


def test_views_of_a_memory_map_go_on_writing_to_its_file(switch):
    whole = np.memmap("written.dat", "f8", "w+", shape=(2, 2000))
    plain = np.asarray(whole)[0]
    windows = np.lib.stride_tricks.as_strided(whole[1], (2,), (16,))
    switch()
    plain[:], windows[:] = 1, 2
    assert np.fromfile("written.dat").reshape(2, -1).sum(1).tolist() == [2000, 4]


def test_a_view_that_alone_holds_a_memory_map_sees_writes_to_its_file(switch):
    writable = np.memmap("read.dat", "f8", "w+", shape=(2, 2000))
    only_view = np.asarray(np.memmap("read.dat", "f8", "r", shape=(2, 2000)))[1]
    switch()
    writable[1] = 4
    assert only_view.sum() == 8000


@needs("pandas")
def test_pandas_objects_that_share_memory_still_copy_on_write(switch):
    import pandas

    frame = pandas.DataFrame({"a": [1, 2], "b": [3.0, 4.0]})
    renamed, series, indexed = frame.rename(columns=str.upper), frame["b"], frame.set_index("a")
    switch()
    frame.loc[0, "a"], frame.loc[0, "b"] = 98, 99
    assert (renamed.B[0], series[0], indexed.index.tolist()) == (3, 3, [1, 2])


@needs("pandas")
def test_a_series_keeps_an_attribute_of_the_users(switch):
    import pandas

    words = pandas.Series(["a", "bb"])
    words.source = "typed"
    switch()
    assert words.source == "typed"
