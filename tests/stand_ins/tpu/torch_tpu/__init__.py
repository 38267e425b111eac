"""A stand-in for TorchTPU, which computes on the driver of the stand-in cards."""
