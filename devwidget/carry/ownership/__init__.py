"""What only one process may own at a time: clean-up, exit handlers, threads, handles and files."""
