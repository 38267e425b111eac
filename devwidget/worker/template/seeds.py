"""Giving each fork its own random numbers, wherever an import would have drawn a seed from the system."""

import gc
import os
import random
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ... import frameworks
from ...core.import_hooks import when_imported
from ...core.patches import Patches

_BIT_GENERATORS = "numpy.random.bit_generator"
_KEY_BYTES = 32


class Seeds:
    """The generators that nobody has seeded. One that a library has seeded is the same in every process."""

    def __init__(self) -> None:
        self._of_python = weakref.WeakSet[random.Random]([vars(random)["_inst"]])
        self._of_numpy: list[Any] = []
        self._entropies: set[int] = set()
        self._torchs_seed: int | None = None
        self._global_state = random.getstate()
        when_imported(frameworks.TORCH.name, self._note_torch)

    def watch(self, patches: Patches) -> None:
        """Note the seeds that are drawn until the patches are undone."""

        def watch_numpy() -> None:
            patches.wrap(sys.modules[_BIT_GENERATORS], "randbits", self._draw_entropy)

        patches.wrap(random.Random, "seed", self._seed)
        patches.set(random, "seed", vars(random)["_inst"].seed)  # it was bound to the original
        patches.later(when_imported(_BIT_GENERATORS, watch_numpy, is_package=False))
        patches.later(self._collect)

    def _seed(
        self, seed: Callable[..., None], generator: random.Random, a: object = None, version: int = 2
    ) -> None:
        (self._of_python.add if a is None else self._of_python.discard)(generator)
        seed(generator, a, version)

    def _draw_entropy(self, draw: Callable[[int], int], bits: int) -> int:
        self._entropies.add(entropy := draw(bits))
        return entropy

    def _note_torch(self) -> None:
        if torch := frameworks.TORCH.module:
            self._torchs_seed = torch.initial_seed()

    def _collect(self) -> None:
        self._global_state = random.getstate()
        if self._entropies:
            kind = sys.modules[_BIT_GENERATORS].BitGenerator
            self._of_numpy += [found for found in gc.get_objects() if issubclass(type(found), kind)]

    def renew(self) -> None:
        """Draw the seeds anew, in a fork."""
        random.setstate(self._global_state)  # Python has replaced it, whether or not it was seeded
        for generator in self._of_python:
            generator.seed()
        for bits in self._of_numpy:
            entropy = getattr(bits.seed_seq, "entropy", None)
            if type(entropy) is int and entropy in self._entropies:
                type(bits).__init__(bits)
        if (torch := frameworks.TORCH.module) and torch.initial_seed() == self._torchs_seed:
            torch.default_generator.seed()
        if multiprocessing := sys.modules.get("multiprocessing"):
            multiprocessing.current_process().authkey = os.urandom(_KEY_BYTES)
