"""A snapshot on disk, for any later kernel: a save, or a checkpoint."""
