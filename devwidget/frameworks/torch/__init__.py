"""torch and torch_xla."""
