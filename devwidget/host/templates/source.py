"""Where a move gets its template from: the host's pool, the same from another process, or nowhere."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...core import environment
from ...core.target import Target
from ...selection.preferences import Preferences
from ...selection.verify import UnderWay
from ...worker.template.messages import Start
from ..processes import forking
from ..processes.forking import Spawn
from ..processes.progress import Progress


class TemplateSource:
    """The base class, which has no template."""

    @property
    def folder(self) -> str | None:
        """The folder with the templates' addresses."""
        return None

    @property
    def under_way(self) -> UnderWay:
        return lambda key: None

    def at_once(self, target: Target, preferences: Preferences) -> Spawn | None:
        """Guess what `for_worker` will return, without waiting and without using anything up."""
        return None

    def for_worker(self, start: Start, progress: Progress) -> Spawn | None:
        """Return how to start a worker that equals a cold one, once a template has imported all for it."""
        return None

    def for_probes(self, start: Start, progress: Progress) -> Spawn | None:
        return self.for_worker(start, progress)


@dataclass
class Borrowed(TemplateSource):
    """The host's templates as they are, for `run` and its kin in whichever process runs the cells."""

    addresses: str | None
    on_miss: Callable[[Target], object]

    def for_worker(self, start: Start, progress: Progress) -> Spawn | None:
        if self.addresses is None or environment.spares_are_off(start.env):
            return None
        for address in map(str, sorted(Path(self.addresses).glob("*.socket"))):
            contents = forking.contents_at(address, start)
            if contents and contents.fits(start) and not contents.why_no_forks:
                return functools.partial(forking.fork_at, address)
        self.on_miss(start.target)
        return None
