"""What a switch brings along, through real kernels."""

import pickle

import IPython
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import UNSAVEABLE, install, needs

DEFINITIONS = """
import abc, dataclasses, enum, functools, inspect, io, logging, os, random, sys, tempfile, typing, weakref
import xml.dom.minidom
from os import environ
from sys import path as search_path
scale = 2
def scaled(x): return x * scale
def fails(): raise ValueError("from the old cell")
def counter():
    count = 0
    def up():
        nonlocal count; count += 1
    return up, lambda: count
up, read = counter()
@functools.lru_cache(maxsize=7)
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
class Shape(abc.ABC):
    @functools.cached_property
    def area(self): return scale * 10
class Square(Shape):
    def __init__(self): super().__init__(); self.me = weakref.ref(self)
    def __setstate__(self, state): vars(self).update(state, home=os.sep)
class Point:
    __slots__ = ("x",)
@dataclasses.dataclass(frozen=True)
class Key:
    name: str = "k"
class Planet(enum.Enum):
    EARTH = (6, 1)
    def __init__(self, mass, moons): self.moons = moons
class Pair(typing.NamedTuple):
    left: int
class Batches:
    position = 3
    def __iter__(self): return self
    def __next__(self): return self.position
square, point, table, pair, batches, text = Square(), Point(), {Key(): Planet.EARTH}, Pair(1), Batches(), io.StringIO("kept")
point.x = 4
shared = [1]; alias = {"it": shared}; shared.append(shared)
deep = None
for _ in range(700): deep = [deep]
shell, scratch = get_ipython(), tempfile.TemporaryDirectory()
log = logging.getLogger("mine"); log.setLevel("DEBUG")
from IPython.core.magic import register_line_magic
@register_line_magic
def shout(line): return line.upper()
os.makedirs("sub", exist_ok=True); os.chdir("sub"); sys.path.insert(0, "/nowhere")
random.seed(5); expected = random.Random(5).random()
%load_ext autoreload
"""
TRUTHS = [
    "scaled(1) == 3 and square.area == 30",
    "(up(), read())[1] == 1",
    "fibonacci(30) == 832040 and fibonacci.cache_parameters()['maxsize'] == 7",
    "isinstance(square, Shape) and square.me() is square",
    "point.x == 4 and not hasattr(point, '__dict__')",
    "table[Key()] is Planet.EARTH and Planet.EARTH.moons == 1",
    "isinstance(pair, Pair) and next(batches) == 3 and text.read() == 'kept'",
    "alias['it'] is shared is shared[1]",
    "shell is get_ipython() and environ is os.environ and search_path is sys.path",
    "os.path.isdir(scratch.name) and log.level == 10",
    "get_ipython().run_line_magic('shout', 'a') == 'A'",
    "os.getcwd().endswith('sub') and sys.path[0] == '/nowhere' and bool(xml.dom.minidom)",
    "random.random() == expected",
    "'return x * scale' in inspect.getsource(scaled)",
    "any('autoreload' in name for name in shell.extension_manager.loaded)",
]


@pytest.mark.parametrize("route", [["cpu"], ["cpu", "restart", "off"]], ids="-".join)
def test_definitions_and_interpreter_state_come_along(host, route):
    host.run(DEFINITIONS)
    for spec in route:
        host.run(f"%device {spec}")
    host.run("scale = 3")
    assert [truth for truth in TRUTHS if not host.value(truth)] == []
    shown = host.attempt("fails()").text
    assert shown.count("from the old cell") > 1
    assert "In[2]" in shown or IPython.version_info < (8,)  # before, a traceback names no cell
    folder = host.value("scratch.name")
    host.run("del scratch; import gc; gc.collect()")
    assert not host.value(f"os.path.exists({folder!r})")


def test_the_host_lets_go_of_what_has_moved(host):
    host.run("class Big: pass\nbig = Big(); get_ipython().watched = __import__('weakref').ref(big)\nbig")
    host.run("%device cpu")
    assert host.value("[result is big for result in Out.values()]") == [True]
    host.run("%device off")
    assert host.value("get_ipython().watched() is None")


def test_a_dropped_variable_says_why_it_is_gone(worker):
    worker.run("log = 1\n%device interpreter --drop log\n%device cpu")
    result = worker.attempt("log + 1")
    assert result.reply["ename"] == "NameError"
    assert "left behind by the switch to interpreter (--drop)" in result.error
    assert "left behind" in result.text


@needs("matplotlib", "tqdm")
def test_everyday_leftovers_do_not_stop_a_switch(worker):
    worker.run("""
import logging, matplotlib.pyplot as plt, tqdm
logging.basicConfig(level="INFO", format="<%(message)s>")
plt.rcParams["lines.linewidth"] = 7
figure, axes = plt.subplots(); axes.plot([1, 2])
for _ in (bar := tqdm.trange(2)): pass
""")
    worker.attempt("1 / 0")
    assert "Left behind" not in worker.run("%device restart").text
    assert worker.value("[axes.figure is figure, plt.rcParams['lines.linewidth']]") == [True, 7]
    assert worker.run("logging.info('hello')").text.strip() == "<hello>"


def test_what_cannot_be_saved_stops_the_switch(worker):
    pid = worker.status()["worker_pid"]
    worker.run(f"good = 1; box = [{UNSAVEABLE}]; crate = {{'box': box}}")
    error = worker.attempt("%device interpreter").error
    assert error.endswith("run: %device interpreter --drop 'box[0]'")
    assert worker.status()["worker_pid"] == pid and worker.value("crate['box'] is box")
    assert "box[0] (--drop)" in worker.run(error.rpartition("run: ")[2]).text
    assert worker.value("good") == 1


def test_what_cannot_be_loaded_stops_the_switch(host, tmp_path):
    install(tmp_path / "site-packages", {"gone.py": "class Thing: pass"})
    host.run(
        "import sys; sys.path.append('site-packages')\n"
        "from gone import Thing\nclass Bomb:\n    def __reduce__(self): return int, ('x',)\nbomb, good = Bomb(), [1]; bombs = [bomb]"
    )
    (tmp_path / "site-packages/gone.py").unlink()
    error = host.attempt("%device cpu").error
    assert error.endswith("--drop 'Thing,bomb,bombs[0]'") and "needs the module gone" in error
    assert host.status()["device"] is None and host.value("bombs[0] is bomb")


def test_dry_run_and_fresh(worker):
    pid = worker.status()["worker_pid"]
    text = worker.run("a = 1; f = __import__('socket').socket()\n%device interpreter --dry-run").text
    assert "Would carry 1 variable" in text and "Would leave behind: f (socket)" in text
    assert worker.status()["worker_pid"] == pid
    assert "Carried no variables" in worker.run("%device cpu --fresh").text
    assert not worker.value("'a' in globals()")


GRAPH = """
import collections, enum, numpy, queue, sqlite3, threading
def make_class(base, traits):
    body = {"__module__": "__main__"}
    if "init" in traits: body["__init__"] = lambda self: built.append(1)
    if "getattr" in traits: body["__getattr__"] = lambda self, name: getattr(self.label, name)
    if "setitem" in traits: body["__setitem__"] = body["append"] = lambda *_: built.append(1)
    if "slots" in traits and base is not tuple: body["__slots__"] = ("label",)
    if "hash" in traits: body["__hash__"] = lambda self: hash(self.label)
    else: body["__hash__"] = object.__hash__
    body["__eq__"] = lambda self, other: self is other
    parent = type("Parent", (base,), {**body, "__init_subclass__": lambda cls: built.append(1)})
    return type("Child", (parent,), {})
def make_instance(base, traits, label):
    node = make_class({one.__name__: one for one in BASES}[base], traits)(); node.label, node.held, node.keyed = label, [], {}
    return node
def make_file(label):
    file = open(label, "w+"); file.write("abc"); file.seek(1)
    return file
def make_database(label):
    connection = sqlite3.connect(":memory:"); connection.execute("create table t (x)"); connection.execute("insert into t values (?)", [label])
    return connection
BASES, built = (object, dict, list, set, tuple, Exception, collections.OrderedDict, collections.deque), []
MAKERS = {"list": lambda _: [], "dict": lambda _: {}, "queue": lambda _: queue.Queue(), "array": lambda _: numpy.arange(3),
          "bytes": lambda _: bytearray(), "lock": lambda _: threading.Lock(), "file": make_file, "database": make_database}
def base_of(node): return type(node).__mro__[2] if type(node).__name__ == "Child" else None
def build(plan, prefix):
    nodes = [MAKERS[kind](f"{prefix}_{i}") if isinstance(kind, str) else make_instance(*kind, f"{prefix}_{i}") for i, (kind, _) in enumerate(plan)]
    for node, (kind, links) in zip(nodes, plan):
        for key, link in enumerate(links):
            child, base = nodes[link % len(nodes)], base_of(node)
            if kind == "list": node.append((child,))
            elif kind == "dict": node[key] = child
            elif kind == "queue": node.put(child)
            elif kind == "lock": node.acquire(blocking=False)
            elif base and issubclass(base, dict): base.__setitem__(node, child if base_of(child) else key, child)
            elif base in (list, collections.deque): base.append(node, child)
            elif base and base_of(child): node.keyed[child] = child
            elif base: node.held.append(lambda child=child: child)
    return nodes
def shape(nodes):
    number = lambda child: next(i for i, node in enumerate(nodes) if node is child)
    def children(node, kind, base):
        if base and issubclass(base, dict): return [base.__getitem__(node, key) for key in base.keys(node)]
        if base in (list, collections.deque): return list(base.__iter__(node))
        if base: return [*(node.keyed[key] for key in node.keyed), *(edge() for edge in node.held)]
        return [one for one, in node] if kind is list else list(node.values()) if kind is dict else list(node.queue) if kind is queue.Queue else []
    def state(node):
        if base_of(node): return node.label
        if isinstance(node, sqlite3.Connection): return [node.in_transaction, *node.execute("select x from t").fetchone()]
        return node.tell() if hasattr(node, "tell") else node.locked() if hasattr(node, "locked") else None
    return [len(built), *([type(node).__name__, state(node), list(map(number, children(node, type(node), base_of(node))))] for node in nodes)]
"""
classes = st.tuples(
    st.sampled_from(["object", "dict", "list", "set", "tuple", "Exception", "OrderedDict", "deque"]),
    st.sets(st.sampled_from(["init", "getattr", "setitem", "slots", "hash"])),
)
others = st.sampled_from(["list", "dict", "queue", "array", "bytes", "lock", "file", "database"])
plans = st.lists(
    st.tuples(classes | others, st.lists(st.integers(0, 30), max_size=4)), min_size=1, max_size=12
)


@settings(max_examples=4)
@given(st.lists(plans, min_size=15, max_size=15))
def test_random_graphs_of_classes_and_resources_arrive_as_they_were(shared_worker, graphs):
    # Each node is a variable of its own, so the links cross from one variable to another.
    shared_worker.run(GRAPH + f"\nplans = __import__('pickle').loads({pickle.dumps(graphs)!r})")
    shared_worker.run(
        "for g, plan in enumerate(plans): globals().update({f'n_{g}_{i}': one for i, one in enumerate(build(plan, g))})"
    )
    shapes = "[shape([globals()[f'n_{g}_{i}'] for i in range(len(plan))]) for g, plan in enumerate(plans)]"
    before = shared_worker.value(shapes)
    assert "Left behind" not in shared_worker.run("%device restart").text
    assert shared_worker.value(shapes) == before


@needs("jax")
def test_jax_objects_across_device_counts(host):
    host.run("%device cpu --count 4")
    host.run("""
import dataclasses, functools, jax, jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec as P
jax.config.update("jax_enable_x64", True)
mesh = jax.make_mesh((2, 2), ("a", "b"))
sharded = jax.device_put(jnp.arange(16.0).reshape(4, 4), NamedSharding(mesh, P("a", "b")))
pinned, key, weak, big = jax.device_put(jnp.ones(2), jax.devices()[3]), jax.random.key(1), jnp.asarray(2.0), jnp.array(2**40 + 5)
half, draw, factor = jnp.ones(3, jnp.bfloat16), float(jax.random.normal(key)), 2
@functools.partial(jax.jit, static_argnums=1)
def times(x, n): return x * n * factor
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})
@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, item): self.item = item
    def tree_flatten(self): return (self.item,), None
    @classmethod
    def tree_unflatten(cls, _, items): return cls(*items)
state = State(Box(half), "s"); structure = jax.tree.structure(state); gradient = jax.grad(lambda x: x * factor)
single = pinned.sharding
""")
    host.run("%device cpu\nfactor = 3")
    assert host.value("len(sharded.sharding.device_set)") == 1
    host.run("%device cpu --count 4")
    truths = [
        "sharded.sharding == NamedSharding(mesh, P('a', 'b')) and mesh.size == 4 and float(sharded.sum()) == 120",
        "pinned.device == jax.devices()[3] and not half.committed",
        "type(single) is type(pinned.sharding) and single.device_set <= set(jax.devices())",
        "float(jax.random.normal(key)) == draw and weak.weak_type and int(big) == 2**40 + 5",
        "int(times(1, 2)) == 6 and float(gradient(1.0)) == 3",
        "jax.tree.leaves(state)[0] is half and jax.tree.structure(state) == structure",
    ]
    assert [truth for truth in truths if not host.value(truth)] == []
    error = host.attempt("%device cpu --env JAX_ENABLE_X64=0").error
    assert "big: its int64 values would be narrowed" in error and "half" not in error
