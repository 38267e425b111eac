"""Everyday objects of the standard library, whose private fields differ between versions. See tables.py."""

import argparse
import collections
import concurrent.futures
import contextlib
import csv
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import ipaddress
import pathlib
import queue
import random
import re
import sqlite3
import string
import threading
import typing
import urllib.parse
import uuid


def test_paths_can_still_be_joined(switch):
    class Folder(type(pathlib.Path())):
        pass

    places = [pathlib.Path("runs/first"), pathlib.PureWindowsPath("C:/runs"), Folder("own")]
    switch()
    assert [(place / "log").as_posix() for place in places] == ["runs/first/log", "C:/runs/log", "own/log"]


def test_plain_values_are_equal_to_new_ones(switch):
    def plain_values():
        return [
            datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
            decimal.Decimal("1.5"),
            fractions.Fraction(1, 3),
            uuid.UUID(int=7),
            ipaddress.ip_network("10.0.0.0/8"),
            urllib.parse.urlparse("file:///runs?first=1"),
            re.compile("a+", re.IGNORECASE),
            collections.Counter("aab"),
            collections.ChainMap({"a": 1}),
            collections.deque([1], maxlen=2),
        ]

    values = plain_values()
    switch()
    assert values == plain_values()
    assert list(map(repr, values)) == list(map(repr, plain_values()))


def test_an_enum_still_looks_up_lists_and_shows_its_members(switch):
    class Phase(enum.Enum):
        TRAIN = 1
        FIT = TRAIN
        TEST = 2

    class Split(enum.StrEnum):
        DEV = enum.auto()

    switch()
    assert (Phase(1), Phase["FIT"], list(Phase)) == (Phase.TRAIN, Phase.TRAIN, [Phase.TRAIN, Phase.TEST])
    assert (repr(Phase.TEST), str(Split("dev")), Phase.TEST in Phase) == ("<Phase.TEST: 2>", "dev", True)


def test_an_enum_still_refuses_an_unknown_value(switch):
    class Stage(enum.Enum):
        FIRST = 1

    switch()
    with contextlib.suppress(ValueError):
        assert not Stage(2)
    with contextlib.suppress(ValueError):
        assert not Stage([2])


def test_flags_can_still_be_combined(switch):
    class Access(enum.Flag):
        READ = 1
        WRITE = 2

    switch()
    assert (list(Access.READ | Access.WRITE), ~Access.READ) == ([Access.READ, Access.WRITE], Access.WRITE)


def test_a_dataclass_can_still_be_subclassed(switch):
    @dataclasses.dataclass(order=True, frozen=True)
    class Base:
        size: int = 1
        total: typing.ClassVar[int] = 0
        notes: tuple[str, ...] = dataclasses.field(default=(), metadata={"help": "text"})

    switch()
    Wider = dataclasses.make_dataclass("Wider", [("depth", int, 2)], bases=(Base,), frozen=True)
    assert dataclasses.asdict(Wider()) == {"size": 1, "notes": (), "depth": 2}
    assert Base(1) < Base(2)
    assert dataclasses.fields(Base)[1].metadata == {"help": "text"}


def test_a_dataclass_that_was_made_by_a_call_keeps_its_types(switch):
    Made = dataclasses.make_dataclass("Made", [("count", int)])
    switch()
    assert (repr(Made(1)), typing.get_type_hints(Made)) == ("Made(count=1)", {"count": int})


def test_a_named_tuple_keeps_its_methods(switch):
    Pair = collections.namedtuple("Pair", "left right", defaults=[0])
    pair = Pair(1)
    switch()
    assert (pair._replace(right=2), Pair._make([3, 4])._asdict()) == ((1, 2), {"left": 3, "right": 4})


def test_a_generic_class_can_still_be_subscripted(switch):
    Held = typing.TypeVar("Held")

    class Holder(typing.Generic[Held]):
        pass

    Hint = typing.Union[Holder[int], typing.Literal["a"], typing.Callable[[int], str], None]  # noqa: UP007
    switch()
    assert Hint == Holder[int] | typing.Literal["a"] | typing.Callable[[int], str] | None


def test_a_class_that_follows_a_protocol_can_still_be_made(switch):
    class Greeter(typing.Protocol):
        def greet(self) -> str: ...

    class Polite(Greeter):
        def __init__(self, word):
            self.word = word

    switch()
    assert isinstance(Polite("hello"), Polite)


def test_a_method_still_finds_its_base_and_its_comprehension_its_variables(switch):
    class Scaled(list):
        def scaled(self, factor):
            return [factor * item for item in super().copy()]

    switch()
    assert Scaled([1]).scaled(2) == [2]


def test_decorated_functions_still_work(switch):
    @functools.singledispatch
    def kind(value):
        return "other"

    @contextlib.contextmanager
    def entered():
        yield "inside"

    kind.register(int, lambda value: "int")
    switch()
    with entered() as place:
        assert (place, kind(1), kind("a")) == ("inside", "int", "other")


def test_decorated_classes_still_work(switch):
    @functools.total_ordering
    class Rank:
        def __lt__(self, other):
            return False

        @functools.cached_property
        def cost(self):
            return 3

    switch()
    assert (Rank() >= Rank(), Rank().cost) == (True, 3)


def test_a_cache_keeps_its_entries(switch):
    loads = []
    cached_load = functools.lru_cache(lambda name: loads.append(name))
    cached_load("model")
    switch()
    cached_load("model")
    assert loads == ["model"]


def test_an_argument_parser_still_parses(switch):
    parser = argparse.ArgumentParser("train")
    parser.add_argument("--rate", type=float, default=0.1)
    switch()
    parser.add_argument("--fast", action="store_true")
    assert vars(parser.parse_args(["--rate", "2"])) == {"rate": 2.0, "fast": False}
    assert "--rate" in parser.format_help()


def test_a_random_generator_goes_on_with_its_numbers(switch):
    generator = random.Random(1)
    switch()
    assert generator.random() == random.Random(1).random()


def test_a_queue_and_an_event_still_work(switch):
    waiting, event, permits = queue.Queue(), threading.Event(), threading.Semaphore(1)
    waiting.put(1)
    switch()
    waiting.put(2)
    event.set()
    assert (waiting.get(), waiting.get(), event.wait(), permits.acquire()) == (1, 2, True, True)


def test_a_finished_future_keeps_its_result(switch):
    future = concurrent.futures.Future()
    future.set_result(1)
    switch()
    assert future.result() == 1


def test_a_csv_reader_goes_on_with_its_next_row(switch):
    records = csv.DictReader(io.StringIO("a\n1\n2\n"))
    next(records)
    switch()
    assert (next(records), records.line_num) == ({"a": "2"}, 3)


def test_a_database_in_memory_keeps_its_rows(switch):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    database.executescript("create table t(x); insert into t values (1)")
    row = database.execute('select x as "a ""b""" from t').fetchone()
    switch()
    assert (dict(row), database.execute("select x from t").fetchone()["x"]) == ({'a "b"': 1}, 1)
    database.close()


def test_a_template_still_substitutes(switch):
    greeting = string.Template("hello $name")
    switch()
    assert greeting.substitute(name="you") == "hello you"


def test_exceptions_keep_their_fields(switch):
    errors = [OSError(2, "missing", "a.txt"), ExceptionGroup("both", [KeyError(1)]), SyntaxError("bad")]
    switch()
    assert (errors[0].filename, errors[1].exceptions[0].args, errors[2].msg) == ("a.txt", (1,), "bad")
