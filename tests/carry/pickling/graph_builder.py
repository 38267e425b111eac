"""A cell that builds graphs of awkward classes and of resources from a plan, and describes them."""

import collections
import queue
import sqlite3
import threading

import numpy

BASES = (object, dict, list, set, tuple, Exception, collections.OrderedDict, collections.deque)
SEQUENCES = (list, collections.deque)
users_code_runs = []


def note_run(*_):
    users_code_runs.append(1)


def make_class(base, traits):
    body = {
        "__module__": "__main__",
        "__init_subclass__": note_run,
        "__hash__": (lambda self: hash(self.label)) if "hash" in traits else object.__hash__,
        "__eq__": lambda self, other: self is other,
    }
    if "init" in traits:
        body["__init__"] = note_run
    if "getattr" in traits:
        body["__getattr__"] = lambda self, name: getattr(self.label, name)
    if "setitem" in traits:
        body["__setitem__"] = body["append"] = note_run
    if "slots" in traits and base is not tuple:
        body["__slots__"] = ("label",)
    return type("Child", (type("Parent", (base,), body),), {})


def make_instance(base_name, traits, label):
    node = make_class({base.__name__: base for base in BASES}[base_name], traits)()
    node.label, node.held, node.keyed = label, [], {}
    return node


def make_file(label):
    file = open(label, "w+")
    file.write("abc")
    file.seek(1)
    return file


def make_database(label):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (x)")
    connection.execute("insert into t values (?)", [label])
    return connection


MAKERS = {
    "list": lambda label: [],
    "dict": lambda label: {},
    "queue": lambda label: queue.Queue(),
    "array": lambda label: numpy.arange(3),
    "bytes": lambda label: bytearray(),
    "lock": lambda label: threading.Lock(),
    "file": make_file,
    "database": make_database,
}


def base_of(node):
    return type(node).__mro__[2] if type(node).__name__ == "Child" else None


def link(node, kind, key, child):
    base = base_of(node)
    if kind == "list":
        node.append((child,))
    elif kind == "dict":
        node[key] = child
    elif kind == "queue":
        node.put(child)
    elif kind == "lock":
        node.acquire(blocking=False)
    elif base and issubclass(base, dict):
        base.__setitem__(node, child if base_of(child) else key, child)
    elif base in SEQUENCES:
        base.append(node, child)
    elif base and base_of(child):
        node.keyed[child] = child
    elif base:
        node.held.append(lambda child=child: child)


def build(plans):
    """Each node becomes a variable of its own, so the links cross from one variable to another."""
    for graph, plan in enumerate(plans):
        names = [f"node_{graph}_{place}" for place in range(len(plan))]
        nodes = [
            MAKERS[kind](name) if isinstance(kind, str) else make_instance(*kind, name)
            for name, (kind, _) in zip(names, plan, strict=True)
        ]
        for node, (kind, places) in zip(nodes, plan, strict=True):
            for key, place in enumerate(places):
                link(node, kind, key, nodes[place % len(nodes)])
        globals().update(zip(names, nodes, strict=True))


def children_of(node):
    base = base_of(node)
    if base and issubclass(base, dict):
        return [base.__getitem__(node, key) for key in base.keys(node)]
    if base in SEQUENCES:
        return list(base.__iter__(node))
    if base:
        return [*(node.keyed[key] for key in node.keyed), *(edge() for edge in node.held)]
    if type(node) is list:
        return [child for (child,) in node]
    if type(node) is dict:
        return list(node.values())
    return list(node.queue) if type(node) is queue.Queue else []


def state_of(node):
    if base_of(node):
        return node.label
    if isinstance(node, sqlite3.Connection):
        return [node.in_transaction, *node.execute("select x from t").fetchone()]
    if hasattr(node, "tell"):
        return node.tell()
    return node.locked() if hasattr(node, "locked") else None


def describe():
    nodes = {name: value for name, value in globals().items() if name.startswith("node_")}
    names = {id(node): name for name, node in nodes.items()}
    shapes = {
        name: [type(node).__name__, state_of(node), [names[id(child)] for child in children_of(node)]]
        for name, node in nodes.items()
    }
    return [len(users_code_runs), shapes]
