"""The %device magic. It runs wherever the cells do, and hands a switch over to the host."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ..core.errors import DeviceError, closest
from ..core.preferences import GUARD_MODES, PREFERENCES
from ..core.request import parse_request, split_words, take_options
from ..core.text import MimeBundle
from ..worker.agent import Agent

HELP = """Show or change the device that this notebook runs on.

%device                      the live panel
%device SPEC [options]       switch, and bring the variables along
%%device SPEC                switch, run this cell, switch back

SPEC is cpu, cuda, cuda:1, cuda:0,2, gpu, rocm, xpu, mps, tpu, xla, interpreter, auto,
or the name of a plugin or group.

--count N                    N virtual devices, for cpu and xla
--env NAME=VALUE             set a variable, for this and later workers; NAME= unsets it
--default-device             the whole notebook on the device: new torch tensors start there
--strict                     no bridging between CPU and device tensors: torch's own errors
--kernel NAME                use another kernelspec; --kernel local comes back
--fresh                      carry nothing
--drop a,b   --keep a,b      leave these behind; leave these on the CPU
--dry-run                    only say what would happen

%device status [--json]      the device, and what froze each framework
%device list [--kernel NAME] the devices, with their memory
%device where                each variable's device and size
%device doctor               why am I on the CPU?
%device restart              a new worker on the same device
%device apply                restart with the settings that came too late
%device off                  bring the variables back to the host kernel
%device guard warn|error|off what a late write does
%device plugin NAME PATH     declare a PJRT plugin
%device groups a=cpu b=xla default=b
%%device compare SPEC SPEC [--rtol R] [--atol A]
"""


class DeviceMagic:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._commands: dict[str, Callable[[Sequence[str]], None]] = {
            "status": self._status,
            "list": self._list,
            "where": self._where,
            "doctor": self._doctor,
            "guard": self._guard,
            "plugin": self._plugin,
            "groups": self._groups,
            **dict.fromkeys(("help", "--help", "-h"), lambda _: print(HELP)),
        }

    def function(self) -> Callable[..., object]:
        def device(line: str, cell: str | None = None) -> object:
            words = split_words(line)
            command = words[0].lower() if words else ""
            if cell is not None:
                return self._cell(command, words, cell)
            if command in self._commands:
                self._commands[command](words[1:])
            elif command == "compare":
                raise DeviceError(
                    "compare runs a cell, so it takes two percent signs: %%device compare cpu xla"
                )
            elif words:
                self._switch(words)
            else:
                self._panel()
            return None

        device.__doc__ = HELP
        return device

    def _cell(self, command: str, words: Sequence[str], cell: str) -> object:
        if command == "compare":
            from ..calls.compare import compare_cell

            return compare_cell(self._agent, words[1:], cell)
        if not words or command in (*self._commands, "restart", "apply") or parse_request(words).dry_run:
            raise DeviceError(
                "%%device runs a cell on a device, as in: %%device xla\nFor the rest, use %device."
            )
        if parse_request(words).fresh:
            raise DeviceError(
                "%%device --fresh would come back without your variables. Use: %device SPEC --fresh"
            )
        self._switch(words, cell)
        return None

    def _switch(self, words: Sequence[str], body: str | None = None) -> None:
        if not parse_request(words).spec:
            raise DeviceError(
                "No device was named. Try: %device cpu. To keep the device, use: %device restart"
            )
        self._hand_over(words, body)

    def _hand_over(self, words: Sequence[str], body: str | None = None) -> None:
        if self._agent.emit is None:
            raise DeviceError(
                "A switch needs a Jupyter kernel, and this is a terminal. Use jupyter console,\n"
                "or start on a device with: devwidget run SPEC -- ipython"
            )
        if not self._agent.is_worker:
            from ..worker.internals import check_relay_support

            check_relay_support(self._agent.shell.kernel)
        self._agent.handoffs.request(words, body)

    def _show(self, bundle: MimeBundle) -> None:
        self._agent.shell.display_pub.publish(bundle, {})

    def _panel(self) -> None:
        if self._agent.emit:
            self._agent.publish()
            self._agent.emit("panel", {})
        else:
            self._status([])

    def _status(self, words: Sequence[str]) -> None:
        from . import render

        status = self._agent.status()
        if "--json" in _options("status", words, ["--json"]):
            print(json.dumps(status.to_dict()))
        else:
            self._show(render.status_table(status))

    def _list(self, words: Sequence[str]) -> None:
        from ..calls.listing import devices
        from . import render

        options = _options("list", words, ["--json"], ["--kernel"])
        kernel, target = options.get("--kernel", [None])[-1], self._agent.target
        if kernel and target and target.kernel not in (None, kernel):
            self._hand_over(["list", kernel, *options.keys() & {"--json"}])  # the kernelspecs are the host's
            return
        found = devices(kernel)
        if "--json" in options:
            print(json.dumps([device.to_dict() for device in found]))
        else:
            self._show(render.device_table(found))

    def _where(self, words: Sequence[str]) -> None:
        from ..carry.where import locate
        from . import render

        _options("where", words)
        bundle = render.variable_table(locate(self._agent.notebook.variables()))
        self._show(bundle)
        if PREFERENCES.groups:
            print(_groups_text())

    def _doctor(self, words: Sequence[str]) -> None:
        from ..hardware import doctor

        as_json = "--json" in _options("doctor", words, ["--json"])
        report = doctor.examine(self._agent.status(), self._agent.guard.timeline.passed)
        print(json.dumps(report.to_dict()) if as_json else report)

    def _guard(self, words: Sequence[str]) -> None:
        mode = " ".join(words).lower()
        if mode and mode not in GUARD_MODES:
            guess = closest(mode, GUARD_MODES)
            raise DeviceError(
                f"The guard has no mode {mode!r}. Run: %device guard {guess or '|'.join(GUARD_MODES)}"
            )
        PREFERENCES.guard = mode or PREFERENCES.guard
        effect = {"warn": "shows a banner", "error": "raises FrozenError", "off": "passes in silence"}[
            PREFERENCES.guard
        ]
        print(f"Guard: {PREFERENCES.guard}. A late write {effect}.")

    def _plugin(self, words: Sequence[str]) -> None:
        if len(words) != 2:
            raise DeviceError("Give a name and a path, in quotes if it has spaces: %device plugin NAME PATH")
        name = PREFERENCES.add_plugin(*words)
        print(f"Declared the plugin {name}. To use it, run: %device {name}")

    def _groups(self, words: Sequence[str]) -> None:
        if not words:
            print(
                _groups_text()
                if PREFERENCES.groups
                else "No groups. To name some: %device groups a=cpu b=xla default=b"
            )
            return
        PREFERENCES.parse_groups(words)
        self._hand_over(["groups", *words])


def _groups_text() -> str:
    listed = ", ".join(f"{name} = {spec}" for name, spec in PREFERENCES.groups.items())
    return f"Groups: {listed}. Work without a group runs on {PREFERENCES.default_group}."


def _options(
    command: str, words: Sequence[str], switches: Sequence[str] = (), valued: Sequence[str] = ()
) -> dict[str, list[Any]]:
    plain, options = take_options(words, switches, valued)
    if plain:
        raise DeviceError(f"%device {command} does not take {plain[0]!r}. For its options, run: %device?")
    return options
