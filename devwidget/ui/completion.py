"""What Tab offers after `%device`. It runs wherever the cells do."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .. import frameworks
from ..core import debugger
from ..core.errors import DeviceError
from ..core.patches import Patches
from ..selection import inventory, syntax
from ..selection.preferences import Preferences
from ..selection.request import OWN_ENVIRONMENT, split_words
from ..selection.settings import CHOOSERS, ENVIRONMENT_SETTINGS
from ..selection.spec import KINDS
from ..worker.agent import Agent

# A word that is still open may lack its closing quote.
_LINE = re.compile(r"""\s*(%%?)device[ \t]+((?:.*?[ \t])??)((?:[^\s"']|"[^"]*(?:"|$)|'[^']*(?:'|$))*)""")
_PATIENCE_SECONDS = 0.5
Offers = dict[str, str]
"""Each text, with the kind of thing that it is."""


class Completer:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._devices = agent, _UsableSpecs()

    def install(self, patches: Patches) -> None:
        """Wrap the shell's completer. A matcher could not keep Python's names out of the list."""
        patches.wrap(self._agent.shell.Completer, "completions", self._completions)

    def _completions(self, original: Callable[..., Iterable[Any]], text: str, offset: int) -> Iterable[Any]:
        from IPython.core.completer import Completion

        above, _, line = text[:offset].rpartition("\n")
        match = _LINE.fullmatch(line)
        if not match or (match[1] == "%%" and above.strip()):
            return original(text, offset)
        typed, offers = "", Offers()
        with contextlib.suppress(DeviceError), debugger.unseen():
            if not re.search(r"(^|\s)#", line):
                typed, offers = self._offers(split_words(match[2]), match[3], is_cell=match[1] == "%%")
        return [
            Completion(offset - len(typed), offset, offer, type=kind)
            for offer, kind in offers.items()
            if _bare(offer).startswith(_bare(typed))
        ]

    def _offers(self, words: list[str], typed: str, *, is_cell: bool) -> tuple[str, Offers]:
        """Return the end of what is typed, and the offers that may replace it."""
        forms = [form for form in syntax.FORMS if form.is_cell == is_cell]
        commands = {form.word: form for form in forms if not self._agent.preferences.has_named(form.word)}
        form = commands.get(words[0].lower() if words else "", commands[""])
        if typed.startswith("--") and "=" in typed:
            name, _, typed = typed.partition("=")
            words = [*words, name]
        arguments, given, waiting = _read(words[bool(form.word) :], form)
        if waiting:
            return self._values(waiting, typed)
        if form.word == "groups" and "=" in typed:
            name, _, typed = typed.partition("=")
            names = [argument.partition("=")[0] for argument in arguments]
            return typed, _as("group", names) if name == "default" else self._specs(given, groups=False)
        offers = self._arguments(form, arguments, given, typed)
        if not words:
            offers |= _as("command", filter(None, commands))
        if typed.startswith("-") or not offers:
            offers = _as("option", (option.name for option in _options_left(form, arguments, given)))
        return typed, offers

    def _arguments(self, form: syntax.Form, before: list[str], given: set[str], typed: str) -> Offers:
        match form.word, len(before):
            case ("", 0) | ("compare", _):
                return {spec: kind for spec, kind in self._specs(given).items() if spec not in before}
            case ("save" | "load", 0) | ("plugin", 1):
                return _as("path", _files(typed))
            case ("help", 0):
                return _as("command", (command.word for command in syntax.FORMS if command.word))
            case (_, 0):
                return _as("value", form.choices)
        return {}

    def _specs(self, given: set[str], *, groups: bool = True) -> Offers:
        preferences, target = self._agent.preferences, self._agent.target
        is_elsewhere = syntax.KERNEL.name in given and not (target and target.kernel)
        specs = KINDS if is_elsewhere else self._devices.usable(preferences)
        named = [*preferences.groups, "default"] if groups and preferences.groups else []
        return _as("device", [*specs, "auto", *preferences.plugins]) | _as("group", named)

    def _values(self, option: syntax.Option, typed: str) -> tuple[str, Offers]:
        match option:
            case syntax.DROP | syntax.KEEP | syntax.RETARGET:
                *listed, last = typed.lstrip("\"'").split(",")
                return last, _as("variable", (name for name in self._names(last) if name not in listed))
            case syntax.KERNEL:
                from jupyter_client.kernelspec import KernelSpecManager

                return typed, _as("kernel", [*KernelSpecManager().find_kernel_specs(), OWN_ENVIRONMENT])
            case syntax.ENV:
                names = (name for name in ENVIRONMENT_SETTINGS if name not in CHOOSERS)
                return typed, _as("setting", (f"{name}=" for name in sorted(names)))
        return typed, {}

    def _names(self, typed: str) -> list[str]:
        """The variables, or after a dot the attributes of one."""
        from ..carry import paths

        holder, dot, start = typed.rpartition(".")
        keys: Iterable[object] = self._agent.notebook.variables()
        if holder:
            steps = paths.parts(paths.resolve(holder, self._agent.notebook.variables()).value)
            keys = (step.key for step, _ in steps if step and not step.is_item)
        names = sorted(map(str, keys))
        return [holder + dot + name for name in names if start.startswith("_") or not name.startswith("_")]


class _UsableSpecs:
    """The usable specs. A driver may be slow, so a thread asks it and the last answer serves meanwhile."""

    def __init__(self) -> None:
        self._specs = ["cpu", "interpreter"]
        self._looking: Any = None

    def usable(self, preferences: Preferences) -> list[str]:
        if not (self._looking and self._looking.is_alive()):
            self._looking = debugger.unseen_thread("devwidget devices", self._look, preferences)
            self._looking.join(_PATIENCE_SECONDS)
        return self._specs

    def _look(self, preferences: Preferences) -> None:
        with contextlib.suppress(DeviceError):
            usable = [device for device in inventory.devices(preferences, wait=False) if device.usable]
            has_cards = any(device.spec != device.kind for device in usable)
            self._specs = [
                *(spec for device in usable for spec in (device.kind, device.spec)),
                *["gpu"] * has_cards,
            ]


def _read(words: Sequence[str], form: syntax.Form) -> tuple[list[str], set[str], syntax.Option | None]:
    """The arguments so far, the options' names, and the option whose value comes next."""
    valued = {option.name: option for option in form.options if option.value}
    arguments, given, waiting = list[str](), set[str](), None
    for word in words:
        name, equals, _ = word.lower().partition("=")
        if word.startswith("-"):
            given.add(name)
            waiting = valued.get(name) if not equals or word.endswith(",") else None
        elif waiting is None:
            arguments.append(word)
        elif not word.endswith(","):
            waiting = None
    return arguments, given, waiting


def _options_left(form: syntax.Form, arguments: Sequence[str], given: set[str]) -> Iterator[syntax.Option]:
    for option in (*form.options, syntax.HELP):
        is_pointless = option == syntax.COUNT and arguments and not _may_count(arguments[0].lower())
        if (option.repeats or option.name not in given) and not is_pointless:
            yield option


def _may_count(spec: str) -> bool:
    """Whether --count may go with a spec. A group or `auto` may turn out to be the CPU."""
    kind, adapters = spec.partition(":")[0], frameworks.ADAPTERS.values()
    counts = any(adapter.counts_devices(name) for adapter in adapters for name in (kind, f"{kind}:cpu"))
    return counts or kind == "auto" or kind not in KINDS


def _files(typed: str) -> Iterator[str]:
    start = typed.strip("\"'")
    folder = start.removesuffix(os.path.basename(start))
    for path in sorted(glob.glob(glob.escape(os.path.expanduser(start)) + "*")):
        name = folder + os.path.basename(path) + "/" * os.path.isdir(path)
        yield shlex.quote(name) if re.search(r"""[\s"'\\]""", name) else name


def _as(kind: str, texts: Iterable[str]) -> Offers:
    return dict.fromkeys(texts, kind)


def _bare(text: str) -> str:
    return text.strip("\"'").lower()
