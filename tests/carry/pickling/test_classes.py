"""A notebook's classes arrive as they stood, with none of their hooks run again."""

import abc
import collections.abc
import dataclasses
import enum
import functools
import inspect
import os
import pickle
import typing
import weakref


def test_a_dataclass_can_still_be_extended(switch):
    @dataclasses.dataclass
    class Config:
        x: int
        lr: float = 0.1
        y: list = dataclasses.field(default_factory=list)
        _: dataclasses.KW_ONLY
        tag: typing.ClassVar[str] = "t"

    switch()

    @dataclasses.dataclass
    class Bigger(Config):
        z: int = 3

    assert dataclasses.asdict(Bigger(1)) == {"x": 1, "lr": 0.1, "y": [], "z": 3}
    assert dataclasses.fields(Config)[0].default is dataclasses.MISSING


def test_a_frozen_dataclass_with_slots_can_be_replaced(switch):
    @dataclasses.dataclass(slots=True, frozen=True)
    class Frozen:
        a: int = 1

    switch()
    assert dataclasses.replace(Frozen(), a=2).a == 2


def test_a_frozen_dataclass_still_finds_its_entry_in_a_dict(switch):
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str = "k"

    by_key = {Key(): 1}
    switch()
    assert by_key[Key()] == 1


def test_attributes_keep_their_order(switch):
    class Settings:
        zeta = 1

        def method(self):
            pass

        alpha = 2

    switch()
    assert [name for name in vars(Settings) if name[0] != "_"] == ["zeta", "method", "alpha"]


def test_a_generic_class_still_takes_parameters(switch):
    T = typing.TypeVar("T")

    class Box(typing.Generic[T]):
        pass

    switch()
    assert Box[int].__origin__ is Box


def test_a_protocol_stays_one(switch):
    class Sized(typing.Protocol):
        def size(self): ...

    switch()
    assert Sized._is_protocol


def test_a_typed_dict_keeps_its_options(switch):
    class Movie(typing.TypedDict, total=False):
        title: str

    switch()
    assert Movie(title="x") == {"title": "x"}
    assert not Movie.__total__


def test_a_new_type_can_be_called(switch):
    UserId = typing.NewType("UserId", int)
    switch()
    assert UserId(3) == 3


def test_a_named_tuple_keeps_its_class(switch):
    class Pair(typing.NamedTuple):
        left: int

    pair = Pair(1)
    switch()
    assert isinstance(pair, Pair)


def test_an_abstract_class_keeps_its_methods_and_its_registered_classes(switch):
    class Abstract(abc.ABC):
        @abc.abstractmethod
        def run(self): ...

    Abstract.register(range)
    switch()
    assert inspect.isabstract(Abstract)
    assert isinstance(range(1), Abstract)


def test_a_class_stays_registered_with_a_standard_abstract_class(switch):
    class Duck:
        pass

    collections.abc.Sequence.register(Duck)
    switch()
    assert isinstance(Duck(), collections.abc.Sequence)


def test_a_cached_property_reads_the_new_globals(switch):
    class Shape:
        @functools.cached_property
        def area(self):
            return side * side

    side, shape = 2, Shape()
    switch()
    side = 3
    assert shape.area == 9


def test_an_instance_with_a_setstate_keeps_its_weak_reference_to_itself(switch):
    class Square:
        def __init__(self):
            super().__init__()
            self.me = weakref.ref(self)

        def __setstate__(self, state):
            vars(self).update(state, home=os.sep)

    square = Square()
    switch()
    assert square.me() is square


def test_an_enum_keeps_its_aliases_and_its_unhashable_values(switch):
    class Color(enum.Enum):
        RED = 1
        CRIMSON = RED
        BLUE = [2]  # noqa: RUF012

        def describe(self):
            return self.name.lower()

    by_color = {Color.RED: 1}
    switch()
    assert Color.CRIMSON is Color.RED is Color(1)
    assert Color([2]).describe() == "blue"
    assert len(Color) == 2
    assert by_color[Color.RED] == 1


def test_an_enums_members_are_not_made_again(switch):
    members_made = []

    class Coded(bytes, enum.Enum):
        def __new__(cls, value, label):
            members_made.append(label)
            member = bytes.__new__(cls, [value])
            member._value_, member.label = value, label
            return member

        P = (0, "p")

    switch()
    assert Coded(0) is Coded.P
    assert (Coded.P.label, members_made) == ("p", ["p"])


def test_an_enums_members_keep_what_its_init_gave_them(switch):
    class Planet(enum.Enum):
        EARTH = (6, 1)

        def __init__(self, mass, moons):
            self.moons = moons

    switch()
    assert Planet.EARTH.moons == 1


def test_a_combination_of_flags_stays_the_same_object(switch):
    class Access(enum.IntFlag):
        R = 1
        W = 2

    both = Access.R | Access.W
    switch()
    assert both is Access(3)
    assert Access.W in both


def test_a_metaclass_runs_only_for_new_classes(switch):
    seen_by_meta = []

    class Meta(type):
        def __new__(meta, name, bases, body):
            seen_by_meta.append(name)
            return super().__new__(meta, name, bases, body)

        def __setattr__(cls, name, value):
            raise AttributeError("sealed")

    class Old(metaclass=Meta):
        pass

    switch()

    class New(Old):
        pass

    assert seen_by_meta == ["Old", "New"]


def test_a_subclass_hook_runs_only_for_new_subclasses(switch):
    registry = []

    class Plugin:
        def __init_subclass__(cls, *, key):
            registry.append((key, cls))

    class First(Plugin, key="first"):
        pass

    switch()

    class Second(Plugin, key="second"):
        pass

    assert registry == [("first", First), ("second", Second)]


def test_pickle_still_finds_a_class_by_its_name(switch):
    @dataclasses.dataclass
    class Pickled:
        x: int

    switch()
    assert pickle.loads(pickle.dumps(Pickled(1))) == Pickled(1)


def test_a_class_that_is_named_like_a_connection_is_not_taken_for_one(switch):
    class SkipConnection:
        def __iter__(self):
            return self

        def __next__(self):
            return 4

    skip = SkipConnection()
    switch()
    assert next(skip) == 4
