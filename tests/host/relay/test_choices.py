"""The dropdown and the toolbar's comm, as their front ends use them."""

import pytest
from kernels import UNSAVEABLE, LabComm, until


class Dropdown:
    def __init__(self, kernel):
        self._kernel = kernel
        self.shown = kernel.run("%device")
        opened = [one for one in kernel.published if one["msg_type"] == "comm_open"]
        self.id = next(
            one["content"]["comm_id"]
            for one in opened
            if one["content"]["data"]["state"]["_model_name"] == "DropdownModel"
        )

    def _state(self):
        request = self._kernel.send("comm_msg", {"comm_id": self.id, "data": {"method": "request_state"}})
        self._kernel.wait_for_idle(request)
        answer = self._kernel.wait_for(
            lambda one: (
                one["parent_header"].get("msg_id") == request and "_options_labels" in str(one["content"])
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
        "import devwidget, time\nprint('run' + 'ning', flush=True); time.sleep(1.5)\nfirst = devwidget.status().device"
    )
    worker.wait_for_text("running")
    choice = choose("interpreter")
    following = worker.submit("second = devwidget.status().device")
    assert worker.collect(running).ok and worker.collect(following).ok
    worker.wait_for_idle(choice)
    assert worker.value("[first, second]") == ["cpu", "interpreter"]


def test_after_a_failed_choice_the_dropdown_shows_why_and_the_true_device(worker):
    dropdown = Dropdown(worker)
    choose = dropdown.chooser()
    worker.run(f"box = {UNSAVEABLE}")
    choose("interpreter")
    worker.wait_for_text("Cannot switch to interpreter: 1 variable cannot move")
    until(lambda: dropdown.value == "cpu")


def test_the_last_of_rapid_choices_wins(worker):
    comm = LabComm(worker)
    for spec in ("interpreter", "off", "cpu", "interpreter") * 5:
        comm.send(action="switch", spec=spec)
    comm.state(lambda state: state["switching"])
    comm.send(action="switch", spec="off")  # during the switch
    comm.state(lambda state: state["status"]["device"] is None and not state["switching"])
    assert worker.value("__import__('os').getpid()") == worker.pid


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
def test_the_comm_can_do_no_more_than_the_picker(shared_worker, spec):
    pid = shared_worker.status()["worker_pid"]
    comm = LabComm(shared_worker)
    comm.send(action="dismiss", id=None)
    comm.state(lambda state: not state["error"])
    for junk in ({"action": "execute"}, {"action": "switch", "spec": 5}, {"action": ["apply"]}, {}):
        comm.send(**junk)
    comm.send(action="switch", spec=spec)
    assert comm.state(lambda state: state["error"])["status"]["worker_pid"] == pid


def test_the_state_is_pushed_without_the_environment(worker):
    comm = LabComm(worker)
    assert "devwidget" in worker.ask("comm_info_request", {"target_name": "devwidget"})
    worker.run("import os, numpy; os.environ['API_TOKEN'] = 'hunter' + '2222'\n%env OPENBLAS_NUM_THREADS=7")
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
