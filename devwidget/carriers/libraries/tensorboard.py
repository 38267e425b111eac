"""The carrier of TensorBoard's writers. Each makes a new event file when needed, and a run may have many."""

import functools
import time
from pathlib import Path
from typing import Any

from ...carry.api import Packing
from ...carry.reducer_helpers import TableCarrier, by_attributes, on_release


def _close(writer: Any) -> None:
    """Close a writer, and wait so that the next process does not start an event file in the same second.

    An event file is named after its second, and TensorBoard never goes back to an earlier name.
    """
    folders = list(writer.all_writers or ())
    writer.close()
    second = int(time.time())
    if any(any(Path(folder).glob(f"events.out.tfevents.{second}.*")) for folder in folders):
        time.sleep(max(0, second + 1 - time.time()))


def _reduce_writer(writer: Any, packing: Packing) -> Any:
    writer.flush()
    on_release(packing, functools.partial(_close, writer))
    # Purging again would hide the steps that have been written since.
    return by_attributes(writer, file_writer=None, all_writers=None, purge_step=None)


CARRIER = TableCarrier(dict.fromkeys(("torch.SummaryWriter", "tensorboardX.SummaryWriter"), _reduce_writer))
