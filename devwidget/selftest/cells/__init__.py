"""The cells that the selftest runs for each framework."""
