"""The line that is added to torch's error when code asks for a kind of card that is not selected."""

import traceback

from ...core.modules import module_of
from ...core.target import Target, device_type

_STARTS = {("torch.cuda", "_lazy_init"): "cuda", ("torch.xpu", "_lazy_init"): "xpu"}
"""The function that fails when a kind of card cannot start, whatever the build and the wording."""


def explain(error: BaseException | None, target: Target | None) -> None:
    if error is None or target is None or len(error.args) != 1:
        return
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    places = ((module_of(frame), frame.f_code.co_name) for frame in frames)
    kind = next((_STARTS[place] for place in places if place in _STARTS), None)
    device = target.device("torch").removesuffix(":0")
    if kind in (None, device_type(device)) or (kind == target.hardware and device == "cpu"):
        return
    advice = (
        f'{target.name} is selected, so write .to("{device}") in the place of .{kind}(), '
        f'and "{device}" in the place of "{kind}".'
    )
    if advice not in str(error):
        error.args = (f"{error.args[0]}\n{advice}",)
