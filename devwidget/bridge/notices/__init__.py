"""The notices about where torch code really computes."""
