"""Threads and tasks that run beside a switch."""

from kernels import write

TRAINING = """
import threading, time, numpy as np
a, state, lock, done, unrelated = np.zeros(2_000_000), {'step': 0}, threading.Lock(), threading.Event(), [1]
def train():
    while not done.wait(0.002):
        with lock:
            a[0] += 1
            a[-1] += 1
            state['step'] += 1
thread = threading.Thread(target=train, name='trainer', daemon=True)
thread.start()
"""


def test_a_thread_that_changes_variables_stops_the_switch_and_is_named(emptied_worker):
    emptied_worker.run(TRAINING)
    error = emptied_worker.attempt("%device restart").error
    assert "the thread trainer is changing it" in error
    assert "unrelated" not in error
    assert emptied_worker.value("thread.is_alive()")
    emptied_worker.run("done.set()\nthread.join()\n%device restart")
    assert emptied_worker.value("bool(a[0] == a[-1] == state['step'] > 0)")


def test_a_task_cannot_tear_the_snapshot(emptied_worker):
    emptied_worker.run(
        "import asyncio, numpy as np\na, state = np.zeros(1000), {'step': 0}\n"
        "async def train():\n    while True:\n        a[0] += 1\n        state['step'] += 1\n        await asyncio.sleep(0.001)\n"
        "task = asyncio.ensure_future(train())"
    )
    assert "Stopped: the task train" in emptied_worker.run("%device restart").text
    assert emptied_worker.value("bool(a[0] == state['step'] > 0)")


def test_a_task_that_finishes_after_the_save_is_named(emptied_worker):
    emptied_worker.run(
        "import asyncio, os, time\n"
        "async def compute():\n    global result\n"
        "    while not os.path.exists('loading'): await asyncio.sleep(0.01)\n"
        "    result = 42\n    open('done', 'w').close()\n"
        "def wait():\n    open('loading', 'w').close()\n    while not os.path.exists('done'): time.sleep(0.01)\n"
        "class Slow:\n    def __reduce__(self): return (lambda: wait() or Slow()), ()\n"
        "slow, task = Slow(), asyncio.ensure_future(compute())"
    )
    assert "Stopped: the task compute." in emptied_worker.run("%device restart").text


def test_threads_that_change_nothing_end_with_the_switch_and_are_named(host_or_worker, tmp_path):
    kernel = host_or_worker
    kernel.run(
        "import threading, time\nsettings = {'pause': 0.01}\n"
        "def beat():\n    while True:\n        with open('beats', 'a') as file: file.write('.')\n"
        "        time.sleep(settings['pause'])\n"
        "threading.Thread(target=beat, name='heart').start()"
    )
    result = kernel.run("%device restart")
    assert "Stopped: the thread heart" in result.text
    assert "Error" not in result.text
    beats = (tmp_path / "beats").read_text()
    kernel.run("time.sleep(0.3)")
    assert (tmp_path / "beats").read_text() == beats


def test_a_result_that_comes_after_the_save_is_not_lost(emptied_worker, tmp_path):
    emptied_worker.run(
        "import os, threading, time\n"
        "def compute():\n    global result\n    while not os.path.exists('loading'): time.sleep(0.01)\n"
        "    result = 42\n    open('done', 'w').close()\n"
        "def wait():\n    open('loading', 'w').close()\n    while not os.path.exists('done'): time.sleep(0.01)\n"
        "class Slow:\n    def __reduce__(self): return (lambda: wait() or Slow()), ()\n"
        "slow, result = Slow(), None\nthreading.Thread(target=compute, name='late').start()"
    )
    assert "result: the thread late is changing it" in emptied_worker.attempt("%device restart").error
    emptied_worker.run("%device restart")
    assert emptied_worker.value("result") == 42


def test_a_thread_in_a_module_that_is_named_like_a_helper_still_stops_the_switch(worker, tmp_path):
    counting = "import time\ndef count(seen):\n    while True: seen.append(time.sleep(0.001))"
    write(tmp_path, {"loky_tools.py": counting})
    worker.run("import threading, loky_tools\nseen = []")
    worker.run("threading.Thread(target=loky_tools.count, args=[seen], daemon=True).start()")
    assert "is changing it" in worker.attempt("%device restart").error
