"""Reducers for streams and events. All work has ended by the time of a switch, so new ones serve as well."""

from typing import Any, NoReturn

import torch

from ...carry.api import LOADING, Alive, Packing, Reducer, rebuilder, remark_on_arrival
from ...core.errors import DeviceError
from ...core.target import device_type
from ...frameworks.torch.adapter import backend_of, sees_cards
from .tensors import present

_folded: dict[int, tuple[Any, str]] = {}
"""By id, each stream or event that is away from its own card, with that card. Holding it keeps its id."""


class _Waiting:
    """A placeholder for a stream or an event while the notebook is on another kind of device."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __repr__(self) -> str:
        return f"<placeholder for a {self._recipe[0].__name__} of {self._recipe[1]}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # IPython and pickle look for hooks
            raise AttributeError(name)
        kind, device, _ = self._recipe
        raise DeviceError(
            f"This {kind.__name__} works again once the notebook is back on {device_type(device)}."
        )


def reducer(kind: type) -> Reducer | None:
    if kind is _Waiting:
        return lambda waiting, packing: (_anew, (*waiting._recipe, packing.variable))
    if issubclass(kind, torch.Stream):
        return _reduce_stream
    return _reduce_event if issubclass(kind, torch.Event) else None


def _reduce_stream(stream: Any, packing: Packing) -> Any:
    kind, device = type(stream), _home(stream, str(stream.device))
    if kind.__name__ == "ExternalStream":
        raise Alive("stream of another library")
    if stream.stream_id:
        options = {"device": device, "priority": _priority(stream, packing)}
    else:  # the default stream
        options = {"stream_id": 0, "device_index": stream.device_index, "device_type": stream.device_type}
    return _anew, (kind, device, options, packing.variable)


def _home(value: object, device: str) -> str:
    return _folded.get(id(value), (value, device))[1]


def _priority(stream: Any, packing: Packing) -> int:
    try:
        return getattr(stream, "priority", 0)
    except RuntimeError:
        packing.remark("Streams that have the usual priority, since theirs was unreadable")
        return 0


def _reduce_event(event: Any, packing: Packing) -> Any:
    kind = type(event)
    # CUDA's has no device until it records.
    device = str(event.device or ("cuda" if isinstance(event, torch.cuda.Event) else "cpu"))
    if getattr(event, "cuda_event", 0) or event.event_id:
        packing.remark("Events that are new, without the moment that they had recorded")
    # Its flags cannot be read, and timing does no harm. A vendor's class takes no device.
    options = {"enable_timing": True, **({"device": device_type(device)} if kind is torch.Event else {})}
    return _anew, (kind, _home(event, device), options, packing.variable)


@rebuilder("torch.stream_or_event")
def _anew(kind: Any, home: str, options: dict[str, Any], variable: str) -> Any:
    home_kind, loading = device_type(home), LOADING.get()
    # With no device selected, the cards are in sight wherever the tensors are.
    is_in_sight = not loading.is_selected and sees_cards(torch, home_kind)
    if home_kind not in ("cpu", device_type(loading.destination("torch"))) and not is_in_sight:
        remark_on_arrival(f"Unusable until the notebook is back on {home_kind}", variable)
        return _Waiting(kind, home, options)
    device = torch.device(present(home, variable))
    places = {"device": device, "device_index": device.index} if device.index is not None else {}
    if home_kind != "cpu":
        backend_of(torch, home_kind).init()
    stream_or_event = kind(**{name: places.get(name, value) for name, value in options.items()})
    if str(device) != home:
        _folded[id(stream_or_event)] = (stream_or_event, home)
    return stream_or_event
