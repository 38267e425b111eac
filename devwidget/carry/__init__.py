"""Moving objects, a namespace and the interpreter's state to another process."""
