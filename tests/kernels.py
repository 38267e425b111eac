"""A real kernel, driven as a front end drives it."""

import contextlib
import importlib.util
import itertools
import json
import os
import queue
import sys
import time
from dataclasses import dataclass, field

import ipykernel
import psutil
import pytest
import zmq
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import KernelManager

from devwidget.core.platform import files
from devwidget.host.view import VERSION

TIMEOUT = 120


def clean_env(**changes):
    # ipykernel stops capturing C-level output when it sees that pytest started it.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return {**env, **{name: str(value) for name, value in changes.items()}}


def until(condition, timeout=TIMEOUT, pause=0.03):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


# Python overlooks a signal that comes just as a sleep begins, until that sleep ends.
WAITING = "(print('wait' + 'ing', flush=True), [__import__('time').sleep(0.05) for _ in range(12_000)])"


UNSAVEABLE = "__import__('ctypes').pointer(__import__('ctypes').c_int())"


@dataclass
class Result:
    reply: dict
    messages: list = field(default_factory=list)

    def of(self, kind):
        return [message["content"] for message in self.messages if message["msg_type"] == kind]

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def error(self):
        assert self.reply["status"] == "error", self.text
        return self.reply["evalue"]

    @property
    def stdout(self):
        return "".join(stream["text"] for stream in self.of("stream") if stream["name"] == "stdout")

    @property
    def displays(self):
        """As they stand at the end, with updates applied."""
        shown = {}
        for number, message in enumerate(self.messages):
            if message["msg_type"] in ("display_data", "update_display_data", "execute_result"):
                content = message["content"]
                shown[content.get("transient", {}).get("display_id", number)] = content
        return list(shown.values())

    @property
    def text(self):
        # A timer cuts a stream into messages at any place, even within one print.
        runs = itertools.groupby(self.of("stream"), lambda stream: stream["name"])
        texts = ["".join(stream["text"] for stream in run) for _, run in runs]
        texts += [display["data"].get("text/plain", "") for display in self.displays]
        return "\n".join(texts + ["\n".join(error["traceback"]) for error in self.of("error")])

    @property
    def notices(self):
        found = [
            display["metadata"]["devwidget"]
            for display in self.displays
            if "devwidget" in display["metadata"]
        ]
        return [[notice["kind"], notice["setting"]] for notice in found]


class _Specs(KernelSpecManager):
    argv = ()

    def get_kernel_spec(self, kernel_name):
        return KernelSpec(argv=list(self.argv), language="python")


class Kernel:
    def __init__(self, cwd, env=None, python=sys.executable, prefix=(), arguments=()):
        specs = _Specs()
        specs.argv = [*prefix, str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}", *arguments]
        stem = os.path.join(files.socket_parent(), f"devwidget-test-{os.urandom(6).hex()}")
        self.manager = KernelManager(kernel_spec_manager=specs, **files.private_transport(stem))
        self.manager.connection_file = f"{stem}.json"
        self.manager.start_kernel(cwd=str(cwd), env=clean_env(**(env or {})))
        self.started = time.time()
        self.client = self.connect()
        self.published = []
        self._replies = {}

    def connect(self):
        client = self.manager.client(session=self.manager.session.clone())
        client.session.session = os.urandom(8).hex()
        # A kernel drops what it publishes to a reader whose queue is full.
        client.context.setsockopt(zmq.RCVHWM, 0)
        client.start_channels(hb=False)
        client.wait_for_ready(TIMEOUT)
        return client

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def close(self, now=False):
        """With `now` it is killed, and its reaper ends the workers."""
        # Even if the kernel has ended: collecting a client with open sockets blocks for ever.
        self.client.stop_channels()
        if not self.manager.has_kernel:
            return
        with contextlib.suppress(RuntimeError):
            self.manager.shutdown_kernel(now=now or not self.manager.is_alive())

    def send(self, kind, content, channel="shell", metadata=None, **header):
        message = self.client.session.msg(kind, content, metadata=metadata)
        message["header"].update(header)
        getattr(self.client, f"{channel}_channel").send(message)
        return message["header"]["msg_id"]

    def submit(self, code, subshell_id=None, **options):
        content = {"code": code, "silent": False, "allow_stdin": True, "stop_on_error": True, **options}
        return self.send("execute_request", content, **({"subshell_id": subshell_id} if subshell_id else {}))

    def wait_for(self, matches, since=0, timeout=TIMEOUT):
        """The first published message, from position `since` on, that matches."""
        deadline = time.monotonic() + timeout
        while True:
            for message in self.published[since:]:
                if matches(message):
                    return message
            since = len(self.published)
            assert time.monotonic() < deadline, "no such message came"
            with contextlib.suppress(queue.Empty):
                self.published.append(self.client.get_iopub_msg(timeout=0.5))

    def drain(self):
        """What has been published since the last look."""
        since = len(self.published)
        with contextlib.suppress(queue.Empty):
            while True:
                self.published.append(self.client.get_iopub_msg(timeout=0.01))
        return self.published[since:]

    def wait_for_text(self, text, since=None):
        since = len(self.published) if since is None else since
        return self.wait_for(
            lambda message: text in str(message["content"]) and message["msg_type"] != "execute_input", since
        )

    def wait_for_idle(self, request):
        self.wait_for(
            lambda message: (
                message["parent_header"].get("msg_id") == request
                and message["content"].get("execution_state") == "idle"
            )
        )

    def reply_to(self, request, channel="shell"):
        while request not in self._replies:
            reply = getattr(self.client, f"get_{channel}_msg")(timeout=TIMEOUT)
            self._replies[reply["parent_header"]["msg_id"]] = reply["content"]
        return self._replies.pop(request)

    def collect(self, request):
        self.wait_for_idle(request)
        messages = [
            message for message in self.published if message["parent_header"].get("msg_id") == request
        ]
        return Result(self.reply_to(request), messages)

    def ask(self, kind, content, channel="shell"):
        return self.reply_to(self.send(kind, content, channel), channel)

    def attempt(self, code, **options):
        result = self.collect(self.submit(code, **options))
        if not result.ok:
            # Past the moment in which requests are aborted. The kernel's info would draw a random number.
            self.ask("comm_info_request", {})
            time.sleep(0.02)
        return result

    def run(self, code, **options):
        result = self.attempt(code, **options)
        assert result.ok, result.text
        return result

    def take_advice(self, error):
        """Run the line with which an error ends, and return what that shows."""
        return self.run(error.rpartition("run: ")[2]).text

    def value(self, expression):
        dump = {"it": f"__import__('json').dumps({expression}).encode().hex()"}
        answer = self.run("pass", silent=True, user_expressions=dump).reply["user_expressions"]["it"]
        assert answer["status"] == "ok", answer["evalue"]
        return json.loads(bytes.fromhex(answer["data"]["text/plain"].strip("'")))

    def status(self):
        return json.loads(self.run("%device status --json", store_history=False).stdout)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)


class LabComm:
    """The comm of the JupyterLab extension."""

    def __init__(self, kernel, **header):
        """`header` may name a `channel` or a `subshell_id`."""
        self._kernel, self._header, self.id = kernel, header, os.urandom(8).hex()
        self._since = len(kernel.published)
        kernel.send(
            "comm_open",
            {"comm_id": self.id, "target_name": "devwidget", "data": {"version": VERSION}},
            **header,
        )

    def send(self, **data):
        return self._kernel.send("comm_msg", {"comm_id": self.id, "data": data}, **self._header)

    def state(self, condition=lambda state: True):
        """The next state that meets the condition."""

        def matches(message):
            content = message["content"]
            return (
                message["msg_type"] == "comm_msg"
                and content["comm_id"] == self.id
                and condition(content["data"]["state"])
            )

        message = self._kernel.wait_for(matches, self._since)
        self._since = next(i for i, other in enumerate(self._kernel.published) if other is message) + 1
        return message["content"]["data"]["state"]


def checkpointed(kernel):
    """Waits, without a request that it would give way to, for a checkpoint with all cells so far."""
    count, comm = kernel.run("", silent=True).reply["execution_count"], LabComm(kernel)
    started = kernel.started  # a recovered one has another kernel's count
    state = comm.state(
        lambda state: (
            (last := state["status"]["checkpoint"]) and last["cell"] >= count and last["time"] > started
        )
    )
    kernel.send("comm_close", {"comm_id": comm.id, "data": {}})
    return state["status"]["checkpoint"]


subshells = pytest.mark.skipif(ipykernel.version_info < (7,), reason="subshells came with ipykernel 7")


def needs(*packages):
    """Skip unless the packages are installed. Does not import them."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    reason = f"not installed: {', '.join(missing)}"
    return pytest.mark.skipif(bool(missing), reason=reason, packages=packages)


def untrue(kernel, truths):
    """Those of the expressions, one in each line, that are false or raise."""
    lines = [line for line in truths.splitlines() if line.strip()]
    asked = {line: f"not not ({line})" for line in lines}
    answers = kernel.run("pass", silent=True, user_expressions=asked).reply["user_expressions"]
    results = {line: answer.get("evalue") or answer["data"]["text/plain"] for line, answer in answers.items()}
    return {line: result for line, result in results.items() if result != "True"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def install(folder, files):
    """Write files with an installer's record of them, which makes them a library."""
    write(folder, files)
    record = folder / "stand_in-1.dist-info" / "RECORD"
    earlier = record.read_text() if record.exists() else ""
    write(
        record.parent,
        {"METADATA": "Name: stand-in\nVersion: 1\n", "RECORD": earlier + ",,\n".join([*files, ""])},
    )
