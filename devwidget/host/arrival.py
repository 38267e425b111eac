"""A new worker on its way to a device: resolved, launched, verified and set up."""

import importlib.metadata
import sys
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import asdict, replace

from ..core import environment
from ..core.preferences import PREFERENCES
from ..core.request import Request
from ..core.target import Target
from ..hardware.resolve import resolve
from ..hardware.verify import Verification
from . import launch
from .link import Json, Message
from .process import WorkerProcess, result_of
from .seat import Progress

TakeSpare = Callable[[dict[str, str]], WorkerProcess | None]
_QUIET_SECONDS = 5
_LAUNCH_ADVICE = "To wait longer, run: %env DEVWIDGET_LAUNCH_TIMEOUT=SECONDS"


class Arrival:
    """Call `resolve`, `start` and `finish` in turn, and `abandon` if anything fails."""

    def __init__(self, request: Request, folder: str | None, progress: Progress | None = None) -> None:
        """Without `progress`, only a long wait for another kernel is announced, on stderr."""
        self.request, self._folder = request, folder
        self._progress: Progress = progress or (lambda _: None)
        self._wait_is_shown = progress is not None
        self._user_env = {**PREFERENCES.lasting_env(), **request.env}
        self._env = environment.changed(environment.LAUNCH, self._user_env)
        self._timeout = environment.start_timeout(self._env)
        self.worker: WorkerProcess | None = None
        self.target: Target
        self._verification: Verification | None = None
        self._preparing: Future[Message] | None = None

    def _preferences(self) -> Json:
        env = launch.travelling(self._user_env) if self.request.kernel else self._user_env
        return {**PREFERENCES.to_dict(), "env": env}

    def resolve(self) -> Target:
        if self.request.kernel:  # only that side knows its devices
            answer = self._other_side().call(
                "resolve", request=asdict(self.request), preferences=self._preferences()
            )
            self.target = replace(Target(**answer), kernel=self.request.kernel)
        else:
            self.target = resolve(self.request)
        return self.target

    def devices(self) -> list[Json]:
        found: list[Json] = self._other_side().call("devices", preferences=self._preferences())["devices"]
        return found

    def _other_side(self) -> WorkerProcess:
        if self.worker is None:
            timeout = environment.seconds(self._env, "DEVWIDGET_LAUNCH_TIMEOUT", 3600)
            self.worker = WorkerProcess(self._user_env, self._folder, self.request.kernel)
            self.worker.wait_until_ready(timeout, self._show_wait, _LAUNCH_ADVICE)
        return self.worker

    def _show_wait(self, seconds: float) -> None:
        self._progress(f"waiting for the kernel {self.request.kernel}, {seconds:.0f} s so far")
        if seconds > _QUIET_SECONDS and not self._wait_is_shown:
            self._wait_is_shown = True
            print(f"Waiting for the kernel {self.request.kernel}. Interrupt to give up.", file=sys.stderr)

    def check(self, setup: Json) -> None:
        """Whether another kernel can load the variables. Asked before anything stops or travels."""
        if self.request.kernel and setup:
            providers = importlib.metadata.packages_distributions()  # sklearn is installed as scikit-learn
            install_as = {name: providers[name][0] for name in setup["packages"] if name in providers}
            self._other_side().call(
                "check", timeout=self._timeout, setup={**setup, "install_as": install_as}, folder=self._folder
            )

    def start(
        self, in_use: Collection[str], take_spare: TakeSpare = lambda _: None, *, verify: bool = True
    ) -> None:
        """Returns while the worker starts, and while a CPU target is being verified."""
        if self.request.kernel:
            worker = self._other_side()
            if verify:
                self._progress(f"checking {self.target.name}")
                self.target = Target(**worker.call("verify", target=asdict(self.target), in_use=list(in_use)))
            return
        if verify:
            # With no device selected, the CPU shows whether a setting would make a runtime abort.
            checked = self.target if self.target.is_selected else resolve(Request("cpu"))
            self._verification = Verification(checked, self._env, in_use)
            if not checked.on_cpu:  # the worker's settings depend on which frameworks pass
                self._verified()
        env = environment.changed(self._env, self.target.env)
        self.worker = take_spare(env) or WorkerProcess(env, self._folder)

    def _verified(self) -> None:
        if self._verification:
            self._progress(f"checking {self.target.name}")
            checked, self._verification = self._verification.result(), None
            self.target = checked if self.target.is_selected else self.target

    def begin_setup(self, setup: Json, seat: Json | None, overruled: Collection[str] = ()) -> None:
        """Returns while the worker imports the notebook's modules."""
        assert self.worker
        self._progress("starting the worker")
        self.worker.wait_until_ready(self._timeout)
        local = not self.request.kernel
        wanted = environment.changed(self._env, self.target.env)
        self.worker.call(
            "adopt",
            timeout=self._timeout,
            target=asdict(self.target),
            preferences=self._preferences(),
            env=environment.difference(self.worker.env, wanted) if local else self._preferences()["env"],
            launch=environment.LAUNCH if local else None,
            seat=seat,
        )
        names = [*overruled, *self.request.env, *self.target.env]
        self._preparing = self.worker.submit("prepare", setup=setup, folder=self._folder, overruled=names)

    def finish(self) -> list[str]:
        """Returns remarks for the summary."""
        assert self._preparing and self.worker
        self._verified()
        self._progress("importing modules")
        remarks: list[str] = result_of(self._preparing, self._timeout)["remarks"]
        if not (self.worker.shares_files or self.worker.link.encrypted):
            remarks.append("the connection to that kernel is not encrypted, unless its launcher tunnels it")
        return remarks

    def abandon(self) -> None:
        if self._verification:
            self._verification.cancel()
        if self.worker:
            self.worker.kill()
        self.worker = self._verification = None
