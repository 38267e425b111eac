"""What a host can ask of the process that runs the cells. Arguments and results are JSON."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from .. import frameworks
from ..carry import imports, installation, interpreter, options, where
from ..carry.placement import Site
from ..carry.snapshot import Culprits, Snapshot
from ..carry.spool import Spool, no_room
from ..carry.unloading import unselected_site
from ..core import cache, environment, protocol
from ..core.errors import DeviceError
from ..core.preferences import PREFERENCES
from ..core.request import Request
from ..core.status import Place
from ..core.target import Target
from ..frameworks.selection import select
from ..hardware import inventory
from ..hardware.resolve import resolve
from ..hardware.verify import Verification
from . import calls, internals
from .agent import Agent
from .lease import Lease
from .status import memory_in_use

Json = dict[str, Any]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Making many objects that all stay alive would set off one useless collection after another."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Operations:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._snapshot: Snapshot | None = None
        self._spool: Spool | None = None
        self._unselected_device = "cpu"
        """Where the notebook kept its tensors when it last had no device selected."""
        self._preloaded: dict[str, int] = {}
        self._place: Place | None = None
        self._lease = Lease()

    def hello(self) -> Json:
        return {"protocol": protocol.VERSION, "pid": os.getpid(), "native_pipe": internals.native_pipe()}

    def renew_lease(self, seconds: float) -> Json:
        self._lease.renew(seconds)
        return {}

    def state(self) -> Json:
        return self._agent.state()

    def memory(self) -> Json:
        return memory_in_use(self._agent.target)

    def offers(self) -> Json:
        """What a picker shows."""
        return {
            "devices": [device.to_dict() for device in inventory.devices(wait=False)],
            "memory": self.memory(),
        }

    def name_groups(self, groups: dict[str, str], default: str) -> Json:
        PREFERENCES.groups, PREFERENCES.default_group = groups, default
        return {}

    def where(self) -> Json:
        return {"rows": where.locate(self._agent.notebook.variables())}

    # Choosing the device, on the side that has it.

    def devices(self, preferences: Json) -> Json:
        PREFERENCES.update(preferences)
        return {"devices": [device.to_dict() for device in inventory.devices()]}

    def resolve(self, request: Json, preferences: Json) -> Json:
        PREFERENCES.update(preferences)
        return asdict(resolve(Request(**request)))

    def verify(self, target: Json, in_use: list[str]) -> Json:
        return asdict(Verification(Target(**target), PREFERENCES.worker_env(), in_use).result())

    # Waiting as a spare.

    def preload(self, modules: list[str], path: list[str]) -> Json:
        sys.path[:] = path
        with self._agent.guard.muted():
            imports.import_all(modules)
            self._agent.notebook  # noqa: B018
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        self._preloaded = {
            file: self._preloaded.get(file) or cache.stamp(file) for file in files if isinstance(file, str)
        }
        # The libraries' objects live for good, and searching them at exit would slow the next worker.
        gc.freeze()
        return {"frozen": self._agent.status().frozen}

    def stale(self) -> Json:
        return {"stale": any(cache.stamp(file) != stamp for file, stamp in self._preloaded.items())}

    # Arriving.

    def adopt(
        self, target: Json, preferences: Json, env: Json, launch: Json | None, seat: Json | None
    ) -> Json:
        """Become the process of a target. `env` holds what differs from the launch."""
        agent = self._agent
        if launch is not None:
            environment.LAUNCH.clear()
            environment.LAUNCH.update(launch)
        with agent.guard.muted():
            environment.apply(env)
            select(adopted := Target(**target))
            agent.guard.target = adopted if adopted.is_selected else None
            agent.torch_helpers.arrive(agent.target)
        PREFERENCES.update(preferences)
        options.track(agent.patches, untouched=True)
        if seat:
            self._take_seat(seat)
        return {}

    def _take_seat(self, seat: Json) -> None:
        shell = self._agent.shell
        history = shell.history_manager
        shell.execution_count = seat["execution_count"]
        history.input_hist_raw[:], history.input_hist_parsed[:] = seat["raw"], seat["parsed"]
        history.session_number = history.session_number or seat["history_session"]
        recent = dict(zip(("_i00", "_i", "_ii", "_iii"), reversed(seat["raw"]), strict=False))
        vars(history).update(recent)
        numbered = {f"_i{number}": text for number, text in enumerate(seat["raw"]) if number}
        shell.push(
            {**numbered, **{name: recent[name] for name in recent.keys() - {"_i00"}}}, interactive=False
        )
        internals.use_cell_folder(seat["cell_folder"])
        self._place = Place(**seat["place"]) if seat["place"] else None

    def come_home(self, env: Json) -> Json:
        """The host takes the notebook back. Its guard judges the writes that it has missed."""
        self._agent.guard.begin_cell()
        mode, PREFERENCES.guard = PREFERENCES.guard, "off" if PREFERENCES.guard == "off" else "warn"
        try:
            environment.apply(env)
        finally:
            PREFERENCES.guard = mode
        return {}

    def check(self, setup: Json, folder: str | None) -> Json:
        """Take the notebook's folder and search path, and raise if its variables could not load here."""
        remarks = []
        try:
            os.chdir(folder or ".")
        except OSError:
            remarks.append(f"the working folder {folder} does not exist there, so it is {os.getcwd()}")
        if setup:
            imports.set_search_path(setup["path"])
            if setup["path"]["installation"] != imports.installation():
                installation.check(setup)
        return {"remarks": remarks}

    def prepare(self, setup: Json, folder: str | None, overruled: list[str]) -> Json:
        """Do all that must come before the variables. Returns remarks for the summary."""
        remarks = self.check(setup, folder)["remarks"]
        if not setup:
            return {"remarks": remarks}
        foreign = setup["path"]["installation"] != imports.installation()
        with self._agent.guard.standing_in(self._place):
            options.apply(setup["options"], [*overruled, *["OMP_NUM_THREADS"] * foreign])
            imports.import_all(setup["modules"])
            if missing := setup["shell"] and interpreter.set_up_shell(setup["shell"], self._agent.shell):
                remarks.append(f"not loaded: the extension {', '.join(missing)}")
            if foreign:
                remarks += installation.version_differences(setup["packages"])
        return {"remarks": remarks}

    @_without_collections()
    def load(self, path: str | None, uses_jax: bool, unselected_device: str) -> Json:
        """Load the snapshot at `path`, or else the one that was sent here."""
        agent, self._unselected_device = self._agent, unselected_device
        try:
            with agent.guard.standing_in(self._place), io.FileIO(path or self._own_spool().path) as file:
                site = Site.of(agent.target) if agent.target else unselected_site(unselected_device, uses_jax)
                notebook = agent.notebook
                report = notebook.unpack(file, site)
                agent.torch_helpers.arrive(agent.target, site.torch, notebook.moved, notebook.retargeted)
        except Culprits as error:
            return {"culprits": error.reasons}
        finally:
            self.close_spool()
        self._check_hardware()
        return {"report": report}

    def _check_hardware(self) -> None:
        target = self._agent.target
        for adapter in frameworks.imported() if target else ():
            expected = target and adapter.name in target.frameworks and adapter.name != "torch"
            if target and expected and adapter.started() and adapter.hardware() != target.hardware:
                raise DeviceError(f"{adapter.name} started on {adapter.hardware()} instead")

    # Leaving.

    @_without_collections()
    def pack(self, drop: list[str], keep: list[str], apart: bool = False, as_copy: bool = False) -> Json:
        agent = self._agent
        agent.guard.poll()
        jax = frameworks.ADAPTERS["jax"]
        site = Site(jax=jax.devices()[0].partition(":")[0] if jax.module and jax.started() else "cpu")
        try:
            self._snapshot, setup = agent.notebook.pack(
                Site.of(agent.target) if agent.target else site,
                drop,
                keep,
                salvage=agent.guard.timeline.broken,
                apart=apart,
                as_copy=as_copy,
            )
        except Culprits as error:
            return {"culprits": error.reasons}
        if agent.target is None:
            self._unselected_device = self._snapshot.manifest.source.torch
        setup["unselected_device"] = self._unselected_device
        return {"setup": setup, "nbytes": self._snapshot.nbytes}

    def count(self) -> Json:
        return {"variables": len(self._agent.notebook.variables())}

    def preview(self, target: Json | None) -> Json:
        assert self._snapshot
        chosen = Target(**target) if target else None
        site = Site.of(chosen) if chosen and chosen.is_selected else Site(self._unselected_device)
        return self._agent.notebook.preview(self._snapshot, site)

    def write(self, path: str | None) -> Json:
        """Write the snapshot to `path`, or else to a spool of this process for the host to fetch."""
        assert self._snapshot
        if path is None:
            self.open_spool(self._snapshot.nbytes, loaded_here=False)
        try:
            with io.FileIO(path or self._own_spool().path, "r+") as file:
                self._snapshot.write(file)
        except Culprits as error:
            return {"culprits": error.reasons}
        except OSError as error:
            raise no_room(self._snapshot.nbytes, "its spool", error) from None
        return {}

    def discard(self) -> Json:
        self._snapshot = None
        return self.close_spool()

    def release(self) -> Json:
        """The variables have arrived elsewhere."""
        for give_up in self._snapshot.hold.on_release if self._snapshot else ():
            give_up()
        self.discard()
        self._agent.shell.history_manager.writeout_cache()
        if self._agent.is_worker:
            os.nice(10)  # its exit must not slow the next worker
        return {}

    def clear(self) -> Json:
        self._agent.notebook.clear()
        self._agent.torch_helpers.leave()
        return {}

    # A snapshot in pieces, for a worker that shares no file with the host.

    def open_spool(self, nbytes: int, loaded_here: bool = True) -> Json:
        self.close_spool()
        self._spool = Spool(nbytes, os.environ, loaded_here=loaded_here)
        return {}

    def receive(self, data: memoryview) -> Json:
        self._own_spool().append(data)
        return {}

    def send(self, offset: int, nbytes: int) -> Json:
        return {"data": self._own_spool().read(offset, nbytes)}

    def close_spool(self) -> Json:
        if self._spool:
            self._spool.close()
        self._spool = None
        return {}

    def _own_spool(self) -> Spool:
        assert self._spool
        return self._spool

    def call(self, data: memoryview, repeats: int | None) -> Json:
        return calls.call(data, self._agent, repeats)
