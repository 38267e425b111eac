"""Figures go on being shown in the formats that the notebook has chosen."""

from kernels import needs

CHOICE = """
import matplotlib.pyplot as plt
%matplotlib inline
from matplotlib_inline.backend_inline import set_matplotlib_formats
set_matplotlib_formats("svg", "retina")
"""


@needs("matplotlib")
def test_formats_that_were_set_by_a_call_last_through_two_switches(host):
    host.run(CHOICE)
    host.run("%device cpu")
    host.run("%device restart")
    (figure,) = host.run("plt.plot([1, 2]);").displays
    assert set(figure["data"]) == {"image/svg+xml", "image/png", "text/plain"}
    assert "width" in figure["metadata"]["image/png"]
