"""Making torch code that was written for the CPU work beside tensors that devwidget has moved.

Apart from `control`, these modules import torch, so they are imported only once the
notebook has.
"""
