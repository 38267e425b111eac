"""Modules: the user's own, and what cells have changed in libraries."""
