"""The cells that the user has marked with `%%device setup`. They run again in each new process."""

import sys
import traceback
from collections.abc import Iterable
from typing import Any

from ..core.errors import DeviceError, describe
from ..core.text import shortened
from .modules import changes, own_modules, sources

_MEND = "\nMend that cell and run it again. To forget all setup cells, run: %device setup off"
_SKIP = "\nTo forget all setup cells, add --no-setup to %device load, recover or restart"


class SetupCells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._bound: dict[str, int] = {}
        """By name, the id of each value that the setup cells have bound in this process."""
        self._imported: set[str] = set()
        """The modules that the setup cells have imported."""

    def run(self, text: str) -> None:
        shell, namespace = self._shell, self._shell.user_ns
        source, before = shell.transform_cell(text), dict(namespace)
        code = shell.compile(source, shell.compile.cache(source, raw_code=text), "exec")
        modules = set(sys.modules)
        with changes.made_by_setup():
            exec(code, namespace)
        self._imported |= {*(sys.modules.keys() - modules), *sources.uses(source).imports}
        self._bound |= {
            name: id(value) for name, value in namespace.items() if before.get(name, before) is not value
        }

    def run_again(self, texts: Iterable[str], *, can_mend: bool) -> None:
        for text in texts:
            try:
                self.run(text)
            except (Exception, SystemExit) as error:
                frames = traceback.extract_tb(error.__traceback__)
                line = frames[2].line if len(frames) > 2 else None
                raise DeviceError(
                    f"a setup cell has failed there with {describe(error)}"
                    + (f", in: {shortened(line)}" if line else "")
                    + (_MEND if can_mend else _SKIP)
                ) from None

    def made(self) -> dict[str, object]:
        """Return the variables that are still as the setup cells have made them."""
        namespace = self._shell.user_ns
        return {
            name: namespace[name] for name, key in self._bound.items() if id(namespace.get(name, self)) == key
        }

    def imported(self, modules: own_modules.Modules) -> own_modules.Modules:
        """Return those of the user's modules that the setup cells will import in the next process."""
        return {key: module for key, module in modules.items() if key in self._imported}

    def forget(self) -> None:
        self._imported.clear()
        self._bound.clear()
