"""This module becomes torch.tpu, with the ways in which the real one differs from torch.cuda.

Some functions are only for torch, others warn once. It counts two chips and has a generator for one. Seeding
starts the runtime, and no mask hides the chips.
"""

import ctypes
import functools
import os
import sys
import warnings

import torch

from . import _methods

_driver = ctypes.CDLL(os.environ["STAND_IN_NPU_DRIVER"])
_generators = []
_warned = set()


def _is_called_by_torch():
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] in ("torch", "torch_tpu")


def _only_for_torch(function):
    @functools.wraps(function)
    def checked(*arguments, **options):
        if not _is_called_by_torch():
            raise RuntimeError(f"torch.tpu.{function.__name__} is internal: use torch.accelerator")
        return function(*arguments, **options)

    return checked


def is_initialized():
    if not _is_called_by_torch() and not _warned:
        _warned.add("is_initialized")
        warnings.warn("torch.tpu.is_initialized is experimental", stacklevel=2)
    return bool(_generators)


def _lazy_init():
    if not _generators:
        _driver.npu_start()
        _generators.append(torch.ops.stand_in_cards.default_generator(0))


def _is_in_bad_fork():
    return bool(_driver.npu_is_forked())


def __getattr__(name):
    if name != "default_generators":
        raise AttributeError(name)
    _lazy_init()
    return tuple(_generators)


@_only_for_torch
def device_count():
    return 2


@_only_for_torch
def is_available():
    return device_count() > 0


@_only_for_torch
def current_device():
    return 0


@_only_for_torch
def set_device(device):
    pass


@_only_for_torch
def synchronize(device=None):
    pass


@_only_for_torch
def get_rng_state(device="tpu"):
    return _generators[0].get_state()


set_rng_state = _methods.Methods.set_rng_state


def manual_seed_all(seed):
    if is_available():
        _lazy_init()
        _generators[0].manual_seed(seed)


def get_amp_supported_dtype():
    return [torch.bfloat16, torch.float16]
