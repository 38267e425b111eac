"""Exactly one process owns an object's clean-up, and it runs once, when the user would expect it."""

import gzip
import json
import os
import zipfile

import pytest
from kernels import is_running, until

import devwidget

OWNERS = """
import atexit, os, tempfile, weakref
def note(what):
    with open("notes", "a") as file: print(what, file=file)
class Destructs:
    def __init__(self, name): self.name = name
    def __del__(self, note=note): note(self.name)
class Finalized:
    def __init__(self): self.finalizer = weakref.finalize(self, note, "held finalizer")
class Plain: pass
nested, finalized, plain, folder = {"deep": [Destructs("__del__")]}, Finalized(), Plain(), tempfile.TemporaryDirectory()
_ = weakref.finalize(plain, note, "free finalizer")
del _
atexit.register(note, "exit handler");
"""
BOMB = "class Bad:\n    def __reduce__(self): return int, (self.part,)\nerr = Bad()\nerr.part = Destructs('in the bomb')"


@pytest.fixture
def notes(tmp_path):
    path = tmp_path / "notes"
    return lambda: sorted(path.read_text().splitlines()) if path.exists() else []


def test_clean_up_follows_its_object_and_runs_once(host, notes):
    host.run(OWNERS)
    for line in ("cpu --dry-run", "cpu", "restart", "off", "cpu"):
        host.run(f"%device {line}")
        assert notes() == []
        assert host.value("os.path.isdir(folder.name) and finalized.finalizer.alive")
    folder = host.value("folder.name")
    host.run("del nested, finalized, plain, folder")
    assert notes() == ["__del__", "free finalizer", "held finalizer"]
    assert not os.path.exists(folder)
    host.close()
    assert notes() == ["__del__", "exit handler", "free finalizer", "held finalizer"]


@pytest.mark.parametrize("line", ["%device restart", "%device off"])
def test_the_copies_of_a_failed_switch_clean_up_nothing(worker, notes, line):
    worker.run(f"{OWNERS}\n{BOMB}")
    assert worker.attempt(line).error.endswith("--drop err")
    assert notes() == []
    assert worker.value("os.path.isdir(folder.name)")
    worker.run(f"{line} --drop err")
    assert notes() == ["in the bomb"]
    worker.close()
    assert notes().count("exit handler") == notes().count("held finalizer") == notes().count("__del__") == 1


def test_the_copies_of_a_comparison_clean_up_nothing(worker, notes):
    worker.run(OWNERS)
    assert "PASS" in worker.run("%%device compare cpu interpreter\ndel_me = nested.copy()\nlen(del_me)").text
    assert notes() == []
    assert worker.value("os.path.isdir(folder.name)")


def test_a_functions_arguments_stay_the_callers_and_its_results_become_so(tmp_path, launches):
    class Owner:
        def __init__(self, path):
            self.path = path
            path.touch()

        def __del__(self):
            self.path.unlink()

    mine = Owner(tmp_path / "mine")
    copy, made = devwidget.run(lambda owner: (owner, Owner(tmp_path / "made")), mine, on="cpu")
    del copy
    assert mine.path.exists()
    assert made.path.exists()
    del mine, made
    assert list(tmp_path.iterdir()) == []


def test_with_fresh_all_clean_up_has_run_when_the_switch_ends(host_or_worker, notes):
    kernel = host_or_worker
    kernel.run(f"{OWNERS}\n%device cpu --fresh")
    assert notes() == ["__del__", "exit handler", "free finalizer", "held finalizer"]


def test_an_exit_handler_sees_the_newest_results(start_kernel, tmp_path):
    kernel = start_kernel(
        "import atexit, json\nresults = {'a': 1}\n"
        "def save():\n    with open('results.json', 'w') as file: json.dump(results, file)\n"
        "def never(): open('never', 'w').close()\n"
        "atexit.register(save)",
        "%load_ext devwidget\natexit.register(never)\n%device cpu\n%device restart",
        "results['b'] = 2\natexit.unregister(never)",
    )
    assert list(tmp_path.iterdir()) == []
    kernel.close()
    assert json.loads((tmp_path / "results.json").read_text()) == {"a": 1, "b": 2}
    assert not (tmp_path / "never").exists()


def test_the_handler_of_a_module_that_each_worker_imports_runs_once(worker, tmp_path, notes):
    (tmp_path / "tool.py").write_text(
        "import atexit\n@atexit.register\ndef end(): print('end', file=open('notes', 'a'))"
    )
    worker.run("import tool\n%device restart\n%device restart")
    worker.close()
    assert notes() == ["end"]


def test_a_temporary_file_whose_path_is_kept_lasts_until_the_end(host):
    host.run("import tempfile\nfile = tempfile.NamedTemporaryFile('w')\nfile.write('kept')\npath = file.name")
    path = host.value("path")
    host.run("%device cpu\n%device restart")
    assert host.value("open(path).read()") == "kept"
    host.close()
    until(lambda: not os.path.exists(path))


def test_the_old_process_has_finished_with_every_file_when_the_switch_ends(host_or_worker, tmp_path):
    kernel = host_or_worker
    kernel.run(
        "import gzip, os, zipfile\n"
        "again, text, archive = gzip.open('a.gz', 'wt'), gzip.open('b.gz', 'wt'), zipfile.ZipFile('c.zip', 'w')\n"
        "again.write('old' * 1000)\ntext.write('whole')\narchive.writestr('name', 'whole')\n"
        "cycle = [gzip.open('d.gz', 'wt')]\ncycle.append(cycle)\ncycle[0].write('whole')"
    )
    old = kernel.status()["worker_pid"]
    kernel.run(
        "%device restart --drop again,text,archive,cycle\nwith gzip.open('a.gz', 'wt') as new: new.write('new')"
    )
    assert old is None or not is_running(old)
    assert [gzip.decompress((tmp_path / f"{name}.gz").read_bytes()) for name in "abd"] == [
        b"new",
        b"whole",
        b"whole",
    ]
    with zipfile.ZipFile(tmp_path / "c.zip") as archive:
        assert archive.read("name") == b"whole"


def test_with_fresh_the_hosts_widgets_close_but_not_the_panel(host):
    panel = {opening["comm_id"] for opening in host.run("%device").of("comm_open")}
    host.run(
        "import ipywidgets\nbutton = ipywidgets.Button()\nbutton.on_click(lambda _: open('clicked', 'w'))"
    )
    button = host.value("button.model_id")
    result = host.run("%device cpu --fresh")
    closed = {closing["comm_id"] for closing in result.of("comm_close")}
    assert button in closed
    assert panel
    assert not panel & closed
    assert "Stopped: the widgets on screen" in result.text
    host.wait_for_idle(
        host.send(
            "comm_msg", {"comm_id": button, "data": {"method": "custom", "content": {"event": "click"}}}
        )
    )
    assert not host.value("__import__('os').path.exists('clicked')")


WORKSPACE = """
import atexit, shutil, weakref
def note(what):
    with open("notes", "a") as file: print(what, file=file)
class Recorder:
    def __init__(self): self.rows = []
    def save(self): note(f"saved {self.rows}")
    def __del__(self, note=note): note("__del__")
recorder = Recorder()
atexit.register(recorder.save)
weakref.finalize(recorder, note, "finalizer")
"""


def test_what_an_import_makes_again_cleans_up_nothing(host, tmp_path, notes):
    (tmp_path / "workspace.py").write_text(WORKSPACE)
    host.run("import devwidget, workspace\nfrom workspace import recorder\nrecorder.rows.append(1)")
    host.run("%device cpu\nrecorder.rows.append(2)\n%device restart")
    host.run("%%device compare cpu interpreter\nlen(recorder.rows)")
    host.run("devwidget.run(lambda: len(workspace.recorder.rows), on='cpu')")
    assert notes() == []
    host.close()
    # Python may or may not finalize what a module holds at exit.
    assert [note for note in notes() if note != "__del__"] == ["finalizer", "saved [1, 2]"]


def test_a_finalizer_of_the_standard_library_or_on_a_function_moves_too(emptied_worker, tmp_path):
    emptied_worker.run(
        "import os, subprocess, weakref\nclass Plain: pass\nplain, function = Plain(), lambda: 1\n"
        "os.mkdir('a')\nweakref.finalize(plain, subprocess.run, ['rmdir', 'a'])\n"
        "os.mkdir('b')\nweakref.finalize(function, os.rmdir, 'b');"
    )
    assert emptied_worker.run("%device restart\nprint(sorted(os.listdir()))").stdout == "['a', 'b']\n"
    assert emptied_worker.run("del plain, function\nprint(os.listdir())").stdout == "[]\n"


def test_a_finalizer_on_a_set_follows_it(worker, notes):
    worker.run(
        f"{OWNERS}\nfirst = [{{1}}, frozenset([2])]\nsecond = first[:1]\n"
        "for owner in first: weakref.finalize(owner, note, type(owner).__name__)\ndel owner"
    )
    worker.run("%device restart")
    assert notes() == []
    worker.run("%device restart --drop first")
    assert notes() == ["frozenset"]
    worker.run("del second")
    assert notes() == ["frozenset", "set"]


def test_a_destructor_still_finds_the_other_variables_at_fresh(emptied_worker, notes):
    emptied_worker.run(
        "class Last:\n    def __del__(self): print(before + after, file=open('notes', 'w'))\n"
        "before = [1]\nlast = Last()\nafter = [2]\n%device cpu --fresh"
    )
    assert notes() == ["[1, 2]"]


def test_the_host_finishes_the_files_of_the_users_modules_that_stay(host, tmp_path):
    (tmp_path / "archive.py").write_text(
        "import os, zipfile\nfile = zipfile.ZipFile(f'{os.getpid()}.zip', 'w')"
    )
    host.run("import archive\narchive.file.writestr('name', 'whole')\n%device cpu --fresh")
    with zipfile.ZipFile(tmp_path / f"{host.pid}.zip") as archive:
        assert archive.read("name") == b"whole"


def test_what_the_host_imports_for_a_failed_return_cleans_up_nothing(worker, tmp_path, notes):
    (tmp_path / "workspace.py").write_text(WORKSPACE)
    worker.run(f"from workspace import recorder, note\nrecorder.rows.append(1)\nDestructs = str\n{BOMB}")
    assert worker.attempt("%device off").error.endswith("--drop err")
    worker.close()
    assert [note for note in notes() if note != "__del__"] == ["finalizer", "saved [1]"]
