"""A torch that is built for MPS. `.to("mps")` gives a tensor on torch's own `mps:0`, which computes on the CPU."""

import functools

asked = []
"""The calls that would have made Metal's device or torch's allocator."""


def register():
    import torch
    from torch.utils._pytree import tree_map_only

    class OnMps(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, data):
            made = torch.Tensor._make_wrapper_subclass(cls, data.shape, dtype=data.dtype, device="mps:0")
            made.held = data
            return made

        @classmethod
        def __torch_dispatch__(cls, operation, types, args, kwargs=None):
            args, kwargs = tree_map_only(cls, lambda tensor: tensor.held, (args, kwargs or {}))
            return tree_map_only(torch.Tensor, cls, operation(*args, **kwargs))

    def to(self, *args, plain=torch.Tensor.to, **options):
        return OnMps(self.detach()) if args and str(args[0]) == "mps" else plain(self, *args, **options)

    torch.Tensor.to = to
    torch.backends.mps.is_built = lambda: True
    for name in ("is_available", "currentAllocatedMemory", "driverAllocatedMemory", "deviceSynchronize"):
        setattr(torch._C, f"_mps_{name}", functools.partial(asked.append, name))
