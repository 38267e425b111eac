"""The debugger stops where it would in a plain kernel, wherever the notebook goes."""

import re

import psutil
from debugging import UNFROZEN, Debugger
from kernels import is_running, until

LOAD = '__import__("devwidget").load_ipython_extension(get_ipython())'
STEPPED = """
import os
def write():
    os.environ["XLA_FLAG"] = "misspelt"
write()
a = 1"""
CHILD = """
import psutil, subprocess, sys
with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
    while not (words := psutil.Process(child.pid).cmdline()):
        pass
    print("pydevd" in str(words))
    child.kill()
del child"""
FAILING = ["import os\nos.environ['A=B'] = ''", "import atexit\natexit.register(3)", "def f(): 1 / 0\nf()"]


def session(debugger):
    """All that a user sees of one."""
    stops = debugger.stops(STEPPED, "stepIn", *["next"] * 9)
    debugger.stops("pass")  # in which the last step ends
    child = debugger.kernel.run(CHILD).stdout
    # pyzmq starts a thread at its first large message, as the news of a child that was quick to attach can be.
    debugger.kernel.run("print('.' * 100_000)")
    threads = [thread["name"] for thread in debugger.ask("threads")["threads"]]
    print(threads)  # shown if their number differs
    return {"stops": stops, "child is debugged": child, "threads": len(threads)}


def tracebacks(kernel):
    return [re.sub(r"In\[\d+\]|\x1b\[[\d;]*m", "", kernel.attempt(cell).text) for cell in FAILING]


def test_it_is_a_plain_kernels_debugger_wherever_the_notebook_goes(start_kernel, tmp_path):
    kernel = start_kernel(**UNFROZEN, env={"DEVWIDGET_TEST_OWNER": tmp_path})
    errors, debugger = tracebacks(kernel), Debugger(kernel).start()
    debugger.break_at(STEPPED, 4)
    plain = session(debugger)
    assert plain["stops"][0] == [("cell", "write", 4), ("cell", "<module>", 5)]
    kernel.run(LOAD, silent=True)
    assert tracebacks(kernel) == errors
    assert session(debugger) == plain

    since, leaving = len(kernel.published), "%device cpu\ntry: 1 / 0\nexcept ZeroDivisionError: pass"
    debugger.ask("setExceptionBreakpoints", filters=["raised"])
    assert debugger.stops(leaving) == [[("cell", "<module>", 2)]]
    debugger.ask("setExceptionBreakpoints", filters=[])
    assert session(debugger) == plain

    kernel.run("%device park")
    assert debugger.ask("debugInfo")["isStarted"]
    visit = "%%device cpu\na = 2\na = 3"
    debugger.break_at(visit, 3)
    assert debugger.stops(visit) == [[("cell", "<module>", 3)]]
    events = {message["content"].get("event") for message in kernel.published[since:]}
    assert not events & {"initialized", "terminated", "exited"}

    def is_ours(process):
        return (process.info["environ"] or {}).get("DEVWIDGET_TEST_OWNER") == str(tmp_path) and is_running(
            process.pid
        )

    kernel.close()
    until(lambda: not any(map(is_ours, psutil.process_iter(["environ"]))))


def test_turned_on_in_a_worker_it_comes_back_to_the_host(worker):
    debugger, returning = Debugger(worker).start(), "%device off\na = 1"
    debugger.break_at(returning, 2)
    # Reading ahead in a cursor takes a fork.
    worker.run("import sqlite3\nrows = sqlite3.connect(':memory:').execute('select 1 union select 2')")
    assert debugger.stops(returning, "next") == [[("cell", "<module>", 2)]]
    debugger.stop()
    assert worker.value("rows.fetchall()") == [[1], [2]]
