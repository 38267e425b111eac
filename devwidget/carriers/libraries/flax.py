"""The carrier of the registrations that flax makes when a class is defined."""

import sys
from typing import Any

from ...carry.api import Carrier, Step, rebuilder


class FlaxCarrier(Carrier):
    def skips_class_hooks(self, cls: type) -> bool:
        # Without the class's keyword `pytree=False`, they would register it with JAX.
        return vars(cls).get("_pytree__is_pytree") is False

    def registrations(self, cls: type) -> list[Step]:
        steps: list[Step] = []
        serialization = sys.modules["flax.serialization"]
        if pair := getattr(serialization, "_STATE_DICT_REGISTRY", {}).get(cls):
            steps.append((serialization.register_serialization_state, (cls, *pair, True)))
        for name in ("flax.nnx.graphlib", "flax.nnx.graph"):  # its name depends on the version
            if node := getattr(sys.modules.get(name), "GRAPH_REGISTRY", {}).get(cls):
                return [*steps, (_register_graph_node, (sys.modules[name], cls, node))]
        return steps


CARRIER = FlaxCarrier()


@rebuilder("flax.register_graph_node")
def _register_graph_node(module: Any, cls: type, node: object) -> None:
    module.GRAPH_REGISTRY.setdefault(cls, node)
