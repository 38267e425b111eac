"""Tables of cases: tests whose body is a notebook's code, with a switch in the middle.

    def test_a_counter_goes_on_counting(switch):
        ids = itertools.count()
        next(ids)
        switch()
        assert next(ids) == 1

Such a test is never called. Each stretch of its body between two calls of `switch()` runs as a cell, so its
variables and classes are the notebook's. The imports and definitions of its file that it mentions run first.

- With the fixture `switch`, a case runs twice: alone in process, and with all the cases of its file in one real
  kernel. `real_switch` leaves out the first, for what only another process can show, such as a library's state.
- The cases of a file share a namespace and a working folder there, so each needs names of its own.
- One call stands for more than one move, and for one that fails and is undone. In the kernel, the first call
  leads to a worker, the second back to the host, and so on.
- Nothing may be left behind or go wrong, unless the case looks at the summary: `summary = switch()`.
"""

import ast
import collections
import dis
import functools
import itertools
import re
import symtable
from dataclasses import dataclass
from pathlib import Path

from handing_over import fail_a_switch

FIXTURES = ("switch", "real_switch")
_COMPLAINT = re.compile("left behind|placeholder|not carried|stopped|error|warning", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    name: str
    preamble: tuple[tuple[int, str], ...]
    """The file's statements that it needs, each with its line."""
    cells: tuple[str, ...]
    summaries: tuple[str | None, ...]
    """For each switch, the variable that gets its summary."""


def case_of(item):
    statements = _parsed(item.path).body
    function = next(node for node in statements if getattr(node, "name", None) == item.originalname)
    cells, summaries = [[]], []
    for statement in function.body:
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) in FIXTURES:
            summaries.append(statement.targets[0].id if isinstance(statement, ast.Assign) else None)
            cells.append([])
        else:
            cells[-1].append(ast.unparse(statement))
    assert summaries, f"{function.name} never switches"
    preamble = tuple((node.lineno, ast.unparse(node)) for node in _needed(function.body, statements))
    return Case(function.name, preamble, tuple(map("\n".join, cells)), tuple(summaries))


@functools.cache
def _parsed(path):
    return ast.parse(Path(path).read_text(encoding="utf-8"))


def _needed(body, statements):
    """Those of a file's statements that bind a name which the body mentions, directly or through another."""
    needed, waiting = set(), set().union(*map(_mentioned, body))
    while found := {node for node in statements if waiting & _bound_by(node)} - needed:
        needed |= found
        waiting = set().union(*map(_mentioned, found))
    return [node for node in statements if node in needed]


def _mentioned(tree):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@functools.cache
def _bound_by(statement):
    return {symbol.get_name() for symbol in _symbols(ast.unparse(statement)) if symbol.is_local()}


def _symbols(code):
    # In a function, since a cell may await.
    indented = "".join(f" {line}\n" for line in code.splitlines())
    scopes = symtable.symtable(f"async def cell():\n{indented} pass", "cell", "exec").get_children()
    return scopes[-1].get_symbols()


def _bound_in(cell):
    code = compile(cell, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    imported = {name for node in ast.parse(cell).body if _is_import(node) for name in _bound_by(node)}
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_NAME"} - imported


def _is_import(statement):
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _assigned_in(case):
    return set().union(*map(_bound_in, case.cells))


def _require_own_names(cases):
    """A name that a case binds before a switch and reads after it must be bound by no other case."""
    binders, lasting = collections.defaultdict(set), set()
    for case in cases:
        earlier = set()
        for cell in case.cells:
            lasting |= earlier & _mentioned(ast.parse(cell)) - {"_"}
            earlier |= _bound_in(cell)
        for name in earlier:
            binders[name].add(case.name)
    shared = {name: sorted(binders[name]) for name in lasting if len(binders[name]) > 1}
    assert not shared, f"these cases need different names: {shared}"


def _with_summary(case, number, summary):
    """The cell that follows a switch."""
    variable = case.summaries[number]
    return f"{variable} = {summary!r}\n{case.cells[number + 1]}" if variable else case.cells[number + 1]


def run_in_process(case, notebook):
    notebook.run("\n".join(code for _, code in case.preamble))
    notebook.run(case.cells[0])
    for number, variable in enumerate(case.summaries):
        notebook.call_off_a_switch()
        summary = f"{notebook.switch()} {notebook.switch()}"
        assert variable or not _COMPLAINT.search(summary), summary
        notebook.run(_with_summary(case, number, summary))


def run_together(cases, kernel):
    """Run the cases side by side in a kernel. Returns what went wrong in each that failed."""
    _require_own_names(cases)
    failures = {}

    def attempt(case, cell):
        if case.name not in failures and not (result := kernel.attempt(f"{cell}\npass")).ok:
            failures[case.name] = result.text

    kernel.run("\n".join(code for _, code in sorted({line for case in cases for line in case.preamble})))
    for case in cases:
        attempt(case, case.cells[0])
    legs = itertools.cycle([_to_a_worker, _back_to_the_host])
    for number in range(max(len(case.summaries) for case in cases)):
        summary = next(legs)(kernel)
        going_on = [case for case in cases if number < len(case.summaries)]
        if not any(any(case.summaries) for case in cases):
            assert not _COMPLAINT.search(summary), summary
        for case in going_on:
            if not case.summaries[number] and _has_lost_something(case, summary):
                failures.setdefault(case.name, summary)
            attempt(case, _with_summary(case, number, summary))
    return failures


def _has_lost_something(case, summary):
    left_behind = " ".join(re.findall("Left behind: (.*)", summary))
    names = re.findall(r"(?:^|\), |a part of )(\w+)", left_behind)
    return not _assigned_in(case).isdisjoint(names)


def _to_a_worker(kernel):
    first = kernel.run("%device cpu").text
    fail_a_switch(kernel, "%device off")
    return f"{first}\n{kernel.run('%device restart').text}"


def _back_to_the_host(kernel):
    summary = kernel.run("%device off").text
    fail_a_switch(kernel, "%device cpu")
    return summary
