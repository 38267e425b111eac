"""Choosing JAX's device, and watching its runtime."""
