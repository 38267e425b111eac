"""The global generators of torch, its accelerator and torch_xla."""

import contextlib
from typing import Any

import torch

from .. import XLA
from .adapter import started_backend


class RandomStates:
    def __init__(self) -> None:
        self._written: dict[str, Any] = {}
        """Holds the generators of devices that the notebook is away from, until it returns."""

    def read(self) -> dict[str, Any]:
        """Plain data, so that loading it imports nothing."""
        state = {"seed": torch.initial_seed(), "cpu": bytes(torch.get_rng_state().tolist())}
        if self._written.get("seed") == state["seed"]:
            state = {**self._written, **state}
        with contextlib.suppress(RuntimeError):  # the runtime is broken
            if (found := started_backend(torch)) and hasattr(found[1], "get_rng_state"):
                state[found[0]] = bytes(found[1].get_rng_state().tolist())
            if XLA.module and XLA.started():
                state["xla"] = XLA.module._XLAC._xla_get_rng_seed("")
        return state

    def write(self, state: dict[str, Any]) -> None:
        def tensor(name: str) -> Any:
            return torch.tensor(list(state[name]), dtype=torch.uint8, device="cpu")

        # This reaches the generators of devices that the notebook has not been on yet.
        torch.manual_seed(state["seed"])
        self._written = state
        torch.set_rng_state(tensor("cpu"))
        if (found := started_backend(torch)) and found[0] in state:
            found[1].set_rng_state(tensor(found[0]))
        if "xla" in state and XLA.module and XLA.started():
            XLA.module._XLAC._xla_set_rng_seed(state["xla"], "")
