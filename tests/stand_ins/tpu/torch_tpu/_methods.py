"""The real functions of torch.tpu are a class's methods, so the module that defines them has no such names."""

import torch


class Methods:
    @classmethod
    def set_rng_state(cls, new_state, device="tpu"):
        torch.tpu.default_generators[0].set_state(new_state)
