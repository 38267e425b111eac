"""Options that a cell has set by entering their context, such as `jax.enable_x64()`, and not yet left."""

from typing import Any

from jax._src import config

from ...core.walk import ATOMS

_UNSET = config.config_ext.unset


def _options() -> dict[str, Any]:
    """Besides the default device, which a switch decides."""
    holders = config.config._value_holders.items()
    return {
        name: one
        for name, one in holders
        if isinstance(one, config.State) and one is not config.default_device
    }


def entered() -> dict[str, tuple[object, object]]:
    """The value of each inside its context, and outside."""
    values = {name: (one.get_local(), one.get_global()) for name, one in _options().items()}
    return {name: pair for name, pair in values.items() if pair[0] is not _UNSET and type(pair[0]) in ATOMS}


def enter(values: dict[str, tuple[object, object]]) -> None:
    """The inner values have come ahead as global ones, since arrays load under them."""
    options = _options()
    for name in (entered().keys() | values.keys()) & options.keys():
        option = options[name]
        inside, outside = values.get(name, (_UNSET, option.get_global()))
        config.config.update(name, outside)
        option.set_local(inside)
        if option._update_thread_local_hook:
            option._update_thread_local_hook(None if inside is _UNSET else inside)
