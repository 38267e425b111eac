"""An out-of-tree torch accelerator with two cards that compute. This module becomes torch.npu.

It follows torch.cuda. ASCEND_RT_VISIBLE_DEVICES narrows the cards, and STAND_IN_NPU_MEMORY is the size of
each in bytes. tests/cards.py builds its driver.
"""

import contextlib
import ctypes
import os
import re
import sys
import threading
import traceback
import types


def autoload():
    """The entry point, which has nothing to do. It precedes the import of torch, which may call it."""


import torch  # noqa: E402

_driver = ctypes.CDLL(os.environ["STAND_IN_NPU_DRIVER"])
_driver.npu_capacity.restype = _driver.npu_free_memory.restype = ctypes.c_int64
_driver.npu_elapsed_time.restype = ctypes.c_double
_kernels = torch.library.Library("aten", "IMPL")

_initialized = _initializing = False
_initialization_lock = threading.RLock()
_queued_calls = []
_lazy_seed_tracker = torch._utils._LazySeedTracker()
_fractions = {}
default_generators = ()


def _register():
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", sys.modules[__name__])
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    _driver.npu_register()
    _kernels.impl("native_dropout", _dropout, "PrivateUse1")
    _kernels.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):  # above autograd, they need no backward of their own
        _kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        _kernels.impl("_thnn_fused_gru_cell", _gru_cell, key)
    for name in ("linear", "matmul", "mm", "bmm", "addmm", "conv1d", "conv2d", "conv3d"):
        _autocast(name, lambda: torch.get_autocast_dtype("npu"))
    for name in ("layer_norm", "mse_loss", "nll_loss", "cross_entropy_loss"):
        _autocast(name, lambda: torch.float32)
    _kernels.impl("binary_cross_entropy", _unsafe_to_autocast, "AutocastPrivateUse1")
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        _recurrent(getattr(torch.ops.aten, name).input, train_position=-3)
        _recurrent(getattr(torch.ops.aten, name).data, train_position=-2)


# ---- Kernels that torch expects of an accelerator, and the CPU's cannot replace


def _autocast(name, dtype):
    def cast(value):
        is_eligible = torch.is_tensor(value) and value.is_npu and value.is_floating_point()
        return value.to(dtype()) if is_eligible and value.dtype != torch.float64 else value

    def kernel(*arguments, **options):
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
            return getattr(torch.ops.aten, name).default(*map(cast, arguments), **options)

    key = torch._C.DispatchKey.AutocastPrivateUse1
    _kernels.impl(name, kernel, key.name)


def _unsafe_to_autocast(*arguments, **options):
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast."
    )


def _recurrent(operator, train_position):
    def refuse(gradient):
        raise RuntimeError("npu RNN backward can only be called in training mode")

    def kernel(*arguments):
        results = operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)
        for result in results:
            if result.requires_grad and not arguments[train_position]:
                result.register_hook(refuse)
        return results

    _kernels.impl(operator, kernel, "AutogradPrivateUse1")


def _dropout(values, p, train):
    keep = 1 if train is False else 1 - p
    mask = torch.empty_like(values, dtype=torch.bool).bernoulli_(keep)
    return values * mask * (1 / keep if keep else 0), mask


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    inputs, hiddens = (
        _biased(input_gates, input_bias).chunk(3, 1),
        _biased(hidden_gates, hidden_bias).chunk(3, 1),
    )
    reset, update = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    candidate = (inputs[2] + reset * hiddens[2]).tanh()
    return candidate + update * (hidden - candidate), candidate


# ---- Starting


def device_count():
    return _driver.npu_count()


def is_available():
    return device_count() > 0


def _is_in_bad_fork():
    return bool(_driver.npu_is_forked())


def is_initialized():
    return _initialized and not _is_in_bad_fork()


def _lazy_call(callable, seed=False, seed_all=False):
    with _initialization_lock:
        if is_initialized():
            callable()
        elif seed_all:
            _lazy_seed_tracker.queue_seed_all(callable, traceback.format_stack())
        elif seed:
            _lazy_seed_tracker.queue_seed(callable, traceback.format_stack())
        else:
            _queued_calls.append((callable, traceback.format_stack()))


def _lazy_init():
    global _initialized, _initializing, default_generators
    with _initialization_lock:
        if is_initialized() or _initializing:
            return
        if _is_in_bad_fork():
            raise RuntimeError("Cannot re-initialize NPU in forked subprocess")
        if not is_available():
            raise RuntimeError("No NPUs are available")
        _driver.npu_start()
        default_generators = tuple(map(torch.ops.stand_in_cards.default_generator, range(device_count())))
        _queued_calls.extend(filter(None, _lazy_seed_tracker.get_calls()))
        _initializing = True
        try:
            for call, _ in _queued_calls:
                call()
        finally:
            _initializing = False
        _initialized = True


def init():
    _lazy_init()


# ---- Cards


def _index(device):
    """The ordinal that `device` stands for. Starts the cards."""
    _lazy_init()
    if isinstance(device, str | torch.device):
        if torch.device(device).type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = torch.device(device).index
    if device is None or device < 0:
        return current_device()
    if device >= device_count():
        raise RuntimeError("NPU error: invalid device ordinal")
    return device


def current_device():
    _lazy_init()
    return torch.accelerator.current_device_index()


def set_device(device):
    torch.accelerator.set_device_index(_index(device))


@contextlib.contextmanager
def device(device):
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


def synchronize(device=None):
    torch.accelerator.synchronize(_index(device))


def get_device_properties(device=None):
    _index(device)
    return types.SimpleNamespace(name="Stand-in NPU", total_memory=_driver.npu_capacity())


def get_device_name(device=None):
    return get_device_properties(device).name


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def mem_get_info(device=None):
    return _driver.npu_free_memory(_index(device)), _driver.npu_capacity()


def memory_allocated(device=None):
    return torch.accelerator.memory_allocated(_index(device)) if is_initialized() else 0


memory_reserved = memory_allocated


def memory_stats(device=None):
    return torch.accelerator.memory_stats(_index(device)) if is_initialized() else {}


def set_per_process_memory_fraction(fraction, device=None):
    """It is only noted."""
    _fractions[_index(device)] = fraction


def get_per_process_memory_fraction(device=None):
    return _fractions.get(_index(device), 1.0)


def empty_cache():
    pass


# ---- Random state


def manual_seed(seed):
    _lazy_call(lambda: default_generators[current_device()].manual_seed(int(seed)), seed=True)


def manual_seed_all(seed):
    _lazy_call(lambda: [generator.manual_seed(int(seed)) for generator in default_generators], seed_all=True)


def _generator(device):
    index = _index(device)  # first, since starting fills default_generators
    return default_generators[index]


def initial_seed():
    return _generator(None).initial_seed()


def get_rng_state(device="npu"):
    return _generator(device).get_state()


def get_rng_state_all():
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state, device="npu"):
    state = new_state.clone(memory_format=torch.contiguous_format)
    _lazy_call(lambda: _generator(device).set_state(state))


def set_rng_state_all(new_states):
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


# ---- Streams and events


class Stream(torch.Stream):
    def __new__(cls, device=None, priority=0, **identity):
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("npu", _index(device)), priority=priority)

    @property
    def priority(self):
        self.query()  # as on CUDA, it cannot be read after an assert
        return -(self.stream_id % 2)

    def record_event(self, event=None):
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event):
        event.wait(self)


class Event(torch.Event):
    def __new__(cls, enable_timing=False, blocking=False, interprocess=False):
        return super().__new__(
            cls, "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )

    def elapsed_time(self, end_event):
        # After 2.9, torch.Event's own method refuses a subclass. Flag 1 asks for timing.
        events = (self, end_event)
        if not all(int(re.search(r"event_flag=(\d+)", repr(event))[1]) & 1 for event in events):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.event_id and end_event.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return _driver.npu_elapsed_time(*(ctypes.c_void_p(event.event_id) for event in events))


def current_stream(device=None):
    found = torch.accelerator.current_stream(_index(device))
    return Stream(stream_id=found.stream_id, device_index=found.device_index, device_type=found.device_type)


def set_stream(stream):
    torch.accelerator.set_stream(stream)


def stream(stream):
    return contextlib.nullcontext() if stream is None else stream


_register()
