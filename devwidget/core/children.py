"""Child processes and folders that never outlive this process."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .environment import TIMEOUT_ADVICE
from .errors import DeviceError, DeviceTimeout

_MAX_SOCKET_FOLDER = 70  # a socket's whole path must fit in about 104 bytes
_PACKAGE_ROOT = str(Path(__file__).parents[2])


class _Reaper:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._parent = 0
        self._owned: set[int | str] = set()

    def tell(self, keep: bool, item: int | str) -> None:
        with self._lock:
            if self._parent != os.getpid():
                self._parent, self._process, self._owned = os.getpid(), None, set()
            (self._owned.add if keep else self._owned.discard)(item)
            news = [(keep, item)]
            if self._process is None or self._process.poll() is not None:
                script = str(Path(__file__).with_name("reaper.py"))
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", script, str(self._parent)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    cwd="/",
                    start_new_session=True,
                )
                news = [(True, owned) for owned in self._owned]
            assert self._process.stdin
            self._process.stdin.write("".join(json.dumps(line) + "\n" for line in news).encode())

    def dismiss(self) -> None:
        with self._lock:
            if self._process and self._parent == os.getpid():
                self._process.communicate()
            self._process = None


_REAPER = _Reaper()


def dismiss_reaper() -> None:
    """Clean up now, for a process that is about to become another program."""
    _REAPER.dismiss()


def own_group(leader: int) -> None:
    _REAPER.tell(True, leader)


def end_group(leader: int) -> None:
    """Kill what is left of a process group that `own_group` listed, and forget it."""
    signal_group(leader, signal.SIGKILL)
    _REAPER.tell(False, leader)


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def private_folder(parent: str | None = None) -> Path:
    """A folder that only this user can open. By default it is short enough to hold Unix sockets."""
    if parent is None and len(os.fsencode(tempfile.gettempdir())) + 20 > _MAX_SOCKET_FOLDER:
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="devwidget-", dir=parent)
    _REAPER.tell(True, folder)
    return Path(folder)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _REAPER.tell(False, str(folder))


def python_command(module: str) -> list[str]:
    """Run one of our modules, even if this process found devwidget only through its own `sys.path`."""
    # -P keeps a user's random.py or jax.py in the working folder from shadowing the real one.
    start = (
        "import runpy, sys; root = sys.argv.pop(1); sys.path.count(root) or sys.path.append(root); "
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    )
    return [sys.executable, "-P", "-c", start, _PACKAGE_ROOT, module]


def libpython() -> Path | None:
    """This interpreter's shared library, which torch_xla links to."""
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    folders = (sysconfig.get_config_var("LIBDIR") or "", Path(sys.base_prefix, "lib"))
    return next((path for folder in folders if (path := Path(folder, name)).is_file()), None)


def ending(code: int) -> str:
    """How a process ended, as a phrase."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = " (often the out-of-memory killer)" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


def last_words(output: str, env: Mapping[str, str]) -> str:
    """The end of a process's output, without the values of variables that look like secrets."""
    for name, value in env.items():
        if len(value) >= 6 and any(
            word in name.upper() for word in ("TOKEN", "SECRET", "PASSW", "KEY", "CRED")
        ):
            output = output.replace(value, f"<{name}>")
    lines = [line[:400] for line in output.replace("\0", "").splitlines() if line.strip()]
    # A native stack trace would push out the message above it.
    lines = [line for line in lines if not line.lstrip().startswith(("@ ", "*** "))]
    return "\n".join("  " + line for line in lines[-8:])


class Question:
    """One question for a short-lived process, which may crash or hang without harm to this one."""

    def __init__(self, what: str, question: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self._what, self._env = what, env
        self._answer = tempfile.TemporaryFile()  # noqa: SIM115
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*python_command("devwidget.frameworks.probe"), json.dumps(question)]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._answer,
            stderr=self._log,
            env=env,
            start_new_session=True,
        )
        own_group(self._process.pid)

    def answer(self, timeout: float) -> dict[str, Any]:
        try:
            code = self._process.wait(timeout)
            self._answer.seek(0)
            self._log.seek(0)
            text, log = self._answer.read(), self._log.read().decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise DeviceTimeout(f"{self._what} gave no answer in {timeout:g} s. {TIMEOUT_ADVICE}") from None
        finally:
            self.cancel()
        if code or not text:
            words = last_words(log, self._env)
            raise DeviceError(f"{self._what} {ending(code)}" + (f", saying:\n{words}" if words else "."))
        result: dict[str, Any] = json.loads(text)
        return result

    def cancel(self) -> None:
        if not self._log.closed:
            end_group(self._process.pid)
            self._process.wait()
            self._answer.close()
            self._log.close()
