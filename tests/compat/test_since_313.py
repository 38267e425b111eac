"""What Python 3.13 has added. See tables.py."""

import copy
import dataclasses
import inspect
import itertools
import queue
import typing
import warnings

import pytest


def test_a_type_variable_keeps_its_default(switch):
    Number = typing.TypeVar("Number", default=int)
    Nothing = typing.TypeVar("Nothing", default=None)
    switch()
    assert (Number.__default__, Nothing.__default__) == (int, None)


def test_a_generic_class_fills_in_its_defaults(switch):
    class Pair[First, Second: object = str, **Rest = [int]]:
        pass

    switch()
    assert typing.get_args(Pair[int]) == (int, str, (int,))


def test_a_type_parameter_without_a_default_gets_none(switch):
    class Bounded[Item: int]:
        pass

    switch()
    assert not Bounded.__type_params__[0].has_default()


def test_a_class_keeps_its_first_line_and_its_static_attributes(switch):
    class Counter:
        def reset(self):
            self.count = 0

    line = Counter.__firstlineno__
    switch()
    assert (Counter.__firstlineno__, Counter.__static_attributes__) == (line, ("count",))


def test_a_dataclass_can_still_be_replaced(switch):
    @dataclasses.dataclass(frozen=True)
    class Setting:
        rate: float

    switch()
    assert copy.replace(Setting(0.1), rate=0.2) == Setting(0.2)


def test_a_deprecated_class_still_warns(switch):
    @warnings.deprecated("use another")
    class Outdated:
        pass

    switch()
    with pytest.warns(DeprecationWarning, match="use another"):
        Outdated()
    assert inspect.isclass(Outdated)


def test_strict_batches_stay_strict(switch):
    strict_batches = itertools.batched(range(3), 2, strict=True)
    switch()
    with pytest.raises(ValueError, match="incomplete"):
        list(strict_batches)


def test_a_queue_stays_shut_down(switch):
    closed_queue = queue.Queue()
    closed_queue.shutdown()
    switch()
    with pytest.raises(queue.ShutDown):
        closed_queue.put(1)
