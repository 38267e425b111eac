"""The settings that libraries without a runtime of their own read only once."""
