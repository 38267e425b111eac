"""The carriers of Python's own objects, of the process's settings and of loggers."""
