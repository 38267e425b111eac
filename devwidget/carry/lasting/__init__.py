"""What a snapshot needs if it is to outlive its kernel, as a save or a checkpoint does."""
