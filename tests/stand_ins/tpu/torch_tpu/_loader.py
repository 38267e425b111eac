def load():
    import torch

    from . import _device

    torch.utils.rename_privateuse1_backend("tpu")
    torch._register_device_module("tpu", _device)
    torch.utils.generate_methods_for_privateuse1_backend()
    _device._driver.npu_register()
