"""matplotlib's backend and its open figures, across switches."""

from kernels import needs, untrue

pytestmark = needs("matplotlib")

UNDER_AGG = """
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
plt.figure(5).gca().plot([1, 2, 3])
other = plt.figure("other")
plt.figure(5)
plt.close(plt.figure(9))
"""
AS_WIDGET = """
%matplotlib widget
import matplotlib.pyplot as plt
figure, axes = plt.subplots()
(line,) = axes.plot([1, 2, 3])
clicks = []
figure.canvas.mpl_connect("button_press_event", lambda event: clicks.append(event.inaxes is axes))
"""


def test_pyplots_figures_stay_open_under_their_backend_and_inline_ones_keep_their_format(host):
    host.run(UNDER_AGG)
    host.run("%device cpu\nplt.plot([3, 2, 1])\nplt.savefig('both.png')")
    truths = """
matplotlib.get_backend().lower() == "agg"
plt.get_fignums() == [5, 6]
len(plt.gca().lines) == 2 and plt.gcf().number == 5
plt.figure("other") is other"""
    assert untrue(host, truths) == {}
    host.run("""
plt.close("all")
%matplotlib inline
from matplotlib_inline import backend_inline
backend_inline.set_matplotlib_formats("svg", facecolor="#123456")""")
    for line in ("%device restart", "%device off"):
        host.run(line)
        (shown,) = host.run("plt.bar(['a', 'b'], [3, 1])\npass").displays
        assert shown["data"].keys() == {"text/plain", "image/svg+xml"}
        assert "#123456" in shown["data"]["image/svg+xml"]


def tell(kernel, comm_id, **content):
    """Send a message as the figure on screen does. Returns the images that come back."""
    data = {"method": "custom", "content": content}
    request = kernel.send("comm_msg", {"comm_id": comm_id, "data": data})
    kernel.wait_for_idle(request)
    answers = (message for message in kernel.published if message["parent_header"].get("msg_id") == request)
    return [bytes(image) for message in answers for image in message["buffers"]]


@needs("ipympl")
def test_a_widgets_figure_goes_on_updating(host):
    host.run(AS_WIDGET)
    canvas = host.value("figure.canvas.model_id")
    tell(host, canvas, type="refresh")
    before = tell(host, canvas, type="draw")
    switch = host.run("%device cpu")
    assert switch.of("comm_open") == switch.of("comm_close") == []
    tell(host, canvas, type="refresh")
    assert tell(host, canvas, type="draw") == before != []

    requests = host.run("line.set_ydata([3, 2, 1])").of("comm_msg")
    assert [request["comm_id"] for request in requests if "draw" in str(request["data"])] == [canvas]
    tell(host, canvas, type="refresh")
    assert tell(host, canvas, type="draw") not in (before, [])
    tell(host, canvas, type="button_press", x=300, y=200, button=0, buttons=1, modifiers=[], guiEvent={})
    assert host.value("clicks") == [True]
