"""The carrier of tqdm's bars. An open bar goes on counting, and only its last owner prints its last line."""

from typing import Any

from tqdm.utils import DisableOnWriteError

from ...carry.api import Packing, blank, rebuilder
from ...carry.reducer_helpers import TableCarrier, built, on_release


def _reduce_bar(bar: Any, packing: Packing) -> Any:
    def let_go() -> None:
        bar.disable = True
        bar._instances.discard(bar)

    on_release(packing, let_go)
    packing.destructible.append(bar)
    state = dict(vars(bar))
    if is_wrapped := type(state.get("fp")) is DisableOnWriteError:
        state["fp"] = bar.fp._wrapped
    prints = state.pop("sp", None) is not None
    return built(blank, (type(bar),), (state, is_wrapped, prints), _finish_bar)


@rebuilder("tqdm.finish_bar")
def _finish_bar(bar: Any, saved: tuple[dict[str, Any], bool, bool]) -> None:
    state, is_wrapped, prints = saved
    vars(bar).update(state)
    if is_wrapped:
        bar.fp = DisableOnWriteError(bar.fp, tqdm_instance=bar)
    if prints and not bar.disable:
        bar.sp = bar.status_printer(bar.fp)
    with bar.get_lock():  # which makes the lock, if this is the first bar
        if not bar.disable:
            bar._instances.add(bar)


def _reduce_monitor(thread: Any, packing: Packing) -> Any:
    """Reduce the monitor thread to None. A subclass that holds None starts a new thread at its next bar."""
    return type(None), ()


CARRIER = TableCarrier({"tqdm.tqdm": _reduce_bar, "tqdm.TMonitor": _reduce_monitor})
