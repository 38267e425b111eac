"""Handing over the standard library's resources: files, locks, pools and databases."""
