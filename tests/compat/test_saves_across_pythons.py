"""A save that one Python has written loads under each other one."""

import json
import pickle
import queue
import subprocess
from pathlib import Path

import pytest
from environments import python_of
from kernels import clean_env

from devwidget.carry.lasting import standard_fields
from devwidget.carry.snapshot.culprits import TolerantUnpickler
from devwidget.compat.support_checks import tested_versions as versions

PYTHONS = versions()["python"]
PROGRAM = Path(__file__).with_name("across_pythons.py")


def run(version, *arguments, cwd):
    env = clean_env(PYTHONPATH=PROGRAM.parents[1])
    done = subprocess.run(
        [python_of(version), PROGRAM, *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, launches):
    """By the Python that loads and the one that has written, the outcome of each case."""
    folder = tmp_path_factory.mktemp("saves")
    for version in PYTHONS:
        run(version, "write", version, cwd=folder)
    return {version: json.loads(run(version, "load", *PYTHONS, cwd=folder)) for version in PYTHONS}


@pytest.mark.parametrize("writer", PYTHONS)
@pytest.mark.parametrize("loader", PYTHONS)
def test_what_every_python_can_express_arrives_whole(outcomes, loader, writer):
    common = outcomes[loader][PYTHONS[0]].keys()
    assert {case: outcome for case in common if (outcome := outcomes[loader][writer][case])} == {}


@pytest.mark.parametrize("writer", PYTHONS)
@pytest.mark.parametrize("loader", PYTHONS)
def test_what_only_newer_pythons_have_arrives_whole_or_is_named(outcomes, loader, writer):
    found = outcomes[loader][writer].items()
    assert {case: outcome for case, outcome in found if outcome and outcome[0] == "wrong"} == {}


def test_a_loss_says_which_python_its_syntax_needs(outcomes):
    outcome = outcomes["3.11"]["3.15"]["test_an_alias_keeps_its_value"]
    assert outcome == ["refused", "Shape: Shape is declared with syntax that needs Python 3.12"]


def test_an_annotation_that_calls_something_stays_a_string_under_an_older_python(outcomes):
    kind, text = outcomes["3.13"]["3.14"]["test_a_switch_evaluates_no_annotation"]
    assert (kind, "Watched.grow, Watched are now strings" in text) == ("named", True)


def test_an_object_is_named_if_it_lacks_more_than_a_constant():
    older = queue.Queue()
    del older.mutex, older.unfinished_tasks
    assert standard_fields.complete([older]) == ["queue.Queue"]
    assert older.unfinished_tasks == 0


def test_a_state_of_zeros_is_not_skipped_for_a_class_that_has_lost_its_setter():
    class Older:
        def __reduce__(self):
            return object, (), (0, 0)

    unpickler = TolerantUnpickler(pickle.dumps(Older()), [])
    assert "cannot be given its state" in unpickler.reasons.get(id(unpickler.load()), "")


def test_a_notebook_goes_on_under_the_newest_python_from_a_save_of_the_oldest(start_kernel):
    cells = """
import dataclasses, itertools
@dataclasses.dataclass
class Run:
    name: str
    losses: list[float] = dataclasses.field(default_factory=list)
    def latest(self): return self.losses[-2:]
run, steps = Run("first", [3.0, 2.0, 1.0]), itertools.count(7)
"""
    start_kernel("%load_ext devwidget", cells, "%device save state", python=python_of(PYTHONS[0]))
    newest = start_kernel("%load_ext devwidget", "%device load state", python=python_of(PYTHONS[-1]))
    assert newest.value("[run.latest(), next(steps), repr(Run('second'))]") == [
        [2.0, 1.0],
        7,
        "Run(name='second', losses=[])",
    ]


def test_newer_syntax_in_a_cell_costs_only_what_has_it(start_kernel):
    cell = "type Shape = tuple[int, ...]\ndef area(shape): return shape[0] * shape[1]"
    start_kernel("%load_ext devwidget", cell, "%device save state", python=python_of(PYTHONS[-1]))
    oldest = start_kernel("%load_ext devwidget", python=python_of(PYTHONS[0]))
    assert "needs Python 3.12" in oldest.attempt("%device load state").error
    oldest.run("%device load state --drop Shape")
    assert oldest.value("area((2, 3))") == 6
