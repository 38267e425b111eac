"""Plain data and helpers that every other layer shares. Standard library only."""
