"""%device save and %device load."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest
from kernels import UNSAVEABLE, needs, untrue

from devwidget import DeviceError
from devwidget.selection.commands import parse_command
from devwidget.selection.preferences import Preferences
from devwidget.selection.request import split_words

START = "%load_ext devwidget\n%device cpu"
FIXTURE = Path(__file__).with_name("version-1.devwidget")
SECRET = "correct-horse-battery"


@pytest.fixture
def kernel(emptied_worker):
    return emptied_worker


def offered(error):
    return error.rpartition("run: ")[2]


WORK = f"""
import atexit, json, os, random, tempfile, helpers
helpers.RATE = 2
json.mine = "patched"
os.environ.update(API_TOKEN="{SECRET}", TOKENIZERS_PARALLELISM="no", DATABASE="sql://me:pw@host")
class Node:
    def __del__(self): open("deleted", "w").close()
node, folder, words = Node(), tempfile.TemporaryDirectory(), {{"a", "b", "c", "d"}}
alias = [node]
random.seed(1)
atexit.register(open, "ended", "w")
"""
SAVE = '%device save "my work/first"'


@pytest.fixture
def at_work(start_frameworkless, tmp_path):
    (tmp_path / "helpers.py").write_text("RATE = 1\ndef rate(): return RATE")
    return start_frameworkless(START, WORK, "%%device setup\nimport os\nready = os.getpid()")


def test_a_save_changes_nothing_but_its_file(at_work, tmp_path):
    facts = "[os.getpid(), id(node), list(words), hash(random.getstate())]"
    before = at_work.value(facts)
    at_work.run(SAVE)
    assert at_work.value(facts) == before
    assert os.listdir(tmp_path / "my work") == ["first"]
    assert not (tmp_path / "deleted").exists()


def test_a_save_is_private_and_leaves_out_the_environments_secrets(at_work, tmp_path):
    assert "Left out, since they look like secrets: API_TOKEN, DATABASE." in at_work.run(SAVE).text
    path = tmp_path / "my work" / "first"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert SECRET.encode() not in path.read_bytes()


def test_a_save_loads_in_a_new_kernel_in_another_folder(at_work, start_frameworkless, tmp_path):
    at_work.run(SAVE)
    words, next_number = at_work.value("[list(words), random.random()]")
    at_work.close()
    (tmp_path / "helpers.py").unlink()
    (tmp_path / "elsewhere").mkdir()
    second = start_frameworkless("%load_ext devwidget\nwords, mine = 0, 1", cwd=tmp_path / "elsewhere")
    assert second.value("'node' in globals()") is False

    text = second.run("%device load ../my work/first").text
    second.run("%device restart")  # what the first kernel's cells have patched goes on following

    assert "Replaced: words. Kept as they were: mine." in text
    assert "secrets: API_TOKEN, DATABASE" in text
    assert "Deleted since: the temporary folder" in text
    truths = f"""
        alias[0] is node and mine == 1 and list(words) == {words} and random.random() == {next_number}
        helpers.rate() == 2 and json.mine == 'patched' and os.getcwd().endswith('elsewhere')
        os.environ['TOKENIZERS_PARALLELISM'] == 'no' and 'API_TOKEN' not in os.environ
    """
    assert untrue(second, truths) == {}
    assert "ready = os.getpid()" in second.run("%device setup").text


def test_a_secret_that_a_variable_holds_is_pointed_out(kernel):
    kernel.run(f"import os\ntoken = os.environ['MY_KEY'] = '{SECRET}'")
    assert "since a variable or your code has the value: MY_KEY" in kernel.run("%device save").text
    kernel.run("del token\nos.environ['MY_KEY'] = 'replaced-since'\ndef beside_it(): pass")
    kernel.run("del os.environ['MY_KEY']\nn = 1\n%device save secretless")
    assert untrue(kernel, "b'replaced-' + b'since' not in open('secretless', 'rb').read()") == {}


def test_an_empty_notebook_does_not_replace_a_save(kernel):
    kernel.run("n = 1\n%device save precious\ndel n\nimport os")
    assert "that file holds an earlier save" in kernel.attempt("%device save precious").error
    assert "top-level statement" in kernel.attempt("for n in range(2):\n    %device save precious").error
    assert kernel.run("%device load precious\nprint(n)").stdout == "1\n"


def test_a_load_is_all_or_nothing_and_can_drop_a_part(kernel):
    kernel.run(
        "class Bomb:\n    def __reduce__(self): return int, ('boom',)\n"
        "class Learner: pass\nlearner, n = Learner(), 1\nlearner.bomb, learner.score = Bomb(), 7\n%device save"
    )
    kernel.run("n, learner = 2, None")
    pid = kernel.status()["worker_pid"]
    error = kernel.attempt("%device load").error
    assert "learner.bomb: ValueError" in error
    assert offered(error) == "%device load --drop learner.bomb"
    assert kernel.value("[n, learner]") == [2, None]
    assert kernel.status()["worker_pid"] == pid
    assert "Left behind: learner.bomb (--drop)" in kernel.run(offered(error)).text
    assert kernel.value("[n, learner.score]") == [1, 7]
    assert "left behind by the save" in kernel.attempt("learner.bomb.go").error


def test_what_cannot_be_saved_stops_it_and_leaves_the_last_save(kernel):
    kernel.run("n = 1\n%device save kept")
    kernel.run(f"import sqlite3\nn, cfg = 2, {{'it': {UNSAVEABLE}}}")
    kernel.run(
        "db = sqlite3.connect('open.db')\ndb.execute('create table t(a)').execute('insert into t values (1)')"
    )
    error = kernel.attempt("%device save kept").error
    assert "commit it or roll it back" in error
    assert "cfg['it']" in error
    assert kernel.value("db.in_transaction")
    assert "Gone, with --fresh: " in kernel.run("%device load kept --fresh").text
    assert kernel.value("[n, 'cfg' in globals()]") == [1, False]


FILES = """
import csv, gzip, logging, os, sqlite3, tempfile
for name in ("middle", "read", "gone"): open(name, "w").write("0123456789")
log, middle, reader, archive = open("log", "w"), open("middle", "r+"), open("read"), gzip.open("a.gz", "wt")
holder = {"rows": csv.reader(open("gone")), "n": 1}
log.write("a")
archive.write("z")
reader.read(1)
with open("closed", "w") as closed: closed.write("kept")
db = sqlite3.connect("db")
db.execute("create table t(a)")
db.commit()
folder, named = tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()
"""


def test_a_load_never_truncates_or_rewinds_a_file(kernel):
    kernel.run(FILES)
    assert "Not in it: archive (archive that is being written)" in kernel.run("%device save").text
    kernel.run(
        "log.write('b')\nmiddle.write('X')\ndb.execute('insert into t values (1)')\ndb.commit()\nos.remove('gone')"
    )
    text = kernel.run("%device load").text
    assert "middle (the file " in text
    assert "holder['rows'] (the file " in text
    assert "goes on at the end" in text
    kernel.run("log.write('c')\nlog.close()\narchive.close()")
    truths = """
        [open(name).read() for name in ("log", "middle", "closed")] == ["abc", "X123456789", "kept"]
        reader.read() == "123456789" and holder["n"] == 1 and gzip.open("a.gz").read() == b"z"
        db.execute("select * from t").fetchall() == [(1,)]
        os.path.isdir(folder.name) and os.path.isfile(named.name)
    """
    assert untrue(kernel, truths) == {}
    assert "would overwrite" in kernel.attempt("middle.write('Y')").error


def test_exit_handlers_run_once_after_a_load(start_kernel, tmp_path):
    kernel = start_kernel(
        START, "import atexit\ndef end(): open('ended', 'a').write('x')\natexit.register(end)"
    )
    kernel.run("%device save\n%device load")
    kernel.close()
    assert (tmp_path / "ended").read_text() == "x"


def test_a_loaded_widget_is_opened_under_a_new_id(kernel):
    kernel.run("import ipywidgets as w\nslider = w.IntSlider(3)\nbox = w.VBox([slider])\n%device save")
    old, since = kernel.value("slider.model_id"), len(kernel.published)
    kernel.run("%device load")
    slider, box = kernel.value("[slider.model_id, box.model_id]")
    opened = [
        message["content"]["comm_id"]
        for message in kernel.published[since:]
        if message["msg_type"] == "comm_open"
    ]
    assert slider != old
    assert opened.index(slider) < opened.index(box)
    kernel.wait_for_idle(
        kernel.send("comm_msg", {"comm_id": slider, "data": {"method": "update", "state": {"value": 9}}})
    )
    assert kernel.value("box.children[0].value") == 9
    kernel.run("%device restart --fresh")


@pytest.fixture
def good_save(kernel, tmp_path):
    """One whose setup cell leaves a file called `ran`."""
    kernel.run("%%device setup\nopen('ran', 'a').close()")
    kernel.run("n = 1\n%device save good\n%device setup off")
    (tmp_path / "ran").unlink()
    return tmp_path / "good"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:3000] + bytes([data[3000] ^ 1]) + data[3001:], "damaged at byte"),
        (lambda data: b"\x80\x04pickle", "not a save"),
    ],
    ids=["cut short", "damaged", "a pickle"],
)
def test_a_bad_file_is_refused_before_anything_runs(kernel, good_save, tmp_path, spoil, words):
    pid = kernel.status()["worker_pid"]
    good_save.write_bytes(spoil(good_save.read_bytes()))
    assert words in kernel.attempt("%device load good").error
    assert not (tmp_path / "ran").exists()
    assert kernel.status()["worker_pid"] == pid


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("%device save notes", "is not a save. Delete it"),
        ("%device save notes/below", "cannot be written"),
        ("%device load missing", "there is no file"),
    ],
)
def test_a_wrong_path_is_refused_and_harms_no_file(kernel, tmp_path, line, words):
    (tmp_path / "notes").write_text("precious")
    assert words in kernel.attempt(f"n = 1\n{line}").error
    assert (tmp_path / "notes").read_text() == "precious"


def test_a_save_whose_setup_cell_fails_loads_without_it(kernel, good_save, tmp_path):
    (tmp_path / "ran").mkdir()
    assert "add --no-setup" in kernel.attempt("%device load good").error
    assert "setup cells are forgotten" in kernel.run("%device load good --no-setup").text


def test_a_group_named_like_a_command_wins(start_kernel):
    kernel = start_kernel("%load_ext devwidget\n%device groups save=cpu load=interpreter default=save")
    kernel.run("%device load")
    assert kernel.status()["device"] == "interpreter"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("idle 30m", 1800),
        ("Idle 1 h 30 min  # lunch", 5400),
        ("idle 1.5 hours", 5400),
        ("idle 90s", 90),
        ("idle OFF", 0),
        ("idle 30", "is not a length of time"),
        ("idle -5m", "is not a length of time"),
        ("autosave of", "Run: %device autosave off"),
        ("park 5m", "run: %device idle 30m"),
        ("recover it", "run: %device load PATH"),
        ("save --fresh", "not an option"),
    ],
)
def test_commands_as_they_are_typed(line, expected):
    try:
        assert parse_command(split_words(line), Preferences()).seconds == expected
    except DeviceError as error:
        assert expected in str(error)


VERSION_1 = """
    weights.tolist() == [[0, 1, 2], [3, 4, 5]] and row.base is not None and np.shares_memory(row, weights)
    model.predict(2) == 8 and model.table is weights and isinstance(model, Base) and Model(1).predict(1) == 2
    counter() == 3 and [scale(3) for scale in scalers] == [6, 9] and squares(3) == [0, 1, 4] and timed() == 5
    config == Config(0.5, ["a"]) and Config().tags == [] and repr(config) == "Config(rate=0.5, tags=['a'])"
    dataclasses.replace(config, rate=2).rate == 2 and Point(1) == (1, 0) and point._replace(x=3).x == 3
    colour is Colour.RED and Colour(2).name == "GREEN" and helpers.rate() == 2 and json.mine == "patched"
    "def predict" in inspect.getsource(Model.predict) and list(generate(2)) == [0, 1] and cached(2) == 4
    db.execute("select a from t").fetchall() == [(1,)] and buffer.read() == "cd" and os.environ["RATE"] == "3"
    random.random() == 0.13436424411240122 and np.random.rand() == 0.417022004702574
"""


@needs("numpy")
def test_a_save_of_version_1_opens(start_kernel, tmp_path):
    """It was written under Python 3.11. The file must never change."""
    shutil.copy(FIXTURE, tmp_path)
    kernel = start_kernel("%load_ext devwidget")
    text = kernel.run(f"%device load {FIXTURE.name}").text
    assert ("Python 3.11 \u2192" in text) == (sys.version_info[:2] != (3, 11))
    assert "Left behind: link (socket)." in text
    kernel.run("%device save again\n%device load again --fresh")
    assert untrue(kernel, VERSION_1) == {}
    assert "FrozenInstanceError" in kernel.attempt("config.rate = 1").text
