"""The dropdown and the toolbar's comm, as their front ends use them."""

import os
import signal
from pathlib import Path

import pytest
from kernels import UNSAVEABLE, LabComm, until

from devwidget.host.view import VERSION, WATCHING
from devwidget.selection.remembered import to_remember


class Dropdown:
    def __init__(self, kernel):
        self._kernel = kernel
        self.shown = kernel.run("%device")
        opened = [message for message in kernel.published if message["msg_type"] == "comm_open"]
        self.id = next(
            message["content"]["comm_id"]
            for message in opened
            if message["content"]["data"]["state"]["_model_name"] == "DropdownModel"
        )

    def _state(self):
        request = self._kernel.send("comm_msg", {"comm_id": self.id, "data": {"method": "request_state"}})
        self._kernel.wait_for_idle(request)
        # A redraw from another thread has the same parent, but sends only what has changed.
        answer = self._kernel.wait_for(
            lambda message: (
                message["parent_header"].get("msg_id") == request
                and "DropdownModel" in str(message["content"])
            )
        )
        state = answer["content"]["data"]["state"]
        return [label.split()[0] for label in state["_options_labels"]], state["index"]

    @property
    def value(self):
        options, index = self._state()
        return options[index]

    def chooser(self):
        options = until(lambda: "interpreter" in (found := self._state()[0]) and found)

        def choose(spec):
            data = {"method": "update", "state": {"index": options.index(spec)}, "buffer_paths": []}
            return self._kernel.send("comm_msg", {"comm_id": self.id, "data": data})

        return choose


def test_the_dropdown_switches_and_follows_the_magic(host):
    dropdown = Dropdown(host)
    assert "No device selected" in dropdown.shown.displays[0]["data"]["text/html"]
    host.run("kept = 3")
    dropdown.chooser()("cpu")
    assert (host.status()["device"], host.value("kept")) == ("cpu", 3)
    host.run("%device interpreter")
    assert dropdown.value == "interpreter"


def test_a_choice_waits_for_the_running_cell_and_precedes_the_next(worker, tmp_path):
    choose = Dropdown(worker).chooser()
    running = worker.submit(
        "import devwidget, time\nprint('run' + 'ning', flush=True)\ntime.sleep(1.5)\nfirst = devwidget.status().device"
    )
    worker.wait_for_text("running")
    choice = choose("interpreter")
    following = worker.submit("second = devwidget.status().device")
    assert worker.collect(running).ok
    assert worker.collect(following).ok
    worker.wait_for_idle(choice)
    assert worker.value("[first, second]") == ["cpu", "interpreter"]


def test_after_a_failed_choice_the_dropdown_shows_why_and_the_true_device(worker):
    dropdown = Dropdown(worker)
    choose = dropdown.chooser()
    worker.run(f"box = {UNSAVEABLE}")
    choose("interpreter")
    worker.wait_for_text("Cannot switch to interpreter: 1 variable cannot move")
    until(lambda: dropdown.value == "cpu")


def test_the_last_of_rapid_choices_wins(emptied_worker):
    comm = LabComm(emptied_worker)
    for spec in ("interpreter", "off", "cpu", "interpreter") * 5:
        comm.send(action="switch", spec=spec)
    comm.state(lambda state: state["switching"])
    comm.send(action="switch", spec="off")  # during the switch
    comm.state(lambda state: state["status"]["device"] is None and not state["switching"])
    assert emptied_worker.run("__import__('os').getpid()").text == str(emptied_worker.pid)


@pytest.mark.parametrize(
    "spec",
    [
        "cpu --env LD_PRELOAD=x",
        "cpu --fresh",
        "cpu --drop kept",
        "cpu --kernel python3",
        "$(touch x)",
        "groups",
        "{1}",
        "",
    ],
)
def test_the_comm_can_do_no_more_than_the_picker(emptied_worker, spec):
    pid = emptied_worker.status()["worker_pid"]
    comm = LabComm(emptied_worker)
    comm.send(action="dismiss", id=None)
    comm.state(lambda state: not state["error"])
    for junk in ({"action": "execute"}, {"action": "switch", "spec": 5}, {"action": ["apply"]}, {}):
        comm.send(**junk)
    comm.send(action="switch", spec=spec)
    assert comm.state(lambda state: state["error"])["status"]["worker_pid"] == pid


def test_the_state_is_pushed_without_the_environment(worker):
    comm = LabComm(worker)
    assert "devwidget" in worker.ask("comm_info_request", {"target_name": "devwidget"})
    worker.run("import os, numpy\nos.environ['API_TOKEN'] = 'hunter' + '2222'\n%env OPENBLAS_NUM_THREADS=7")
    state = comm.state(lambda state: state["notices"] and state["status"]["pending"])
    assert state["notices"][0]["setting"] == "OPENBLAS_NUM_THREADS"
    comm.send(action="apply")
    assert comm.state(lambda state: state["summary"] and not state["notices"])["status"]["pending"] == {}
    assert "hunter2222" not in str(worker.published)


def test_a_choice_is_applied_straight_after_a_silent_load(start_kernel):
    kernel = start_kernel("kept = 1")
    kernel.run("%load_ext devwidget", silent=True)
    comm = LabComm(kernel)
    comm.send(action="switch", spec="cpu")
    assert "Carried 1 variable" in comm.state(lambda state: state["summary"])["summary"]


def test_a_choice_on_the_control_channel_overtakes_the_queue_and_counts_once(host, tmp_path):
    comm, in_turn = LabComm(host, channel="control"), LabComm(host)
    comm.state()
    where = "print(__import__('devwidget').status().worker_pid)"
    queued = [
        host.submit(
            "import os, time\nprint('wait' + 'ing', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)"
        ),
        host.submit(where),
    ]
    host.wait_for_text("waiting")
    for channel in (comm, in_turn):
        channel.send(action="restart", ticket="same")
    queued.append(host.submit(where))
    comm.state(lambda state: state["queued"] == "restart")
    (tmp_path / "go").touch()
    _, first, second = (host.collect(request).stdout.strip() for request in queued)
    assert first == second == str(host.status()["worker_pid"]) != "None"


@pytest.mark.parametrize("is_queued", [True, False], ids=["behind a cell", "while idle"])
def test_a_choice_that_is_stopped_stops_the_cells_behind_it(emptied_worker, is_queued):
    kernel = emptied_worker
    kernel.run(
        "import os, time\nclass Slow:\n    def __reduce__(self):\n"
        "        open('saving', 'w').close()\n        [time.sleep(0.05) for _ in range(2000)]\nslow, ran = Slow(), []"
    )
    folder, comm = Path(kernel.value("os.getcwd()")), LabComm(kernel, channel="control")
    comm.state()
    if is_queued:
        kernel.submit("print('wait' + 'ing', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)")
        kernel.wait_for_text("waiting")
    comm.send(action="switch", spec="interpreter")
    comm.state(lambda state: state["queued" if is_queued else "switching"])
    cells = [kernel.submit("ran.append(1)") for _ in range(3)]
    (folder / "go").touch()
    until((folder / "saving").exists)
    kernel.manager.interrupt_kernel()
    first, *others = map(kernel.reply_to, cells)
    # Only a cell that was about to begin has an output in which to say why.
    assert first["status"] == "aborted" or "This cell has not run" in first["evalue"]
    assert [reply["status"] for reply in others] == ["aborted", "aborted"]
    assert "interrupted" in comm.state(lambda state: state["error"])["error"]
    kernel.ask("kernel_info_request", {})
    kernel.run("del slow\nos.remove('saving')\nos.remove('go')")
    assert (kernel.value("ran"), kernel.status()["device"]) == ([], "cpu")


@pytest.mark.usefixtures("no_template")
def test_a_dead_worker_is_neither_described_nor_replaced_by_a_look(worker):
    comm = LabComm(worker)
    os.kill(
        comm.state(lambda state: state["summary"] and state["memory"])["status"]["worker_pid"], signal.SIGKILL
    )
    state = comm.state(lambda state: state["error"])
    assert (state["status"]["worker_pid"], state["summary"], state["memory"]) == (None, None, None)
    worker.run(f"{WATCHING}\n__import__('devwidget')._watch(get_ipython())", silent=True)
    comm.send(action="refresh")
    assert comm.state()["status"]["worker_pid"] is None
    assert not [process for process in worker.descendants() if "launcher" in str(process.cmdline())]


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("XLA_FLAGS", "--xla_force_host_platform_device_count=8 --xla_cpu_enable_fast_math=true", True),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True,max_split_size_mb:64", True),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", ".5", True),
        ("XLA_FLAGS", "--xla_gpu_cuda_data_dir=tools", False),
        ("XLA_FLAGS", "/home/me/flags", False),
        ("LD_LIBRARY_PATH", "lib", False),
        ("PJRT_LIBRARY_PATH", "plugin.so", False),
        ("HF_HOME", "models", False),
        ("HF_ENDPOINT", "mirror.example", False),
        ("CUDA_VISIBLE_DEVICES", "1", False),
        ("API_TOKEN", "hunter2", False),
        ("OMP_NUM_THREADS", 4, False),
    ],
)
def test_a_notebook_remembers_only_plain_device_settings(name, value, is_kept):
    assert to_remember({name: value}) == ({name: value} if is_kept else {})


def test_the_button_of_a_refusal_drops_only_what_still_cannot_move(emptied_worker):
    kernel, comm = emptied_worker, LabComm(emptied_worker)
    kernel.run(f"mended, stuck = {UNSAVEABLE}, {UNSAVEABLE}")
    comm.send(action="restart")
    comm.state(lambda state: state["retry"] == "Switch without mended, stuck" and not state["switching"])
    kernel.ask("kernel_info_request", {})
    kernel.run("mended = [1, 2]")
    comm.send(action="retry")
    assert comm.state(lambda state: state["caveats"])["caveats"].startswith("Left behind: stuck (")
    assert kernel.value("[mended, 'stuck' in globals()]") == [[1, 2], False]
    kernel.run("%device restart")
    comm.state(lambda state: not state["caveats"])


def test_a_silent_load_leaves_the_name_device_to_python_and_can_be_undone(start_kernel):
    kernel = start_kernel()
    kernel.run("__import__('devwidget')._watch(get_ipython())", silent=True)
    for line in ("device", "device[0]", "device in ('cpu',)"):
        assert "'device' is not defined" in kernel.attempt(line).error
    assert "No device selected" in kernel.run("device status").text
    assert kernel.run("%unload_ext devwidget").text == ""
    assert not kernel.attempt("%device status").ok

    kernel.run("__import__('devwidget')._watch(get_ipython())", silent=True)
    assert kernel.run("%load_ext devwidget").text == ""
    kernel.run("import numpy\n%env OPENBLAS_NUM_THREADS=7\n%device apply")
    assert "too late for the host kernel: OPENBLAS_NUM_THREADS" in kernel.run("%device off").text


@pytest.mark.parametrize("version", [VERSION - 1, VERSION + 1], ids=["older", "newer"])
def test_an_extension_of_another_version_is_told_to_update(start_kernel, version):
    kernel = start_kernel("%load_ext devwidget")
    kernel.send("comm_open", {"comm_id": "toolbar", "target_name": "devwidget", "data": {"version": version}})
    closing = kernel.wait_for(lambda message: message["msg_type"] == "comm_close")
    assert "update devwidget" in closing["content"]["data"]["error"]
