"""The `devwidget` command."""

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from . import __version__, api
from .core import children, environment
from .core.errors import DeviceError
from .core.platform import processes
from .selection import doctor, inventory
from .selection.preferences import Preferences
from .selection.request import Request, parse_request, request_for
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
    selftest = commands.add_parser("selftest", help="try switching, training, saving and parking on a device")
    selftest.add_argument(
        "spec", nargs="*", metavar="SPEC", help="such as cuda; by default the best device here"
    )
    for command in (listing, commands.add_parser("doctor", help="why am I on the CPU?"), selftest):
        command.add_argument("--json", action="store_true")
    commands.add_parser("run", usage=_RUN_USAGE, help="run a command on a device, after checking the device")
    try:
        if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
            _run(words[1:])
        options = parser.parse_args(words)
        if options.command == "selftest":
            return _selftest(options.spec, as_json=options.json)
        if options.command == "list":
            devices = api.devices(options.kernel)
            print(
                json.dumps([device.to_dict() for device in devices])
                if options.json
                else render.device_table(devices)["text/plain"]
            )
        else:
            report = doctor.examine(api.status(), Preferences())
            print(json.dumps(report.to_dict()) if options.json else report)
    except KeyboardInterrupt:
        return 130
    except DeviceError as error:
        message = str(error).replace("%device doctor", "devwidget doctor")
        message = message.replace("%device list", "devwidget list")
        print(f"devwidget: {message}", file=sys.stderr)
        return 2
    return 0


def _selftest(words: list[str], *, as_json: bool) -> int:
    from .selftest.run import run

    started = time.monotonic()
    report = run(
        request_for(" ".join(words) or "auto"),
        lambda step: print(f"[{time.monotonic() - started:3.0f} s] {step}", file=sys.stderr, flush=True),
    )
    print(json.dumps(report.to_dict()) if as_json else f"\n{report}")
    return 0 if report.has_passed else 1


def _run(words: list[str]) -> NoReturn:
    split = words.index("--") if "--" in words else len(words)
    request = parse_request(words[:split] if split < len(words) else words[:1])
    command = words[split + 1 :]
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
