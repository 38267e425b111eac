"""A program that runs the cases of this folder's tables with a save in the place of their switch.

across_pythons.py write FILE      runs each case up to its switch, and stores its save and its other cell
across_pythons.py load FILE...    loads each save, runs that cell, and prints what went wrong as JSON
"""

import ast
import io
import json
import pickle
import sys
import types
from pathlib import Path

import cloudpickle.cloudpickle
import tables
from in_process import CPU, quiet_shell

from devwidget.carry.api import Purpose
from devwidget.carry.devices.device_names import Retargeting
from devwidget.carry.lasting import preparation
from devwidget.carry.lasting.secrets import Secrets
from devwidget.carry.modules import own_modules
from devwidget.carry.notebook import Notebook
from devwidget.carry.notebook_snapshot import SnapshotMaker
from devwidget.carry.pickling.pickler import StandIns
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.core.errors import UnmovableVariables, describe
from devwidget.host.session import summary

TABLES = dict.fromkeys(("test_new_pythons.py", "test_standard_library.py"), (3, 11)) | {
    f"test_since_3{minor}.py": (3, minor) for minor in range(12, 16)
}
"""Each with the oldest Python that can run it."""


def cases():
    """Each case that this Python can run and that names no loss, with the oldest Python that can."""
    for name, oldest in TABLES.items():
        path = Path(__file__).with_name(name)
        for node in ast.parse(path.read_text()).body if oldest <= sys.version_info else ():
            if isinstance(node, ast.FunctionDef) and [argument.arg for argument in node.args.args] == [
                "switch"
            ]:
                case = tables.case_of(path, node.name)
                names_a_loss = any(stretch.summary for stretch in case.stretches.values())
                if not names_a_loss and "zstd" not in case.name:  # whose files change after the save
                    yield oldest, case


def new_notebook(shell):
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    shell.user_module = sys.modules["__main__"] = types.ModuleType("__main__")
    shell.user_ns = vars(shell.user_module)
    return Notebook(shell)


def save(shell, case):
    notebook = new_notebook(shell)
    for cell in (tables.first_cell(case), case.stretches[None].cell):
        shell.run_cell(cell, silent=True).raise_error()
    moving, left = notebook.sort_out((), (), salvage=False)
    snapshot = notebook.snapshot_maker(CPU, (), Purpose.SAVE).pack(moving, left, StandIns.FOR_ALIVE)
    preparation.prepare_save(snapshot, shell, Secrets(shell, moving, []))
    return snapshot.to_bytes()


def outcome(shell, saved, cell):
    """What has been named or has gone wrong, as its kind and its text."""
    notebook = new_notebook(shell)
    reader = SnapshotReader(io.BytesIO(saved), shell.user_ns)
    try:
        report = notebook.unpack(
            reader, CPU, {}, Retargeting(), keep=(), variables_only=False, can_save_again=False
        )
    except UnmovableVariables as error:
        return "refused", str(error)
    if named := summary.sentences(*summary.details([report]), *reader.take_over()):
        return "named", named
    try:
        exec(cell, shell.user_ns)
    except Exception as error:
        return "wrong", describe(error)
    return None


def main(command, *files):
    own_modules.find = lambda variables: {}  # the tests' own modules stay out
    SnapshotMaker._state = lambda maker, variables: {}
    shell = quiet_shell()
    if command == "write":
        saves = {case.name: (oldest, save(shell, case), case.stretches[1].cell) for oldest, case in cases()}
        Path(files[0]).write_bytes(pickle.dumps(saves))
        return
    found = {}
    for file in map(Path, files):
        found[file.name] = {
            name: outcome(shell, saved, cell if oldest <= sys.version_info else "")
            for name, (oldest, saved, cell) in pickle.loads(file.read_bytes()).items()
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
