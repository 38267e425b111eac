"""Checks that a move has changed nothing, and the findings that stop it or go into its summary."""
