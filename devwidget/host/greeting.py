"""The first exchange with a new kernel, which makes it a worker or says why it cannot be one."""

import ast
import shlex
from pathlib import Path

from ..core import protocol
from ..core.errors import DeviceError
from .link import Json, Link

_BECOME_WORKER = "__import__('devwidget.extension').extension.become_worker(get_ipython())"
_CHECKOUT = Path(__file__).parents[2]


def greet(link: Link, shares_files: bool) -> Json:
    """Returns the worker's answer to `hello`."""
    while not link.subscribed.is_set():  # what is published before the subscription is lost
        link.request("shell", link.session.msg("kernel_info_request", {})).result()
        link.subscribed.wait(0.02)
    reply = _execute(link, _BECOME_WORKER)
    if reply["status"] == "ok":
        content = {"operation": "hello", "arguments": {}, "checksum": protocol.checksum([])}
        hello: Json = _ask(link, protocol.REQUEST, content).get("result", {})
        if hello.get("protocol") == protocol.VERSION:
            return hello
        problem = f"has a devwidget that speaks protocol {hello.get('protocol')}, not {protocol.VERSION}"
    elif reply["evalue"] == "No module named 'devwidget'":
        problem = "does not have devwidget"
    else:
        problem = f"cannot load devwidget ({reply['ename']}: {reply['evalue']})"
    raise DeviceError(
        f"that kernel {problem}.\nInstall this version there with: {_install_command(link, shares_files)}"
    )


def _install_command(link: Link, shares_files: bool) -> str:
    answer = _execute(link, "pass", python="__import__('sys').executable")["user_expressions"]["python"]
    python = ast.literal_eval(answer["data"]["text/plain"])
    in_reach = shares_files and (_CHECKOUT / "pyproject.toml").is_file()
    return shlex.join([python, "-m", "pip", "install", str(_CHECKOUT) if in_reach else "PATH_TO_DEVWIDGET"])


def _execute(link: Link, code: str, **expressions: str) -> Json:
    return _ask(link, "execute_request", {"code": code, "silent": True, "user_expressions": expressions})


def _ask(link: Link, kind: str, content: Json) -> Json:
    return link.request("shell", link.session.msg(kind, content), listener=lambda _: None).result().content
