"""Widgets across switches, as the front end sees them. tests/ui/browser has the same with a real one."""

from kernels import untrue

WIDGETS = """
import ipywidgets as w, os, socket, ctypes, traitlets
from tqdm.notebook import tqdm
seen, slider, twin, button, log = [], w.IntSlider(7), w.IntText(), w.Button(), w.Output()
slider.observe(lambda change: seen.append((change.new, os.getpid())), "value")
button.on_click(lambda _: seen.append("click"))
w.link((slider, "value"), (twin, "value"))
log.append_stdout("kept")
@w.interact(k=(0, 5))
def show(k=2):
    seen.append(f"k={k}")
    return k
class Dial(w.IntSlider):
    turns = traitlets.Int(0)
    @traitlets.observe("value")
    def _turned(self, change): self.turns += 1
dial = Dial()
dial.value = 1
for _ in tqdm(range(2)): pass
display(w.Checkbox(description="held by no variable"))
seen.clear()
"""


def send(kernel, comm_id, **data):
    request = kernel.send("comm_msg", {"comm_id": comm_id, "data": data})
    kernel.wait_for_idle(request)


def states_after_a_reload(kernel):
    """As JupyterLab asks for them."""
    since, comm_id = len(kernel.published), f"control{len(kernel.published)}"
    opening = {"comm_id": comm_id, "target_name": "jupyter.widget.control", "data": {}}
    kernel.send("comm_open", opening, metadata={"version": "1.0.0"})
    send(kernel, comm_id, method="request_states")
    reply = kernel.wait_for(
        lambda message: message["content"].get("data", {}).get("method") == "update_states", since
    )
    return {name: widget["state"] for name, widget in reply["content"]["data"]["states"].items()}


def test_widgets_keep_their_comms_state_and_callbacks(host):
    opened = {message["comm_id"] for message in host.run(WIDGETS).of("comm_open")}
    slider, button, k = host.value("[slider.model_id, button.model_id, show.widget.children[0].model_id]")
    before = states_after_a_reload(host)
    for number, spec in enumerate(("cpu", "restart", "off", "cpu"), 1):
        result = host.run(f"%device {spec}\nseen.clear()\n__import__('gc').collect();")
        assert not opened & {message["comm_id"] for message in result.of("comm_close")}
        assert not result.of("comm_open")
        assert "Left behind" not in result.text
        assert "Stopped" not in result.text
        assert states_after_a_reload(host) == before
        assert (
            host.ask("comm_info_request", {"target_name": "jupyter.widget"})["comms"].keys() == before.keys()
        )
        send(host, slider, method="update", state={"value": number})
        send(host, button, method="custom", content={"event": "click"})
        send(host, k, method="update", state={"value": number + 2 - (number == 4) * 6})
        assert host.value("seen[:2]") == [[number, host.value("os.getpid()")], "click"]
        assert untrue(host, f"twin.value == {number} and len(seen) == 3 and show(3) == 3") == {}
        update = host.run("dial.value += 1").of("comm_msg")[0]["data"]
        assert update["state"] == {"value": number + 1}
        assert host.value("dial.turns") == number + 1
        before = states_after_a_reload(host)


def test_a_widget_that_cannot_follow_is_disabled(host_or_worker):
    kernel = host_or_worker
    kernel.run("""
import ctypes, ipywidgets as w, socket
alive, unsaved, fine = w.Button(description="Send"), w.IntSlider(), w.Button()
alive.on_click(lambda _, plug=socket.socket(): plug.close())
unsaved.observe(lambda _, pointer=ctypes.pointer(ctypes.c_int()): pointer)
clicked = w.Button()
clicked.on_click(lambda _, pointer=ctypes.pointer(ctypes.c_int()): pointer)
def hidden():
    made = w.Text("typed")
    made.pointer = ctypes.pointer(ctypes.c_int())
    return made.model_id
ids = [alive.model_id, unsaved.model_id, hidden(), clicked.model_id]""")
    ids, result = kernel.value("ids"), kernel.run("%device restart")
    disabled = {
        message["comm_id"]
        for message in result.of("comm_msg")
        if message["data"]["state"] == {"disabled": True}
    }
    assert disabled == set(ids)
    assert not result.of("comm_close")
    assert "Disabled, since a callback could not follow: the Button 'Send', the IntSlider" in result.text
    assert "the widget Text" in result.text
    assert "Left behind" not in kernel.run("%device restart").text
    states = states_after_a_reload(kernel)
    assert [states[model_id]["disabled"] for model_id in ids] == [True] * 4
    assert states[ids[2]]["value"] == "typed"
    assert not kernel.value("fine.disabled")


def test_a_failed_switch_and_a_comparison_leave_widgets_working(worker):
    worker.run(f"{WIDGETS}\nclass Bomb:\n    def __reduce__(self): return int, ('x',)\nbomb = Bomb()")
    for line in ("%device restart", "%device off"):
        assert not worker.attempt(line).of("comm_close")
    worker.run("del bomb")
    assert not worker.run("%%device compare cpu interpreter\nslider.value += 1\nslider.value").of("comm_msg")
    worker.run("%device off\n__import__('gc').collect()")
    send(worker, worker.value("slider.model_id"), method="update", state={"value": 3})
    assert worker.value("twin.value") == 3
    assert worker.value("slider.model_id") in states_after_a_reload(worker)
