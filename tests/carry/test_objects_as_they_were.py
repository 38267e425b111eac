"""The user's own classes and their instances arrive as they stood, with none of their code run again."""

import pytest
from kernels import needs, untrue

CLASSES = """
import abc, argparse, collections, dataclasses as dc, enum, functools, inspect, pickle, types, typing, weakref
import contextvars, datetime, fractions, random, numpy as np
calls = []

@dc.dataclass
class Config:
    x: int
    lr: float = 0.1
    y: list = dc.field(default_factory=list)
    _: dc.KW_ONLY
    tag: typing.ClassVar[str] = "t"
@dc.dataclass(slots=True, frozen=True)
class Frozen:
    a: int = 1
class Settings:
    zeta = 1
    def method(self): pass
    alpha = 2
T = typing.TypeVar("T")
class Box(typing.Generic[T]): pass
class Sized(typing.Protocol):
    def size(self): ...
class Movie(typing.TypedDict, total=False):
    title: str
UserId = typing.NewType("UserId", int)
class Abstract(abc.ABC):
    @abc.abstractmethod
    def run(self): ...
Abstract.register(range)

class LRU(collections.OrderedDict):
    def __init__(self, size=2): calls.append("init"); self.size = size; super().__init__()
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if len(self) > self.size: self.popitem(last=False)
class Doubling(dict):
    def __setitem__(self, key, value): super().__setitem__(key, value * 2)
class Tally(collections.Counter):
    def __init__(self, name): super().__init__(); self.name = name
class Nested(collections.defaultdict):
    def __init__(self): super().__init__(Nested)
class Logged(list):
    def append(self, one): calls.append("append"); super().append(one)
    def extend(self, many): calls.append("extend"); super().extend(many)
class Window(collections.deque):
    def __init__(self, label): super().__init__([1, 2], 3); self.label = label
class Tags(set):
    def __init__(self, text): super().__init__(text.split())
class Vector(tuple):
    def __new__(cls, x, y): return super().__new__(cls, (x, y))
class Upper(str):
    def __new__(cls, text, suffix): return super().__new__(cls, text.upper() + suffix)
class Celsius(float):
    def __new__(cls, kelvin): return super().__new__(cls, kelvin - 273)
class Counted:
    made = 0
    def __new__(cls, name): Counted.made += 1; return super().__new__(cls)
class Sealed:
    __slots__ = ("a", "unset", "__private")
    def __init__(self): object.__setattr__(self, "a", 1); object.__setattr__(self, "_Sealed__private", 2)
    def __setattr__(self, *_): raise AttributeError
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
class AttrDict(dict):
    def __init__(self, **given): super().__init__(**given); self.__dict__ = self
class Dotted(dict):
    __getattr__ = dict.__getitem__
class Day(datetime.date):
    def __new__(cls, text): return super().__new__(cls, *map(int, text.split("-")))
class Dice(random.Random):
    def __init__(self, sides): super().__init__(1); self.sides = sides
class Ratio(fractions.Fraction):
    def __new__(cls, percent): return super().__new__(cls, percent, 100)
class Duck: pass
collections.abc.Sequence.register(Duck)
day, dice, ratio = Day("2020-1-2"), Dice(6), Ratio(50); day.label = "start"; dice.random()
cache = LRU(100)
for i in range(50): cache[i] = i
cache.move_to_end(0)
doubling, tally, tree, logged, window = Doubling(), Tally("n"), Nested(), Logged([1]), Window("w")
doubling["a"] = 1; tally["a"] += 2; tree[1][2] = 3
tags, vector, upper, celsius, counted, sealed = Tags("a b"), Vector(1, 2), Upper("a", "!"), Celsius(300), Counted("c"), Sealed()
wrapper, attrs, dotted = Wrapper([1]), AttrDict(lr=1), Dotted(a=1)
args, space = argparse.Namespace(lr=1), types.SimpleNamespace(lr=1)
cfg, inside, space_dict, everything = vars(args), [vars(args)], vars(space), [globals()]

class Failed(Exception):
    def __init__(self, code, where): super().__init__(f"failed with {code}"); self.where = where
class Missing(FileNotFoundError):
    def __init__(self, path): super().__init__(2, "gone", path)
errors = [Failed(3, "here"), Missing("p"), ExceptionGroup("both", [Failed(4, "")]), StopIteration(5), OSError("bare")]
errors[0].__cause__ = errors[1]; errors[0].add_note("noted")

class Unit(np.ndarray):
    def __array_finalize__(self, other): self.unit = getattr(other, "unit", "m")
raw = np.zeros(4)
length, masked = raw[:3].view(Unit), np.ma.array(raw, mask=[0, 1, 0, 0]); length.unit = "km"

class Color(enum.Enum):
    RED = 1; CRIMSON = 1; BLUE = [2]
    def describe(self): return self.name.lower()
class Coded(bytes, enum.Enum):
    def __new__(cls, value, label):
        calls.append("member"); made = bytes.__new__(cls, [value]); made._value_, made.label = value, label
        return made
    P = (0, "p")
class Access(enum.IntFlag):
    R = 1; W = 2
both, by_color = Access.R | Access.W, {Color.RED: 1}
UNSET = object()
def lookup(key=UNSET): return key is UNSET
class Singleton:
    def __reduce__(self): return "ONLY"
ONLY = Singleton()
sentinels = [dc.MISSING, inspect.Parameter.empty, functools._NOT_FOUND]

registry, by_meta = [], []
class Meta(type):
    def __new__(meta, name, bases, body, **options): by_meta.append(name); return super().__new__(meta, name, bases, body, **options)
    def __setattr__(cls, name, value): raise AttributeError("sealed")
class Plugin(metaclass=Meta):
    def __init_subclass__(cls, *, key): registry.append((key, cls))
class First(Plugin, key="first"): pass

class City:
    name = "unnamed"
    def __init__(self, name): self.name, self.near, self.roads, self.weights = name, set(), {}, collections.defaultdict(int)
    def __hash__(self): return hash(self.name)
    def __eq__(self, other): return self.name == other.name
cities = [City(name) for name in "abc"]
for one in cities:
    for other in cities: one.near.add(other); one.roads[one, other] = 1; one.weights[other] += 1
del one, other
class Rebuilt(dict):
    def __reduce__(self): return (lambda items: Rebuilt(items)), (dict(self),)
cities[0].copied = Rebuilt({City("far"): 1, (1, 2): 2})
request = contextvars.ContextVar("request", default=0)

table = {"a": 1}
keys, proxy, data = table.keys(), types.MappingProxyType(table), bytearray(b"abcd")
part, weak, weak_values = memoryview(data)[1:3], weakref.proxy(counted), weakref.WeakValueDictionary(it=counted)
steps = enumerate(iter([1, 2, 3])); next(steps)
@functools.singledispatch
def kind(value): return "other"
@kind.register
def _(value: Config): return "config"
gaps, column, parser = ["a", np.nan, float("nan")], np.array(["a", np.nan], object), argparse.ArgumentParser()
@functools.lru_cache(2, typed=True)
def bounded(a, b=0): calls.append("computed"); return [a, b]
@functools.cache
def unbounded(*given, **named): calls.append("computed"); return [given, named]
cached = [bounded(0), bounded(1, b=2), bounded(3), unbounded(), unbounded(1), unbounded((1, 2), x=3)][1:]
calls.clear()
"""
CHANGES = """
@dc.dataclass
class Bigger(Config):
    z: int = 3
class Second(Plugin, key="second"): pass
cfg["lr"] = space_dict["lr"] = attrs.lr = 2; raw[0] = 5; table["b"] = 2; part[0] = 0; tree[7][8] = 9
"""
TRUTHS = """
[one is np.nan for one in (*gaps, *column)] == [False, True, False, False, True] and vars(parser.parse_args([])) == {}
list(map(id, cached)) == list(map(id, [bounded(1, b=2), bounded(3), unbounded(), unbounded(1), unbounded((1, 2), x=3)]))
calls == [] and Counted.made == 1
Bigger(1).lr == 0.1 and Bigger(1).y == [] and [one.name for one in dc.fields(Bigger)] == ["x", "lr", "y", "z"]
dc.fields(Config)[0].default is dc.MISSING and dc.replace(Frozen(), a=2).a == 2
[name for name in vars(Settings) if name[0] != "_"] == ["zeta", "method", "alpha"]
Box[int].__origin__ is Box and Movie(title="x") == {"title": "x"} and not Movie.__total__ and UserId(3) == 3
inspect.isabstract(Abstract) and isinstance(range(1), Abstract) and Sized._is_protocol
len(cache) == 50 and list(cache)[-1] == 0 and cache.size == 100
doubling == {"a": 2} and (tally.name, tally["a"]) == ("n", 2) and tree == {1: {2: 3}, 7: {8: 9}}
logged == [1] and (list(window), window.maxlen, window.label) == ([1, 2], 3, "w") and tags == {"a", "b"}
(vector, upper, celsius) == ((1, 2), "A!", 27) and type(celsius) is Celsius
(sealed.a, sealed._Sealed__private, hasattr(sealed, "unset")) == (1, 2, False)
(day.day, day.label, dice.sides, ratio * 2) == (2, "start", 6, 1) and isinstance(Duck(), collections.abc.Sequence)
dice.random() == [one.random() for one in [random.Random(1)] * 2][1]
wrapper.count(1) == 1 and dotted.a == 1
args.lr == space.lr == attrs["lr"] == 2 and inside[0] is cfg and everything[0] is globals()
list(map(str, errors)) == ["failed with 3", "[Errno 2] gone: 'p'", "both (1 sub-exception)", "5", "bare"]
errors[0].__cause__ is errors[1] and errors[0].where == "here" and errors[0].__notes__ == ["noted"] and errors[3].value == 5
length.unit == "km" and length[1:].unit == "km" and length[0] == masked[0] == 5 and masked.mask[1]
Color.CRIMSON is Color.RED is Color(1) and Color([2]).describe() == "blue" and by_color[Color.RED] and len(Color) == 2
Coded.P.label == "p" and Coded(0) is Coded.P and both is Access(3) and Access.W in both
lookup() and lookup(UNSET) and type(ONLY) is Singleton
sentinels == [dc.MISSING, inspect.Parameter.empty, functools._NOT_FOUND]
registry == [("first", First), ("second", Second)] and by_meta == ["Plugin", "First", "Second"]
all(other in one.near and one.roads[one, other] and one.weights[other] == 1 for one in cities for other in cities)
all(len(one.near) == len(one.roads) == 3 for one in cities)
"b" in keys and proxy["b"] == 2 and data == b"a\\0cd" and weak.made == 1 and weak_values["it"] is counted
len(cities[0].copied) == 2 and contextvars.Context().run(request.get) == 0
list(steps) == [(1, 2), (2, 3)]
(kind(Config(1)), kind(1)) == ("config", "other")
pickle.loads(pickle.dumps(Config(1))) == Config(1)
"""


@pytest.mark.parametrize("route", [[], ["cpu", "restart", "off"]], ids=["no switch", "three switches"])
def test_classes_and_instances(host, route):
    host.run(CLASSES)
    for spec in route:
        assert "Left behind" not in host.run(f"%device {spec}").text
    host.run(CHANGES)
    assert untrue(host, TRUTHS) == {}


def test_graphs_of_any_depth(worker):
    worker.run("""
import random
class Node:
    def __init__(self, next=None): self.next, self.near = next, []
chain = nested = None
for _ in range(50_000): chain = Node(chain)
for _ in range(1_000_000): nested = [nested]
web = [Node() for _ in range(10_000)]
for node in web: node.near += random.sample(web, 3)
def links():
    places = {id(one): place for place, one in enumerate(web)}
    return [[places[id(other)] for other in one.near] for one in web]
def depth(one, inner):
    count = 0
    while one is not None: one, count = inner(one), count + 1
    return count
before = links()
%device restart""")
    assert worker.value("[depth(chain, lambda one: one.next), depth(nested, min)]") == [50_000, 1_000_000]
    assert worker.value("links() == before and any(node is one for one in web)")


def test_a_reduction_without_end_is_refused(shared_worker):
    shared_worker.run("class Endless:\n    def __reduce__(self): return id, (self,)\nendless = Endless()")
    assert "has no end" in shared_worker.attempt("%device restart").error
    shared_worker.run("del endless")


SETS = """
import random
random.seed(0)
def scrambled(count):
    made = {f"class{random.random()}" for _ in range(count)}
    made.difference_update(random.sample(sorted(made), count // 3))
    return made
labels, several = {f"class{i}" for i in range(20)}, [scrambled(count) for count in range(2, 200, 3)]
numbers = {8, 0, 16, 1, 1000}
orders = lambda: [list(one) for one in (labels, numbers, *several)]
"""


def test_workers_share_a_hash_seed_and_sets_keep_their_order(host):
    summary = host.run(f"{SETS}\n%device cpu").text
    assert "Sets in another order: labels, sets in several." in summary  # the host's seed cannot be known
    host.run(f"{SETS}\nimport os; os.environ['PYTHONHASHSEED'] = '42'")
    before = host.value("[orders(), hash('user42')]")
    for _ in range(2):
        assert "another order" not in host.run("%device restart").text
        assert host.value("[orders(), hash('user42')]") == before
    assert host.value("os.environ['PYTHONHASHSEED']") == "42"
    host.run("%device restart --env PYTHONHASHSEED=0\n%device restart")
    assert host.value("__import__('sys').flags.hash_randomization") == 0


def test_a_set_of_objects_that_are_hashed_by_address_is_named(shared_worker):
    shared_worker.run("class Thing: pass\nholder = Thing(); holder.things = {Thing() for _ in range(200)}")
    assert "Sets in another order: holder.things." in shared_worker.run("%device restart").text
    assert not shared_worker.value("'PYTHONHASHSEED' in __import__('os').environ")
    assert (
        "another order: words."
        in shared_worker.run("del holder; words = set(map(str, range(200_000)))\n%device restart").text
    )
    shared_worker.run("del words")


@needs("torch")
def test_views_of_a_memory_map_stay_maps_of_its_file(worker):
    worker.run("""
import numpy as np, torch
whole = np.memmap("x.dat", "f8", "w+", shape=(4, 2000))
plain, windows, tensor = np.asarray(whole)[0], np.lib.stride_tricks.as_strided(whole[1], (2,), (16,)), torch.from_numpy(whole[2])
only_view = np.asarray(np.memmap("x.dat", "f8", "r", shape=(4, 2000)))[3]
%device restart
%device restart
plain[:] = 1; windows[:] = 2; tensor += 3; whole[3] = 4""")
    assert worker.value("np.fromfile('x.dat').reshape(4, -1).sum(1).tolist()") == [2000, 4, 6000, 8000]
    assert worker.value("only_view.sum()") == 8000


@needs("numpy")
def test_a_row_stays_a_view_and_an_array_over_a_bytearray_is_named(worker):
    worker.run("""
import gc, numpy as np
table = np.zeros(3, "i4,f4"); records = np.rec.array(table); rows = [table[1], records[2], table[::2][1]]
raw = bytearray(8); over, alone = np.frombuffer(raw, "u1"), np.frombuffer(bytearray(8), "u1")""")
    assert "No longer sharing memory with its bytearray: over." in worker.run("%device restart").text
    worker.run("rows[0]['f0'] = 1; rows[1].f0 = 2; rows[2]['f0'] = 3")
    assert worker.value("[table['f0'].tolist(), records.f0.tolist()]") == [[0, 1, 3], [0, 0, 2]]
    assert worker.value("gc.isenabled()")
