"""What hardware is there, and what a spec means on it. Never imports a framework."""
