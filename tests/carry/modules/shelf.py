"""A library with state of every kind, which the tests install."""

import functools
import os

TABLE, HOOKS, FLAGS, LIMIT = {"own": 0}, [], {"a": 1, "b": 2}, 1
_level, _cache, _started = 0, {}, None


class Frame:
    def size(self):
        return 1


class Base:
    known = {}  # noqa: RUF012

    def __init_subclass__(cls):
        Base.known[cls.__name__] = cls


def helper():
    return "original"


def register(name, value):
    TABLE[name] = value


def hook(function):
    HOOKS.append(function)
    return function


def set_level(level):
    global _level
    _level = level


def compute():
    global _started
    _started = _cache[1] = os.getpid()


def extend():
    def doubled(self):
        return 2 * self.size()

    Frame.doubled = doubled


@functools.singledispatch
def describe(value):
    return "anything"


def attach(cls):
    return lambda function: setattr(cls, function.__name__, function)
