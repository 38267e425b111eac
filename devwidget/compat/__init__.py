"""All that rests on CPython's structures, reference counts or collector, and the tested versions.

Each such *trick* passes a self-test on a sample before its first use. Whoever uses one asks `works()` first,
and otherwise goes the library's own way or refuses by name.
"""
