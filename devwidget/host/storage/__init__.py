"""Storing a notebook for later: saves and loads, checkpoints, and parking."""
