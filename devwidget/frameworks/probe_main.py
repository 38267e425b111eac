"""The probe process: answers one question that needs a runtime, then exits."""

import gc
import json
import logging
import os
import re
import sys
import textwrap
from collections.abc import Callable
from typing import Any

from ..core.platform import processes
from ..core.target import Target
from . import ADAPTERS, cuda_driver
from .selection import select
from .torch.adapter import list_accelerators

_LONGEST_REASON = 600


def answer(question: dict[str, Any]) -> dict[str, Any]:
    if question["ask"] == "cuda_order":
        return {"uuids": cuda_driver.uuids_in_order()}
    if question["ask"] == "accelerator":
        return {"devices": list_accelerators()}
    target = Target(**question["target"])
    select(target)
    return {"devices": ADAPTERS[question["framework"]].verify(target)}


class _Causes(logging.Handler):
    """Collects logged errors. When a plugin fails, JAX only logs why, then says it has no such backend."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


def _in_one_line(error: BaseException) -> str:
    # JAX ends with advice on settings that the spec decides, and torch with advice on debugging.
    text = re.sub(
        r"(?s) \((set JAX_PLATFORMS|you may need).*|\n(Search for|CUDA kernel errors).*", "", str(error)
    )
    summary = textwrap.shorten(text, _LONGEST_REASON, placeholder=" ...")
    return type(error).__name__ + (f": {summary}" if summary else "")


def main(answer: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    processes.forgo_core_dumps()  # an abort is an expected answer here
    gc.disable()  # importing a framework is then faster
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    causes = _Causes()
    logging.getLogger().addHandler(causes)
    logging.getLogger().addHandler(logging.lastResort or causes)  # for the last words of a crash
    try:
        result = answer(json.load(sys.stdin))
    except Exception as error:
        reasons = dict.fromkeys(map(_in_one_line, [*causes.errors, error]))
        result = {"error": "; then ".join(reasons)}
    reply.write(json.dumps(result))
    reply.flush()
    os._exit(0)  # unloading a framework takes seconds


if __name__ == "__main__":
    main(answer)
