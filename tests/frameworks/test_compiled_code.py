"""Compiled code outlasts a worker, in a private folder of bounded size that gives way to the user's own."""

import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from kernels import needs, until

from devwidget.core.patches import Patches
from devwidget.core.platform import machine
from devwidget.frameworks import compiled_code
from devwidget.frameworks.compiled_code import CompiledCode
from devwidget.frameworks.jax import cache

ON_A_WORKER = "%load_ext devwidget\n%device cpu"
JITTED = """
import jax, numpy, os
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
factor = 2
scaled = jax.jit(lambda x: x * factor)
called_back = jax.jit(lambda x: jax.pure_callback(lambda y: y * factor, x, x))
def outcome(function):
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    result = float(function(numpy.float32(3)))
    return [result, any(event.endswith("cache_hits") for event in events)]
"""
INDUCTORS = "__import__('os').environ['TORCHINDUCTOR_CACHE_DIR']"
needs_locks = pytest.mark.skipif(machine.IS_WINDOWS, reason="Inductor keeps its own folder there")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "devwidget-compiled"


@pytest.fixture
def start(start_kernel, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)  # which torch may have set in this process
    return lambda *cells, **env: start_kernel(*cells, env={"DEVWIDGET_COMPILED": tmp_path, **env})


def ready_modules(kernel):
    spare = kernel.status()["spare"] or {}
    return spare["modules"] if spare.get("state") == "ready" else []


def quietly(kernel, expression):
    assert kernel.run(f"seen = {expression}").text.strip() == ""
    return kernel.value("seen")


@needs("jax")
def test_a_jitted_function_is_compiled_once_until_the_user_names_a_cache(start, root, tmp_path):
    kernel = start(ON_A_WORKER, JITTED)
    assert quietly(kernel, "[outcome(scaled), outcome(called_back)]") == [[6, False], [6, False]]
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    kernel.run("%device park")
    kernel.run("wakes = True")
    assert quietly(kernel, "outcome(scaled)") == [6, True]
    assert kernel.value("jax.config.jax_compilation_cache_dir") is None

    kernel.run("factor = 5\njax.clear_caches()")
    assert quietly(kernel, "[outcome(scaled), outcome(called_back)[0]]") == [[15, False], 15]

    for entry in root.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    again = "jax.clear_caches() or outcome(scaled)"
    assert [quietly(kernel, again) for _ in range(2)] == [[15, False], [15, True]]

    dumping = "jax.jit(lambda x: -x, compiler_options={'xla_dump_to': 'dump'})"
    assert [kernel.value(f"outcome({dumping})") for _ in range(2)] == [[-3, False]] * 2

    kernel.run("jax.config.update('jax_enable_compilation_cache', False)")
    assert quietly(kernel, again) == [15, False]
    kernel.run("jax.config.update('jax_enable_compilation_cache', True)")
    kernel.run("jax.config.update('jax_compilation_cache_dir', 'mine')")
    assert [quietly(kernel, again) for _ in range(2)] == [[15, False], [15, True]]
    assert any((tmp_path / "mine").iterdir())


@needs("torch")
@needs_locks
def test_inductors_folder_is_private_and_no_setting_of_the_users(start, root):
    kernel = start(ON_A_WORKER)
    assert kernel.run("import torch._dynamo").notices == []
    assert Path(kernel.value(INDUCTORS)).parent == root
    kernel.run("del torch\n%device off")
    assert str(root) not in kernel.value("str(__import__('os').environ)")


@pytest.mark.exhaustive
@needs("torch")
@needs_locks
@pytest.mark.parametrize("spare", ["off", "on"])
def test_a_compiled_function_is_found_after_a_restart(start, root, spare):
    # torch writes its default to the environment before the guard is there to see who did.
    kernel = start("import torch._dynamo", ON_A_WORKER, DEVWIDGET_SPARE=spare)
    hits = "torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit']"
    kernel.run("compiled = torch.compile(lambda x: (x * 2).sum())")
    assert kernel.value(f"[compiled(torch.ones(4)).item(), {hits}]") == [8, 0]
    if spare == "on":
        until(lambda: "torch._dynamo" in ready_modules(kernel), pause=1)
    kernel.run("%device restart")
    assert kernel.value(f"[compiled(torch.ones(4)).item(), {hits}]") == [8, 1]
    assert any(root.glob("inductor-*/fxgraph/*"))
    kernel.run("%device save saved.devwidget")
    assert root.name.encode() not in (root.parent / "saved.devwidget").read_bytes()


@pytest.mark.exhaustive
@needs("jax", "torch")
def test_the_users_variables_win(start, root, tmp_path):
    theirs = f"%env TORCHINDUCTOR_CACHE_DIR={tmp_path / 'inductor'}\nimport torch._dynamo"
    kernel = start(ON_A_WORKER, theirs, JITTED, "outcome(scaled)", JAX_COMPILATION_CACHE_DIR=tmp_path / "jax")
    kernel.run("%device restart")
    assert kernel.value(f"[outcome(scaled), {INDUCTORS}]") == [[6, True], str(tmp_path / "inductor")]
    assert not root.exists()


@pytest.mark.exhaustive
@needs("jax", "torch")
def test_a_folder_that_cannot_be_written_only_costs_time(start, tmp_path):
    (tmp_path / "file").touch()  # not even root can write below a file
    kernel = start(ON_A_WORKER, JITTED, DEVWIDGET_COMPILED=tmp_path / "file")
    assert quietly(kernel, "outcome(scaled)") == [6, False]
    assert kernel.run("import torch._dynamo").text == ""
    assert "torchinductor_" in kernel.value(INDUCTORS)


@pytest.fixture
def kept(root, monkeypatch):
    """A folder for a megabyte, which is trimmed only when the test says so."""
    monkeypatch.setattr(compiled_code, "_LIMIT", 1_000_000)
    monkeypatch.setattr(CompiledCode, "trim_soon", lambda self: None)
    return CompiledCode(root)


def test_the_entries_that_were_used_longest_ago_go_first(kept, root):
    for key in "abc":
        kept.write(key, key.encode() * 400_000)
    for entry in root.iterdir():
        os.utime(entry, (0, entry.read_bytes()[0]))
    kept.read("a")
    kept.trim()
    assert {entry.read_text()[0] for entry in root.iterdir()} == {"a", "c"}


@needs_locks
def test_a_large_folder_takes_no_newcomer_and_goes_with_its_last_holder(kept, monkeypatch):
    locks, lock = [], compiled_code._lock
    with monkeypatch.context() as noting:
        noting.setattr(
            compiled_code, "_lock", lambda *args, **named: locks.append(lock(*args, **named)) or locks[-1]
        )
        folder = kept.hold_folder("inductor")
        assert kept.hold_folder("inductor") == folder
    (folder / "kernel.so").write_bytes(bytes(600_000))
    for held in locks:
        kept.trim()
        assert (folder / "kernel.so").exists()
        assert kept.hold_folder("inductor") != folder
        os.close(held)
    kept.trim()
    assert not folder.exists()


@needs_locks
def test_another_machine_gets_none_of_this_ones_code(kept, root, monkeypatch):
    kept.write("key", b"code")
    monkeypatch.setattr(machine, "identity", lambda: ["another"])
    other = CompiledCode(root)
    assert other.hold_folder("inductor") != kept.hold_folder("inductor")
    with pytest.raises(FileNotFoundError):
        other.read("key")


def test_a_disk_that_is_nearly_full_is_left_alone(kept, root, monkeypatch):
    monkeypatch.setattr(compiled_code.files, "free_bytes", lambda folder: 1000)
    with pytest.raises(OSError, match="full"):
        kept.hold_folder("inductor")
    assert not any(root.iterdir())


@needs("jax")
@pytest.mark.parametrize(
    ("version", "platform", "devices", "is_kept"),
    [
        ((0, 10, 2), "cpu", 1, True),
        ((0, 10, 1), "cpu", 1, False),
        ((0, 10, 1), "gpu", 1, True),
        ((0, 9, 2), "gpu", 1, False),
        ((0, 10, 2), "gpu", 2, False),
    ],
)
def test_nothing_is_kept_where_a_hit_is_noisy_or_others_would_wait(
    monkeypatch, version, platform, devices, is_kept
):
    __import__("jax")
    monkeypatch.setattr(sys.modules["jaxlib.version"], "__version_info__", version)
    backend = SimpleNamespace(platform=platform, device_count=lambda: devices, local_device_count=lambda: 1)
    assert bool(cache._choose("ours", None, backend)) == is_kept


@needs("jax")
def test_a_jax_with_another_cache_is_left_as_it_is(kept, monkeypatch):
    __import__("jax")
    module = sys.modules["jax._src.compilation_cache"]
    monkeypatch.setattr(cache.HOOKS, "has_passed", None)
    monkeypatch.setattr(module, "get_executable_and_time", other := lambda backend, cache_key: None)
    cache.install(kept, Patches())
    assert not cache.HOOKS.works()
    assert module.get_executable_and_time is other
