"""The `devwidget` command."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import __version__, api
from .core import children, environment
from .core.errors import DeviceError
from .core.platform import processes
from .selection import doctor, inventory
from .selection.preferences import Preferences
from .selection.request import Request, parse_request
from .selection.resolve import resolve
from .selection.verify import Verification
from .ui import render

_RUN_USAGE = "devwidget run SPEC [--count N] [--env NAME=VALUE] -- COMMAND..."


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="devwidget", description="See this machine's devices, and run on one."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="the devices, with their memory and why one is unusable")
    listing.add_argument("--kernel", help="list those of another kernelspec")
    for command in (listing, commands.add_parser("doctor", help="why am I on the CPU?")):
        command.add_argument("--json", action="store_true")
    commands.add_parser("run", usage=_RUN_USAGE, help="run a command on a device, after checking the device")
    try:
        if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
            _run(words[1:])
        options = parser.parse_args(words)
        if options.command == "list":
            found = api.devices(options.kernel)
            print(
                json.dumps([one.to_dict() for one in found])
                if options.json
                else render.device_table(found)["text/plain"]
            )
        else:
            report = doctor.examine(api.status(), (), Preferences())
            print(json.dumps(report.to_dict()) if options.json else report)
    except DeviceError as error:
        print(
            f"devwidget: {error}".replace("%device doctor", "devwidget doctor").replace(
                "%device list", "devwidget list"
            ),
            file=sys.stderr,
        )
        return 2
    return 0


def _run(words: list[str]) -> NoReturn:
    split = words.index("--") if "--" in words else len(words)
    request, command = parse_request(words[:split] if split < len(words) else words[:1]), words[split + 1 :]
    if not (request.spec and command) or request != Request(request.spec, request.count, request.env):
        raise DeviceError(f"usage: {_RUN_USAGE}")
    preferences = Preferences()
    try:
        target = Verification(resolve(request, preferences), preferences.worker_env(request.env), ()).result()
    except DeviceError as error:
        raise DeviceError(
            f"cannot run on {request.spec}: {error}\nUsable here: {inventory.usable_here(preferences)}."
        ) from None
    for name, reason in target.unable.items():
        print(f"devwidget: {name} cannot use {target.name}: {reason}", file=sys.stderr)
    children.dismiss_reaper()
    try:
        processes.become(command, environment.changed(os.environ, request.env, target.env))
    except OSError as error:
        print(f"devwidget: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
