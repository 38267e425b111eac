"""These tests need a real card. Run them with: make test PYTEST_ARGS="-m gpu -n 0" """

import pytest

import devwidget


@pytest.fixture(scope="session", autouse=True)
def nvidia_card():
    if not any(device.kind == "cuda" and device.uuid for device in devwidget.devices()):
        pytest.skip("this machine has no NVIDIA card")
