"""A cell in a worker behaves as in a plain kernel."""

import re

import IPython
import pytest
from kernels import WAITING, Result, is_running, needs, subshells, until


@pytest.fixture
def kernel(shared_worker):
    return shared_worker


def test_cells_run_in_another_process_under_the_hosts_session(kernel):
    result = kernel.run("import os\nprint(os.getpid())")
    assert int(result.stdout) == kernel.status()["worker_pid"] != kernel.pid
    assert len({message["header"]["session"] for message in result.messages}) == 1
    assert [message["msg_type"] for message in result.messages] == [
        "status",
        "execute_input",
        "stream",
        "status",
    ]


def test_native_output_comes_once(kernel):
    since = len(kernel.published)
    kernel.run(
        "import os, time\nos.write(1, b'nat' + b'ive-out\\n')\nos.write(2, b'nat' + b'ive-err\\n')\ntime.sleep(0.5)"
    )
    kernel.run("time.sleep(0.3)")
    text = "".join(
        message["content"]["text"] for message in kernel.published[since:] if message["msg_type"] == "stream"
    )
    assert sorted(text.split()) == ["native-err", "native-out"]


def test_a_forked_childs_output_arrives(kernel):
    code = """
import multiprocessing, time
child = multiprocessing.get_context("fork").Process(target=print, args=("from the child",), kwargs={"flush": True})
child.start()
child.join()
time.sleep(0.3)"""
    assert "from the child" in kernel.run(code).stdout


def test_a_rich_display_can_be_updated(kernel):
    result = kernel.run(
        "from IPython.display import HTML\nshown = display(HTML('<b>1</b>'), display_id=True)\nshown.update(HTML('<b>2</b>'))"
    )
    assert [display["data"]["text/html"] for display in result.displays] == ["<b>2</b>"]


@needs("matplotlib", "tqdm")
def test_figures_and_progress_bars_are_shown(kernel):
    result = kernel.run(
        "import matplotlib.pyplot as plt, tqdm\nfor _ in tqdm.trange(3): pass\nplt.plot([1, 2]);"
    )
    assert "image/png" in result.displays[0]["data"]
    assert "3/3" in result.text


def test_input_and_getpass_ask_the_front_end(kernel):
    request = kernel.submit("import getpass\nprint(input('name? '), getpass.getpass())")
    for password, answer in ((False, "Ada"), (True, "hunter2")):
        assert kernel.client.get_stdin_msg(timeout=60)["content"]["password"] is password
        kernel.client.input(answer)
    assert kernel.collect(request).stdout == "Ada hunter2\n"


PAUSE_AFTER_SENDING = """
import time
from devwidget.host.processes.link import Link
def request_and_pause(link, channel, message, request=Link.request, **options):
    reply = request(link, channel, message, **options)
    time.sleep(0.5 * ("input" in message["content"].get("code", "")))
    return reply
Link.request = request_and_pause
"""


def test_input_is_asked_for_when_the_worker_is_quicker_than_the_host(start_frameworkless):
    kernel = start_frameworkless(f"exec({PAUSE_AFTER_SENDING!r}, {{}})", "%load_ext devwidget\n%device cpu")
    request = kernel.submit("print(input())")
    kernel.client.get_stdin_msg(timeout=30)
    kernel.client.input("Ada")
    assert kernel.collect(request).stdout == "Ada\n"


def test_input_can_be_interrupted_and_asked_again(kernel):
    request = kernel.submit("input()", stop_on_error=False)
    kernel.client.get_stdin_msg(timeout=60)
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).reply["ename"] == "KeyboardInterrupt"
    request = kernel.submit("print(input())")
    kernel.client.get_stdin_msg(timeout=60)
    kernel.client.input("again")
    assert kernel.collect(request).stdout == "again\n"


@pytest.mark.parametrize("by_message", [False, True])
def test_an_interrupt_stops_the_cell_and_keeps_the_variables(kernel, by_message):
    request = kernel.submit(f"kept = 7\n{WAITING}", stop_on_error=False)
    kernel.wait_for_text("waiting")
    if by_message:
        kernel.ask("interrupt_request", {}, "control")
    else:
        kernel.manager.interrupt_kernel()
    assert kernel.collect(request).reply["ename"] == "KeyboardInterrupt"
    kernel.manager.interrupt_kernel()  # while idle, it is ignored
    until(lambda: kernel.attempt("pass").ok)
    assert kernel.value("kept") == 7


@pytest.mark.parametrize("step", ["init_metadata", "do_execute", "finish_metadata"])
def test_an_interrupt_just_outside_the_cells_code_is_answered(worker, step):
    worker.run(f"""
import signal
kernel, kept = get_ipython().kernel, 7
original = kernel.{step}
def interrupted(*args, **options):
    if 'target' in kernel.get_parent()['content']['code'].split():
        signal.raise_signal(signal.SIGINT)
    return original(*args, **options)
kernel.{step} = interrupted""")
    assert worker.attempt("target = 1").reply["ename"] == "KeyboardInterrupt"
    after = worker.run("kept, In[-2]")
    assert after.text == "(7, 'target = 1')"
    assert after.of("execute_result")[0]["execution_count"] == after.reply["execution_count"]


def test_an_interrupt_cannot_make_the_output_thread_pass_for_ended(worker):
    worker.run("""
import contextlib, signal
thread = get_ipython().kernel.iopub_thread.thread
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(300):
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while True:
            thread.is_alive()""")
    assert worker.value("thread.is_alive()")


def test_an_interrupted_or_malformed_request_holds_up_nothing(worker):
    worker.run(
        "import signal\nget_ipython().kernel.do_complete = lambda *_: signal.raise_signal(signal.SIGINT)"
    )
    assert worker.ask("complete_request", {"code": "a", "cursor_pos": 1})["ename"] == "KeyboardInterrupt"
    assert worker.ask("inspect_request", {})["ename"] == "KeyError"
    assert worker.value("6 * 7") == 42


def test_completion_and_help_come_from_the_worker(kernel):
    kernel.run("def only_in_the_worker():\n    'Its own words.'")
    assert kernel.ask("complete_request", {"code": "only_in", "cursor_pos": 7})["matches"] == [
        "only_in_the_worker"
    ]
    inspected = kernel.ask(
        "inspect_request", {"code": "only_in_the_worker", "cursor_pos": 4, "detail_level": 0}
    )
    assert "Its own words." in inspected["data"]["text/plain"]
    assert "Its own words." in kernel.run("only_in_the_worker?").reply["payload"][0]["data"]["text/plain"]
    assert "--dry-run" in kernel.run("%device?").reply["payload"][0]["data"]["text/plain"]


def test_await_magics_and_shell_escapes_work(kernel):
    assert kernel.run("import asyncio\nawait asyncio.sleep(0, 41) + 1").text == "42"
    assert "Wall time" in kernel.run("%%time\npass").stdout
    assert kernel.run("word = 'hello'\n!echo $word").stdout.strip() == "hello"


def test_an_error_aborts_the_queued_cells(kernel):
    failing = kernel.submit("import time\ntime.sleep(0.5)\n1 / 0")
    queued = kernel.submit("ran = True")
    assert kernel.collect(failing).reply["ename"] == "ZeroDivisionError"
    assert kernel.collect(queued).reply["status"] == "aborted"
    until(lambda: kernel.attempt("pass").ok)
    assert not kernel.value("'ran' in globals()")


def test_a_threads_output_arrives_after_its_cell(kernel):
    kernel.run("import threading\nthreading.Timer(0.5, print, ['la' + 'ter']).start()")
    assert kernel.wait_for_text("later")["msg_type"] == "stream"


@pytest.mark.parametrize("count", [100_000, pytest.param(1_000_000, marks=pytest.mark.exhaustive)])
def test_a_flood_of_lines_keeps_its_order(kernel, count):
    text = kernel.run(f"for line in range({count}): print(line)").stdout
    assert text == "".join(f"{line}\n" for line in range(count))


def test_output_that_is_being_sent_as_its_cell_ends_is_waited_for(kernel):
    code = """
import sys, threading, time
is_sending = threading.Event()
class SlowEcho:
    def write(self, text): pass
    def flush(self):
        is_sending.set()
        time.sleep(0.3)
echo, sys.stdout.echo = sys.stdout.echo, SlowEcho()
sys.stdout.write("last words")
is_sending.wait()
sys.stdout.echo = echo
"""
    # Twice, since the first cell after a reset may flush for reasons of its own.
    assert [kernel.run(code).stdout for _ in range(2)] == ["last words"] * 2


def model_id(result):
    return result.displays[-1]["data"]["application/vnd.jupyter.widget-view+json"]["model_id"]


def set_value(kernel, comm_id, **state):
    return kernel.send(
        "comm_msg", {"comm_id": comm_id, "data": {"method": "update", "state": state, "buffer_paths": []}}
    )


def test_widgets_work_both_ways(kernel):
    slider = model_id(
        kernel.run(
            "import ipywidgets\nslider = ipywidgets.IntSlider()\nslider.observe(lambda c: print('saw', c.new), 'value')\nslider"
        )
    )
    for value in range(1, 21):
        request = set_value(kernel, slider, value=value)
        kernel.wait_for_idle(request)
        own = [message for message in kernel.published if message["parent_header"].get("msg_id") == request]
        assert own[-1]["content"] == {"execution_state": "idle"}
        assert Result({}, own).text == f"saw {value}\n"
    assert {"value": 3} in [
        message["data"].get("state") for message in kernel.run("slider.value = 3").of("comm_msg")
    ]


def test_a_reloaded_page_finds_the_widgets_of_both_processes(kernel):
    panel = model_id(kernel.run("%device"))
    image = model_id(kernel.run("import ipywidgets\nipywidgets.Image(value=b'abc')"))
    assert {panel, image} <= kernel.ask("comm_info_request", {"target_name": "jupyter.widget"})[
        "comms"
    ].keys()
    opening = {"comm_id": "control", "target_name": "jupyter.widget.control", "data": {}}
    kernel.send("comm_open", opening, metadata={"version": "1.0.0"})
    kernel.send("comm_msg", {"comm_id": "control", "data": {"method": "request_states"}})
    answer = kernel.wait_for_text("update_states")
    assert {panel, image} <= answer["content"]["data"]["states"].keys()
    assert [bytes(buffer) for buffer in answer["buffers"]] == [b"abc"]


@subshells
def test_a_subshell_answers_during_a_cell(kernel):
    subshell = kernel.ask("create_subshell_request", {}, "control")["subshell_id"]
    waiting = kernel.submit(
        "import threading\ngate = threading.Event()\nprint('wait' + 'ing', flush=True)\ngate.wait()"
    )
    kernel.wait_for_text("waiting")
    result = kernel.run("gate.set()\nprint('opened')", subshell_id=subshell)
    assert {message["parent_header"]["subshell_id"] for message in result.messages} == {subshell}
    assert kernel.collect(waiting).ok
    assert "top-level statement" in kernel.attempt("%device interpreter", subshell_id=subshell).error
    assert kernel.ask("delete_subshell_request", {"subshell_id": subshell}, "control")["status"] == "ok"


def test_two_clients_share_the_worker(kernel):
    other = kernel.connect()
    try:
        assert other.execute_interactive("from_the_other = 5", timeout=60)["content"]["status"] == "ok"
    finally:
        other.stop_channels()
    assert kernel.value("from_the_other") == 5


def test_counts_and_history_run_on_across_switches(host):
    cells = [
        "first = 1",
        "%device cpu",
        "first",
        "first += 1\n%device interpreter\nfirst",
        "%device off\nfirst + 1",
        "first",
    ]
    results = [host.run(cell) for cell in cells]
    assert [result.reply["execution_count"] for result in results] == [2, 3, 4, 5, 6, 7]
    assert [[message["execution_count"] for message in result.of("execute_input")] for result in results] == [
        [n] for n in range(2, 8)
    ]
    shown = [
        (message["execution_count"], message["data"]["text/plain"])
        for result in results
        for message in result.of("execute_result")
    ]
    assert shown == [(4, "1"), (5, "2"), (6, "3"), (7, "2")]
    host.run("%device cpu")
    assert host.value("[In[2], In[4], _i7, len(In)]") == ["first = 1", "first", "first", 9]
    tail = host.ask("history_request", {"hist_access_type": "tail", "n": 7, "raw": True, "output": False})[
        "history"
    ]
    assert [text for _, _, text in tail] == [*cells, "%device cpu"]
    assert len({session for session, _, _ in tail}) == 1


def test_the_cell_that_loads_devwidget_may_switch_half_way(start_kernel):
    kernel = start_kernel()
    result = kernel.attempt(
        "import os\nbefore = os.getpid()\n%load_ext devwidget\n%device cpu\nafter = os.getpid()\n1 / 0"
    )
    assert result.reply["ename"] == "ZeroDivisionError"
    assert len(result.of("error")) == 1
    assert "----> 6 1 / 0" in re.sub(r"\x1b\[[\d;]*m", "", result.text)
    if IPython.version_info >= (8,):  # before, a traceback names no cell
        assert "In[1]" in result.text
        assert "line 6" in result.text
    assert kernel.value("[before, after]") == [kernel.pid, kernel.status()["worker_pid"]]


def test_exit_ends_both_processes(worker):
    pid = worker.status()["worker_pid"]
    assert worker.run("exit()").reply["payload"][0]["source"] == "ask_exit"
    until(lambda: not worker.manager.is_alive() and not is_running(pid))


def test_shutdown_runs_the_workers_exit_handlers(worker, tmp_path):
    worker.run("import atexit, pathlib\natexit.register(pathlib.Path('bye').touch)")
    worker.manager.shutdown_kernel()
    assert (tmp_path / "bye").exists()


def test_a_breakpoint_survives_a_switch(worker):
    def debug(command, **arguments):
        return worker.ask(
            "debug_request",
            {"type": "request", "seq": 1, "command": command, "arguments": arguments},
            "control",
        )

    debug("initialize", adapterID="python", pathFormat="path", linesStartAt1=True, columnsStartAt1=True)
    debug("attach")
    cell = "a = 1\nb = a + 1\nprint(b)"
    path = debug("dumpCell", code=cell)["body"]["sourcePath"]
    debug("setBreakpoints", source={"path": path}, breakpoints=[{"line": 2}])
    debug("configurationDone")
    worker.run("%device interpreter")
    since, request = len(worker.published), worker.submit(cell)
    thread = worker.wait_for(lambda message: message["content"].get("event") == "stopped", since)["content"][
        "body"
    ]["threadId"]
    frame = debug("stackTrace", threadId=thread)["body"]["stackFrames"][0]
    assert (frame["line"], frame["source"]["path"]) == (2, path)
    debug("continue", threadId=thread)
    result = worker.collect(request)
    assert result.ok
    assert result.stdout == "2\n"
    # Otherwise each thread writes to the output socket itself, and now and then messages are lost.
    assert worker.value("get_ipython().kernel.iopub_thread.thread.is_alive()")
