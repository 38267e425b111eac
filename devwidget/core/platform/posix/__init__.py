"""The implementations for Linux and macOS."""
