"""Choosing and watching torch_xla, which TorchTPU is replacing."""
