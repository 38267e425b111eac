"""One template process, as its owner sees it."""

import contextlib
import functools
import queue
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from jupyter_client.launcher import launch_kernel

from ...core import cache, children, debugger
from ...core.errors import describe
from ...core.meter import Reading
from ...core.platform import kept_forks, processes
from ...core.platform.kept_forks import Child
from ...core.platform.memory import own_bytes
from ...core.platform.reaper import Removal
from ...worker.template import messages
from ...worker.template.messages import Answer, Contents, Grow, Grown, Importing, Run, Spoilt, Start
from ..processes import forking, launch

OUTDATED = "out of date"


class Template:
    """A template, with a thread of its own that talks to it."""

    def __init__(self, start: Start, address: Path, on_news: Callable[[], object]) -> None:
        """`on_news` is called on that thread after each answer, and at the end."""
        self.contents = Contents(start.env, start.folder, cache.installation(start.env))
        self.kind = start.kind
        self.modules: list[str] = []
        """The modules that it has or is importing."""
        self.is_idle = threading.Event()
        self.is_idle.set()
        self.spoilt: Spoilt | None = None
        self.why_ended: str | None = None
        self.has_failed = self.is_importing = False
        self._address, self._on_news = address, on_news
        self._requests = queue.SimpleQueue[Grow | None]()
        self._reading: Reading | None = None
        self._is_paused = self._is_given_away = False
        with address.with_suffix(".log").open("ab") as log:
            self._process = launch_kernel(
                launch.template_command(address),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log.fileno(),
                env=dict(start.env),
                cwd=start.folder,
                **processes.GROUP_OPTIONS,
            )
        # A switch flushes every buffer, and would wait at this one for as long as the template is paused.
        self._process.stdin = cast(Any, self._process.stdin).detach()
        children.own_group(self.pid)
        processes.set_expendable(self.pid, True)
        debugger.unseen_thread("devwidget template", self._talk)

    @property
    def pid(self) -> int:
        return int(self._process.pid)

    @property
    def alive(self) -> bool:
        return self.why_ended is None and self._process.poll() is None

    @property
    def can_fork(self) -> bool:
        return kept_forks.ARE_SAFE and self.contents.why_no_forks is None

    @property
    def nbytes(self) -> int:
        return own_bytes(self.pid) or 0

    def fits(self, start: Start) -> bool:
        """Whether a worker from it would equal a cold one, as far as is known before its imports end."""
        has_too_many = not set(self.modules) <= set(start.imports.modules)
        return self.alive and self.contents.fits(start) and not has_too_many

    def grow(self, request: Grow) -> None:
        """Have it import more, without waiting. It must be idle."""
        self.is_idle.clear()
        self.is_importing = bool(request.modules) or not self.contents.path
        self.modules = [*self.modules, *request.modules]
        self._requests.put(request)

    def read_progress(self, then: Callable[[Reading | None], object]) -> None:
        then(self._reading)

    def hold_back(self, *, is_paused: bool) -> None:
        processes.set_background(self.pid, True)
        if is_paused != self._is_paused:
            processes.pause_group(self.pid, is_paused)
        self._is_paused = is_paused

    def hurry(self) -> None:
        self._is_paused = False
        forking.hurry(self.pid)

    def as_it_is(self) -> forking.Spawn:
        """Return a `spawn` that equals another only if the template has imported nothing between the two."""
        return _Spawn(self, len(self.modules))

    def spawn(self, run: Run) -> Child | None:
        """Start a program in a fork. A template that cannot fork becomes a worker itself, and no probe."""
        if self.can_fork:
            return forking.fork_at(str(self._address), run)
        with contextlib.suppress(OSError, ValueError):
            if run.connection_file and self.alive:
                processes.set_expendable(self.pid, False)
                messages.send(self._pipes[0], run)
                self._is_given_away, self.why_ended = True, "not started yet"
                self._requests.put(None)
                return self._process
        return None

    def end(self, reason: str) -> None:
        if self.why_ended is None:
            self.why_ended = reason
            processes.kill_group(self.pid)
            self._requests.put(None)

    @property
    def _pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        assert self._process.stdin
        assert self._process.stdout
        return self._process.stdin, self._process.stdout

    def _talk(self) -> None:
        try:
            while (request := self._requests.get()) and self._ask(request):
                self.is_idle.set()
                self._on_news()
        except Exception as error:
            self.has_failed = self.why_ended is None
            self.end(f"the template has ended ({self._last_words() or describe(error)})")
        finally:
            self._clean_up()
            self.is_idle.set()
            self._on_news()

    def _ask(self, request: Grow) -> bool:
        """Make a request, and return whether the template is still of use."""
        requests, answers = self._pipes
        messages.send(requests, request)
        receive = functools.partial(messages.receive, answers, Answer | Importing)
        while isinstance(answer := receive(), Importing):
            self._reading = answer.reading
        if answer is None:
            raise EOFError("it gave no answer")
        if isinstance(answer, Grown):
            for folder in set(answer.contents.temporary_folders) - set(self.contents.temporary_folders):
                children.remove_at_end(Removal("shutil.rmtree", folder))
            self.contents = answer.contents
            if not self.contents.fits(request.start):  # the next one would be no better
                self.has_failed = True
                self.end("the libraries cannot be imported ahead for this device")
        else:
            self.spoilt = answer if isinstance(answer, Spoilt) else None
            self.end(OUTDATED)
        return self.why_ended is None

    def _last_words(self) -> str:
        output = self._address.with_suffix(".log").read_bytes()[-2000:].decode(errors="replace")
        return children.last_words(output, self.contents.env).rpartition("\n")[2].strip()

    def _clean_up(self) -> None:
        if not self._is_given_away:
            children.end_group(self.pid)
            self._process.wait()
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.close()
        for path in (self._address, self._address.with_suffix(".log")):
            with contextlib.suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class _Spawn:
    template: Template
    module_count: int

    def __call__(self, run: Run) -> Child | None:
        return self.template.spawn(run)
