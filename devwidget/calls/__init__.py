"""Calling functions on other devices, from notebooks, scripts and tests."""
