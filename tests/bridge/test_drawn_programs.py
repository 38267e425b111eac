"""Random programs that move half-way give the results of the CPU. See drawn_programs.py."""

import pytest
from cards import NPU, XLA
from journeys import importing_from
from kernels import needs

pytestmark = needs("torch")

BEFORE = """
from drawn_programs import draw, run, values
programs = [draw(seed) for seed in {seeds}]
on_cpu = [values(run([*before, *after])) for before, after in programs]
scopes = [run(before) for before, _ in programs]
"""
MORE = pytest.param(range(40, 400), marks=pytest.mark.exhaustive, id="more")


@pytest.mark.parametrize("seeds", [pytest.param(range(40), id="some"), MORE])
@pytest.mark.parametrize("device", [NPU, XLA])
def test_the_results_are_those_of_the_cpu(start_beside, device, seeds):
    kernel = start_beside(device, importing_from(__file__), BEFORE.format(seeds=seeds), f"%device {device}")
    assert kernel.value("scopes[0]['v0'].device.type") == device
    for number, (lines, wanted) in enumerate(kernel.value("list(zip(programs, on_cpu))")):
        kernel.run(f"found = values(run(programs[{number}][1], scopes[{number}]))")
        close = {name: pytest.approx(numbers, rel=1e-3, abs=1e-3) for name, numbers in wanted.items()}
        assert kernel.value("found") == close, lines
