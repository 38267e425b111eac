"""The words of `%device`. The parsers, the help and the completer all read these tables."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    name: str
    value: str
    """What stands for the option's value in the help. Empty if it takes none."""
    effect: str
    repeats: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.value}".strip()


COUNT = Option("--count", "N", "N virtual devices, for cpu and xla")
ENV = Option("--env", "NAME=VALUE", "set a variable, for this and later workers; NAME= unsets it", True)
DEFAULT_DEVICE = Option("--default-device", "", "the whole notebook on the device: new tensors start there")
STRICT = Option("--strict", "", "no bridging between CPU and device tensors: mixing them raises")
KERNEL = Option("--kernel", "NAME", "use another kernelspec; local is this notebook's own")
FRESH = Option("--fresh", "", "carry none of the present variables")
DROP = Option("--drop", "a,b", "leave these variables behind. Paths work: learner.log", True)
KEEP = Option("--keep", "a,b", "leave these variables on the CPU, and their device names as they are", True)
RETARGET = Option("--retarget", "a.b,c", "change these device names too, now and in later switches", True)
NO_SETUP = Option("--no-setup", "", "forget the setup cells")
DRY_RUN = Option("--dry-run", "", "only say what would happen")
JSON = Option("--json", "", "print JSON")
RTOL = Option("--rtol", "R", "the relative tolerance, such as 1e-3")
ATOL = Option("--atol", "A", "the absolute tolerance")
LAYERS = Option("--layers", "", "also compare each module of a model, and name the first that differs")
HELP = Option("--help", "", "explain this command")

SWITCH_OPTIONS = (COUNT, ENV, DEFAULT_DEVICE, STRICT, KERNEL, FRESH, DROP, KEEP, RETARGET, NO_SETUP, DRY_RUN)
_LOAD_OPTIONS = (FRESH, DROP, KEEP, RETARGET, NO_SETUP)
_HELP_WORDS = (HELP.name, "-h")


@dataclass(frozen=True)
class Form:
    """One way to write the magic."""

    word: str
    """The command's word, which is empty if a device stands in its place."""
    arguments: str
    effect: str
    options: tuple[Option, ...] = ()
    is_cell: bool = False
    needs_variables: bool = True
    """False if a parked notebook can answer it without waking."""

    @property
    def choices(self) -> list[str]:
        """The choices of an argument that is written `on|off`."""
        return self.arguments.strip("[]").split("|") if self.arguments.islower() else []

    def __str__(self) -> str:
        return " ".join(filter(None, ["%%device" if self.is_cell else "%device", self.word, self.arguments]))


SWITCH = Form("", "SPEC", "switch, and bring the variables along", SWITCH_OPTIONS)
VISIT = Form(
    "",
    "SPEC",
    "switch, run this cell, switch back",
    tuple(option for option in SWITCH_OPTIONS if option not in (FRESH, DRY_RUN)),
    is_cell=True,
)
FORMS = (
    SWITCH,
    VISIT,
    Form("status", "", "the device, and what froze each framework", (JSON,), needs_variables=False),
    Form("list", "", "the devices, with their memory", (JSON, KERNEL), needs_variables=False),
    Form("where", "", "each variable's device and size"),
    Form("doctor", "", "why am I on the CPU?", (JSON,), needs_variables=False),
    Form("restart", "", "a new worker on the same device", SWITCH_OPTIONS),
    Form("apply", "", "restart with the settings that came too late", SWITCH_OPTIONS),
    Form("off", "", "bring the variables back to the host kernel", (*_LOAD_OPTIONS, DRY_RUN)),
    Form(
        "off",
        "",
        "run this cell in the host kernel, and come back",
        (DROP, KEEP, RETARGET, NO_SETUP),
        is_cell=True,
    ),
    Form("save", "[PATH]", "store the variables, for a later kernel or another machine", (DROP,)),
    Form(
        "load", "[PATH]", "bring a save onto the current device. It runs code from that file", _LOAD_OPTIONS
    ),
    Form("saves", "", "what is stored for this notebook", needs_variables=False),
    Form("autosave", "[on|off]", "keep a checkpoint between cells", needs_variables=False),
    Form("recover", "", "load the last checkpoint", _LOAD_OPTIONS),
    Form("park", "", "give the device back until the next cell", (DROP,), needs_variables=False),
    Form("idle", "[30m|off]", "park after that much idle time", needs_variables=False),
    Form("guard", "[warn|error|off]", "what a late write does"),
    Form("plugin", "NAME PATH", "declare a PJRT plugin"),
    Form("groups", "[NAME=SPEC ... default=NAME]", "name devices, and switch to the default"),
    Form("setup", "", "run this cell now, and again in each new worker", is_cell=True),
    Form("setup", "[off]", "list those cells, or forget them"),
    Form(
        "compare",
        "SPEC SPEC ...",
        "compare the cell's last expression",
        (RTOL, ATOL, LAYERS, KERNEL),
        is_cell=True,
    ),
    Form("help", "[COMMAND]", "explain a command, as does --help after it"),
)


def forms_of(word: str) -> list[Form]:
    return [form for form in FORMS if form.word == word]


def options_of(word: str) -> tuple[Option, ...]:
    return forms_of(word)[0].options


def asks_for_help(words: Sequence[str]) -> bool:
    lowered = [word.lower() for word in words]
    return lowered[:1] == ["help"] or any(word in _HELP_WORDS for word in lowered)
