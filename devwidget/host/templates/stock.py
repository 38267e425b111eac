"""The host's templates: as a rule one, and a second only for a device that the first does not fit."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from ... import frameworks
from ...core import children
from ...core.protocol import Json
from ...worker.template.messages import Grow, Start
from . import share
from .template import OUTDATED, Template

MOST = 2
SHORT, NOT_YET = "memory is short", "not started yet"


class Stock:
    """The templates, with what has been learnt from those that failed. The pool's lock guards it."""

    def __init__(self, on_news: Callable[[], object]) -> None:
        self.templates: list[Template] = []
        """The templates, the most needed first."""
        self.why_none = NOT_YET
        self._on_news, self._numbers = on_news, itertools.count()
        self._left_out: dict[str, dict[str, str]] = {}
        """For each kind of template, the modules that it cannot have, each with what its import does."""
        self._failures = Counter[str]()
        self._too_large = 0
        """The bytes of the last template for which there was no room."""

    @functools.cached_property
    def folder(self) -> Path:
        return children.private_folder()

    def describe(self, *, is_ready: bool) -> Json:
        templates = [template for template in list(self.templates) if template.why_ended is None]
        if not templates:
            return {"state": "none", "reason": self.why_none}
        return {
            "state": "ready" if is_ready else "starting",
            "pid": templates[0].pid,
            "pids": [template.pid for template in templates],
            "modules": templates[0].modules,
            "left_out": dict(self._left_out.get(templates[0].kind, {})),
            "why_no_forks": templates[0].contents.why_no_forks,
        }

    @property
    def growing(self) -> list[Template]:
        return [template for template in list(self.templates) if not template.is_idle.is_set()]

    def best(self, start: Start, taken: Collection[Template] = ()) -> Template | None:
        fitting = [template for template in self.templates if template not in taken and template.fits(start)]
        return max(fitting, key=lambda template: len(template.modules), default=None)

    def put_first(self, templates: list[Template]) -> None:
        self.templates = list(dict.fromkeys([*templates, *self.templates]))

    def launch(self, start: Start, used_at: float) -> Template | None:
        """Launch a template in the place of the least needed, unless it would fail or find no room."""
        if self._failures[start.kind] >= 2:
            return None
        for template in self.templates[MOST - 1 :]:
            self.retire(template, OUTDATED)
        if not share.is_within(self._pids, used_at, self._too_large):
            self.why_none = SHORT
            return None
        template = Template(start, self.folder / f"{next(self._numbers)}.socket", self._on_news)
        self.templates.append(template)
        return template

    def request_for(self, template: Template, start: Start, *, has_accelerator: bool) -> Grow:
        """Return the request for the modules that a template lacks.

        After a module that is left out come only those that do not mind their order.
        """
        left_out, has_failed = self._left_out.get(template.kind, {}), self._failures[template.kind]
        barred = frameworks.asking_at_import() if has_accelerator else []
        wanted = [name for name in start.imports.modules if name.partition(".")[0] not in barred]
        first = itertools.takewhile(lambda name: not (has_failed or name in left_out), wanted)
        preloadable = [name for name in wanted if name in frameworks.PRELOADABLE and name not in left_out]
        missing = [name for name in dict.fromkeys([*first, *preloadable]) if name not in template.modules]
        return Grow(start, missing, has_accelerator)

    def forget_ended(self) -> None:
        for template in [other for other in self.templates if not other.alive]:
            if spoilt := template.spoilt:
                self._left_out.setdefault(template.kind, {})[spoilt.module] = spoilt.fault
            self._failures[template.kind] += template.has_failed
            self.retire(template, template.why_ended or "the template has ended")

    def keep_within_share(self, used_at: float) -> None:
        while self.templates and not share.is_within(self._pids, used_at):
            self._too_large = self.templates[-1].nbytes
            self.retire(self.templates[-1], SHORT)

    def retire(self, template: Template, reason: str) -> None:
        template.end(reason)
        self.templates = [other for other in self.templates if other is not template]
        share.withdraw(template.pid)
        self.why_none = reason

    @property
    def _pids(self) -> list[int]:
        return [template.pid for template in self.templates]
