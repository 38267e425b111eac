"""The carrier of ipywidgets. A widget keeps its comm's id, so the front end notices no change of process."""

import contextlib
import functools
import gc
import importlib
import pickle
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import cloudpickle

from ...carry.api import LOADING, Alive, Carrier, Packing, Purpose, Reducer, StateKey, rebuilder
from ...carry.pickling.placeholders import Placeholder
from ...carry.reducer_helpers import built
from ...core.walk import own_dict, reachable
from ..libraries.traitlets import with_traits

TARGET = "jupyter.widget"
_STAYS, _SCREEN = "_devwidget_stays", StateKey("screen", "the widgets on screen")
_COMM_CLASSES = (("comm.base_comm", "BaseComm"), ("ipykernel.comm.comm", "Comm"))
_ONLY_SHOWING = ("HTMLView", "HTMLMathView", "LabelView", "ValidView")
_COMM_CALLBACKS = ("_msg_callback", "_close_callback")
_BINDINGS = (
    types.FunctionType,
    types.MethodType,
    types.CellType,
    functools.partial,
    tuple,
    dict,
    Placeholder,
)
_unopened: dict[int, Any] = {}
"""By id, the widgets from a loaded save that the front end does not know yet."""


def _module() -> Any:
    return sys.modules["ipywidgets.widgets.widget"]


def _instances() -> dict[str, Any]:
    """Return the open widgets by their comm's id. ipywidgets 7 keeps them in the class."""
    widgets: dict[str, Any] = vars(_module()).get("_instances", vars(_module().Widget).get("widgets"))
    return widgets


def _kernel() -> Any:
    return getattr(sys.modules["IPython"].get_ipython(), "kernel", None)


def _comm_manager() -> Any:
    return _kernel().comm_manager if _kernel() else sys.modules["comm"].get_comm_manager()


def _create_comm(**options: object) -> Any:
    """Create a comm of the class that widgets accept. ipywidgets 7.7 is older than the package `comm`."""
    module = importlib.import_module("ipywidgets.widgets.widget")
    return (getattr(module, "Comm", None) or module.comm.create_comm)(**options)


def open_widgets() -> list[Any]:
    return list(_instances().values())


def _notebooks_widgets() -> list[Any]:
    return [widget for widget in open_widgets() if _STAYS not in vars(widget)]


def controls() -> dict[str, Any]:
    """Return the notebook's open widgets that take input and can be disabled, by their comm's id."""
    widgets = _notebooks_widgets() if "ipywidgets.widgets.widget" in sys.modules else []
    return {
        widget.model_id: widget
        for widget in widgets
        if widget.has_trait("disabled") and not widget.disabled and widget._view_name not in _ONLY_SHOWING
    }


def disable(comm_ids: Collection[str]) -> list[str]:
    """Disable the widgets with these comms, without running the user's callbacks. Return their names."""
    chosen = [widget for comm_id, widget in controls().items() if comm_id in comm_ids]
    for widget in chosen:
        widget._trait_values["disabled"] = True
        widget.send_state("disabled")
    return list(dict.fromkeys(map(_name, chosen)))


@contextlib.contextmanager
def staying_in_host() -> Iterator[None]:
    """Mark the widgets that are made inside this block as devwidget's own, which never move."""
    before = set(open_widgets())
    yield
    for widget in set(open_widgets()) - before:
        vars(widget)[_STAYS] = True


def is_notebooks(comm_id: str) -> bool:
    """Whether a comm belongs to a widget that the user has made in this process."""
    widget = _instances().get(comm_id) if "ipywidgets.widgets.widget" in sys.modules else None
    return widget is not None and _STAYS not in vars(widget)


class WidgetsCarrier(Carrier):
    is_notebooks_own = True

    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, _module().Widget):
            return _reduce_widget
        if kind is _FrontEndState:
            return _reduce_front_end_state
        is_comm = any((base.__module__, base.__name__) in _COMM_CLASSES for base in kind.__mro__)
        return _reduce_comm if is_comm else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        """Return a piece for each widget, since the screen may show a widget that no variable holds."""
        widgets = _notebooks_widgets()
        pieces = {
            StateKey(
                "widget", f"the widget {type(widget).__name__} {widget.model_id[:8]}", widget.model_id
            ): widget
            for widget in widgets
        }
        return (
            {**pieces, _SCREEN: {widget.model_id: _FrontEndState(widget) for widget in widgets}}
            if widgets
            else {}
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        loading = LOADING.get()
        if key == _SCREEN:
            for comm_id in state.keys() - loading.comms.keys():
                loading.duties.append(
                    functools.partial(_show_disabled, _comm(comm_id, TARGET), state[comm_id])
                )
        elif state.has_trait("disabled") and not state.disabled and any(map(_is_broken, _callbacks(state))):
            loading.duties.append(functools.partial(setattr, state, "disabled", True))
            loading.remarks.setdefault("Disabled, since a callback could not follow", []).append(_name(state))

    def release(self) -> list[str]:
        closing = _notebooks_widgets()
        # A finished progress bar is missed by nobody.
        has_controls = any(hasattr(widget, "disabled") for widget in closing)
        for widget in closing:
            widget.close()
        return [_SCREEN.label] if has_controls else []


CARRIER = WidgetsCarrier()


def _name(widget: Any) -> str:
    description = getattr(widget, "description", "")
    return f"the {type(widget).__name__}" + (f" {description!r}" if description else "")


def _callbacks(widget: Any) -> list[Any]:
    observers = [
        observer
        for kinds in widget._trait_notifiers.values()
        for listed in kinds.values()
        for observer in listed
    ]
    held = (*vars(widget).values(), *widget._trait_values.values())
    return [
        *observers,
        *(
            callback
            for part in held
            if type(part) is _module().CallbackDispatcher
            for callback in part.callbacks
        ),
    ]


def _is_broken(callback: Any) -> bool:
    """Whether a callback is a placeholder, or is bound to one. A deeper placeholder may never be used."""

    def is_beyond(part: object) -> bool:
        return type(part) not in _BINDINGS

    is_method = type(callback) is types.MethodType
    owner, code = (callback.__self__, getattr(callback, "__code__", None)) if is_method else (None, None)
    used = [
        attribute for name, attribute in (own_dict(owner) or {}).items() if code and name in code.co_names
    ]
    return any(type(part) is Placeholder for part in reachable((callback, *used), skip=is_beyond))


def _reduce_widget(widget: Any, packing: Packing) -> Any:
    if _STAYS in vars(widget):
        raise Alive("widget")
    packing.destructible.append(widget)
    if widget.comm is not None:
        packing.after_load(_await_opening if packing.purpose is Purpose.SAVE else _arrive, widget)
    return with_traits(widget, packing)


@rebuilder("ipywidgets.arrive")
def _arrive(widget: Any) -> None:
    LOADING.get().duties.append(functools.partial(_instances().__setitem__, widget.model_id, widget))


@rebuilder("ipywidgets.await_opening")
def _await_opening(widget: Any) -> None:
    LOADING.get().duties.append(functools.partial(_unopened.__setitem__, id(widget), widget))


def open_loaded() -> None:
    """Open the widgets from a save, each under a new id, since its original may still be on screen."""
    while _unopened:
        _open(_unopened.popitem()[1])


def _open(widget: Any) -> None:
    """Open a widget after its parts, which the front end must know first."""
    held = [getattr(widget, name) for name in widget.keys]
    containers = reachable(held, skip=lambda value: type(value) not in (list, tuple, dict))
    for part in gc.get_referents(*containers):
        if _unopened.pop(id(part), None) is not None:
            _open(part)
    widget._model_id = None
    widget.open()


def _reduce_comm(comm: Any, packing: Packing) -> Any:
    if comm._closed:
        raise Alive("closed comm")
    if packing.purpose is Purpose.SAVE:
        if comm.target_name != TARGET:
            raise Alive("comm")
        return type(None), ()
    packing.on_release.append(functools.partial(_give_up, comm))
    callbacks = {name: getattr(comm, name) for name in _COMM_CALLBACKS}
    return built(_comm, (comm.comm_id, comm.target_name), callbacks, _set_callbacks)


@rebuilder("ipywidgets.set_callbacks")
def _set_callbacks(comm: Any, callbacks: Mapping[str, Any]) -> None:
    """Set a comm's callbacks. In some versions they are traits, whose unpickling wants the whole state."""
    for name, callback in callbacks.items():
        setattr(comm, name, callback)


def _give_up(comm: Any) -> None:
    """Let go of a comm without telling the front end."""
    comm._closed = True
    _comm_manager().comms.pop(comm.comm_id, None)
    if widget := _instances().pop(comm.comm_id, None):
        widget.comm = None


@rebuilder("ipywidgets.comm")
def _comm(comm_id: str, target: str) -> Any:
    """Rebuild a comm that neither sends nor receives until this process takes over."""
    loading = LOADING.get()
    comm = _create_comm(target_name=target, comm_id=comm_id, primary=False)
    comm._closed, loading.comms[comm_id] = True, target

    def take_over() -> None:
        comm._closed = False
        comm.kernel = _kernel()
        _comm_manager().register_comm(comm)

    loading.duties.append(take_over)
    return comm


class _FrontEndState:
    """A wrapper that pickles as a widget's state in the front end, even if the widget cannot move."""

    def __init__(self, widget: Any) -> None:
        self.widget = widget


def _reduce_front_end_state(shown: _FrontEndState, packing: Packing) -> Any:
    packing.on_release.append(functools.partial(_give_up, shown.widget.comm))
    # Pickled apart, so that it shares no object with the widget, and so no record.
    return pickle.loads, (cloudpickle.dumps(shown.widget.get_state()),)


def _show_disabled(comm: Any, shown_state: dict[str, Any]) -> None:
    """Let a bare, disabled widget answer for a widget that could not move, also after a page reload."""
    widget = _module().Widget.__new__(_module().Widget)
    changes = {"disabled": True} if "disabled" in shown_state else {}
    vars(widget)["get_state"] = functools.partial(_fixed_state, shown_state | changes)
    widget._trait_values.update(
        {name: value for name, value in shown_state.items() if name.startswith("_model")}, keys=[]
    )
    widget.comm = comm
    widget._send({"method": "update", "state": changes, "buffer_paths": []})


@rebuilder("ipywidgets.fixed_state")
def _fixed_state(state: dict[str, Any], *_: object, **__: object) -> dict[str, Any]:
    return dict(state)
