"""The front end's side of the host: its requests go to the session's worker, and the output comes back."""
