"""Choosing torch's device, and watching its runtime."""
