"""A library with the habits of popular ones, which the tests install."""

import atexit
import contextvars
import functools
import os
import socket
import threading

import numpy as np


class Store:
    """As Pyro's."""

    def __init__(self):
        self._params, self._names = {}, {}

    def param(self, name, first):
        return self._params.setdefault(name, first)


class Context:
    """As mpmath's, with a class attribute for a default, as structlog's."""

    style = "plain"

    def __init__(self):
        self._digits = [15]

    digits = property(lambda self: self._digits[0], lambda self, digits: self._digits.__setitem__(0, digits))

    @functools.cached_property
    def connection(self):
        return socket.socket()


class Run:
    def __init__(self, name):
        self.name = name


class Parser:
    _compiled = None
    _instance = None

    def __init__(self):
        self.depth = 1


class Lazy:
    def __getattr__(self, name):
        self.__class__ = Context
        Context.__init__(self)
        return getattr(self, name)


STORE, CONTEXT, LAZY, config = Store(), Context(), Lazy(), {"array": {"chunk": "128MiB"}}
search_path, scope = ["own"], contextvars.ContextVar("scope")
session, _lock, _initialized, _plugins, _gpu_count, _owner, _parsed_cache = (
    None,
    None,
    False,
    [],
    None,
    None,
    {},
)
_runs, _version, contexts = threading.local(), None, [Context()]


def store():
    return STORE


def tune(section, key, value):
    config[section][key] = value


def start_run(name):
    """As mlflow, which forgets its runs in a forked process, and ends them at exit."""
    _runs.stack = ([Run(name)], os.getpid())


def active_run():
    stack, pid = getattr(_runs, "stack", ([None], None))
    return stack[-1] if pid == os.getpid() else None


@atexit.register
def _end_run():
    if active_run():
        open(f"{active_run().name}.ended", "w").close()


def connect():
    """As wandb."""
    global session
    session = Run(socket.socket())


def disconnect():
    global session
    session = None


def use_version(version):
    global _version
    _version = version


def push_context():
    contexts.append(Context())


def the_parser():
    Parser._instance = Parser._instance or Parser()
    return Parser._instance


def work():
    global _lock, _initialized, _gpu_count, _owner
    if not _initialized:
        _plugins.append(Run(None))
    _lock, _initialized, _gpu_count, _owner = threading.Lock(), True, 0, os.getpid()
    _parsed_cache[1], Parser._compiled = np.ones(2), Run(socket.socket())
    return CONTEXT.connection
