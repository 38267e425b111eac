"""Options that a cell has set by entering their context, such as `jax.enable_x64()`, and not yet left."""

from typing import Any

from jax._src import config

from ...core.walk import ATOMS

_UNSET = config.config_ext.unset


def _options() -> dict[str, Any]:
    """Return JAX's options that have a context, but for the default device, which a switch decides."""
    holders = config.config._value_holders.items()
    return {
        name: option
        for name, option in holders
        if isinstance(option, config.State) and option is not config.default_device
    }


def entered() -> dict[str, tuple[object, object]]:
    """Return the values inside and outside its context of each option whose context is entered."""
    values = {name: (option.get_local(), option.get_global()) for name, option in _options().items()}
    return {name: pair for name, pair in values.items() if pair[0] is not _UNSET and type(pair[0]) in ATOMS}


def enter(values: dict[str, tuple[object, object]]) -> None:
    """Enter the options' contexts again. Their inner values were set globally before, for loading arrays."""
    options = _options()
    for name in (entered().keys() | values.keys()) & options.keys():
        option = options[name]
        inside, outside = values.get(name, (_UNSET, option.get_global()))
        config.config.update(name, outside)
        option.set_local(inside)
        if option._update_thread_local_hook:
            option._update_thread_local_hook(None if inside is _UNSET else inside)
