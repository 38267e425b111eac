"""Which device each array lands on, and which device names a switch changes."""
