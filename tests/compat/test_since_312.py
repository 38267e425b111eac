"""Type parameters and aliases, whose values Python evaluates only when they are asked for. See tables.py."""

import itertools
import typing

import pytest


def test_an_alias_keeps_its_value(switch):
    type Shape = tuple[int, ...]
    switch()
    assert (Shape.__name__, Shape.__module__, Shape.__value__) == ("Shape", "__main__", tuple[int, ...])


def test_an_alias_is_not_evaluated_by_a_switch(switch):
    evaluations = []
    type Noted = evaluations.append("once") or int
    switch()
    assert evaluations == []
    assert (Noted.__value__, evaluations) == (int, ["once"])


def test_an_evaluated_alias_is_not_evaluated_again(switch):
    Element = int
    type Elements = list[Element]
    Elements.__value__  # noqa: B018
    Element = str
    switch()
    assert Elements.__value__ == list[int]


def test_a_generic_alias_may_contain_itself(switch):
    type Tree[Leaf] = Leaf | list[Tree[Leaf]]
    Tree.__value__  # noqa: B018
    switch()
    (leaf,) = Tree.__type_params__
    assert Tree.__value__ == leaf | list[Tree[leaf]]


def test_a_generic_alias_may_name_what_comes_later(switch):
    type Batch[Item] = dict[Item, DefinedLater]
    switch()
    DefinedLater = bytes
    assert Batch.__value__ == dict[Batch.__type_params__[0], bytes]


def test_a_generic_class_shares_its_parameters_with_its_annotations(switch):
    class Cell[Content, *Others, **Signature]:
        content: Content

    cell = Cell[int, str, [bytes]]()
    switch()
    assert Cell.__annotations__["content"] is Cell.__type_params__[0]
    assert Cell.__parameters__ == Cell.__type_params__
    assert typing.get_origin(cell.__orig_class__) is Cell


def test_a_bound_may_be_undefined(switch):
    def first[Item: OnlyForTypeCheckers](items: list[Item]) -> Item:  # noqa: F821
        return items[0]

    switch()
    assert first([1]) == 1
    with pytest.raises(NameError, match="OnlyForTypeCheckers"):
        first.__type_params__[0].__bound__  # noqa: B018


def test_a_bound_may_be_its_own_class(switch):
    class Node[Child: Node]:
        pass

    Node.__type_params__[0].__bound__  # noqa: B018
    switch()
    assert Node.__type_params__[0].__bound__ is Node


def test_a_type_parameter_keeps_its_constraints_and_its_variance(switch):
    def join[Text: (str, bytes)](parts: list[Text]): ...

    switch()
    (parameter,) = join.__type_params__
    assert (parameter.__constraints__, parameter.__infer_variance__) == ((str, bytes), True)


def test_a_generic_method_of_an_abstract_class_finds_a_name_in_the_class(switch):
    class Sized(typing.Protocol):
        Unit = float

        def measure[Size: Unit](self) -> Size: ...

    switch()
    assert Sized.measure.__type_params__[0].__bound__ is float


def test_batches_go_on_where_they_were(switch):
    batches = itertools.batched(range(5), 2)
    next(batches)
    switch()
    assert list(batches) == [(2, 3), (4,)]
