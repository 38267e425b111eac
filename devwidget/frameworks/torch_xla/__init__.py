"""All that is special to torch_xla, which TorchTPU is replacing. The repairs are made for its version 2.9.

Apart from `adapter` and `eager`, these modules import torch, so they are imported only once the notebook has.
"""
