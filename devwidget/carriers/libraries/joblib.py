"""The carrier of the settings that `joblib.parallel_config` has made outside a `with`."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from ...carry.api import Carrier, Packing, Reducer, StateKey, rebuilder
from ...core.modules import library_names


class JoblibCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        return _reduce_default if "joblib._Sentinel" in library_names(kind) else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {
            StateKey("settings", "joblib's settings"): dict(vars(sys.modules["joblib.parallel"]._backend))
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        settings = vars(sys.modules["joblib.parallel"]._backend)
        settings.clear()
        settings.update(state)


CARRIER = JoblibCarrier()


def _reduce_default(default: object, packing: Packing) -> Any:
    """Reduce a default setting by its name, since joblib tells by identity that it was not changed."""
    defaults = sys.modules["joblib.parallel"].default_parallel_config
    return next(
        ((_default, (name,)) for name, sentinel in defaults.items() if sentinel is default), NotImplemented
    )


@rebuilder("joblib.default")
def _default(name: str) -> object:
    return importlib.import_module("joblib.parallel").default_parallel_config[name]
