"""A new worker on its way to a device: resolved, launched, verified and set up."""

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


class Arrival:
    """Call `resolve`, `start` and `finish` in turn, and `abandon` if anything fails."""

    def __init__(self, request: Request, folder: str | None, progress: Progress = lambda _: None) -> None:
        self.request, self._folder, self._progress = request, folder, progress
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
            self.worker = WorkerProcess(self._user_env, self._folder, self.request.kernel)  # type: ignore[arg-type]
            self.worker.wait_until_ready(
                environment.seconds(self._env, "DEVWIDGET_LAUNCH_TIMEOUT", 3600),
                lambda elapsed: self._progress(
                    f"waiting for the kernel {self.request.kernel}, {elapsed:.0f} s so far"
                ),
            )
        return self.worker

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
            self._verification = Verification(self.target, self._env, in_use)
            if not self.target.on_cpu:  # the worker's settings depend on which frameworks pass
                self._verified()
        env = environment.changed(self._env, self.target.env)
        self.worker = take_spare(env) or WorkerProcess(env, self._folder)

    def _verified(self) -> None:
        if self._verification:
            self._progress(f"checking {self.target.name}")
            self.target, self._verification = self._verification.result(), None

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
        assert self._preparing
        self._verified()
        self._progress("importing modules")
        remarks: list[str] = result_of(self._preparing, self._timeout)["remarks"]
        return remarks

    def abandon(self) -> None:
        if self._verification:
            self._verification.cancel()
        if self.worker:
            self.worker.kill()
        self.worker = self._verification = None
