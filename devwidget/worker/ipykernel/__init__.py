"""What depends on the private parts of ipykernel."""
