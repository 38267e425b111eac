"""Keras's backend is chosen once, when it is imported."""

import pytest
from journeys import IN_NOTEBOOK, Route, refused
from kernels import needs

pytestmark = needs("keras", "jax", "scipy", "torch")

if IN_NOTEBOOK:
    import os

    os.environ["KERAS_TORCH_DEVICE"] = "cpu"


def notices_of(cell):
    return lambda kernel: kernel.run(cell).notices


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    stops = {
        "a choice in time": notices_of("%env KERAS_BACKEND=jax\nimport keras\nlayer = keras.layers.Dense(1)"),
        "an export": notices_of("!export KERAS_BACKEND=torch"),
        "a late choice": notices_of("%env KERAS_BACKEND=torch"),
        "a refused restart": refused("%device restart"),
        "a restart without the layer": "%device restart --drop layer",
    }
    return Route(start_shared_kernel("%load_ext devwidget\n%device cpu"), stops)


def test_a_choice_before_the_import_gets_no_notice(switch_to):
    notices = switch_to("a choice in time")
    assert notices == []


def test_a_choice_in_a_shell_is_ineffective(switch_to):
    notices = switch_to("an export")
    assert notices == [["ineffective", "KERAS_BACKEND"]]


def test_a_choice_after_the_import_is_late(switch_to):
    notices = switch_to("a late choice")
    assert notices == [["late", "KERAS_BACKEND"]]


def test_a_layer_of_the_old_backend_stops_a_restart(switch_to):
    error = switch_to("a refused restart")
    assert "built on Keras's jax backend" in error
    assert "--env KERAS_BACKEND=jax" in error


def test_a_restart_puts_the_late_choice_in_force(switch_to):
    summary = switch_to("a restart without the layer")
    import keras

    assert "Now in force, after coming too late: KERAS_BACKEND=torch" in summary
    assert keras.backend.backend() == "torch"
