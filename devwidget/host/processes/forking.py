"""Asking a template for a fork, from the process that owns it or from any other of the notebook's."""

import contextlib
import functools
import socket
import time
from collections.abc import Callable, Iterator, Mapping

from ...core import interrupts
from ...core.platform import cores, kept_forks, processes
from ...core.platform.kept_forks import Child
from ...frameworks.probes import Launcher
from ...worker.template import messages
from ...worker.template.messages import Answer, Contents, Grow, Grown, Run, Start

Spawn = Callable[[Run], Child | None]
"""A function that starts a program from a template, or returns None if it must start cold."""


def contents_at(address: str, start: Start) -> Contents | None:
    """Return what a template has, unless it is out of date or out of reach."""
    with contextlib.suppress(OSError), _asking(address, Grow(start)) as (_, channel):
        answer = messages.receive(channel, Answer)
        return answer.contents if isinstance(answer, Grown) else None
    return None


def for_probes(find: Callable[[], Spawn | None]) -> Launcher:
    """Return a launcher of probes, which looks for its template only once a probe is needed."""
    found = functools.cache(find)

    def launch(env: Mapping[str, str], streams: tuple[str, str, str]) -> Child | None:
        spawn = found()
        return spawn(Run(dict(env), streams)) if spawn else None

    return launch


def fork_at(address: str, run: Run) -> Child | None:
    with contextlib.suppress(OSError), _asking(address, run) as (connection, _):
        fork = kept_forks.Fork(connection.dup())
        for pid in (fork.pid, fork.keeper):
            processes.set_expendable(pid, False)
        return fork
    return None


@contextlib.contextmanager
def _asking(address: str, request: messages.Request) -> Iterator[tuple[socket.socket, messages.Channel]]:
    """Send a request, and enter once its answer is there."""
    connection, template = kept_forks.connect(address)

    def has_answered(seconds: float) -> bool:
        hurry(template)  # its owner may have paused it again
        return kept_forks.is_readable(connection, seconds)

    with connection, connection.makefile("rwb") as channel:
        hurry(template)  # a fork inherits the priority
        messages.send(channel, request)
        if not wait_while_working(template, has_answered):
            raise TimeoutError
        yield connection, channel


def hurry(template: int) -> None:
    processes.pause_group(template, False)
    processes.set_background(template, False)


def wait_while_working(template: int, has_answered: Callable[[float], object]) -> bool:
    """Wait for a template's answer, but not for one that has stopped. Return whether it has come."""
    used, active_at = None, time.monotonic()
    while not interrupts.wait(has_answered, kept_forks.SILENCE_SECONDS / 10):
        earlier, used = used, cores.cpu_seconds(template)
        if used != earlier or cores.wants_to_run(template):
            active_at = time.monotonic()
        elif time.monotonic() > active_at + kept_forks.SILENCE_SECONDS:
            return False
    return True
