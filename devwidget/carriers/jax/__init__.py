"""The carrier of JAX: arrays, meshes, pytrees and traced programs."""
