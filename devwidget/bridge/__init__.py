"""Making torch code that was written for the CPU work beside tensors that devwidget has moved.

`control` turns the bridge on and off, `mode` is the bridge itself, and `xla` adds what XLA needs. Most of
these modules import torch, so `control` imports them only once the notebook has.
"""
