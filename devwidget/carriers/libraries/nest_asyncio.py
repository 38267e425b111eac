"""The carrier of nest_asyncio's patches. It applies them anew, since they hold the old event loop."""

import asyncio
import sys
from collections.abc import Mapping
from typing import Any

from ...carry.api import Carrier, StateKey


class NestAsyncioCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return (
            {StateKey("patches", "nest_asyncio's patches"): None} if hasattr(asyncio, "_nest_patched") else {}
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        sys.modules["nest_asyncio"].apply()


CARRIER = NestAsyncioCarrier()
