"""The snapshot: its format, its writer and its reader."""
