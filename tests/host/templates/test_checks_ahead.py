"""A check that nobody has asked for takes a card only if that helps, and is in nobody's way."""

import sys

import pytest
from kernels import needs
from machines import card, machine_for_jax_alone, nvidia_machine, starts_on
from waiting import ready_template

pytestmark = [needs("jax"), pytest.mark.skipif(sys.platform != "linux", reason="forks")]


def test_one_check_answers_for_like_cards_once_there_is_a_framework_and_room(start_with, tmp_path):
    def alike(free):
        return [card(number, free, name="Model") for number in (1, 2)]

    kernel = start_with({}, env=machine_for_jax_alone(tmp_path, *alike(free=8)))
    (tmp_path / "machine.json.starts").touch()
    ready_template(kernel)
    assert starts_on(tmp_path) == []

    nvidia_machine(tmp_path, *alike(free=1))
    kernel.run("import jax")
    ready_template(kernel, "jax")
    assert starts_on(tmp_path) == []

    nvidia_machine(tmp_path, *alike(free=8))
    kernel.run("import numpy.fft")
    ready_template(kernel, "numpy.fft")
    assert len(starts_on(tmp_path)) == 1
    kernel.run("%device cuda\n%device cuda:1")
    assert len(starts_on(tmp_path)) == 1
