"""Asking a runtime from a short-lived process."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from ..core import interrupts
from ..core.children import end_group, last_words, own_group, python_command
from ..core.environment import TIMEOUT_ADVICE
from ..core.errors import DeviceError, DeviceTimeout
from ..core.platform import files, processes
from ..core.platform.kept_forks import Child

_MAIN = "devwidget.frameworks.probe_main"
Launcher = Callable[[Mapping[str, str], tuple[str, str, str]], Child | None]
"""A quicker way to start a probe, given its environment and its streams' paths. It may return None."""


class Probe:
    """One question for a short-lived process, which may crash or hang without harm to this one."""

    def __init__(
        self,
        what: str,
        question: Mapping[str, Any],
        env: Mapping[str, str],
        main: str = _MAIN,
        launcher: Launcher = lambda *_: None,
    ) -> None:
        self._what, self._env = what, env
        self._question, self._answer, self._log = (tempfile.TemporaryFile() for _ in range(3))  # noqa: SIM115
        self._question.write(json.dumps(question).encode())
        self._question.seek(0)
        streams = (files.path_of(self._question), files.path_of(self._answer), files.path_of(self._log))
        self._process: Child = launcher(env, streams) or processes.start_group(
            python_command(main), stdin=self._question, stdout=self._answer, stderr=self._log, env=env
        )
        own_group(self._process.pid)

    @property
    def group(self) -> int | None:
        """The probe's process group, or None once it has ended."""
        return self._process.pid if self._process.returncode is None else None

    def answer(self, timeout: float) -> dict[str, Any]:
        try:
            interrupts.wait(self._has_ended, timeout)
            code = self._process.wait(0)
            self._answer.seek(0)
            self._log.seek(0)
            text, log = self._answer.read(), self._log.read().decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise DeviceTimeout(f"{self._what} gave no answer in {timeout:g} s. {TIMEOUT_ADVICE}") from None
        finally:
            self.cancel()
        if code or not text:
            words = last_words(log, self._env)
            raise DeviceError(
                f"{self._what} {processes.ending(code)}" + (f", saying:\n{words}" if words else ".")
            )
        result: dict[str, Any] = json.loads(text)
        return result

    def _has_ended(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def cancel(self) -> None:
        if not self._log.closed:
            end_group(self._process.pid)
            self._process.wait()
            for file in (self._question, self._answer, self._log):
                file.close()
