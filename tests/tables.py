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
import functools
import itertools
import re
from dataclasses import dataclass

from handing_over import fail_a_switch
from journeys import Route, Stretch, assigned_in, bound_in, mentioned_in, stretches_of

FIXTURES = ("switch", "real_switch")
_COMPLAINT = re.compile("left behind|placeholder|not carried|stopped|error|warning", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    name: str
    preamble: list[ast.stmt]
    """The statements of its file that it needs."""
    stretches: dict[int | None, Stretch]


def case_of(path, name):
    statements = _parsed(path).body
    function = next(node for node in statements if getattr(node, "name", None) == name)
    return Case(name, _needed(function.body, statements), stretches_of(function))


@functools.cache
def _parsed(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def _needed(body, statements):
    """Those of a file's statements that bind a name which the body mentions, directly or through another."""
    needed, waiting = set(), set().union(*map(mentioned_in, body))
    while found := {node for node in statements if waiting & _bound_by(node)} - needed:
        needed |= found
        waiting = set().union(*map(mentioned_in, found))
    return list(needed)


@functools.cache
def _bound_by(statement):
    return bound_in(ast.unparse(statement))


def first_cell(*cases):
    statements = {statement for case in cases for statement in case.preamble}
    return "\n".join(ast.unparse(node) for node in sorted(statements, key=lambda node: node.lineno))


def run_in_process(case, notebook):
    start, *later = case.stretches.values()
    notebook.run(first_cell(case))
    notebook.run(start.cell)
    for stretch in later:
        notebook.call_off_a_switch()
        summary = f"{notebook.switch()} {notebook.switch()}"
        if stretch.summary:
            notebook.run(f"{stretch.summary} = {summary!r}")
        else:
            assert not _COMPLAINT.search(summary), summary
        notebook.run(stretch.cell)


def run_together(cases, kernel):
    """Run the cases side by side in a kernel. Returns what went wrong in each that failed."""
    stops = range(1, max(len(case.stretches) for case in cases))
    route = Route(kernel, dict(zip(stops, itertools.cycle([_to_a_worker, _back_to_the_host]))))
    route.travel(first_cell(*cases), {case.name: case.stretches for case in cases})
    summaries = "\n".join(route.summaries.values())
    trusting = [case for case in cases if not any(stretch.summary for stretch in case.stretches.values())]
    assert trusting != cases or not _COMPLAINT.search(summaries), summaries
    return {
        case.name: summaries for case in trusting if _has_lost_something(case, summaries)
    } | route.failures


def _has_lost_something(case, summaries):
    left_behind = " ".join(re.findall("Left behind: (.*)", summaries))
    names = re.findall(r"(?:^|\), |a part of )(\w+)", left_behind)
    return any(assigned_in(stretch.cell).intersection(names) for stretch in case.stretches.values())


def _to_a_worker(kernel):
    first = kernel.run("%device cpu").text
    fail_a_switch(kernel, "%device off")
    return f"{first}\n{kernel.run('%device restart').text}"


def _back_to_the_host(kernel):
    summary = kernel.run("%device off").text
    fail_a_switch(kernel, "%device cpu")
    return summary
