"""All that is special to torch_xla, which TorchTPU is replacing."""
