"""A notebook that is saved and loaded within the test's own process, in a few milliseconds."""

import io
import sys
import types

import cloudpickle.cloudpickle
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from devwidget.carry.api import Purpose
from devwidget.carry.devices.device_names import Retargeting
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.modules import own_modules
from devwidget.carry.notebook import Notebook
from devwidget.carry.notebook_snapshot import SnapshotMaker
from devwidget.carry.pickling.pickler import StandIns
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.core.errors import UnmovableVariables
from devwidget.host.session import summary

CPU = DeviceMap(name="cpu")


def quiet_shell():
    main = sys.modules["__main__"]
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    sys.modules["__main__"] = main
    return shell


class InProcessNotebook:
    """Only its variables move. Modules and the state of libraries need another process to arrive in."""

    def __init__(self, shell, monkeypatch):
        self._shell = shell
        self._notebook = Notebook(shell)
        monkeypatch.setattr(own_modules, "find", lambda variables: {})
        monkeypatch.setattr(SnapshotMaker, "_state", lambda maker, variables: {})
        monkeypatch.setitem(sys.modules, "__main__", None)
        self._enter(_empty_main())

    def __getitem__(self, name):
        return self._shell.user_ns[name]

    def run(self, cell):
        self._shell.run_cell(cell, silent=True).raise_error()

    def value(self, expression):
        return eval(expression, self._shell.user_ns)

    def switch(self, *, drop=(), keep=(), to=CPU):
        """Move the variables to a new namespace, and return the summary."""
        old_main = self._shell.user_module
        snapshot = self._save(drop, keep)
        reader, report = self._load(snapshot, to, keep)
        snapshot.give_up()
        vars(old_main).clear()
        return summary.sentences(*summary.details([report]), *reader.take_over())

    def bytes_to_carry(self):
        return self._save((), ()).nbytes

    def reasons_against_switching(self):
        with pytest.raises(UnmovableVariables) as refusal:
            self.switch()
        return refusal.value.reasons

    def call_off_a_switch(self):
        """Load a copy and discard it, as a switch does that fails at its very end."""
        old_main, old_notebook = self._shell.user_module, self._notebook
        reader, _ = self._load(self._save((), ()), CPU, ())
        reader.unload()
        self._enter(old_main)
        self._notebook = old_notebook

    def clear(self):
        self._shell.user_ns.clear()
        self._enter(_empty_main())

    def _save(self, drop, keep):
        moving, left = self._notebook.sort_out(drop, (), salvage=False)
        return self._notebook.snapshot_maker(CPU, keep, Purpose.SWITCH).pack(moving, left, StandIns.FOR_ALIVE)

    def _load(self, snapshot, devices, keep):
        old_main, saved = self._shell.user_module, io.BytesIO(snapshot.to_bytes())
        # Otherwise the classes that are still alive here would be used again, and never be built.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        self._enter(_empty_main())
        reader, arrived = SnapshotReader(saved, self._shell.user_ns), Notebook(self._shell)
        try:
            report = arrived.unpack(
                reader, devices, {}, Retargeting(), keep=keep, variables_only=False, can_save_again=True
            )
        except BaseException:
            reader.unload()
            self._enter(old_main)
            raise
        self._notebook = arrived
        return reader, report

    def _enter(self, main):
        sys.modules["__main__"] = self._shell.user_module = main
        self._shell.user_ns = vars(main)


def _empty_main():
    return types.ModuleType("__main__")
