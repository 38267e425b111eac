"""Watching a process for device settings that will not do what was meant."""
