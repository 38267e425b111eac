"""TensorBoard's writers. They make an event file when they first need one, and a run may have many."""

from typing import Any

from ..carrier import Packing
from ..resources import TableCarrier, by_attributes, on_release


def _reduce_writer(writer: Any, packing: Packing) -> Any:
    writer.flush()
    on_release(packing, writer.close)
    # Purging again would hide the steps that have been written since.
    return by_attributes(writer, file_writer=None, all_writers=None, purge_step=None)


CARRIER = TableCarrier(dict.fromkeys(("torch.SummaryWriter", "tensorboardX.SummaryWriter"), _reduce_writer))
