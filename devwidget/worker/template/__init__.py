"""The template: a process that has imported the notebook's libraries, and from which workers start."""
