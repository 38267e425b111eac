"""Where a notebook's saves and checkpoints are kept, and for how long."""
