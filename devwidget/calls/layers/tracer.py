"""Running code, and stopping at each module's entry and exit."""

import contextlib
import io
import os
import threading
from collections.abc import Callable
from typing import Any

from ..differences import leaves
from .names import Names
from .torch_modules import Layers

OUTPUT = "output"
Values = dict[str, Any]
"""Tensors and numbers by their paths, such as `input[0]` or `output['logits']`."""


class Tracer:
    """The part that recording and replaying share."""

    def __init__(self) -> None:
        self.layers = Layers()
        self.calls_on_other_threads = 0
        self._names = Names(self.layers)
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._innermost: str | None = None
        self._within: set[int] = set()
        """The modules that are part of one which is running."""

    def entering(self, name: str, kind: str, values: Values) -> None:
        """A module is about to run, on these inputs and weights."""
        raise NotImplementedError

    def leaving(self, values: Values | None) -> None:
        """The innermost module has returned and left these values, or has raised if they are None."""
        raise NotImplementedError

    def run(self, work: Callable[[], object]) -> None:
        """Run the code without its output, which the ordinary comparison has shown."""
        quiet = io.StringIO()
        with (
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
            self.layers.intercepted(self._around),
        ):
            work()

    def _around(
        self, call: Callable[[], Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if (os.getpid(), threading.get_ident()) != (self._process, self._thread):
            self.calls_on_other_threads += 1  # their order would differ from run to run
            return call()
        caller, outer = self._innermost, self._within
        name = self._innermost = self._names.of(module, caller)
        weights = []
        if id(module) not in outer:  # all at once, since a module may use its parts' weights without a call
            weights = self.layers.weights(module)
            self._within = outer | {id(part) for _, part in self.layers.parts(module)}
        before = self._inputs(args, kwargs) | {f"{name}.{path}": weight for path, weight in weights}
        self.entering(name, type(module).__name__, before)
        try:
            output = call()
        except BaseException:
            self.leaving(None)
            raise
        finally:
            self._innermost, self._within = caller, outer
        # The module may have written to its inputs, to a cache among them, or to its statistics.
        buffers = {f"{name}.{path}": buffer for path, buffer in self.layers.own_buffers(module)}
        self.leaving(self._values(output, OUTPUT, with_numbers=True) | self._inputs(args, kwargs) | buffers)
        return output

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Values:
        return self._values(args, "input") | self._values(kwargs, "input")

    def _values(self, holder: object, root: str, *, with_numbers: bool = False) -> Values:
        seen: dict[int, object] = {}

        def is_leaf(value: object) -> bool:
            is_repeated = id(value) in seen
            seen[id(value)] = value
            return is_repeated or self.layers.is_tensor(value) or self.layers.is_module(value)

        return {
            path: value
            for path, value in leaves(holder, root, is_leaf)
            if self.layers.is_tensor(value) or (with_numbers and type(value) in (bool, int, float))
        }
