"""What has changed in a library since its import follows, stays as this process's own, or is named."""

import calendar
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from kernels import checkpointed, install, needs, untrue

PLUGIN = """
import lab, socket
lab.search_path.append("plugin")
lab.config["plugin"] = socket.socket()
"""
LOOKALIKES = """
class Memory: pass
CACHE_SECONDS, device_map, _llm_cache, _use_gpu, _cuda_on, _init_scale = {}, {}, None, True, False, 0
_width = _shape = None
def set_llm_cache(cache): globals().update(_llm_cache=cache)
def use_gpu(wanted): globals().update(_use_gpu=wanted)
def enable_cuda(): globals().update(_cuda_on=True)
def configure(init_scale): globals().update(_init_scale=init_scale)
def resize(width, height): globals().update(_width=width, _shape=(width, height))
"""


@pytest.fixture(scope="module")
def with_lab(tmp_path_factory):
    files = {"lab.py": Path(__file__).with_name("lab.py").read_text(), "lab_plugin.py": PLUGIN}
    install(packages := tmp_path_factory.mktemp("packages"), files)
    return f"import sys\nsys.path.append({str(packages)!r})"


@pytest.fixture(scope="module")
def table_kernel(start_shared_kernel, with_lab):
    return start_shared_kernel(f"%load_ext devwidget\n{with_lab}")


@pytest.fixture
def start(start_frameworkless, with_lab):
    return lambda cell: start_frameworkless(f"%load_ext devwidget\n{with_lab}\n{cell}")


def test_arrays_in_a_singleton_follow_with_their_sharing(real_switch):
    import lab

    store, weights = lab.store(), lab.store().param("w", np.zeros(2))
    lab.store().param("b", np.ones(1))
    real_switch()
    assert store is lab.STORE
    assert (store.param("w", None) is weights, store.param("b", None).tolist()) == (True, [1])


def test_settings_follow_whatever_has_made_them(real_switch):
    import lab

    def sharpen(context):
        context.digits, context.style = 50, "bold"

    sharpen(lab.CONTEXT)
    lab.tune("array", "chunk", "1MiB")
    lab.the_parser().depth = 3
    lab.use_version("v2")
    real_switch()
    assert (lab.CONTEXT.digits, lab.CONTEXT.style, lab._version) == (50, "bold", "v2")
    assert (lab.config["array"]["chunk"], lab.the_parser().depth) == ("1MiB", 3)


def test_a_setting_that_was_taken_back_stays_so(real_switch):
    import lab

    lab.tune("array", "extra", 1)
    real_switch()
    lab.config["array"].pop("extra")
    real_switch()
    assert "extra" not in lab.config["array"]


def test_a_singleton_that_has_changed_its_class_follows(real_switch):
    import lab

    lab.LAZY.digits  # noqa: B018
    vars(lab.LAZY)["_digits"][0] = 7
    real_switch()
    assert (type(lab.LAZY), lab.LAZY.digits) == (lab.Context, 7)


def test_a_search_path_keeps_its_order_and_has_what_an_import_added_once(real_switch):
    import lab

    lab.search_path.insert(0, "first")
    import lab_plugin  # noqa: F401

    real_switch()
    assert lab.search_path == ["first", "own", "plugin"]


def test_a_run_goes_on_although_its_library_guards_against_forks(real_switch):
    import lab

    lab.start_run("trial")
    real_switch()
    real_switch()
    assert lab.active_run().name == "trial"
    assert not os.path.exists("trial.ended")


def test_caches_and_facts_stay_behind_without_a_word(real_switch):
    import lab

    lab.work().close()
    real_switch()
    assert (lab._initialized, lab._plugins, lab._parsed_cache) == (False, [], {})
    assert (lab._lock, lab._gpu_count, lab._owner, lab.Parser._compiled) == (None,) * 4


def test_settings_follow_although_they_look_like_caches_or_facts(start, tmp_path):
    install(tmp_path / "packages", {"lookalikes.py": LOOKALIKES})
    kernel = start(f"""
import os
sys.path.append({str(tmp_path / "packages")!r})
import lookalikes as lib
lib.set_llm_cache(lib.Memory())
lib.CACHE_SECONDS["a"] = 5
lib.device_map.update(a=0)
lib.use_gpu(False)
lib.configure(init_scale=2)
number = os.getpid()
lib.resize(number, 3)""")
    assert "Left behind" not in kernel.run("%device cpu").text
    truths = """
type(lib._llm_cache) is lib.Memory
(lib.CACHE_SECONDS, lib.device_map) == ({"a": 5}, {"a": 0})
(lib._use_gpu, lib._init_scale) == (False, 2)
(lib._width, lib._shape) == (number, (number, 3))"""
    assert untrue(kernel, truths) == {}
    kernel.run("lib.enable_cuda()")
    assert "lookalikes._cuda_on (it may be about the old device" in kernel.run("%device restart").text


def test_a_setting_of_the_standard_library_follows(real_switch):
    calendar.setfirstweekday(calendar.SUNDAY)
    real_switch()
    assert calendar.firstweekday() == calendar.SUNDAY


def test_variables_that_are_the_interpreters_own_tables_stay_so(real_switch):
    environment, folders = os.environ, sys.path
    real_switch()
    assert (environment is os.environ, folders is sys.path) == (True, True)


def test_a_session_is_named_until_a_setup_cell_makes_it(start):
    kernel = start("import lab\nlab.connect()")
    summary = kernel.run("%device cpu").text
    assert "Left behind: lab's state (lab.session cannot move" in summary
    assert "%%device setup" in summary
    kernel.run("%%device setup\nimport lab\nlab.connect()")
    assert "Left behind" not in kernel.run("%device restart").text
    assert kernel.value("lab.session is not None")


def test_a_session_keeps_a_notebook_from_parking_by_itself(start):
    kernel = start("import lab\n%device cpu")
    losses = """
from devwidget.worker.agent import current_agent
from devwidget.worker.requests import outgoing, parking
def losses():
    choice = outgoing.Choice(None, [], [], [])
    return parking._losses(choice.pack(current_agent(), parking.Purpose.PARKING, parking.StandIns.FOR_ALIVE))
"""
    kernel.run(f"{losses}\nlab.connect()")
    assert [loss.partition(" (")[0] for loss in kernel.value("losses()")] == [
        "lab's state would be left behind"
    ]
    kernel.run("lab.disconnect()")
    assert kernel.value("losses()") == []


WORK = """
import lab
class Stubborn:
    def __reduce__(self): {}
def fail(): raise ValueError("no")
lab.store().param("w", Stubborn());
"""


@pytest.mark.parametrize("reduce", ["fail()", "return fail, ()"], ids=["saving", "loading"])
def test_work_that_cannot_move_stops_the_switch(start, reduce):
    kernel = start(WORK.format(reduce))
    error = kernel.attempt("%device cpu").error
    assert error.endswith("--drop lab.STORE")
    assert "Left behind: lab.STORE (--drop)" in kernel.take_advice(error)
    assert kernel.value("lab.STORE._params") == {}


def test_a_save_loads_without_work_that_cannot_be_loaded_once_that_is_dropped(
    start, start_frameworkless, tmp_path
):
    start(
        f"import lab, numpy\nlab.store().param('w', numpy.ones(2))\ndel lab\nkept = 1\n%device save {tmp_path}/a"
    )
    without_lab = start_frameworkless("%load_ext devwidget")
    without_lab.run("import sys\nsys.modules['lab'] = None")
    error = without_lab.attempt(f"%device load {tmp_path}/a").error
    assert "lab.STORE" in without_lab.take_advice(error)
    assert without_lab.value("kept") == 1


EARLIER = """
import json, lab, numpy, pathlib
weights = lab.store().param("w", numpy.ones(2))
lab.work().close()
lab.push_context()
cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None, "source": "lab.CONTEXT.digits = 9"}
pathlib.Path("common.ipynb").write_text(json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
%run common.ipynb
"""


@needs("nbformat")
def test_changes_from_before_devwidget_was_loaded_follow(start_frameworkless, with_lab):
    kernel = start_frameworkless(f"{with_lab}\n{EARLIER}")
    assert "Left behind" not in kernel.run("%load_ext devwidget\n%device cpu").text
    truths = "lab.store().param('w', None) is weights\nlab.CONTEXT.digits == 9\nnot lab._initialized"
    truths += "\nlen(lab.contexts) == 2"
    assert untrue(kernel, truths) == {}


def test_a_library_that_cannot_be_imported_again_is_named(start_frameworkless, tmp_path):
    install(tmp_path / "packages", {"once.py": "open('once.lock', 'x').close()"})
    kernel = start_frameworkless(f"import sys\nsys.path.append({str(tmp_path / 'packages')!r})\nimport once")
    assert "any earlier change to once" in kernel.run("%load_ext devwidget\n%device cpu --dry-run").text


def test_a_worker_for_calls_forgets_a_setting_that_was_taken_back(start):
    kernel = start(
        "import devwidget, lab\nworker = devwidget.Worker('cpu')\ndef digits(): return lab.CONTEXT.digits"
    )
    kernel.run("vars(lab.CONTEXT)['_digits'][0] = 3")
    assert kernel.value("worker.run(digits)") == 3
    kernel.run("vars(lab.CONTEXT)['_digits'][0] = 15")
    assert kernel.value("worker.run(digits)") == 15


def test_a_call_names_the_session_that_it_goes_without(start):
    kernel = start("import devwidget, lab\nlab.connect()")
    result = kernel.run("print(devwidget.run(lambda: lab.session, on='cpu'))")
    assert "The call goes without lab's state" in result.text
    assert result.stdout == "None\n"


def test_a_checkpoint_leaves_out_a_secret_that_a_library_holds(start, tmp_path):
    secret = "k3y" + "Zq81" * 5
    kernel = start(
        f"import lab, os\nos.environ['DEVWIDGET_SAVES'] = {str(tmp_path / 'saves')!r}\n%device cpu"
    )
    kernel.run(f"os.environ['LAB_TOKEN'] = {secret[::-1]!r}[::-1]\n%device autosave on")
    kernel.run("data = [1]\nlab.tune('array', 'token', os.environ['LAB_TOKEN'])")
    checkpointed(kernel)
    stored = [file.read_bytes() for file in (tmp_path / "saves").rglob("*") if file.is_file()]
    assert stored
    assert not any(secret.encode() in data for data in stored)


@needs("torch")
def test_a_process_group_is_named(start_kernel):
    group = "torch.distributed.init_process_group('gloo', store=torch.distributed.HashStore(), rank=0, world_size=1)"
    kernel = start_kernel(f"%load_ext devwidget\nimport torch\n{group}", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "the process group cannot move" in kernel.run("%device cpu --dry-run").text


def test_an_import_shows_nothing_of_being_watched(start, tmp_path):
    warns = "import warnings\nwarnings.warn('old', UserWarning, stacklevel=2)\nraise ValueError('broken')"
    install(tmp_path, {"broken.py": warns})
    result = start("").attempt(f"import sys\nsys.path.append({str(tmp_path)!r})\nimport broken")
    assert "import broken" in result.text.partition("ValueError")[0].partition("UserWarning")[2]
    assert not any(word in result.text for word in ("baseline", "module_loading", "contextlib"))
