"""An out-of-tree torch accelerator with two devices and no kernels, loaded as real ones are."""

import types


def register():
    import torch

    module = types.ModuleType("npu")
    module.is_available, module.device_count, module.current_device = (lambda: True), (lambda: 2), (lambda: 0)
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", module)
