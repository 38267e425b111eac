"""A kernel's start in two halves: the shell and its streams first, and the sockets and threads later.

At their import, many libraries look whether they are in a notebook, or keep `sys.stderr` for their log. So a
template has the very shell and streams that its forks will have, though no kernel runs in it.
"""

import atexit
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from ...core.patches import Patches

_STREAMS = ("stdout", "stderr")
_FORWARDED = ("write", "flush", "isatty", "fileno")
_IMPORTED_AT_START = ("ipykernel.debugger", "sqlite3", "tornado.platform.asyncio")
_INLINE_PLOTS = "module://matplotlib_inline.backend_inline"


class EarlyShell:
    def __init__(self, on_use_of_kernel: Callable[[str], object]) -> None:
        from ipykernel.kernelapp import IPKernelApp
        from IPython.core.application import BaseIPythonApplication
        from traitlets.utils.importstring import import_item

        self._app = app = IPKernelApp.instance()
        # As in any kernel, its end comes after the exit handlers of the shell and the libraries.
        # The wrapper keeps this entry when `run_kernel` unregisters ipykernel's own.
        atexit.register(functools.partial(app.close))
        BaseIPythonApplication.initialize(app)  # reads the command line and the configuration
        self.config_files: list[str] = list(app.loaded_config_files)
        app.init_pdb()
        app.patch_io()
        os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or _INLINE_PLOTS
        self._shell = self._make_shell(on_use_of_kernel)
        self._stream_class = import_item(app.outstream_class) if app.outstream_class else None
        self._streams = {name: self._make_stream(name) for name in _STREAMS if self._stream_class}
        vars(sys).update(self._streams)
        for name in _IMPORTED_AT_START:
            importlib.import_module(name)
        self._kernels_files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}

    def _make_shell(self, on_use_of_kernel: Callable[[str], object]) -> Any:
        from IPython.core.history import HistoryManager

        app, patches = self._app, Patches()
        defaults = app.kernel_class.__new__(app.kernel_class)
        # The real history has a database and a thread, neither of which outlasts a fork.
        patches.wrap(
            HistoryManager, "__init__", lambda make, *rest, **given: make(*rest, **given, enabled=False)
        )
        try:
            return defaults.shell_class.instance(
                parent=app,
                profile_dir=app.profile_dir,
                user_ns=app.user_ns,
                kernel=_AbsentKernel(app.kernel_class, on_use_of_kernel),
                compiler_class=defaults.compiler_class,
            )
        finally:
            patches.undo()

    def _make_stream(self, name: str) -> Any:
        """Return a stream that is not initialised yet, and until then writes to the process's log."""
        assert self._stream_class
        stream, log = self._stream_class.__new__(self._stream_class), getattr(sys, name)

        def forward(method: str, *arguments: Any) -> Any:  # a library may keep the bound method
            return getattr(stream if hasattr(stream, "session") else log, method)(*arguments)

        vars(stream).update({method: functools.partial(forward, method) for method in _FORWARDED}, name=name)
        return stream

    def _finish_stream(self, session: Any, thread: Any, name: str, **options: Any) -> Any:
        stream = self._streams[name]
        for method in _FORWARDED:
            del vars(stream)[method]
        stream.__init__(session, thread, name, **options)
        return stream

    def run_kernel(self, connection_file: str) -> None:
        """Do the rest of the kernel's start, and run it."""
        from IPython.core.application import BaseIPythonApplication

        app, shell, patches = self._app, self._shell, Patches()
        sys.argv += ["-f", connection_file]
        app.connection_file = app.config.IPKernelApp.connection_file = connection_file
        shell.configurables.remove(shell.history_manager)
        shell.init_history()
        shell.init_user_ns()
        patches.set(BaseIPythonApplication, "initialize", lambda *_: None)
        patches.wrap(app, "init_io", self._finish_streams)
        patches.wrap(app, "init_kernel", self._make_kernel)
        app.initialize()
        patches.undo()
        for too_early in (app.close, app.iopub_thread.stop):
            atexit.unregister(too_early)
        app.start()

    def _finish_streams(self, init_io: Callable[[], None]) -> None:
        from ipykernel import kernelapp

        def import_factory(import_item: Callable[[str], Any], name: str) -> Any:
            return self._finish_stream if name == self._app.outstream_class else import_item(name)

        patches, in_use = Patches(), {name: getattr(sys, name) for name in self._streams}
        patches.wrap(kernelapp, "import_item", import_factory)
        vars(sys).update({name: getattr(sys, f"__{name}__") for name in self._streams})
        init_io()
        vars(sys).update(in_use)  # a library may have put its own around ours
        patches.undo()

    def _make_kernel(self, init_kernel: Callable[[], None]) -> None:
        init_kernel()
        kernel = self._shell.kernel = self._shell.parent = self._app.kernel
        # ipykernel 7 hides from the debugger each module that it finds at its start.
        hidden = getattr(kernel, "_kernel_modules", [])
        hidden[:] = self._kernels_files.intersection(hidden)


class _AbsentKernel:
    """The shell's kernel in a template. A library may see that there is one, but cannot use it."""

    def __init__(self, kind: type, on_use: Callable[[str], object]) -> None:
        self._kind, self._on_use = kind, on_use

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            self._on_use(name)
        raise AttributeError(name)
