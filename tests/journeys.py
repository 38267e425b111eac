"""Tables of cases that travel together along a route of their file's own. See tables.py for the plain kind.

    if IN_NOTEBOOK:
        import torch

    @pytest.fixture(scope="module")
    def route(start_beside):
        return Route(start_beside("npu"), {"a card": "%device npu", "the CPU": "%device cpu"})

    def test_a_tensor_follows(switch_to):
        ones = torch.ones(2)
        switch_to("a card")
        assert ones.is_npu
        summary = switch_to("the CPU")
        assert "ones" in summary

- The block `if IN_NOTEBOOK:` is the notebook's first cell, and is all that a case sees of its file. So pytest
  need not import the libraries.
- A case is never called. Its start runs before the first stop, and each later stretch after the stop that it
  names. It sits out the others.
- The cases share a namespace, so each needs names of its own, and leaves those of the first cell as they are.
- An ordinary test finds the notebook at its last stop in the fixture `arrived`.
"""

import ast
import collections
import dis
from dataclasses import dataclass
from pathlib import Path

import pytest

IN_NOTEBOOK = False
# The parameters of a route with one stop. Only the host has itself registered what the first cell registers.
THERE_AND_BACK = pytest.param(("%device cpu", "%device restart", "%device off"), id="there and back")
ENDING_IN_A_WORKER = pytest.param(
    ("%device cpu", "%device restart"), id="worker", marks=pytest.mark.exhaustive
)


@dataclass
class Stretch:
    """The code of a case between two stops."""

    summary: str | None
    """The variable that gets the summary of the stop before it."""
    cell: str


class Route:
    def __init__(self, kernel, stops):
        """By its name, each stop has a cell, a tuple of cells, or a function that takes the kernel."""
        self.kernel, self._stops = kernel, stops
        self.summaries, self.failures = {}, {}
        self.has_begun = self.has_ended = False

    def travel(self, first_cell, cases):
        self.has_begun = True
        _require_own_names(cases)
        for name, stretches in cases.items():
            known = [stop for stop in (None, *self._stops) if stop in stretches]
            assert known == list(stretches), f"{name} does not follow the route"
        self.kernel.run(first_cell)
        self._run_stretches(cases, None)
        for stop, way in self._stops.items():
            self.summaries[stop] = self._go(way)
            self._run_stretches(cases, stop)
        self.has_ended = True

    def _go(self, way):
        if callable(way):
            return way(self.kernel)
        return "\n".join(self.kernel.run(cell).text for cell in ([way] if isinstance(way, str) else way))

    def _run_stretches(self, cases, stop):
        for name, stretches in cases.items():
            if name in self.failures or not (stretch := stretches.get(stop)):
                continue
            if stretch.summary:
                self.kernel.run(f"{stretch.summary} = {self.summaries[stop]!r}", silent=True)
            # A value at its end would be kept by the notebook.
            if stretch.cell and not (result := self.kernel.attempt(f"{stretch.cell}\npass")).ok:
                self.failures[name] = f"{result.text}\n\nAfter {stop}: {self.summaries.get(stop)}"


def refused(line):
    """A stop that fails. Its summary is the error."""
    return lambda kernel: kernel.attempt(line).error


def importing_from(test_file):
    """A cell after which the notebook can import the modules beside a test."""
    return f"import sys\nsys.path.append({str(Path(test_file).parent)!r})"


@pytest.fixture
def arrived(request, route):
    """The kernel at the end of the route. The first test to ask takes all the cases of its file along."""
    if not route.has_begun:
        statements = ast.parse(request.path.read_text(encoding="utf-8")).body
        functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
        blocks = [
            node for node in statements if isinstance(node, ast.If) and _is_name(node.test, "IN_NOTEBOOK")
        ]
        names = fellow_cases(
            request.session,
            request.module,
            ["switch_to"],
            lambda item: _parameters(item) <= _parameters(request.node),
        )
        route.travel(
            "\n".join([*(ast.unparse(statement) for block in blocks for statement in block.body), "pass"]),
            {name: stretches_of(functions[name]) for name in names},
        )
    assert route.has_ended, "the journey has failed, as an earlier test shows"
    return route.kernel


@pytest.fixture
def switch_to(arrived):
    """Makes a test a case."""


def pytest_pyfunc_call(pyfuncitem):
    if "switch_to" in pyfuncitem.funcargs:
        if failure := pyfuncitem.funcargs["route"].failures.get(pyfuncitem.originalname):
            pytest.fail(failure, pytrace=False)
        return True


def _parameters(item):
    return item.callspec.params.items() if hasattr(item, "callspec") else {}.items()


def fellow_cases(session, module, fixtures, is_on_the_route=lambda item: True):
    """The names of a file's selected cases that use one of these fixtures."""
    names = (
        item.originalname
        for item in session.items
        if item.module is module and not set(fixtures).isdisjoint(item.fixturenames)
        if is_on_the_route(item)
        if not any(mark.args[0] for mark in item.iter_markers("skipif"))
    )
    return list(dict.fromkeys(names))


def stretches_of(function):
    """A case's code, by the stop that each part follows: None, then the stop's name, or else its number."""
    stretches = {None: (stretch := Stretch(None, ""))}
    for statement in function.body:
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and _is_name(call.func, "switch_to", "switch", "real_switch"):
            variable = statement.targets[0].id if isinstance(statement, ast.Assign) else None
            stop = call.args[0].value if call.args else len(stretches)
            stretches[stop] = stretch = Stretch(variable, "")
        else:
            stretch.cell += f"{ast.unparse(statement)}\n"
    assert len(stretches) > 1, f"{function.name} never switches"
    return stretches


def _is_name(node, *names):
    return isinstance(node, ast.Name) and node.id in names


def mentioned_in(tree):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bound_in(cell):
    code = compile(cell, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_NAME"}


def assigned_in(cell):
    """The names that a cell binds other than by an import."""
    imports = (node for node in ast.parse(cell).body if isinstance(node, ast.Import | ast.ImportFrom))
    return bound_in(cell) - bound_in("\n".join(map(ast.unparse, imports))) - {"_"}


def _require_own_names(cases):
    """A name that a case binds before a stop and uses after it must be bound by no other case."""
    binders, lasting = collections.defaultdict(set), set()
    for case, stretches in cases.items():
        earlier = set()
        for stretch in stretches.values():
            lasting |= earlier & mentioned_in(ast.parse(stretch.cell))
            earlier |= assigned_in(stretch.cell)
        for name in earlier:
            binders[name].add(case)
    shared = {name: sorted(binders[name]) for name in lasting if len(binders[name]) > 1}
    assert not shared, f"these cases need different names: {shared}"
