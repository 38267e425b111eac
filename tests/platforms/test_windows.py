"""What works differently on Windows. On Linux, test_wine.py runs these."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from handing_over import take_turns
from kernels import WAITING, checkpointed, clean_env, is_running, needs, until, untrue
from machines import GIB, Faults, card, cli, nvidia_machine, python

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
LOAD = "%load_ext devwidget"
SLEEPER = (
    "subprocess.Popen([sys.executable, '-c', '__import__(\"time\").sleep(600)'], stdin=subprocess.DEVNULL)"
)


def folder_of(kernel):
    return Path(kernel.value("__import__('ipykernel').get_connection_file()")).parent


def test_a_switch_brings_the_notebook_and_removes_the_old_worker(host):
    host.run(
        "import collections, os, numpy as np\n"
        "class Point:\n    def __init__(self, x): self.x = x\n"
        "array = np.arange(3_000_000)\nview = array[1:]\npoints = [Point(1)] * 2\ntext = 'λ\\x1a\\r\\n'\n"
        "deep = []\nfor _ in range(30_000): deep = [Point(deep)]\n"
        "os.environ['Kept'] = 'yes'\nos.mkdir('née')\nos.chdir('née')"
    )
    truths = """
        points[0] is points[1] and type(points[0]) is Point and text == 'λ\\x1a\\r\\n'
        array.sum() == 4_499_998_500_000 and np.shares_memory(array, view)
        deep[0].x[0].x and os.environ['KEPT'] == 'yes' and os.getcwd().endswith('née')
    """
    assert host.run("%device cpu\nos.getpid()").text.startswith("Now on cpu")
    old, folder = host.status()["worker_pid"], folder_of(host)
    assert untrue(host, truths) == {}
    assert host.run("%%device cpu --env VISIT=1\nos.getpid()").text.count(" on cpu") == 2
    until(lambda: not is_running(old) and not folder.exists())
    host.run("%device off")
    assert untrue(host, truths) == {}
    assert host.status()["worker_pid"] is None


def test_the_connection_is_signed_encrypted_and_on_loopback(shared_worker):
    connection = json.loads((folder_of(shared_worker) / "connection.json").read_text())
    assert (connection["transport"], connection["ip"]) == ("tcp", "127.0.0.1")
    assert len(connection["key"]) >= 32
    assert shared_worker.value("get_ipython().kernel.stdin_socket.mechanism") == 2  # CURVE
    assert shared_worker.value("hasattr(get_ipython().kernel.iopub_thread, '_pipe_in')") is False


@pytest.mark.parametrize("opening", ["", "%device cpu\n"], ids=["cell", "rest of a switch"])
def test_an_interrupt_reaches_the_worker(shared_worker, opening):
    kernel = shared_worker
    if opening:  # the host then waits outside its event loop
        kernel.run("%device off")
    request = kernel.submit(f"kept = 1\n{opening}{WAITING}")
    kernel.wait_for_text("waiting")
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).reply["ename"] == "KeyboardInterrupt"
    assert until(lambda: (result := kernel.attempt("kept")).ok and result).text == "1"


def test_a_failed_switch_leaves_the_notebook_whole(start_kernel, tmp_path):
    faults = Faults(tmp_path)
    kernel = start_kernel(f"{LOAD}\n%device cpu\n{faults.SETUP}\ndata = [1, 2]", env=faults.env)
    pid, before = kernel.status()["worker_pid"], len(kernel.descendants())
    for step, how in (("start", "interrupt"), ("save", "interrupt"), ("load", "interrupt"), ("load", "kill")):
        faults.arm(step, how)
        request = kernel.submit("%device restart", stop_on_error=False)
        until(faults.reached)
        if how == "interrupt":
            kernel.manager.interrupt_kernel()
        error = kernel.collect(request).error
        assert {"kill": "status 9", "interrupt": "interrupted"}[how] in error
        assert "Still on cpu" in error
        assert kernel.status()["worker_pid"] == pid
        assert kernel.value("data") == [1, 2]
        until(lambda: len(kernel.descendants()) <= before, pause=0.3)


def test_a_crash_is_named_and_a_checkpoint_brings_the_notebook_back(worker):
    worker.run(f"%device autosave on\nimport subprocess, sys\nkept = [1]\nchild = {SLEEPER}.pid")
    child = worker.value("child")
    checkpointed(worker)
    error = worker.attempt("import faulthandler\nfaulthandler._read_null()").error
    assert "crashed with an access violation" in error
    until(lambda: not is_running(child))
    until(lambda: worker.attempt("%device recover").ok)
    assert worker.value("kept") == [1]


def test_the_template_becomes_the_worker_and_nothing_outlives_a_killed_host(start_kernel):
    kernel = start_kernel(
        f"{LOAD}\nimport os\nhost = os.getpid()\n%device cpu", env={"DEVWIDGET_SPARE": "on"}
    )

    def ready_spare():
        return until(
            lambda: (spare := kernel.status()["spare"])["state"] == "ready" and spare["pid"], pause=1.5
        )

    spare = psutil.Process(ready_spare())
    kernel.run("%device restart")
    assert kernel.status()["worker_pid"] == spare.pid
    assert spare.nice() == psutil.Process(kernel.pid).nice()
    ready_spare()
    folder, host = folder_of(kernel), kernel.value("host")
    kernel.run(f"import subprocess, sys\n{SLEEPER}.pid")
    kernel.submit("import ctypes\nopen('holding', 'w').close()\nctypes.PyDLL('kernel32').Sleep(600_000)")
    until((Path(psutil.Process(host).cwd()) / "holding").exists)
    family = kernel.descendants()
    assert len(family) >= 4
    psutil.Process(host).kill()
    until(lambda: not any(is_running(process.pid) for process in family) and not folder.exists())


def test_a_shutdown_runs_exit_handlers_and_leaves_nothing(worker, tmp_path):
    worker.run("import atexit\natexit.register(lambda: open('ended', 'w').close())")
    family, folder = worker.descendants(), folder_of(worker)
    worker.close()
    until(lambda: not any(is_running(process.pid) for process in family) and not folder.exists())
    assert (tmp_path / "ended").exists()


def test_saves_by_windows_paths_and_parking(worker, start_kernel, tmp_path):
    (tmp_path / "new folder").mkdir()
    worker.run("import numpy as np\narray = np.arange(3_000_000)\nending = b'\\x1a'")
    for line in (rf"%device save {tmp_path}\new.devwidget", r'%device save ".\new folder\run.devwidget"') * 2:
        worker.run(line)
    assert (tmp_path / "new folder/run.devwidget").is_file()
    worker.run("%device save\n%device park")
    assert worker.status()["parked"]
    assert worker.run("int(array[-1])").text.endswith("2999999")
    assert "!rmdir /s /q " in worker.run("%device saves").text
    other = start_kernel(
        LOAD, rf"%device load {tmp_path}\new.devwidget", rf"%device save {tmp_path}\new.devwidget"
    )
    assert untrue(other, "array.sum() == 4_499_998_500_000 and ending == b'\\x1a'") == {}


RESOURCES = r"""
import mmap, multiprocessing as mp, os, sqlite3, subprocess, sys, tempfile, numpy as np
with open("data", "wb") as file: file.write(b"a\r\nb\r\nc\r\nd\r\n\x1a")
reader, both = open("data"), open("data", "r+b")
log, appended, nowhere = open("log", "w", encoding="utf-16"), open("appended", "a"), open(os.devnull, "w")
temporary, named = tempfile.TemporaryFile(), tempfile.NamedTemporaryFile("w+", dir=".")
with open("mapped", "w+b") as file:
    file.write(b".....")
    file.flush()
    mapped = mmap.mmap(file.fileno(), 0)
table = np.memmap("table", np.uint8, "w+", shape=4)
database = sqlite3.connect("database")
database.execute("create table t (x)")
database.commit()
memory = sqlite3.connect(":memory:")
memory.execute("create table t (x)")
memory.commit()
lock, counter, waiting = mp.Lock(), mp.Value("i", 0), mp.Queue()
command = subprocess.Popen(["cmd", "/c", "exit 3"], stdin=subprocess.DEVNULL)
command.wait()
entry = next(found for found in os.scandir(os.getcwd()) if found.name == "data")
"""
RESOURCES_TURN = r"""
assert next(reader) == "abcd"[n] + "\n" and both.tell() == n and both.read(1)
with open("appended", "a") as other: other.write("-")
for file in (log, appended, nowhere, named):
    file.write(f"{n}\n")
    file.flush()
temporary.write(b"%d" % n)
mapped.write(b"%d" % n)
table[n] = n + 1
counter.value += 1
database.execute("insert into t values (?)", [n])
memory.execute("insert into t values (?)", [n])
memory.commit()
with lock:
    waiting.put(n)
    assert waiting.get() == n
assert command.wait() == 3 and entry.is_file() and os.path.exists(named.name)
"""
RESOURCES_END = r"""
temporary.seek(0)
named.seek(0)
mapped.close()
table.flush()
log.close()
assert (temporary.read(), named.read(), counter.value) == (b"0123", "0\n1\n2\n3\n", 4)
assert open("log", "rb").read() == "0\r\n1\r\n2\r\n3\r\n".encode("utf-16") and open("data", "rb").read()[-1] == 26
assert open("appended").read() == "-0\n-1\n-2\n-3\n"
assert open("mapped", "rb").read() == b"0123." and open("table", "rb").read() == bytes([1, 2, 3, 4])
assert database.in_transaction and [connection.execute("select sum(x) from t").fetchone() for connection in (database, memory)] == [(6,)] * 2
named.close()
assert not os.path.exists(named.name)
"""


def test_files_and_databases_go_on_where_they_were(host):
    take_turns(host, RESOURCES, RESOURCES_TURN, RESOURCES_END)


def test_what_windows_cannot_hand_over_is_named(shared_worker):
    shared_worker.run(
        "import msvcrt, sqlite3\nlocked = open('locked', 'w')\nmsvcrt.locking(locked.fileno(), msvcrt.LK_NBLCK, 1)\n"
        "memory = sqlite3.connect(':memory:')\nmemory.execute('create table t (x)')\nmemory.execute('insert into t values (1)')"
    )
    assert "commit it or roll it back" in shared_worker.attempt("%device restart").error
    assert "locked (locked file)" in shared_worker.run("memory.commit()\n%device restart").text
    assert shared_worker.value("memory.execute('select x from t').fetchall()") == [[1]]
    shared_worker.run("del locked")


def test_cards_are_listed_and_hidden_with_a_mask_that_windows_keeps(start_kernel, tmp_path):
    machine = nvidia_machine(tmp_path, card(1), card(2, free=3, processes=[[77, None]]))
    cards = [device for device in cli("list", **machine) if device["spec"].startswith("cuda")]
    assert [(device["spec"], device["memory_free"]) for device in cards] == [
        ("cuda:0", 8 * GIB),
        ("cuda:1", 3 * GIB),
    ]
    kernel = start_kernel("import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'", LOAD, env=machine)
    assert "Model 1" in kernel.run("%device list").text  # a write of the notebook's is no ceiling
    assert "Set it to -1" in kernel.run("%env CUDA_VISIBLE_DEVICES=").text
    assert kernel.run("%device cpu\n!echo %CUDA_VISIBLE_DEVICES%").stdout.strip() == "-1"


@needs("torch", "jax")
def test_torch_and_jax_are_guarded_and_go_on_training(host):
    host.run(
        "import jax, os, torch\ntorch.manual_seed(0)\narray = jax.numpy.arange(3.0)\n"
        "model = torch.nn.Linear(2, 1)\noptimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)\n"
        "def step(model, optimizer):\n    optimizer.zero_grad()\n    model(torch.ones(2)).square().backward()\n    optimizer.step()\n"
        "step(model, optimizer)\nimport copy\ntwin = copy.deepcopy((model, optimizer))\nstep(*twin)\n"
        "import numpy as np\nnp.save('zeros', np.zeros(9))\n"
        "private, shared = (torch.from_numpy(np.load('zeros.npy', mode)) for mode in ('c', 'r+'))\nprivate += 1"
    )
    assert host.run("os.environ['jax_num_cpu_devices'] = '2'").notices == [["late", "JAX_NUM_CPU_DEVICES"]]
    host.run("%device apply\nstep(model, optimizer)\nprivate += 1\nshared += 5")
    truths = "torch.equal(model.weight, twin[0].weight)\nlen(jax.devices()) == 2 and float(array.sum()) == 3"
    truths += "\nprivate.sum() == 18 and np.load('zeros.npy').sum() == 45"
    assert untrue(host, truths) == {}


def test_it_loads_in_the_kernel_that_has_just_installed_it():
    forget = "import sys\nsys.path[:] = [folder for folder in sys.path if 'win32' not in folder.lower()]"
    code = f"{forget}\nimport devwidget.extension, win32job\nprint('true')"
    assert python(code) is True


def test_the_command_line_runs_a_command_on_a_device():
    def run(*words):
        command = [sys.executable, "-m", "devwidget", *words]
        return subprocess.run(command, env=clean_env(), input="", capture_output=True, text=True)

    done = run("run", "cpu", "--env", "A=b c", "--", "cmd", "/c", "echo %CUDA_VISIBLE_DEVICES% %A%& exit 7")
    assert (done.stdout, done.returncode) == ("-1 b c\n", 7)
    assert run("run", "cpu", "--", "no-such-program").returncode == 127
