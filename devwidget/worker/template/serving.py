"""The life of a template: it answers requests until it, or a fork of it, is to run a worker or a probe."""

import contextlib
import gc
import importlib
import os
import select
import socket
import sys
import time
from typing import IO

import msgspec

from ...core import environment
from ...core.meter import METER
from ...core.platform import kept_forks
from ...frameworks import probe_main
from ..ipykernel.early_shell import EarlyShell
from . import messages, preloading
from .heritage import HERITAGE
from .libraries import Libraries
from .messages import Grow, Importing, Request, Run

_REPORT_SECONDS = 0.25
_OF_EACH_WORKER = ("devwidget.extension", "devwidget.worker.service", "devwidget.carry.notebook")


class Template:
    """Its owner speaks to it over its standard streams, and anyone may ask for a fork at its address.

    It has no thread, since a fork would find that thread's locks taken.
    """

    def __init__(self, address: str) -> None:
        self._requests, self._answers = _take_standard_streams()
        self._listener = kept_forks.listen(address) if kept_forks.ARE_SAFE else None
        self._reported_at, HERITAGE.template_pid = 0.0, os.getpid()
        self._shell = EarlyShell(lambda name: preloading.stop(f"uses the kernel's {name}"))
        _do_what_each_worker_would()
        self._libraries = Libraries(self._shell.config_files, self._report_progress)

    def serve(self) -> None:
        """Answer requests, and then run the program that one of them asks for."""
        run = None
        while run is None:
            run = self._answer_caller() if self._next_is_a_caller() else self._answer_owner()
        self._requests.close()
        self._answers.close()
        if self._listener:
            self._listener.close()
        for descriptor, path in enumerate(run.streams):
            with open(path, "ab" if descriptor else "rb") as file:
                os.dup2(file.fileno(), descriptor)
        environment.apply(environment.difference(self._libraries.contents.env, run.env))
        environment.inherit(os.environ)  # or the guard would take the difference for writes that came late
        if run.connection_file:
            self._shell.run_kernel(run.connection_file)
        else:
            probe_main.main(probe_main.answer)

    def _next_is_a_caller(self) -> bool:
        channels: list[IO[bytes] | socket.socket] = [self._requests, *filter(None, [self._listener])]
        # The owner goes first, since its first request says what this template is for.
        is_listening = self._listener and self._libraries.has_contents
        return bool(is_listening) and self._requests not in select.select(channels, [], [])[0]

    def _answer_owner(self) -> Run | None:
        request = messages.receive(self._requests, Request)
        if request is None:
            os._exit(0)  # unloading a framework takes seconds
        if isinstance(request, Grow):
            messages.send(self._answers, self._libraries.grow(request))
            return None
        assert isinstance(request, Run)
        gc.unfreeze()  # a library may have a file open here, which a switch must find in order to flush it
        return request

    def _answer_caller(self) -> Run | None:
        assert self._listener
        with contextlib.suppress(OSError), self._listener.accept()[0] as connection:  # it may have given up
            connection.settimeout(kept_forks.SILENCE_SECONDS)
            with connection.makefile("rwb") as channel:
                request: Request | None = messages.receive(channel, Request)
                if isinstance(request, Grow):
                    messages.send(channel, self._libraries.grow(Grow(request.start)))
            may_fork = not self._libraries.contents.why_no_forks
            if isinstance(request, Run) and may_fork and kept_forks.fork_for(connection):
                self._libraries.after_fork()
                return request
        return None

    def _report_progress(self) -> None:
        if time.monotonic() > self._reported_at + _REPORT_SECONDS and (reading := METER.read()):
            self._reported_at = time.monotonic()
            messages.send(self._answers, Importing(reading))


def _do_what_each_worker_would() -> None:
    for name in _OF_EACH_WORKER:
        importlib.import_module(name)
    requests = importlib.import_module("devwidget.worker.requests")
    msgspec.json.Decoder(requests.AnyRequest)  # analyses its types


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the owner's pipes out of the way of what libraries read and print."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    os.dup2(2, 1)
    return requests, answers
