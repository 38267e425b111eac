"""Who may change a host array, and when."""

import gc

import numpy as np
import pytest

from devwidget import DeviceError, HostBufferSemantics, to_device

jax = pytest.importorskip("jax")
ZERO_COPY = HostBufferSemantics.ZERO_COPY
COPYING = [semantics for semantics in HostBufferSemantics if semantics is not ZERO_COPY]
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


@pytest.fixture(autouse=True)
def on_the_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("sharing memory with JAX needs its CPU backend")


def ones(aligned, count=4 << 20):
    memory = np.empty(4 * count + 128, np.uint8)
    start = -memory.ctypes.data % 64 + (0 if aligned else 4)
    array = memory[start : start + 4 * count].view(np.float32)
    array[:] = 1
    return array


def is_corrupted(put, aligned):
    array = ones(aligned)
    result = put(array)
    array[-1000:] = 0
    return bool((np.asarray(result) != 1).any())


@pytest.mark.parametrize("aligned", [True, False])
def test_without_devwidget_a_later_write_reaches_the_result(aligned):
    if not any(is_corrupted(jax.device_put, aligned) for _ in range(200)):
        pytest.skip(f"JAX {jax.__version__} did not show the race here")
    assert not any(is_corrupted(to_device, aligned) for _ in range(30))


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("semantics", COPYING)
@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_copy_is_safe_from_later_writes(framework, semantics, aligned):
    pytest.importorskip(framework)
    assert not any(
        is_corrupted(lambda array: to_device(array, framework, semantics), aligned) for _ in range(10)
    )


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_zero_copy_shares_the_arrays_memory(framework):
    pytest.importorskip(framework)
    array = ones(True, 64)
    shared = to_device(array, framework, ZERO_COPY)
    assert (shared.unsafe_buffer_pointer() if framework == "jax" else shared.data_ptr()) == array.ctypes.data


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_zero_copy_locks_the_array_until_its_last_user_is_gone(framework):
    pytest.importorskip(framework)
    array = ones(True, 64)
    first, second = (to_device(array, framework, ZERO_COPY) for _ in range(2))
    del first
    for owner in (array, array.base):
        with pytest.raises(ValueError, match="read-only"):
            owner[0] = 2
    del second
    gc.collect()
    assert array.flags.writeable
    assert array.base.flags.writeable


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (ones(False, 8), "multiple of 64"),
        (ones(True, 8)[::2], "not contiguous"),
        (np.ones(8), "convert its float64"),
    ],
)
def test_zero_copy_says_why_it_cannot_share(array, words):
    with pytest.raises(DeviceError, match=words):
        to_device(array, semantics=ZERO_COPY)
    assert array.flags.writeable


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(([1],), "not list"), ((np.ones(1), "tf"), "not 'tf'"), ((np.ones(1), "jax", "x"), "Choose from")],
)
def test_a_bad_argument_is_named(arguments, words):
    with pytest.raises(DeviceError, match=words):
        to_device(*arguments)
