"""The kinds of request that VS Code's Jupyter extension sends, with its flags."""

import json

import pytest
from kernels import UNSAVEABLE, LabComm, checkpointed, needs, until, untrue

LOAD = "%load_ext devwidget"
VERSION_PROBE = (
    "import ipywidgets as _vscode_widgets\nprint(_vscode_widgets.__version__)\ndel _vscode_widgets"
)
START_UP = """
def _vscode_install():
    import sys, types
    waiting = {}

    def ask(question, callback):
        waiting[question] = callback

    def answer(question, text):
        waiting.pop(question)(text)

    sys.modules["vscode"] = editor = types.ModuleType("vscode")
    editor.chat = types.ModuleType("chat")
    editor.chat.ask, editor.chat.answer = ask, answer

_vscode_install()
del _vscode_install

import os
import types as _vscode_types

def _vscode_name(number):
    return f"<window-{number}>"

def _vscode_hook(method):
    plain = method.__func__

    def named(shell, *args, **options):
        if not options.get("store_history"):
            return plain(shell, *args, **options)
        os.environ["IPYKERNEL_CELL_NAME"] = _vscode_name(shell.execution_count)
        try:
            return plain(shell, *args, **options)
        finally:
            del os.environ["IPYKERNEL_CELL_NAME"]

    return _vscode_types.MethodType(named, method.__self__)

get_ipython().run_cell = _vscode_hook(get_ipython().run_cell)
__vsc_ipynb_file__ = "/notebooks/study.ipynb"
%config Completer.use_jedi = False
os.environ["FROM_START_UP"] = "yes"
__import__("sys").path.append("/from/start-up")
"""
SET_UP = """
__import__('vscode').chat.ask.__name__ == 'ask'
not get_ipython().Completer.use_jedi
__vsc_ipynb_file__ == '/notebooks/study.ipynb'
os.environ['FROM_START_UP'] == 'yes' and 'IPYKERNEL_CELL_NAME' not in os.environ
'/from/start-up' in __import__('sys').path
"""
LIST_VARIABLES = "_vscode_names = %who_ls\nprint(__import__('json').dumps(_vscode_names))\ndel _vscode_names"
DESCRIBE = "def _vscode_describe(value):\n    print(type(value).__name__)\n_vscode_describe({})\ndel _vscode_describe"
IN_A_THREAD = """
def _vscode_later():
    import threading, IPython.display
    handle = IPython.display.display({{"application/x-waiting": ""}}, raw=True, display_id=True)
    def work():
        handle.update({{"application/x-answer": {}}}, raw=True)
    threading.Thread(target=work, daemon=True).start()
_vscode_later()
del _vscode_later
"""


def cell(kernel, code):
    return kernel.run(code, store_history=True, stop_on_error=False)


def aside(kernel, code):
    return kernel.attempt(code, store_history=False, stop_on_error=False)


def outputs(result):
    return [
        message for message in result.messages if message["msg_type"] in ("stream", "display_data", "error")
    ]


def variable_view(kernel):
    """It reads the first output alone, and takes stderr there for a failure."""
    first = outputs(aside(kernel, LIST_VARIABLES))[0]["content"]
    assert first.get("name") == "stdout", first
    return json.loads(first["text"])


def from_thread(kernel, expression):
    since = len(kernel.published)
    assert aside(kernel, IN_A_THREAD.format(expression)).ok
    update = kernel.wait_for(
        lambda message: "application/x-answer" in message["content"].get("data", ()), since
    )
    return update["content"]["data"]["application/x-answer"]


def completions(kernel, text):
    return from_thread(kernel, f"get_ipython().kernel.do_complete({text!r}, {len(text)})")["matches"]


def look_around(kernel):
    completions(kernel, "da")
    kernel.ask("complete_request", {"code": "__file__.", "cursor_pos": 9})
    kernel.ask("inspect_request", {"code": "data", "cursor_pos": 2, "detail_level": 0})
    assert aside(kernel, VERSION_PROBE).ok
    kernel.run("pass", silent=True)
    return variable_view(kernel)


def assert_set_up(kernel):
    assert untrue(kernel, SET_UP) == {}
    result = cell(kernel, "print((lambda: 0).__code__.co_filename)")
    assert result.stdout == f"<window-{result.reply['execution_count']}>\n"


def open_notebook(start, **options):
    kernel = start(**options)
    for code in (VERSION_PROBE, START_UP):
        assert aside(kernel, code).ok
    return kernel


@pytest.fixture(scope="module")
def editor(start_shared_kernel):
    kernel = open_notebook(start_shared_kernel)
    cell(kernel, f"{LOAD}\ndata = [1]\n%device cpu")
    return kernel


def test_what_the_start_up_code_has_set_up_follows_every_move(start_kernel):
    kernel = open_notebook(start_kernel)
    cell(kernel, "_own, heard = 1, []\n__import__('vscode').chat.ask('why', heard.append)")
    summary = cell(kernel, f"{LOAD}\n%device cpu").text
    assert "Carried 3 variables" in summary and summary.endswith("B)."), summary  # with os
    assert_set_up(kernel)
    assert not aside(kernel, DESCRIBE.format("misspelt")).ok  # which leaves its helper
    for move in ("%device restart", "%device park", "%device off"):
        summary = cell(kernel, move).text
        assert "3 variables" in summary and summary.endswith("B)."), summary
        cell(kernel, "pass")
        assert_set_up(kernel)
    assert aside(kernel, "__import__('vscode').chat.answer('why', 'because')").ok
    assert kernel.value("heard") == ["because"]


def test_devwidget_may_be_loaded_first_and_the_start_up_code_may_switch(start_kernel):
    kernel = open_notebook(start_kernel, arguments=["--ext=devwidget"])
    assert aside(kernel, f"{LOAD}\n%device cpu").ok
    assert kernel.status()["device"] == "cpu"
    assert_set_up(kernel)
    assert "study-" in cell(kernel, "data = 1\n%device save").text
    cell(kernel, "%%capture\nimport vscode\nfrom vscode import chat\n%device restart")
    assert untrue(kernel, "vscode is __import__('vscode') and vscode.chat is chat") == {}
    assert_set_up(kernel)


@needs("matplotlib")
def test_the_theme_of_plots_follows(start_kernel):
    kernel = start_kernel()
    theme = "import matplotlib.style\n%matplotlib inline\n_vscode_plots = dict(matplotlib.rcParams)\n"
    assert aside(kernel, theme + "matplotlib.style.use('dark_background')").ok
    assert "Carried 1 variable " in cell(kernel, f"{LOAD}\n%device cpu").text
    assert cell(kernel, "import matplotlib.pyplot as plt\nplt.plot([1]);").displays[0]["data"]["image/png"]
    truths = "matplotlib.rcParams['axes.facecolor'] == 'black' != _vscode_plots['axes.facecolor']"
    assert untrue(kernel, truths) == {}


def test_a_helper_that_cannot_move_stops_no_switch(host):
    assert aside(host, "import ctypes as _c\n_vscode_handle = _c.pointer(_c.c_int())").ok
    cell(
        host,
        "plain = get_ipython().showtraceback\nget_ipython().showtraceback = lambda to=plain: to()\ndel plain",
    )
    summary = cell(host, "%device cpu").text
    assert "Carried no variables" in summary
    assert "_vscode_handle" in summary
    assert "the shell's replaced showtraceback (it wraps a function of this process)" in summary


def test_the_users_own_private_names_stay_variables(start_kernel, tmp_path):
    (tmp_path / "prepare.py").write_text(f"_state = {UNSAVEABLE}")
    kernel = start_kernel("%run prepare.py\nfrom json import __author__", LOAD)
    cell(kernel, f"import threading\ndef work():\n    global _result\n    _result = {UNSAVEABLE}")
    assert aside(kernel, "(lambda thread: (thread.start(), thread.join()))(threading.Thread(target=work))").ok
    assert "--drop _result,_state" in kernel.attempt("%device cpu").error.replace(
        "_state,_result", "_result,_state"
    )
    assert kernel.value("'__author__' in get_ipython().user_ns_hidden") is False


def test_a_module_that_a_cell_has_made_follows_and_is_saved(host, tmp_path):
    cell(
        host,
        "import sys, types\nsys.modules['made'] = types.ModuleType('made')\nsys.modules['made'].rate = 0.1",
    )
    for line in (
        "%device cpu",
        f"%device save {tmp_path / 'made'}",
        "%device cpu --fresh",
        f"%device load {tmp_path / 'made'}",
    ):
        assert "Left behind" not in cell(host, line).text
    assert host.value("__import__('made').rate") == 0.1


def test_a_save_loads_elsewhere_without_the_editor(editor, host, tmp_path):
    cell(editor, f"%device save {tmp_path / 'state'}")
    assert "Left behind" not in host.run(f"%device load {tmp_path / 'state'}").text
    truths = """
data == [1] and '__vsc_ipynb_file__' not in globals() and 'vscode' not in __import__('sys').modules
'run_cell' not in vars(get_ipython()) and 'IPYKERNEL_CELL_NAME' not in os.environ
"""
    assert untrue(host, truths) == {}


def test_the_views_see_the_worker_and_do_not_wake_a_parked_notebook(editor):
    assert "data" in look_around(editor)
    assert "data" in completions(editor, "dat")
    assert aside(editor, DESCRIBE.format("data")).stdout == "list\n"
    cell(editor, "%device park")
    assert "data" not in look_around(editor)
    assert "the notebook is parked" in aside(editor, DESCRIBE.format("data")).error
    assert "without the variables" in aside(editor, "__file__ = 'C:\\\\other.py'").text
    assert editor.status()["parked"]
    assert cell(editor, "print(data, __file__)").stdout == "[1] C:\\other.py\n"


def test_looking_is_no_change_and_no_activity(editor):
    cell(editor, "%device autosave on")
    written = checkpointed(editor)
    look_around(editor)
    cell(editor, "%device park")  # which would first write any that is due
    assert editor.status()["checkpoint"] == written

    cell(editor, "data.append(2)")
    until(lambda: editor.value("__import__('devwidget').status().checkpoint") != written, pause=0.1)
    cell(editor, "data.pop()\n%device autosave off\n%device idle 1s")
    until(lambda: variable_view(editor) == [], pause=0.1)
    assert editor.status()["parked"]
    cell(editor, "%device idle off\npass")


def test_a_programs_work_without_history_is_still_work(editor):
    cell(editor, "%device autosave on")
    written = checkpointed(editor)
    result = editor.run("os.environ['JAX_PLATFROMS'] = 'cpu'", store_history=False)
    assert [kind for kind, _ in result.notices] == ["misspelt"]
    LabComm(editor).state(lambda state: state["status"]["checkpoint"] != written)
    cell(editor, "del os.environ['JAX_PLATFROMS']\n%device autosave off")


@needs("jax")
def test_a_start_outside_the_cells_is_put_down_to_none_of_them(start_kernel):
    kernel = start_kernel(f"{LOAD}\n%device cpu\nimport os, jax")
    assert from_thread(kernel, "len(jax.devices())") == 1
    cell(kernel, "pass")
    assert kernel.status()["frameworks"]["jax"]["frozen_by"] is None
    cell(kernel, "%device restart")
    assert aside(kernel, "jax.devices()").ok
    state = kernel.status()["frameworks"]["jax"]
    assert (state["state"], state["frozen_by"]) == ("frozen", None)


@needs("jax")
def test_a_notice_waits_for_a_cell(start_kernel):
    kernel = start_kernel(f"{LOAD}\n%device cpu\nimport os, jax")
    taken_back = "os.environ['JAX_ENABLE_X64'] = '1'\ndel os.environ['JAX_ENABLE_X64']"
    for code in ("JAX_DEBUG_NANS = 1", taken_back, "os.environ['JAX_DISABLE_JIT'] = '1'", LIST_VARIABLES):
        assert not aside(kernel, code).notices
    assert cell(kernel, "pass").notices == [["late", "JAX_DISABLE_JIT"]]
    assert not cell(kernel, "pass").notices


def test_after_a_crash_only_a_cell_starts_a_worker_and_it_hears_why(editor):
    assert aside(editor, "__file__ = 'script.py'").ok
    assert not aside(editor, "os._exit(1)").ok
    assert look_around(editor) == []
    assert editor.value("__import__('os').getpid()") == editor.pid
    result = cell(editor, "print(__file__, __vsc_ipynb_file__)")
    assert "Its variables are gone" in result.text
    assert "Now on cpu" in result.text
    assert result.stdout == "script.py /notebooks/study.ipynb\n"
