"""Starting workers, switching between them, and relaying a notebook to one."""
