"""The status is true, and no switch loses or changes a variable. `make soak` runs 1,000 steps."""

import copy
import os
import tempfile
from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from kernels import WAITING, Kernel, LabComm, checkpointed, is_running, needs, until
from machines import Faults, card, exclusive_card_with, nvidia_machine

SOAK = bool(os.environ.get("DEVWIDGET_SOAK"))
names = st.sampled_from(["a", "b", "c"])
specs = st.sampled_from(["cpu", "interpreter", "off"])
values = st.recursive(
    st.integers() | st.text(st.characters(codec="utf-8"), max_size=4),
    lambda inner: st.lists(inner, max_size=3),
)


class Notebook(RuleBasedStateMachine):
    """What any notebook does, and what must always hold."""

    steps = 0

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.faults = Faults(Path(self.folder.name))
        self.kernel = Kernel(self.folder.name, self.environment())
        self.kernel.run(f"%load_ext devwidget\n{Faults.SETUP}")
        self.variables, self.device = {}, None

    def teardown(self):
        self.kernel.close(now=True)
        self.folder.cleanup()

    @rule(name=names, value=values)
    def assign(self, name, value):
        self.kernel.run(f"{name} = [{value!r}]")
        self.variables[name] = [value]

    @rule(name=names, other=names)
    def alias_and_change(self, name, other):
        if other in self.variables:
            self.kernel.run(f"{name} = {other}\n{name}.append(0)")
            self.variables[name] = self.variables[other]
            self.variables[name].append(0)

    @rule()
    def interrupt_a_cell(self):
        request = self.kernel.submit(WAITING, stop_on_error=False)
        self.kernel.wait_for_text("waiting")
        self.kernel.manager.interrupt_kernel()
        assert self.kernel.collect(request).reply["ename"] == "KeyboardInterrupt"

    @precondition(lambda self: self.device)
    @rule()
    def crash(self):
        assert (
            "variables are gone"
            in self.kernel.attempt("__import__('os')._exit(1)", stop_on_error=False).error
        )
        self.kernel.run(Faults.SETUP)
        self.variables = {}

    @invariant()
    def the_status_is_true_and_the_variables_whole(self):
        Notebook.steps += 1
        status = self.kernel.status()
        pid, jit_off = self.kernel.value(
            "[__import__('os').getpid(), __import__('os').environ.get('JAX_DISABLE_JIT')]"
        )
        assert status["device"] == self.device
        assert pid == (status["worker_pid"] or self.kernel.pid)
        assert (pid == self.kernel.pid, bool(jit_off)) == (self.device is None, self.device == "interpreter")
        assert (
            self.kernel.value("{name: globals()[name] for name in 'abc' if name in globals()}")
            == self.variables
        )


class OnTheCpu(Notebook):
    def __init__(self):
        super().__init__()
        self.comm = LabComm(self.kernel)

    def environment(self):
        return self.faults.env

    @rule(spec=specs)
    def switch(self, spec):
        self.kernel.run(f"%device {spec}")
        self.device = None if spec == "off" else spec

    @rule(spec=specs)
    def choose(self, spec):
        self.comm.send(action="switch", spec=spec)
        self.device = None if spec == "off" else spec

    @rule(
        step=st.sampled_from(["start", "import", "load", "save"]), how=st.sampled_from(["kill", "interrupt"])
    )
    def fail_to_switch(self, step, how):
        how = "interrupt" if step == "save" else how
        self.faults.arm(step, how)
        request = self.kernel.submit(
            f"%device {'interpreter' if self.device == 'cpu' else 'cpu'}", stop_on_error=False
        )
        until(self.faults.reached)
        if how == "interrupt":
            self.kernel.manager.interrupt_kernel()
        assert "Cannot switch" in self.kernel.collect(request).error


class OnAnExclusiveCard(Notebook):
    """The template is on, each restart on the card stops the old worker first, and a broken card strands the rest."""

    seen: ClassVar[set] = set()

    def environment(self):
        return {**exclusive_card_with(self.faults, Path(self.folder.name)), "DEVWIDGET_SPARE": "on"}

    @initialize(value=values, how=st.sampled_from(["kill", "interrupt"]))
    def visit_each_state(self, value, how):
        self.stranded = {}
        self.assign("a", value)
        self.restart_from_the_template()
        self.fail_after_stopping("load", how)
        self.break_the_card()

    def arrive(self, spec):
        self.kernel.run(f"%device {spec}")
        self.variables, self.stranded = {**self.stranded, **self.variables}, {}
        self.device = None if spec == "off" else spec

    def hold_the_card(self):
        self.arrive("cuda")
        self.kernel.run(f"import jax\nheld = jax.numpy.ones(1)\n{Faults.SETUP}")

    @rule(spec=st.sampled_from(["cuda", "cpu", "off"]))
    def switch(self, spec):
        self.arrive(spec)

    @rule()
    def restart_from_the_template(self):
        self.hold_the_card()

        def ready_spare():
            spare = self.kernel.status()["spare"]
            return spare["state"] == "ready" and "jax" in spare["modules"] and spare["pid"]

        spare = until(ready_spare, pause=1.5)
        assert "stopping the old worker" in str(self.kernel.run("%device restart").messages)
        assert self.kernel.status()["spare"]["worker_from"] == spare
        self.seen.add("stopped first")

    @rule(step=st.sampled_from(["import", "load"]), how=st.sampled_from(["kill", "interrupt"]))
    def fail_after_stopping(self, step, how):
        self.hold_the_card()
        self.faults.arm(step, how)
        request = self.kernel.submit("%device restart", stop_on_error=False)
        until(self.faults.reached)
        if how == "interrupt":
            self.kernel.manager.interrupt_kernel()
        assert "Back on cuda, in a new worker" in self.kernel.collect(request).error
        self.seen.add("went back")

    @rule()
    def break_the_card(self):
        self.hold_the_card()
        nvidia_machine(Path(self.folder.name), card(1, mode=3), broken=True)
        assert "safe in a snapshot" in self.kernel.attempt("%device restart").error
        nvidia_machine(Path(self.folder.name), card(1, mode=3))
        self.stranded, self.variables, self.device = self.variables, {}, None
        self.seen.add("stranded")

    def teardown(self):
        try:
            self.arrive("cpu")
            self.the_status_is_true_and_the_variables_whole()
        finally:
            super().teardown()


class Storing(Notebook):
    """Saves, checkpoints and parking. Whenever a writer is killed, the old or the new is there, whole."""

    STEPS: ClassVar = {
        # What happens at each step, and whether the new file has its name by then.
        "save": ("kill", False),
        "pieces": ("overflow", False),
        "index": ("kill", False),
        "sync": ("kill", False),
        "rename": ("kill", False),
        "renamed": ("kill", True),
        "tidy": ("kill", True),
    }
    killed: ClassVar[set] = set()

    def environment(self):
        return {**self.faults.env, "DEVWIDGET_TEST_WRITER": "1", "DEVWIDGET_SAVES": self.folder.name}

    @initialize()
    def begin(self):
        self.stored = {}
        self.switch("cpu")
        self.assign("a", 0)
        self.save()
        self.checkpoint()
        if not self.killed:
            self.fill_the_disk()
            self.park(unasked=True, spec=None)
            self.crash()
        for kind in ("save", "checkpoint"):
            for step in [step for step in self.STEPS if (kind, step) not in self.killed]:
                self.kill_the_writer(kind, step)

    def note(self, kind):
        self.stored[kind] = copy.deepcopy(self.variables)

    def bring_back(self, kind):
        self.kernel.run("%device load" if kind == "save" else "%device recover\n%device autosave off")
        self.variables |= copy.deepcopy(self.stored[kind])

    @rule(spec=st.sampled_from(["cpu", "interpreter"]))
    def switch(self, spec):
        self.kernel.run(f"%device {spec}")
        self.device = spec

    @rule()
    def save(self):
        self.kernel.run("%device save")
        self.note("save")

    @rule()
    def checkpoint(self):
        self.kernel.run("%device autosave on")
        checkpointed(self.kernel)
        self.kernel.run("%device autosave off")
        self.note("checkpoint")

    @rule()
    def load(self):
        self.bring_back("save")

    @rule()
    def crash(self):
        self.checkpoint()  # one from before a load is not offered
        self.assign("a", Notebook.steps)
        assert "%device recover" in self.kernel.attempt("__import__('os')._exit(1)").error
        self.variables = {}
        self.bring_back("checkpoint")

    @rule(unasked=st.booleans(), spec=st.sampled_from([None, "cpu", "interpreter"]))
    def park(self, unasked, spec):
        self.kernel.run("%device idle 0.1s" if unasked else "%device park")
        until(lambda: self.kernel.status()["parked"], pause=0.2)
        self.kernel.run("%device idle off")
        self.switch(spec) if spec else self.kernel.run("pass")

    @rule()
    def fill_the_disk(self):
        self.faults.arm("pieces", "full")
        assert "cannot be written" in self.kernel.attempt("%device save").error
        self.kernel.run("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))")
        self.bring_back("save")

    @rule(kind=st.sampled_from(["save", "checkpoint"]), step=st.sampled_from(list(STEPS)))
    def kill_the_writer(self, kind, step):
        how, is_written = self.STEPS[step]
        self.killed.add((kind, step))
        if (kind, step) == ("save", "tidy"):  # a save has no earlier files
            return
        for _ in range(2 if step == "tidy" else 0):  # so that an earlier file falls out of use
            self.kernel.run("ballast = __import__('os').urandom(1 << 20)")
            self.checkpoint()
        self.assign("a", Notebook.steps)
        worker = self.kernel.status()["worker_pid"]
        self.faults.arm(step, how)
        self.kernel.submit("%device save" if kind == "save" else "%device autosave on", stop_on_error=False)
        until(lambda: self.faults.reached() and not is_running(worker))
        if is_written:
            self.note(kind)
        self.kernel.close()
        until(lambda: not list(Path(self.folder.name).rglob("*.partial")))
        self.kernel, self.variables = Kernel(self.folder.name, self.environment()), {}
        self.kernel.run(f"%load_ext devwidget\n%device {self.device}")
        self.bring_back(kind)
        self.the_status_is_true_and_the_variables_whole()


def explore(machine, examples, steps):
    """Returns the number of steps that were made."""
    size = {"max_examples": 30 if SOAK else examples, "stateful_step_count": 60 if SOAK else steps}
    Notebook.steps = 0
    run_state_machine_as_test(machine, settings=settings(phases=[Phase.generate], **size))
    return Notebook.steps


def sizes(short, long):
    """Each is a number of examples, their most steps, and the fewest steps in all."""
    runs = [pytest.param(*short, id="short"), pytest.param(*long, id="long", marks=pytest.mark.exhaustive)]
    return pytest.mark.parametrize(("examples", "steps", "fewest"), runs)


@needs("jax")
@sizes(short=(2, 12, 10), long=(4, 15, 30))
def test_any_order_of_cells_switches_interrupts_and_faults_follows_the_model(
    launches, examples, steps, fewest
):
    assert explore(OnTheCpu, examples, steps) >= (1000 if SOAK else fewest)


@needs("jax")
@sizes(short=(1, 1, 13), long=(3, 10, 25))
def test_any_order_of_saves_parking_and_killed_writers_follows_the_model(launches, examples, steps, fewest):
    Storing.killed.clear()
    assert explore(Storing, examples, steps) >= fewest
    assert len(Storing.killed) == 2 * len(Storing.STEPS)


@needs("jax")
@sizes(short=(1, 1, 1), long=(2, 6, 6))
def test_any_order_of_moves_on_an_exclusive_card_follows_the_model(launches, examples, steps, fewest):
    OnAnExclusiveCard.seen.clear()
    assert explore(OnAnExclusiveCard, examples, steps) >= fewest
    assert OnAnExclusiveCard.seen == {"stopped first", "went back", "stranded"}
