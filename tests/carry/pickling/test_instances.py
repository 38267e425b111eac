"""Instances arrive as they stood, with none of the user's code run again."""

import argparse
import collections
import datetime
import fractions
import random
import types


def test_an_ordered_dict_is_not_filled_through_its_own_methods(switch):
    class LeastRecent(collections.OrderedDict):
        def __init__(self, size=2):
            self.size = size
            super().__init__()

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            if len(self) > self.size:
                self.popitem(last=False)

    cache = LeastRecent(100)
    for number in range(50):
        cache[number] = number
    cache.move_to_end(0)
    switch()
    assert list(cache) == [*range(1, 50), 0]
    assert cache.size == 100


def test_a_dict_that_changes_what_is_stored_does_not_change_it_again(switch):
    class Doubling(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value * 2)

    doubling = Doubling()
    doubling["a"] = 1
    switch()
    assert doubling == {"a": 2}


def test_a_counter_may_have_a_constructor_of_its_own(switch):
    class Tally(collections.Counter):
        def __init__(self, name):
            super().__init__()
            self.name = name

    tally = Tally("votes")
    tally["a"] += 2
    switch()
    assert (tally.name, tally["a"]) == ("votes", 2)


def test_a_default_dict_whose_factory_is_its_class_goes_on_growing(switch):
    class Tree(collections.defaultdict):
        def __init__(self):
            super().__init__(Tree)

    tree = Tree()
    tree[1][2] = 3
    switch()
    tree[7][8] = 9
    assert tree == {1: {2: 3}, 7: {8: 9}}


def test_a_list_is_not_filled_through_its_own_methods(switch):
    class Frozen(list):
        def append(self, item):
            raise AssertionError

        extend = append

    frozen = Frozen([1])
    switch()
    assert frozen == [1]


def test_a_deque_keeps_its_limit_and_its_attributes(switch):
    class Window(collections.deque):
        def __init__(self, label):
            super().__init__([1, 2], 3)
            self.label = label

    window = Window("recent")
    switch()
    assert (list(window), window.maxlen, window.label) == ([1, 2], 3, "recent")


def test_a_set_may_have_a_constructor_of_its_own(switch):
    class Tags(set):
        def __init__(self, text):
            super().__init__(text.split())

    tags = Tags("a b")
    switch()
    assert tags == {"a", "b"}


def test_immutable_values_do_not_go_through_their_new_again(switch):
    class Vector(tuple):
        def __new__(cls, x, y):
            return super().__new__(cls, (x, y))

    class Shout(str):
        def __new__(cls, text, suffix):
            return super().__new__(cls, text.upper() + suffix)

    class Celsius(float):
        def __new__(cls, kelvin):
            return super().__new__(cls, kelvin - 273)

    immutables = [Vector(1, 2), Shout("a", "!"), Celsius(300)]
    switch()
    assert immutables == [(1, 2), "A!", 27]
    assert list(map(type, immutables)) == [Vector, Shout, Celsius]


def test_a_class_that_counts_its_instances_counts_none_more(switch):
    class Counted:
        made = 0

        def __new__(cls, name):
            Counted.made += 1
            return super().__new__(cls)

    counted = Counted("first")
    switch()
    assert counted.made == 1


def test_slots_arrive_past_a_setattr_that_refuses(switch):
    class Sealed:
        __slots__ = ("__private", "public", "unset")

        def __init__(self):
            object.__setattr__(self, "public", 1)
            object.__setattr__(self, "_Sealed__private", 2)

        def __setattr__(self, name, value):
            raise AttributeError(name)

    sealed = Sealed()
    switch()
    assert (sealed.public, sealed._Sealed__private) == (1, 2)
    assert not hasattr(sealed, "unset")
    assert not hasattr(sealed, "__dict__")


def test_a_wrapper_that_forwards_attributes_does_not_recurse(switch):
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    wrapper = Wrapper([1])
    switch()
    assert wrapper.count(1) == 1


def test_a_getattr_may_raise_key_errors(switch):
    class Dotted(dict):
        __getattr__ = dict.__getitem__

    dotted = Dotted(a=1)
    switch()
    assert dotted.a == 1


def test_a_dict_that_is_its_own_attributes_stays_so(switch):
    class AttrDict(dict):
        def __init__(self, **given):
            super().__init__(**given)
            self.__dict__ = self

    attributes = AttrDict(lr=1)
    switch()
    attributes.lr = 2
    assert attributes["lr"] == 2


def test_vars_of_an_object_stays_an_alias(switch):
    args = argparse.Namespace(lr=1)
    cfg = vars(args)
    inside = [vars(args)]
    switch()
    cfg["lr"] = 2
    assert args.lr == 2
    assert inside[0] is cfg


def test_vars_of_a_simple_namespace_stays_an_alias(switch):
    space = types.SimpleNamespace(lr=1)
    entries = vars(space)
    switch()
    entries["lr"] = 2
    assert space.lr == 2


def test_a_reference_to_the_globals_follows_them(switch):
    scopes = [globals()]
    switch()
    assert scopes[0] is globals()


def test_a_date_may_have_a_constructor_of_its_own(switch):
    class Day(datetime.date):
        def __new__(cls, text):
            return super().__new__(cls, *map(int, text.split("-")))

    day = Day("2020-1-2")
    day.label = "start"
    switch()
    assert (day.day, day.label) == (2, "start")


def test_a_subclass_of_random_goes_on_in_its_sequence(switch):
    class Dice(random.Random):
        def __init__(self, sides):
            super().__init__(1)
            self.sides = sides

    dice = Dice(6)
    dice.random()
    switch()
    plain = random.Random(1)
    plain.random()
    assert (dice.sides, dice.random()) == (6, plain.random())


def test_a_fraction_may_have_a_constructor_of_its_own(switch):
    class Ratio(fractions.Fraction):
        def __new__(cls, percent):
            return super().__new__(cls, percent, 100)

    ratio = Ratio(50)
    switch()
    assert ratio * 2 == 1


def test_exceptions_keep_their_messages_whatever_their_constructors_take(switch):
    class Failed(Exception):
        def __init__(self, code):
            super().__init__(f"failed with {code}")

    class Missing(FileNotFoundError):
        def __init__(self, path):
            super().__init__(2, "gone", path)

    errors = [Failed(3), Missing("p"), ExceptionGroup("both", [Failed(4)]), OSError("bare")]
    switch()
    messages = ["failed with 3", "[Errno 2] gone: 'p'", "both (1 sub-exception)", "bare"]
    assert list(map(str, errors)) == messages


def test_an_exception_keeps_its_cause_its_notes_and_its_attributes(switch):
    cause, stop = KeyError("a"), StopIteration(5)
    stop.__cause__, stop.where = cause, "here"
    stop.add_note("noted")
    switch()
    assert stop.__cause__ is cause
    assert (stop.value, stop.where, stop.__notes__) == (5, "here", ["noted"])


def test_objects_that_hash_by_their_state_may_be_each_others_keys(switch):
    class City:
        name = "unnamed"

        def __init__(self, name):
            self.name, self.near, self.roads = name, set(), {}
            self.visits = collections.defaultdict(int)

        def __hash__(self):
            return hash(self.name)

        def __eq__(self, other):
            return self.name == other.name

    class Rebuilt(dict):
        def __reduce__(self):
            return (lambda items: Rebuilt(items)), (dict(self),)

    cities = [City(name) for name in "abc"]
    for city in cities:
        for other in cities:
            city.near.add(other)
            city.roads[city, other] = 1
            city.visits[other] += 1
    cities[0].copied = Rebuilt({City("far"): 1, (1, 2): 2})
    switch()
    for city in cities:
        assert city.near == set(cities)
        assert city.roads == {(city, other): 1 for other in cities}
        assert city.visits == dict.fromkeys(cities, 1)
    assert len(cities[0].copied) == 2


def test_an_iterator_of_the_users_keeps_its_place(switch):
    class Batches:
        position = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.position += 1
            return self.position

    batches = Batches()
    next(batches)
    switch()
    assert next(batches) == 2


def test_an_object_that_pickles_as_its_name_is_carried(switch):
    class Singleton:
        def __reduce__(self):
            return "ONLY"

    ONLY = Singleton()
    switch()
    assert type(ONLY) is Singleton
