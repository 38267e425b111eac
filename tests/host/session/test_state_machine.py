"""The status is true, and no switch loses or changes a variable. `make soak` runs 1,000 steps."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from kernels import WAITING, Kernel, LabComm, until
from machines import Faults

names = st.sampled_from(["a", "b", "c"])
specs = st.sampled_from(["cpu", "interpreter", "off"])
values = st.recursive(
    st.integers() | st.text(st.characters(codec="utf-8"), max_size=4),
    lambda inner: st.lists(inner, max_size=3),
)


class Notebook(RuleBasedStateMachine):
    steps = 0

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.faults = Faults(Path(self.folder.name))
        self.kernel = Kernel(self.folder.name, self.faults.env)
        self.kernel.run(f"%load_ext devwidget\n{Faults.SETUP}")
        self.comm = LabComm(self.kernel)
        self.variables, self.device = {}, None

    def teardown(self):
        self.kernel.close()
        self.folder.cleanup()

    @rule(name=names, value=values)
    def assign(self, name, value):
        self.kernel.run(f"{name} = [{value!r}]")
        self.variables[name] = [value]

    @rule(name=names, other=names)
    def alias_and_change(self, name, other):
        if other in self.variables:
            self.kernel.run(f"{name} = {other}; {name}.append(0)")
            self.variables[name] = self.variables[other]
            self.variables[name].append(0)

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
        assert status["device"] == self.device and pid == (status["worker_pid"] or self.kernel.pid)
        assert (pid == self.kernel.pid, bool(jit_off)) == (self.device is None, self.device == "interpreter")
        assert (
            self.kernel.value("{name: globals()[name] for name in 'abc' if name in globals()}")
            == self.variables
        )


@pytest.mark.slow
def test_cells_switches_interrupts_and_faults():
    soak = bool(os.environ.get("DEVWIDGET_SOAK"))
    size = (
        {"max_examples": 30, "stateful_step_count": 60}
        if soak
        else {"max_examples": 4, "stateful_step_count": 15}
    )
    run_state_machine_as_test(Notebook, settings=settings(phases=[Phase.generate], **size))
    assert Notebook.steps >= (1000 if soak else 30)
