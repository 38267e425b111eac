"""The private names of libraries whose absence looks just like there being nothing to carry.

Any other private name raises where it is used. These are looked up, so that the loss is named.
"""

import sys
import types
from dataclasses import dataclass

from ..core.walk import mentions


@dataclass(frozen=True)
class PrivateName:
    subject: str
    """What does not follow a switch if the name is gone."""
    module: str
    owner: str
    """The dotted path, within the module, of the name's owner. A function owns the names in its code."""
    name: str

    def has_vanished(self) -> bool:
        owner: object = sys.modules.get(self.module)
        if owner is None:
            return False
        for step in filter(None, self.owner.split(".")):
            owner = getattr(owner, step, None)
        if type(owner) is types.FunctionType:
            return not mentions(owner.__code__, self.name)
        return not hasattr(owner, self.name)


NAMES = (
    PrivateName("torch's default device", "torch", "set_default_device", "device_context"),
    PrivateName("a seed for cards that have not started", "torch.cuda", "", "_lazy_seed_tracker"),
    PrivateName("the random state of cards that have not started", "torch.cuda", "", "_lazy_call"),
    PrivateName("torch's compiler stance", "torch._dynamo.eval_frame", "", "_stance"),
    PrivateName(
        "the options of torch.compile",
        "torch._dynamo.eval_frame",
        "_TorchDynamoContext.__call__",
        "_torchdynamo_orig_callable",
    ),
    PrivateName(
        "a scheduler's watch on its optimizer",
        "torch.optim.lr_scheduler",
        "LRScheduler.__init__",
        "_wrapped_by_lr_sched",
    ),
    PrivateName(
        "the submodules of a traced model",
        "torch.jit._trace",
        "TracedModule.__init__",
        "_actual_script_module",
    ),
    PrivateName("flax's serialization of your classes", "flax.serialization", "", "_STATE_DICT_REGISTRY"),
    PrivateName(
        "the hidden states of transformers' models", "transformers.modeling_utils", "", "_CAN_RECORD_REGISTRY"
    ),
    PrivateName("threadpoolctl's limits", "threadpoolctl", "", "_ALL_CONTROLLERS"),
    PrivateName("the hooks on what is displayed", "ipykernel.zmqshell", "ZMQDisplayPublisher", "_hooks"),
)


def vanished() -> dict[str, str]:
    """Say what cannot follow a switch, and why, for each vanished name of an imported library."""
    return {
        private.subject: f"this version of {private.module} has no {private.name}"
        for private in NAMES
        if private.has_vanished()
    }
