"""The processes that can run a notebook, and the connections to them."""
