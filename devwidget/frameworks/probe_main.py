"""The probe process: answers one question that needs a runtime, then exits."""

import json
import os
import re
import sys
from typing import Any

from ..core.errors import describe
from ..core.platform import processes
from ..core.target import Target
from . import ADAPTERS, cuda_driver
from .selection import select
from .torch.adapter import list_accelerators


def answer(question: dict[str, Any]) -> dict[str, Any]:
    if question["ask"] == "cuda_order":
        return {"uuids": cuda_driver.uuids_in_order()}
    if question["ask"] == "accelerator":
        return {"devices": list_accelerators()}
    target = Target(**question["target"])
    select(target)
    return {"devices": ADAPTERS[question["framework"]].verify(target)}


def main() -> None:
    processes.forgo_core_dumps()  # an abort is an expected answer here
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    try:
        result = answer(json.loads(sys.argv[1]))
    except Exception as error:
        # JAX ends with advice on settings that the spec decides.
        result = {"error": re.sub(r" \((set JAX_PLATFORMS|you may need).*", "", describe(error))}
    json.dump(result, reply)
    reply.flush()
    os._exit(0)  # unloading a framework takes seconds


if __name__ == "__main__":
    main()
