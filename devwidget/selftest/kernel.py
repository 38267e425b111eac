"""A plain kernel, driven as a front end drives it."""

import contextlib
import json
import queue
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from ..core import children
from ..core.platform import processes
from ..core.status import Status
from ..host.processes import transport
from ..host.processes.launch import LOCAL, OneSpec


class CheckFailed(Exception):
    pass


@dataclass
class Output:
    error: str | None = None
    text: str = ""
    notices: list[dict[str, Any]] = field(default_factory=list)


class Kernel:
    def __init__(self, env: Mapping[str, str], folder: Path, deadline: float, patience: float) -> None:
        """No cell goes on past the `deadline`, or for longer than `patience`."""
        self._deadline, self._patience = deadline, patience
        self._private_folder = children.private_folder()
        self.is_stuck = False
        specs = OneSpec()
        specs.spec = KernelSpec(
            argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            language="python",
            metadata={"kernel_provisioner": {"provisioner_name": LOCAL}, **transport.own_offer()},
        )
        self._manager = KernelManager(
            kernel_spec_manager=specs, **transport.local_options(self._private_folder)
        )
        self._manager.connection_file = str(self._private_folder / "connection.json")
        with (self._private_folder / "log").open("ab") as log:
            self._manager.start_kernel(
                env=dict(env), cwd=str(folder), stdout=log, stderr=log, **processes.GROUP_OPTIONS
            )
        self._pid: int = getattr(self._manager.provisioner, "pid", 0)
        children.own_group(self._pid)
        self._client = self._manager.client()
        self._client.start_channels(hb=False)
        try:
            self._client.wait_for_ready(patience)
        except RuntimeError as error:
            last_output = children.last_words((self._private_folder / "log").read_text(errors="replace"), env)
            self.close()
            raise CheckFailed(f"a kernel did not start: {error}\n{last_output}") from None

    def attempt(self, code: str) -> Output:
        if self.is_stuck:
            raise CheckFailed("an earlier cell has not ended")
        started, output = time.monotonic(), Output()
        request = self._client.execute(code, allow_stdin=False, stop_on_error=False)
        while time.monotonic() < min(self._deadline, started + self._patience) and self._manager.is_alive():
            with contextlib.suppress(queue.Empty):
                message = self._client.get_iopub_msg(timeout=0.5)
                if message["parent_header"].get("msg_id") != request:
                    continue
                if message["content"].get("execution_state") == "idle":
                    return output
                _collect(output, message)
        self.is_stuck = True
        how = f"gave no answer in {time.monotonic() - started:.0f} s" if self._manager.is_alive() else "died"
        raise CheckFailed(f"the kernel {how}, at: {code.strip().splitlines()[0]}")

    def run(self, code: str) -> Output:
        output = self.attempt(code)
        if output.error:
            raise CheckFailed(output.error)
        return output

    def status(self) -> Status:
        return Status.from_dict(json.loads(self.run("%device status --json").text.strip().splitlines()[-1]))

    def close(self) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=self.is_stuck or not self._manager.is_alive())
        children.end_group(self._pid)
        children.remove_folder(self._private_folder)


def _collect(output: Output, message: Mapping[str, Any]) -> None:
    kind, content = message["msg_type"], message["content"]
    if kind == "error":
        output.error = f"{content['ename']}: {content['evalue']}".strip().removesuffix(":")
    elif kind == "stream" and content["name"] == "stdout":
        output.text += content["text"]
    elif kind in ("display_data", "update_display_data"):
        output.text += content["data"].get("text/plain", "") + "\n"
        output.notices += filter(None, [content["metadata"].get("devwidget")])
