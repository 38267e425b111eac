"""What torch's functions need of their tensors, by the function's name or the operator's schema."""

from typing import Any

from torch import Tensor, int64
from torch._ops import OpOverload, OpOverloadPacket

TAKE_ANY_DEVICES = frozenset(
    (
        *("to", "copy_", "type_as", "module_load", "new", "new_tensor", "tensor", "as_tensor", "asarray"),
        *("view_as", "reshape_as", "expand_as", "resize_as_", "is_same_size", "is_set_to", "result_type"),
        *("backward", "grad", "_foreach_copy_", "__setstate__"),
    )
)
"""The functions that are made for tensors on different devices, or read only a shape or a dtype."""

TO_NUMPY = frozenset(("numpy", "__array__"))
ONLY_ON_HOST = TO_NUMPY | {"apply_", "map_", "map2_"}
NO_OP_ON_DEVICE = frozenset(("pin_memory", "share_memory_"))
"""The functions that prepare host memory for a transfer, which a tensor that has arrived does not need."""

WITH_HOST_ARGUMENT = frozenset(
    ("_pack_padded_sequence", "_pad_packed_sequence", "tensor_split", "lstm", "gru", "rnn_tanh", "rnn_relu")
)
"""The functions whose second argument, if a tensor of integers, holds lengths that the host reads."""

RANDOM_FACTORIES = frozenset(("rand", "randn", "randint", "randperm", "normal"))
INITIALIZERS = frozenset(
    (
        *("uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "random_"),
        *("exponential_", "log_normal_", "cauchy_", "geometric_"),
    )
)
"""The draws that overwrite all of a tensor, but for `bernoulli_`, with which libraries make dropout."""
DRAWS_LIKE = frozenset(("rand_like", "randn_like", "randint_like"))
DRAWS_FROM_TENSORS = DRAWS_LIKE | {
    *("multinomial", "bernoulli", "normal", "poisson", "binomial", "gumbel_softmax"),
    *("_standard_gamma", "_sample_dirichlet"),
}

_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift matmul".split()  # noqa: SIM905
) | {"__setitem__", "__set__"}
_NORMS = ("batch_norm", "instance_norm", "native_batch_norm")


def holds_integers(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is int64


def is_torchs_own(func: Any) -> bool:
    """Whether the tables above are about this function. Another library's may have the same name."""
    module = getattr(func, "__module__", None) or "torch"  # a method of the native class has none
    return module.partition(".")[0] == "torch" and not is_extension(func)


def is_extension(func: Any) -> bool:
    module = str(getattr(func, "__module__", None))
    return module.startswith("torch._ops.") and module != "torch._ops.aten"


def declared_writes(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an operator's schema marks as changed. Only torch's own operators count writes."""
    if not (isinstance(func, (OpOverload, OpOverloadPacket)) and is_extension(func)):
        return []
    return [
        args[position] if position < len(args) else kwargs.get(name)
        for position, name in _mutable_arguments(func)
    ]


def _mutable_arguments(operator: Any) -> tuple[tuple[int, str], ...]:
    schemas = [operator._schema] if isinstance(operator, OpOverload) else operator._schemas.values()
    return tuple(
        (position, argument.name)
        for schema in schemas
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    )


# This is `torch.compiler.assume_constant_result`, which would import the compiler.
vars(_mutable_arguments)["_dynamo_marked_constant"] = True


def is_in_place(name: str) -> bool:
    return name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))


def written(name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments that a call is known to change. Other writes are found by counting them."""
    if declared := declared_writes(func, args, kwargs):
        return declared
    if kwargs.get("out") is not None:
        return kwargs["out"]
    if is_in_place(name):
        return args[0] if args else kwargs.get("tensor", kwargs.get("input"))
    if name in ("embedding", "embedding_bag") and kwargs.get("max_norm") is not None and len(args) > 1:
        return args[1]
    if name in _NORMS and is_torchs_own(func):  # torch neither declares nor counts these writes
        position = 1 if func.__module__ == "torch.nn.functional" else 3
        return [*args[position : position + 2], kwargs.get("running_mean"), kwargs.get("running_var")]
    return None
