"""The carriers of libraries that have no runtime of their own."""
