"""What devwidget needs from a framework."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from ..core.errors import DeviceError
from ..core.patches import Patches
from ..core.setting import Setting
from ..core.status import Finding, FrameworkStatus
from ..core.target import Target, device_type
from . import builds
from .compiled_code import CompiledCode
from .host_buffers import HostBufferSemantics


class Listener(Protocol):
    def poll(self) -> None: ...
    def option_written(self, name: str, old: str | None, new: str | None) -> None: ...
    def plugin_registered(self, deadline: str, name: str) -> None: ...
    def start_ended(self, framework: str, error: BaseException | None) -> None: ...


class Adapter:
    """The base of a framework's adapter. A method imports or starts the framework only if it says so."""

    name: str
    title = ""
    """The framework's name in prose, if that differs."""
    marker: str
    """A submodule whose presence tells the framework from a user's file of the same name."""
    marker_file: str
    """An installed file or folder that tells the framework from a user's folder of the same name."""
    packages: tuple[str, ...] = ()
    """The other packages that are part of the framework."""
    distributions: tuple[str, ...]
    install_command: str
    settings: tuple[Setting, ...]
    takes_plugins = False
    serves: str | None = None
    """Another framework, to which this one gives its devices."""
    handles: Mapping[str, str] = {}
    """The kind of each class, as `package.Class`, that stands for something in one process."""
    device_setting: str
    """The setting to name when the runtime comes up on other hardware than was asked for."""
    starts_silently = False
    """True if no hook tells of the runtime's start, which must then be watched for."""
    fatal_errors: tuple[str, ...] = ()
    """Parts of error messages after which the runtime never works again in this process."""
    too_early_errors: Mapping[str, str] = {}
    """Parts of error messages which mean that something has started too early, each with that milestone."""
    frugal_env: Mapping[str, str] = {}
    """The settings with which the framework takes no more of a card than it needs."""
    hands_off_env: Mapping[str, str] = {}
    """The settings with which the framework lists the cards without starting their driver."""
    has_arrays_without_runtime = False

    @property
    def module(self) -> Any:
        """The framework, if it is imported."""
        return sys.modules.get(self.name) if self.marker in sys.modules else None

    # Choosing a device, without the framework.

    def folder(self) -> Path | None:
        return builds.folder(self.name, self.marker_file)

    def missing(self) -> str:
        return f"{self.title or self.name} is not installed ({self.install_command})"

    def cannot_use(self, kind: str) -> str | None:
        """Why the installed build is of no use on a kind of hardware."""
        raise NotImplementedError

    def plugins(self) -> list[str]:
        """The specs of the PJRT plugins that installed packages register with the framework."""
        return []

    def aim(self, target: Target) -> Target:
        """Add this framework's variables and device to a target: the CPU, if it cannot use the hardware."""
        raise NotImplementedError

    def remark(self, target: Target, env: Mapping[str, str]) -> str:
        """What the target overrules in the user's environment, besides the device settings."""
        return ""

    def counts_devices(self, spec: str) -> bool:
        """Whether `--count` on this spec is for this framework."""
        return False

    def checks_on_cpu(self, target: Target, in_use: Collection[str]) -> bool:
        """Whether to check the framework for a target on the CPU.

        Each import costs seconds, so a framework that has nothing to do with a request is not checked.
        """
        raise NotImplementedError

    def is_required(self, target: Target, in_use: Collection[str]) -> bool:
        """Whether the target is of no use without this framework."""
        return bool(target.count) and self.counts_devices(target.name)

    def nearest_spec(self, devices: list[str]) -> str:
        """Return the spec that best describes a runtime which has started on these devices by itself."""
        kinds = set(map(device_type, devices))
        return "tpu" if "tpu" in kinds else "gpu" if kinds - {"cpu"} else "cpu"

    def asks_at_import(self) -> bool:
        """Whether this build reads the vendor's masks as soon as it is imported."""
        return False

    # The doctor.

    def wheel_findings(self) -> Iterator[Finding]:
        return iter(())

    def faulty_settings(self, kind: str) -> Iterator[Finding]:
        """Report the settings with which the framework cannot start on a machine with this accelerator."""
        return iter(())

    def hardware_findings(self, kind: str, check: Callable[[str], Iterator[Finding]]) -> Iterator[Finding]:
        """Yield what only this framework can tell the doctor about an accelerator. `check` tries a spec."""
        return iter(())

    def mend_build(self, kind: str, message: str) -> Finding:
        """Say how to mend an installed build that cannot use an accelerator."""
        return Finding("plugin", message, f'pip install "{self.name}[{kind}]"')

    def mend_runtime(self, versions: Mapping[str, str | None]) -> str:
        """Say how to mend a runtime that fails on the accelerator."""
        return f"pip install --upgrade {self.name}, and compare the driver's version with what it needs"

    def setting_findings(self, fix: str) -> Iterator[Finding]:
        return iter(())

    def known_faults(self) -> Iterator[str]:
        """Describe the installed version's bugs that give wrong results, each with the way around it."""
        return iter(())

    # The guard and the status.

    def agrees(self, setting: Setting, value: str | None, target: Target) -> bool:
        """Whether a value of one of the framework's device-choosing settings asks for the target."""
        return value == target.env.get(setting.name)

    def overruled_write(self, setting: Setting, value: str | None, target: Target) -> tuple[str, str] | None:
        """A message and advice, if the target wins over a part of this value."""
        return None

    def memory_policy(
        self,
        target: Target | None,
        states: Mapping[str, FrameworkStatus],
        read: Callable[[str], str | None],
    ) -> str | None:
        """Say how much of a card the framework takes, if need be. `read` gives a setting's value in force."""
        return None

    def expected_hardware(self, target: Target) -> str | None:
        """The hardware on which the framework should start, or None if another does its computing."""
        return target.hardware

    # The imported framework.

    def started(self) -> bool:
        """Whether the runtime has started.

        Raises AttributeError or KeyError if this version lacks the private API that tells.
        """
        raise NotImplementedError

    def devices(self) -> list[str]:
        """The devices really in use. Ask only after the start."""
        raise NotImplementedError

    def hardware(self) -> str:
        """The kind of hardware really in use. Ask only after the start."""
        raise NotImplementedError

    def milestones(self) -> list[str]:
        """The deadlines that have passed, besides the import. Ask only after the start."""
        return [f"{self.name}:start", f"{self.hardware()}:start"]

    def in_force(self, setting: str) -> str | None:
        """The value of a setting that describes what the runtime does now, if that can be seen."""
        return None

    def contradicts(self, setting: Setting, value: str) -> bool:
        """Whether the started runtime shows that it has not taken a value for which `in_force` has none."""
        return False

    def backend_packages(self) -> list[str]:
        """The third-party packages that have added a device to the framework."""
        return []

    def note(self) -> str:
        """Why the framework is not on the accelerator that it was built for, if it has said so."""
        return ""

    def holds_accelerator(self) -> bool:
        """Whether the runtime takes some or all of an accelerator from others. Ask only after the start."""
        return self.hardware() != "cpu"

    def fatal_cause(self, error: BaseException) -> BaseException | None:
        """The reason why the runtime will never work again in this process, if that is behind an error."""
        is_fatal = isinstance(error, RuntimeError) and any(text in str(error) for text in self.fatal_errors)
        return error if is_fatal else None

    def has_ruined(self, device: str) -> bool:
        """Whether the runtime's fatal error has left a device, of any framework, dead in this process."""
        return False

    def before_arrays(self, devices: Mapping[str, str]) -> None:
        """Prepare for loading a snapshot, given the device of each framework that has arrays in it."""

    def asked_for(self) -> str | None:
        """The hardware that the framework's own settings put first."""
        return None

    def watch(self, listener: Listener, patches: Patches) -> None:
        """Tell the listener of changes to a setting by other routes than the environment."""

    def starters(self, *, has_accelerator: bool) -> list[tuple[Any, str]]:
        """The functions that start a runtime or a driver, each as its owner and its name."""
        return []

    def for_libraries(self, target: Target, env: Mapping[str, str]) -> dict[str, str]:
        """The variables that tell other libraries about the target, given the user's."""
        return {}

    def before_import(self, target: Target) -> None:
        """Prepare this process for the target, whether or not the framework is imported yet."""

    def after_fork(self) -> None:
        """Mend the imported framework in a fork of a template, while that has no other thread."""

    def configure(self, target: Target) -> None:
        """Do for `target` what the environment cannot. Runs once the framework is imported."""

    def keep_compiled_code(
        self, kept: CompiledCode, patches: Patches, muted: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """Have a worker's compiled code outlast it, whether or not the framework is imported yet.

        A write to the environment under `muted` does not count as the user's.
        """

    def reread(self, env: Mapping[str, str]) -> None:
        """Apply the variables that were read at import, as a worker from a template must."""

    def verify(self, target: Target) -> list[str]:
        """Import the framework, compute on the target, and return the devices that did the work."""
        raise NotImplementedError

    def owns_global(self, name: str) -> bool:
        """Whether the framework has put this name among the user's variables."""
        return False

    def options(self) -> dict[str, Any]:
        """The global options that a switch carries, as JSON values or else as `Unreadable`."""
        return {}

    def set_option(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def option_variables(self, option: str) -> tuple[str, ...]:
        """The environment variables that give an option its first value."""
        return (option.upper(),)

    def own_device(self) -> str | None:
        """The device of arrays if nobody chooses, if the framework picks it. Imports and starts it."""
        return None

    def lacks_dtype(self, dtypes: set[str], device: str, hardware: str) -> bool:
        return False

    def synchronize(self, arrays: list[object]) -> None:
        """Wait for the work that produces `arrays`."""

    def to_device(self, array: Any, device: str, semantics: HostBufferSemantics) -> Any:
        """Import the framework, and turn a NumPy array into one of its arrays on a device."""
        raise DeviceError(f"{self.name} has no arrays of its own.")

    def children(self, value: Any) -> list[tuple[str, Any]] | None:
        """The steps to the parts of a container that only this framework knows, and those parts."""
        return None

    def to_numpy(self, value: Any) -> tuple[Any, str] | None:
        """Convert an array that NumPy would not take as it is, and name its original dtype."""
        return None


def check(condition: object, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)
