"""Restoring names such as `__file__` for the front end, which knows nothing of a crash or of parking."""

import ast
import contextlib
import re
from typing import Any

from ...carry import front_end_names
from ...core.errors import WorkerDied
from ...worker.requests.labels import SetLabels
from ..session.session import Session

_ASSIGNMENT = re.compile(r"""(?m)^(__\w+__) *= *('.*'|".*") *$""")


class Labels:
    """The names that the front end has set, which each new process is given."""

    def __init__(self, session: Session, shell: Any) -> None:
        self._session, self._known = session, front_end_names.labels(shell)
        self._newer: dict[str, str] = {}

    @property
    def _has_process(self) -> bool:
        return bool(self._session.worker or self._session.runs_in_host)

    def note(self, code: str) -> None:
        """Note the names that a front end's own request assigns."""
        for name, literal in _ASSIGNMENT.findall(code):
            with contextlib.suppress(SyntaxError, ValueError):
                if type(value := ast.literal_eval(literal)) is str:
                    self._known[name] = value
                    if not self._has_process:
                        self._newer[name] = value

    def hand_over(self) -> None:
        if self._known and self._has_process:
            with contextlib.suppress(WorkerDied):
                self._session.executor.ask(SetLabels(self._known, self._newer))
                self._newer = {}
