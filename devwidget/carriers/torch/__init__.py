"""The carrier of torch: tensors, models, optimizers, loaders and global state."""
