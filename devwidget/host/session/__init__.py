"""Where the notebook is, and the one move that changes that."""
