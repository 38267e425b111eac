"""The pickler, and how it writes the language's own objects: instances, classes, functions and types."""
