"""Files that torch has written on a device which the notebook has since left.

They name that device, so loading would fail or go back there. Their tensors come to the CPU instead, unless
the call has a `map_location`.
"""

from collections.abc import Callable, Collection
from typing import Any

import torch

from ..core.patches import Patches
from ..core.target import device_type


def load_on_cpu(left: Collection[str], is_on_cpu: bool, patches: Patches) -> None:
    """Have tensors that were saved on the `left` types of device load on the CPU."""

    def place(location: Any) -> Any:
        return "cpu" if device_type(str(location)) in left else location

    def for_storages(make_restorer: Callable[[Any], Any], map_location: Any) -> Any:
        restore = make_restorer(map_location)
        return restore if map_location is not None else lambda storage, saved: restore(storage, place(saved))

    def for_tensors(locate: Callable[[Any], Any], saved: Any) -> Any:
        """Place a tensor that has no storage and is saved with its device, as XLA's are."""
        is_mapped = torch.serialization._serialization_tls.map_location is not None
        return locate(saved if is_mapped else place(saved))

    def for_scripts(load: Callable[..., Any], unit: Any, file: Any, map_location: Any, *rest: Any) -> Any:
        return load(unit, file, map_location or torch.device("cpu"), *rest)

    patches.wrap(torch.serialization, "_get_restore_location", for_storages)
    patches.wrap(torch._utils, "_get_restore_location", for_tensors)
    if is_on_cpu:  # TorchScript takes one place for all tensors
        for loader in ("import_ir_module", "import_ir_module_from_buffer"):
            patches.wrap(torch._C, loader, for_scripts)
