"""The host's knowledge of where the notebook is, and the commands that move it."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..core import interrupts
from ..core.errors import DeviceError, WorkerDied
from ..core.preferences import PREFERENCES
from ..core.request import Request, split_words
from ..core.target import Target
from ..hardware import inventory
from ..worker.agent import Agent, working_folder
from . import continuity, intent, summary
from .link import Json
from .output import CellOutput
from .process import WorkerProcess, result_of
from .seat import OwnSeat, Seat
from .spare import SparePool
from .switch import Cargo, Origin, Outcome, Switch
from .view import View

_ANSWER_SECONDS = 60


class Controller:
    def __init__(self, agent: Agent, view: View) -> None:
        self._agent, self.view = agent, view
        self.own_seat = OwnSeat(agent)
        self.spares = SparePool()
        self.worker: WorkerProcess | None = None
        self.target: Target | None = None
        """Outlasts a worker that dies, so that the next cell can start another."""
        self.state: Json = agent.state()
        self.on_seat_change: Callable[[WorkerProcess | None], None] = lambda _: None
        self.on_death: Callable[[str], None] = lambda _: None
        self.list_devices: Callable[[Sequence[str], CellOutput], None] = lambda words, output: None
        self.loss: str | None = None
        self._stranded: Cargo | None = None
        self._switching = False
        self._lock = threading.RLock()

    @property
    def seat(self) -> Seat:
        return self.worker or self.own_seat

    def take_state(self, state: Json) -> None:
        self.state = state
        if self.worker:
            PREFERENCES.update(
                state["preferences"] if not self.worker.kernel else self._merged(state["preferences"])
            )
        # The worker hears of the spare only with each cell, so a live view of it would be out of date.
        spec = self.target.label if self.target and self.target.is_selected else None
        self.view.update(status={**state["status"], "spare": None}, spec=spec)

    @staticmethod
    def _merged(preferences: Json) -> Json:
        """Another environment was sent only some of the user's writes, so it cannot know them all."""
        theirs = {  # but a search path that was extended there is of no use anywhere else
            name: value
            for name, value in preferences["env"].items()
            if not (name.endswith("PATH") and os.pathsep in (value or ""))
        }
        return {**preferences, "env": {**PREFERENCES.user_env(), **theirs}}

    def after_cell(self) -> None:
        if self.worker and self.target and not self.target.kernel:
            self.spares.idle(PREFERENCES.worker_env(self.target.env), self.state)

    def command(self, words: Sequence[str], output: CellOutput, place: Json | None = None) -> None:
        """Run a command that may move the notebook. Blocks, and raises DeviceError if it fails."""
        if self.worker or not self.target:
            self._refresh_state()
        if words[0] == "list":
            self.list_devices(words[1:], output)
            return
        if words[0] == "groups":
            self._name_groups(words[1:], output, place)
            return
        request = intent.request_for_command(words, self.target, self.state)
        if request is None:
            output.conclude("Nothing to apply: no setting came too late.")
        else:
            self.switch(request, output, place, always=words[0].lower() in ("restart", "apply"))

    def _name_groups(self, words: Sequence[str], output: CellOutput, place: Json | None) -> None:
        """The names count only if the notebook reaches their default."""
        groups, default = PREFERENCES.parse_groups(words)
        self.command(split_words(groups[default]), output, place)
        self.seat.call("name_groups", groups=groups, default=default)
        self._refresh_state()

    def _refresh_state(self) -> None:
        with contextlib.suppress(WorkerDied):
            self.take_state(self.seat.call("state", **({"timeout": _ANSWER_SECONDS} if self.worker else {})))

    def revive(self, output: CellOutput) -> None:
        """Start a worker in the place of one that died. If that fails, cells run in the host."""
        assert self.target
        self.switch(replace(intent.repeat(self.target, self.state), fresh=True), output, None, always=True)

    def way_back(self) -> Request:
        """To where the notebook is now, for the end of a visit."""
        return intent.repeat(self.target, self.state) if self.target else Request("off")

    def go_back(self, request: Request, output: CellOutput, place: Json | None) -> None:
        if self.worker or not self.target:
            self._refresh_state()
        self.switch(request, output, place)

    def switch(
        self, request: Request, output: CellOutput, place: Json | None, *, always: bool = False
    ) -> None:
        started, going_home = time.monotonic(), request.spec == "off"
        if going_home and not (self.target or self._stranded):
            output.conclude("There is no worker: cells already run in the host kernel.")
            return
        destination = summary.HOST if going_home else request.spec

        def progress(step: str) -> None:
            output.step(f"Switching to {destination}: {step}\u2026")
            self.view.update(switching={"spec": request.spec, "step": step.partition(",")[0]})

        has_variables = self.worker is not None or not (self.target or self._stranded)
        if working_folder() is None:  # it was deleted, and jupyter_client cannot launch from nowhere
            os.chdir("/")
        origin = Origin(self.seat if has_variables else None, self.target, self.state, self._stranded)
        switch = Switch(origin, request, continuity.describe(self._agent.shell, place), self.spares, progress)
        resolved = False
        with self._lock:
            self._switching = True
        try:
            with interrupts.first_only():
                target = None if going_home else switch.arrival.resolve()
                resolved = True
                if request.dry_run:
                    output.conclude(summary.preview(switch.preview(target)))
                    return
                if target and not always and self._is_already(target, request):
                    switch.arrival.abandon()
                    output.conclude(f"Already on {target.label}; nothing to do.")
                    return
                outcome = switch.to_worker() if target else switch.to_host(self.own_seat)
        except (Exception, KeyboardInterrupt) as error:
            with interrupts.handled_by(interrupts.ignore):
                switch.arrival.abandon()
                usable = None if resolved or request.kernel else inventory.usable_here()
                afterwards = self._after_failure(switch, error)
                failure = summary.failure(request, destination, error, afterwards, usable)
            self.view.update(error=str(failure))
            raise failure from None
        else:
            with interrupts.handled_by(interrupts.ignore):
                self._commit(outcome, origin)
                text = summary.success(outcome, time.monotonic() - started)
                output.conclude(text)
                self.view.update(summary=text, error=None, **({"notices": []} if outcome.worker else {}))
        finally:
            with self._lock:
                self._switching = False
            self.view.update(switching=None)
            if self.worker and self.worker.death:
                self.worker_died(self.worker, self.worker.death)

    def _is_already(self, target: Target, request: Request) -> bool:
        status = self.state["status"]
        unsettled = (
            status["pending"]
            or self.state["overridden"]
            or any(one["state"] == "failed" for one in status["frameworks"].values())
        )
        changes = request.fresh or request.drop or request.keep
        same_env = PREFERENCES.worker_env() == PREFERENCES.worker_env(request.env)
        return bool(
            self.worker
            and self.target
            and self.target.same_place(target)
            and same_env
            and not (unsettled or changes)
        )

    def _commit(self, outcome: Outcome, origin: Origin) -> None:
        old = origin.seat
        if isinstance(old, WorkerProcess) and old.alive:
            with contextlib.suppress(DeviceError):
                old.call("release", timeout=10)
        if origin.cargo:
            origin.cargo.spool.close()
        self._stranded = None
        self._seat(outcome)
        if isinstance(old, WorkerProcess):
            old.stop()
        elif old and outcome.worker:
            old.call("release")
            old.call("clear")
            held = [
                f"{name} on {one['devices'][0]}"
                for name, one in origin.state["status"]["frameworks"].items()
                if one["state"] == "frozen"
            ]
            if held:
                outcome.remarks.append(
                    f"the host kernel freed its arrays, but holds its runtime ({', '.join(held)}) "
                    "until it restarts"
                )

    def _seat(self, outcome: Outcome) -> None:
        worker = self.worker = outcome.worker
        self.target = outcome.target
        if worker:
            worker.on_death = lambda death: self.worker_died(worker, death)
        if not worker or worker.kernel:
            self.spares.close(
                "it is for workers in the host's own environment" if worker else "there is no worker"
            )
        self.on_seat_change(worker)
        self._refresh_state()

    def _after_failure(self, switch: Switch, error: BaseException) -> str:
        """Settle where the notebook now is, and say so."""
        here = summary.place(self.target)
        if switch.revived:
            self._seat(switch.revived)
            left = (switch.revived.report or {}).get("left")
            return f"Back on {here}, in a new worker, with your variables" + (
                f" but {', '.join(left)}." if left else "."
            )
        if switch.stranded or self._stranded:
            self._stranded = switch.stranded or self._stranded
            self._seat(Outcome(None))
            return (
                "No worker has loaded your variables, but they are safe in a snapshot. Do not restart the "
                "kernel. To load them, mend the cause and run %device cpu, or another device."
            )
        if self.target and self.worker is None:  # trying again at each cell would be a loop
            self._seat(Outcome(None))
            return "Cells now run in the host kernel, on no selected device."
        if self.worker and not self.worker.alive:
            self._lose_worker()
            return f"The variables are gone with the old worker. The next cell starts a new one on {here}."
        still = f"Still on {here}" if self.target else f"Still in {here}"
        try:
            count = 0 if isinstance(error, KeyboardInterrupt) else self.seat.call("count")["variables"]
        except DeviceError:
            count = 0
        return f"{still}, with all {count} variables." if count > 1 else f"{still}; nothing was lost."

    def worker_died(self, worker: WorkerProcess, death: WorkerDied) -> None:
        with self._lock:
            if self.worker is not worker or self._switching:
                return
            self.loss = summary.death(death, self.target)
            self._lose_worker()
            self.view.update(error=self.loss)
            self.on_death(self.loss)

    def _lose_worker(self) -> None:
        self.worker = None
        self.on_seat_change(None)
        status = self.state["status"]
        states = {
            name: {"state": "absent" if one["state"] == "absent" else "unloaded"}
            for name, one in status["frameworks"].items()
        }
        status = {**status, "worker_pid": None, "frozen": False, "pending": {}, "frameworks": states}
        self.take_state({**self.state, "status": {**status, "bridging": False}, "heavy": []})

    def ask(self, operation: str, then: Callable[[Json], Any]) -> None:
        """Read something from wherever the cells run, without waiting for a cell or disturbing it."""

        def answered(reply: Any) -> None:
            with contextlib.suppress(DeviceError):
                then(result_of(reply))

        if self.worker:
            self.worker.submit(operation, channel="control").add_done_callback(answered)
        else:
            then(self.own_seat.call(operation))

    def shut_down(self) -> None:
        self.spares.close()
        worker, self.worker = self.worker, None
        if worker:
            worker.stop(wait=True)
