"""The repairs that make torch_xla 2.9 compute what the CPU does."""
