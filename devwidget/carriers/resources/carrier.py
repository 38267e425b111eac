"""The carrier of the resources that any kernel may hold."""

from ...carry.reducer_helpers import TableCarrier, reduce_staying
from . import archives, files, finished_work, formats, locks, tasks

CARRIER = TableCarrier(
    {"devwidget.Stays": reduce_staying}
    | files.REDUCERS
    | archives.REDUCERS
    | formats.REDUCERS
    | locks.REDUCERS
    | tasks.REDUCERS
    | finished_work.REDUCERS
)
