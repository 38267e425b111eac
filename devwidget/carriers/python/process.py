"""The carrier of the process's settings, and of those that the standard library keeps in C."""

import contextlib
import gc
import locale
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from ...carry import garbage_collector, switch_interval
from ...carry.api import Carrier, StateKey
from ...carry.modules.users_objects import holding_users_objects
from ...core.platform import machine, processes


def _umask(_: object) -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _signal_handlers(_: object) -> dict[int, Any]:
    """Return the user's signal handlers, but for SIGINT's, which the kernel sets anew for each cell."""
    handlers = {
        int(number): signal.getsignal(number) for number in signal.valid_signals() if number != signal.SIGINT
    }
    users_ids = holding_users_objects(list(handlers.values()), 2)
    return {
        number: handler
        for number, handler in handlers.items()
        if id(handler) in users_ids or handler is signal.SIG_IGN
    }


def _set_signal_handlers(_: object, handlers: Mapping[int, Any]) -> None:
    unset = {
        number: signal.SIG_DFL for number, handler in _signal_handlers(None).items() if callable(handler)
    }
    for number, handler in (unset | dict(handlers)).items():
        if number in signal.valid_signals():  # a save may come from another system
            signal.signal(number, handler)


def _dialects(csv: Any) -> dict[str, dict[str, Any]]:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    return {
        name: {option: getattr(dialect, option) for option in dir(dialect) if option[0] != "_"}
        for name, dialect in dialects.items()
    }


def _set_dialects(csv: Any, dialects: Mapping[str, Mapping[str, Any]]) -> None:
    for name, options in dialects.items():
        csv.register_dialect(name, **options)


def _set_collector(_: object, thresholds: tuple[int, ...]) -> None:
    gc.set_threshold(*thresholds)


def _accessors(getter: str, setter: str) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]]:
    return (lambda module: getattr(module, getter)()), (lambda module, value: getattr(module, setter)(value))


_SETTINGS: dict[StateKey, tuple[str, Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    StateKey("umask", "the umask"): ("os", _umask, lambda _, mask: os.umask(mask)),
    StateKey("locale", "the locale"): (
        "locale",
        lambda _: locale.setlocale(locale.LC_ALL),
        lambda _, name: locale.setlocale(locale.LC_ALL, name),
    ),
    StateKey("time_zone", "the time zone"): (
        "time",
        lambda _: time.tzname,
        lambda *_: machine.read_time_zone(),
    ),
    StateKey("signal_handlers", "the signal handlers"): ("signal", _signal_handlers, _set_signal_handlers),
    StateKey("resource_limits", "the resource limits"): (
        "os",
        lambda _: processes.soft_limits(),
        lambda _, limits: processes.set_soft_limits(limits),
    ),
    StateKey("recursion_limit", "the recursion limit"): (
        "sys",
        *_accessors("getrecursionlimit", "setrecursionlimit"),
    ),
    StateKey("digit_limit", "the limit on digits"): (
        "sys",
        *_accessors("get_int_max_str_digits", "set_int_max_str_digits"),
    ),
    StateKey("switch_interval", "the switch interval"): (
        "sys",
        lambda _: switch_interval.users_interval(),
        lambda _, seconds: sys.setswitchinterval(seconds),
    ),
    StateKey("collector", "whether the collector is on"): (
        "gc",
        lambda _: garbage_collector.is_on(),
        lambda _, on: garbage_collector.turn(on),
    ),
    StateKey("collector_thresholds", "the collector's thresholds"): (
        "gc",
        lambda _: gc.get_threshold(),
        _set_collector,
    ),
    StateKey("socket_timeout", "the sockets' timeout"): (
        "socket",
        *_accessors("getdefaulttimeout", "setdefaulttimeout"),
    ),
    StateKey("decimal_context", "the decimal context"): ("decimal", *_accessors("getcontext", "setcontext")),
    StateKey("csv_field_limit", "the csv field limit"): (
        "csv",
        *_accessors("field_size_limit", "field_size_limit"),
    ),
    StateKey("csv_dialects", "the csv dialects"): ("csv", _dialects, _set_dialects),
    StateKey("start_method", "the start method of processes"): (
        "multiprocessing",
        lambda module: module.get_start_method(allow_none=True),
        lambda module, method: module.set_start_method(method, force=True),
    ),
}
"""For each setting: its module, the function that reads it, and the function that writes it."""


class ProcessCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {
            key: read(sys.modules[module])
            for key, (module, read, _) in _SETTINGS.items()
            if module in sys.modules
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        name, read, write = _SETTINGS[key]
        module = __import__(name)
        if read(module) != state:
            write(module, state)

    def release(self) -> list[str]:
        with contextlib.suppress(ValueError):  # only the main thread may
            _set_signal_handlers(None, {})
        return []


CARRIER = ProcessCarrier()
