"""What a switch leaves behind when it is asked to, and what stops it, through real kernels."""

import IPython
import pytest
from kernels import UNSAVEABLE, install, needs


@pytest.fixture
def kernel(emptied_worker):
    return emptied_worker


def test_the_host_lets_go_of_what_has_moved(host):
    host.run("import weakref\nclass Big: pass\nbig = Big()\nget_ipython().watched = weakref.ref(big)\nbig")
    host.run("%device cpu")
    assert host.value("[result is big for result in Out.values()]") == [True]
    host.run("%device off")
    assert host.value("get_ipython().watched() is None")


def test_a_traceback_shows_the_cell_that_defined_a_function_before_the_switch(host):
    host.run("def fails(): raise ValueError('from the old cell')")
    host.run("%device cpu\n%device restart")
    shown = host.attempt("fails()").text
    assert shown.count("from the old cell") > 1
    assert "In[2]" in shown or IPython.version_info < (8,)  # before, a traceback names no cell


def test_a_variable_that_is_named_like_a_front_ends_keeps_its_value(start_kernel):
    kernel = start_kernel("globals()['_vscode_scores'] = [0.9]", "%load_ext devwidget", "%device cpu")
    assert kernel.value("_vscode_scores") == [0.9]


def test_the_last_error_stops_no_switch(kernel):
    kernel.attempt("1 / 0")
    assert "Left behind" not in kernel.run("%device restart").text


def test_a_dropped_variable_still_says_why_it_is_gone_after_another_switch(kernel):
    kernel.run("log = 1\n%device interpreter --drop log\n%device cpu")
    result = kernel.attempt("log + 1")
    assert result.reply["ename"] == "NameError"
    assert "left behind by the switch to interpreter (--drop)" in result.error
    assert "left behind" in result.text


def test_a_placeholder_names_the_switch_that_left_it(kernel):
    kernel.run("numbers = (n for n in [1])\n%device interpreter")
    assert "Left behind" not in kernel.run("%device cpu").text
    assert "left behind by the switch to interpreter" in kernel.attempt("next(numbers)").error
    assert "(generator)" in kernel.run("numbers").text


def test_what_cannot_be_saved_stops_the_switch_until_it_is_dropped(kernel):
    pid = kernel.status()["worker_pid"]
    kernel.run(f"good, box = 1, [{UNSAVEABLE}]\ncrate = {{'box': box}}")
    error = kernel.attempt("%device interpreter").error
    assert error.endswith("run: %device interpreter --drop 'box[0]'")
    assert kernel.status()["worker_pid"] == pid
    assert kernel.value("crate['box'] is box")
    assert "box[0] (--drop)" in kernel.take_advice(error)
    assert kernel.value("good") == 1


def test_what_cannot_be_loaded_stops_the_switch(host, tmp_path):
    install(tmp_path / "site-packages", {"gone.py": "class Thing: pass"})
    host.run("import sys\nsys.path.append('site-packages')\nfrom gone import Thing")
    host.run("class Bomb:\n    def __reduce__(self): return int, ('x',)\nbomb = Bomb()\nbombs = [bomb]")
    (tmp_path / "site-packages/gone.py").unlink()
    error = host.attempt("%device cpu").error
    assert "needs the module gone" in error
    assert error.endswith("--drop 'Thing,bomb,bombs[0]'")
    assert host.status()["device"] is None
    assert host.value("bombs[0] is bomb")


def test_a_dry_run_says_what_would_happen_and_keeps_the_worker(kernel):
    pid = kernel.status()["worker_pid"]
    text = kernel.run("a, f = 1, __import__('socket').socket()\n%device interpreter --dry-run").text
    assert "Would carry 1 variable" in text
    assert "Would leave behind: f (socket)" in text
    assert kernel.status()["worker_pid"] == pid


def test_a_fresh_worker_has_no_variables(kernel):
    assert "Carried no variables" in kernel.run("a = 1\n%device cpu --fresh").text
    assert not kernel.value("'a' in globals()")


CULPRITS = """
import collections, ctypes, functools
class Learner: pass
class Unloadable:
    def __setstate__(self, state): raise ValueError("boom")
Pair = collections.namedtuple("Pair", "good bad")
def bad():
    made = {culprit}
    made.note = 1
    return made
learner = Learner()
learner.weights, learner.log = [1, 2], bad()
cfg = {{"log, old": bad(), "pair": Pair(1, bad()), "learner": learner}}
bound, whole = functools.partial(print, bad()), bad()
"""


@pytest.mark.parametrize("culprit", ["ctypes.pointer(ctypes.c_int())", "Unloadable()"], ids=["save", "load"])
def test_the_line_that_an_error_advises_drops_only_the_paths_that_fail(kernel, culprit):
    kernel.run(CULPRITS.format(culprit=culprit))
    error = kernel.attempt("%device restart").error
    assert error.endswith('''--drop "learner.log,cfg['log, old'],cfg['pair'][1],bound,whole"''')
    assert "learner.log (--drop)" in kernel.take_advice(error)
    assert "Left behind" not in kernel.take_advice(error)
    assert kernel.value("[learner.weights, cfg['pair'].good, cfg['learner'] is learner]") == [[1, 2], 1, True]
    assert "--drop" in kernel.attempt("learner.log.write").error


NESTED = """
import types
learner, cfg = types.SimpleNamespace(weights=[1, 2]), {'log': [1], 'other': [2], 3: [3]}
kept = cfg['log']
"""


@pytest.mark.parametrize(
    ("typo", "advice"),
    [
        ("learner.weight", "Did you mean learner.weights?"),
        ("lerner.weights", "Did you mean learner?"),
        ("cfg[", "cannot read the path"),
    ],
)
def test_a_mistyped_path_gets_advice(kernel, typo, advice):
    assert advice in kernel.attempt(f"{NESTED}\n%device restart --drop {typo}").error


def test_a_dry_run_drops_nothing(kernel):
    assert "cfg[log] (--drop)" in kernel.run(f"{NESTED}\n%device restart --dry-run --drop cfg['log']").text
    assert kernel.value("cfg['log']") == [1]


def test_paths_work_as_people_type_them(kernel):
    kernel.run(NESTED)
    kernel.run(
        """%device restart --drop cfg['log'], cfg[3] --drop 'cfg["other"]' --drop learner.weights[-1]"""
    )
    assert kernel.value("[type(value).__name__ for value in cfg.values()]") == ["Placeholder"] * 3
    assert kernel.value("[type(value).__name__ for value in learner.weights]") == ["int", "Placeholder"]
    assert kernel.value("kept") == [1]


def test_outputs_follow_with_their_identity(kernel):
    number = kernel.run("table = [1]\ntable").reply["execution_count"]
    kernel.run("6 * 7")
    kernel.run("%device restart")
    assert kernel.value(f"[_, __ is table, Out[{number}] is _{number} is table]") == [42, True, True]


def test_an_output_does_not_bring_along_what_was_dropped(kernel):
    kernel.run("table = [1]\n{'of': table}")
    assert "since they hold what was dropped: Out[" in kernel.run("%device restart --drop table").text
    assert "an output that held what was dropped" in kernel.value("repr(_)")


@pytest.mark.parametrize(
    "spoil",
    [UNSAVEABLE, "type('Bomb', (), {'__reduce__': lambda _: (int, ('no',))})()"],
    ids=["cannot be saved", "cannot be loaded"],
)
def test_a_way_back_that_would_lose_something_stays_on_the_device_of_the_visit(kernel, spoil):
    kernel.run("results = {'overnight': [0.91]}")
    error = kernel.attempt(f"%%device interpreter\nresults['new'] = {spoil}").error
    assert error.startswith("Cannot switch back to cpu")
    assert "Still on interpreter" in error
    assert kernel.value("list(results)") == ["overnight", "new"]
    kernel.take_advice(error)
    assert (kernel.status()["device"], kernel.value("results['overnight']")) == ("cpu", [0.91])


@pytest.fixture(scope="module")
def on_cards(start_shared_kernel, cards):
    """A kernel on stand-in cards of 32 MiB."""
    return start_shared_kernel("%load_ext devwidget", env=cards | {"STAND_IN_NPU_MEMORY": 32 << 20})


@needs("torch")
def test_an_output_takes_no_memory_on_a_card(on_cards):
    on_cards.run("%reset -f\n%device off\nimport torch\nweights = torch.ones(2)")
    for cell in ("weights + 1", "%device npu:0", "weights", "weights * 2"):
        on_cards.run(cell)
    assert "since they hold device memory: Out[" in on_cards.run("%device restart").text
    assert "held device memory" in on_cards.value("repr(_)")
    assert on_cards.value("[__ is weights, ___.is_cpu]") == [True, True]


NET = """
import ctypes, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
net = Net()
net.head.handle = ctypes.pointer(ctypes.c_int())
"""


@needs("torch")
def test_keep_and_drop_take_a_submodules_path(on_cards):
    on_cards.run(f"%reset -f\n%device off\n{NET}")
    error = on_cards.attempt("%device npu:0 --keep net.table").error
    assert error.endswith("--keep net.table --drop net.head.handle")
    on_cards.take_advice(error)
    assert on_cards.value("[net.table.weight.device.type, net.head.weight.device.type]") == ["cpu", "npu"]


@needs("torch")
def test_what_does_not_fit_on_a_card_is_offered_a_place_on_the_cpu_first(on_cards):
    on_cards.run("%reset -f\n%device off\nimport torch\nhuge = torch.zeros(64 << 20, dtype=torch.uint8)")
    keeping, dropping = on_cards.attempt("%device npu:0").error.splitlines()[-2:]
    assert keeping.endswith("%device npu:0 --keep huge")
    assert dropping.endswith("--drop huge")
    on_cards.take_advice(keeping)
    assert on_cards.value("huge.is_cpu")
