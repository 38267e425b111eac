"""The %device magic. It runs wherever the cells do, and hands a switch over to the host."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..core import debugger
from ..core.errors import DeviceError, closest
from ..core.patches import Patches
from ..core.text import MimeBundle, plural
from ..selection.commands import Command, NameGroups, Off, Select, ShowDevices, parse_command, parse_switch
from ..selection.preferences import GUARD_MODES, Preferences
from ..selection.request import split_words, take_options
from ..selection.syntax import asks_for_help, options_of
from ..worker.agent import Agent
from ..worker.events import PanelRequested
from .help import help_for, overview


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
        }

    def install(self, patches: Patches) -> None:
        shell, magic = self._agent.shell, self._function()
        for table in shell.magics_manager.magics.values():
            patches.set(table, "device", magic)
        shell.input_transformers_cleanup.append(_with_body_for_help)
        patches.later(lambda: shell.input_transformers_cleanup.remove(_with_body_for_help))

    def _function(self) -> Callable[..., object]:
        def device(line: str, cell: str | None = None) -> object:
            self._agent.note_typed_command()
            try:
                return self._run(split_words(line), cell)
            except DeviceError as error:
                if running := self._agent.cells.current:
                    running.refusal = error
                raise

        device.__doc__ = overview()
        return device

    def _run(self, words: Sequence[str], cell: str | None) -> object:
        command = words[0].lower() if words else ""
        if asks_for_help(words):
            print(help_for(words, self._agent.preferences, is_cell=cell is not None))
        elif cell is None:
            with debugger.unseen():
                self._line(command, words)
        else:
            return self._cell(command, words, cell)
        return None

    def _line(self, command: str, words: Sequence[str]) -> None:
        if command in self._commands:
            self._commands[command](words[1:])
        elif self._is_setup(command):
            self._show_or_forget_setup(words[1:])
        elif command == "compare":
            raise DeviceError("compare runs a cell, so it takes two percent signs: %%device compare cpu xla")
        elif words:
            self._hand_over(parse_command(words, self._agent.preferences))
        else:
            self._panel()

    def _cell(self, command: str, words: Sequence[str], cell: str) -> object:
        if command == "compare":
            from ..calls.compare import compare_cell

            return compare_cell(self._agent, words[1:], cell)
        if self._is_setup(command):
            _options("setup", words[1:])
            self._set_up(cell)
            return None
        switch = (
            parse_command(words, self._agent.preferences) if words and command not in self._commands else None
        )
        if not isinstance(switch, Select | Off) or switch.request.dry_run:
            raise DeviceError(
                "%%device runs a cell on a device, as in: %%device xla\nFor the rest, use %device."
            )
        if switch.request.fresh:
            raise DeviceError(
                "%%device --fresh would come back without your variables. Use: %device SPEC --fresh"
            )
        self._hand_over(switch, cell)
        return None

    def _is_setup(self, command: str) -> bool:
        """Whether a command is `setup`. A group or a plugin of that name wins."""
        return command == "setup" and not self._agent.preferences.has_named(command)

    def _set_up(self, text: str) -> None:
        agent, running = self._agent, self._agent.cells.current
        agent.notebook.setup_cells.run(text)
        # Running an edited cell replaces its old text, if the front end says which cell it is.
        key = (running and running.cell_id) or text
        cells = {
            name: old for name, old in agent.preferences.setup_cells.items() if old != text or name == key
        }
        agent.guard.preferences = replace(agent.preferences, setup_cells={**cells, key: text})

    def _show_or_forget_setup(self, words: Sequence[str]) -> None:
        agent, cells = self._agent, self._agent.preferences.setup_cells
        if [word.lower() for word in words] == ["off"]:
            agent.guard.preferences = replace(agent.preferences, setup_cells={})
            agent.notebook.setup_cells.forget()
            print(f"Forgot {plural(len(cells), 'setup cell')}.")
        elif words:
            raise DeviceError(
                "Begin a cell with %%device setup to mark it. To forget all, run: %device setup off"
            )
        else:
            texts = (f"%%device setup\n{text.strip()}" for text in cells.values())
            print("\n\n".join(texts) or "No setup cells. To mark a cell, begin it with: %%device setup")

    def _hand_over(self, command: Command, body: str | None = None) -> None:
        if self._agent.owner is None:
            raise DeviceError(
                "A switch, like a save, needs a Jupyter kernel, and this is a terminal.\n"
                "Use jupyter console, or start on a device with: devwidget run SPEC -- ipython"
            )
        if not self._agent.is_worker:
            from ..worker.ipykernel.internals import check_relay_support

            check_relay_support(self._agent.shell.kernel)
        self._agent.handovers.request(command, body)

    def _show(self, bundle: MimeBundle) -> None:
        self._agent.shell.display_pub.publish(bundle, {})

    def _panel(self) -> None:
        if owner := self._agent.owner:
            self._agent.publish()
            sys.stdout.flush()
            owner.tell(PanelRequested())
        else:
            self._status([])

    def _status(self, words: Sequence[str]) -> None:
        from . import render

        status = self._agent.status()
        if "--json" in _options("status", words):
            print(json.dumps(status.to_dict()))
        else:
            self._show(render.status_table(status))

    def _list(self, words: Sequence[str]) -> None:
        from ..calls.listing import devices
        from . import render

        options = _options("list", words)
        kernel, target = options.get("--kernel", [None])[-1], self._agent.target
        if kernel and target and target.kernel not in (None, kernel):
            self._hand_over(ShowDevices(kernel, "--json" in options))
            return
        listed = devices(kernel)
        if "--json" in options:
            print(json.dumps([device.to_dict() for device in listed]))
        else:
            self._show(render.device_table(listed))

    def _where(self, words: Sequence[str]) -> None:
        from ..carry.devices.where import locate
        from . import render

        _options("where", words)
        bundle = render.variable_table(locate(self._agent.notebook.variables()))
        self._show(bundle)
        if self._agent.preferences.groups:
            print(_groups_text(self._agent.preferences))

    def _doctor(self, words: Sequence[str]) -> None:
        from ..selection import doctor
        from ..worker import early_starts

        as_json = "--json" in _options("doctor", words)
        agent = self._agent
        report = doctor.examine(agent.status(), agent.preferences)
        if note := early_starts.fork_note(agent.guard.timeline, agent.notebook.variables()):
            report.notes.insert(0, note)
        print(json.dumps(report.to_dict()) if as_json else report)

    def _guard(self, words: Sequence[str]) -> None:
        mode = " ".join(words).lower()
        if mode and mode not in GUARD_MODES:
            guess = closest(mode, GUARD_MODES)
            raise DeviceError(
                f"The guard has no mode {mode!r}. Run: %device guard {guess or '|'.join(GUARD_MODES)}"
            )
        guard = self._agent.guard
        mode = mode or guard.preferences.guard
        guard.preferences = replace(guard.preferences, guard=mode)
        effect = {"warn": "shows a banner", "error": "raises FrozenError", "off": "passes in silence"}[mode]
        print(f"Guard: {mode}. A late write {effect}.")

    def _plugin(self, words: Sequence[str]) -> None:
        if len(words) != 2:
            raise DeviceError("Give a name and a path, in quotes if it has spaces: %device plugin NAME PATH")
        guard, name = self._agent.guard, words[0].lower()
        guard.preferences = guard.preferences.with_plugin(*words)
        print(f"Declared the plugin {name}. To use it, run: %device {name}")

    def _groups(self, words: Sequence[str]) -> None:
        preferences = self._agent.preferences
        if words:
            groups, default = preferences.parse_groups(words)
            self._hand_over(
                NameGroups(groups, default, parse_switch(split_words(groups[default]), preferences))
            )
        elif preferences.groups:
            print(_groups_text(preferences))
        else:
            print("No groups. To name some: %device groups a=cpu b=xla default=b")


def _groups_text(preferences: Preferences) -> str:
    listed = ", ".join(f"{name} = {spec}" for name, spec in preferences.groups.items())
    return f"Groups: {listed}. Work without a group runs on {preferences.default_group}."


def _with_body_for_help(lines: list[str]) -> list[str]:
    """Give `%%device --help` a body: IPython refuses a cell magic without one before it sees the line."""
    words = lines[0].split() if len(lines) == 1 else []
    return [*lines, "\n"] if words[:1] == ["%%device"] and asks_for_help(words[1:]) else lines


def _options(command: str, words: Sequence[str]) -> dict[str, list[Any]]:
    plain, options = take_options(words, options_of(command))
    if plain:
        raise DeviceError(
            f"%device {command} does not take {plain[0]!r}. For its options, run: %device {command} --help"
        )
    return options
