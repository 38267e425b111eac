"""The user's own modules keep their values, and their code does not run again."""

import importlib.util
import inspect
import logging
import os
import pickle
import sys
from pathlib import Path

import pytest
from IPython import get_ipython
from kernels import write

SETTINGS = """
import logging, os, shutil
with open("imports.txt", "a") as counter: counter.write("once")
shutil.rmtree("results", ignore_errors=True)
os.mkdir("results")
logging.basicConfig(filename="train.log", filemode="w", level=20, force=True, format="%(message)s")
LR, options, seen, DOOMED = 0.1, {"aug": False}, 0, 1
class Model:
    depth = 1
    def rate(self): return LR
def see():
    global seen
    seen += 1
    return seen
"""
COUNTER = """
count = 0
class Kept: pass
def up():
    global count
    count += 1
    return count
"""
PROJECT = {
    "settings.py": SETTINGS,
    "pack/__init__.py": "from .inner import Thing",
    "pack/inner.py": "import settings\nclass Thing(settings.Model): pass\ndef late():\n    from . import lazy\n    return lazy.VALUE",
    "pack/lazy.py": "VALUE = 7",
    "bare/part.py": "history = []",
    "elsewhere/by_path.py": COUNTER,
    "mine/wave.py": "rate = 1\nopen('wave runs', 'a').write('.')",
    "mine/tensorboardX.py": "rate = 1\nopen('tensorboardX runs', 'a').write('.')",
}


@pytest.fixture(scope="module")
def table_kernel(start_shared_kernel, tmp_path_factory):
    write(project := tmp_path_factory.mktemp("project"), PROJECT)
    return start_shared_kernel("%load_ext devwidget", cwd=project)


def test_a_module_does_not_run_again(real_switch):
    import settings  # noqa: F401

    Path("results/best").touch()
    real_switch()
    real_switch()
    assert Path("imports.txt").read_text() == "once"
    assert os.listdir("results") == ["best"]


def test_methods_read_a_global_that_a_cell_has_set(real_switch):
    import settings

    settings.LR, model = 0.001, settings.Model()
    real_switch()
    assert model.rate() == 0.001
    settings.LR = 0.5
    real_switch()
    assert model.rate() == 0.5


def test_a_dict_that_was_imported_by_name_stays_the_modules(real_switch):
    import settings
    from settings import options

    options["aug"] = True
    real_switch()
    assert settings.options is options
    assert options["aug"]


def test_a_class_attribute_that_a_cell_has_set_follows(real_switch):
    import pack
    import settings

    settings.Model.depth = 5
    real_switch()
    assert pack.Thing().depth == 5


def test_a_function_goes_on_changing_its_modules_global(real_switch):
    import settings
    from settings import see

    see()
    real_switch()
    assert see() == settings.seen == 2
    real_switch()
    assert see() == settings.seen == 3


def test_a_global_that_was_deleted_stays_so(real_switch):
    import settings

    del settings.DOOMED
    real_switch()
    assert not hasattr(settings, "DOOMED")


def test_a_folder_without_an_init_file_is_a_package_too(real_switch):
    import bare.part

    bare.part.history.append(1)
    real_switch()
    assert bare.part.history == [1]


def test_modules_go_on_sharing_each_other(real_switch):
    import pack
    import settings

    thing = pack.Thing()
    real_switch()
    assert isinstance(thing, sys.modules["pack.inner"].Thing)
    assert pack.inner.settings is settings


def test_a_package_can_import_a_part_of_itself_later(real_switch):
    import pack

    real_switch()
    assert pack.inner.late() == 7


def test_a_module_that_was_loaded_by_its_path_follows_unlisted(real_switch):
    spec = importlib.util.spec_from_file_location("by_path", "elsewhere/by_path.py")
    loose = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loose)
    loose.up()
    kept = loose.Kept()
    real_switch()
    assert loose.up() == loose.count == 2
    assert type(kept) is loose.Kept
    assert "by_path" not in sys.modules


def test_a_module_keeps_its_file_and_its_source(real_switch):
    import settings

    real_switch()
    assert settings.__file__ == os.path.abspath("settings.py")
    assert "return LR" in inspect.getsource(settings.Model)


def test_pickle_still_finds_a_modules_class(real_switch):
    import pack

    real_switch()
    assert type(pickle.loads(pickle.dumps(pack.Thing()))) is pack.Thing


def test_a_log_that_a_module_has_opened_goes_on(real_switch):
    import settings  # noqa: F401

    logging.info("epoch 1")
    real_switch()
    logging.info("epoch 2")
    real_switch()
    logging.info("epoch 3")
    assert Path("train.log").read_text() == "epoch 1\nepoch 2\nepoch 3\n"


def test_a_module_that_is_named_like_a_library_is_the_users(real_switch):
    sys.path.insert(0, "mine")
    import wave

    import tensorboardX

    wave.rate = tensorboardX.rate = 2
    real_switch()
    assert (wave.rate, tensorboardX.rate) == (2, 2)
    assert Path("wave runs").read_text() == Path("tensorboardX runs").read_text() == "."


def test_autoreload_goes_on_and_an_edit_counts_only_through_it(real_switch):
    def edit(number):
        for name in ("live", "still"):
            Path(f"{name}.py").write_text(
                f"def f(): return {number}\nclass C:\n    def m(self): return {number}"
            )

    edit(1)
    importlib.invalidate_caches()
    for magic, line in (("load_ext", "autoreload"), ("autoreload", "1"), ("aimport", "live")):
        get_ipython().run_line_magic(magic, line)
    import still
    from live import C, f

    instance = C()
    real_switch()
    edit(22)
    get_ipython().events.trigger("pre_run_cell", None)
    assert (f(), instance.m(), still.f()) == (22, 22, 1)


@pytest.fixture
def caller(emptied_worker):
    write(Path(emptied_worker.value("__import__('os').getcwd()")), PROJECT)
    emptied_worker.run("import devwidget, settings\nsettings.LR, settings.seen = 0.001, 0")
    emptied_worker.run("def rate(): return settings.Model().rate()")
    return emptied_worker


def test_a_function_that_runs_elsewhere_sees_a_modules_values_without_importing_it(caller, tmp_path):
    (tmp_path / "imports.txt").write_text("")
    caller.run("result, model = devwidget.run(lambda: (rate(), settings.Model()), on='cpu')")
    assert caller.value("[result, type(model) is settings.Model]") == [0.001, True]
    assert (tmp_path / "imports.txt").read_text() == ""


def test_a_comparison_of_a_function_sees_a_modules_values(caller):
    sides = "devwidget.compare(rate, on=['cpu', 'interpreter']).sides"
    assert caller.value(f"[side.result for side in {sides}]") == [0.001] * 2


def test_a_comparison_of_a_cell_sees_a_modules_values(caller):
    assert "PASS" in caller.run("%%device compare cpu interpreter\nassert rate() == 0.001\nrate()").text


def test_a_warm_worker_keeps_its_own_changes_to_a_module_and_gets_the_callers(caller):
    caller.run("""
with devwidget.Worker("cpu") as warm:
    seen = [warm.run(lambda: (settings.see(), rate()))]
    settings.LR = 5
    seen.append(warm.run(lambda: (settings.see(), rate())))""")
    assert caller.value("seen") == [[1, 0.001], [2, 5]]


def test_a_returned_instance_leaves_the_callers_class_alone(emptied_worker):
    emptied_worker.run("import devwidget\nscale = 1\nclass Model:\n    def rate(self): return scale")
    emptied_worker.run("back = devwidget.run(lambda model: model, Model(), on='cpu')\nscale = 5")
    assert emptied_worker.value("[Model().rate(), back.rate()]") == [5, 5]
