"""The carrier of SQLAlchemy's engines, which move without their cached statements and idle connections."""

from typing import Any

from ...carry.api import Packing
from ...carry.reducer_helpers import TableCarrier, by_attributes


def _reduce_pool(pool: Any, packing: Packing) -> Any:
    """Reduce a `QueuePool`, which connects again on demand. A database in memory has another kind of pool."""
    idle = pool._pool
    return by_attributes(
        pool, _pool=type(idle)(idle.maxsize, idle.use_lifo), _overflow=pool._overflow - idle.qsize()
    )


CARRIER = TableCarrier(
    {
        "sqlalchemy.LRUCache": lambda cache, _: (
            type(cache),
            (cache.capacity, cache.threshold, cache.size_alert),
        ),
        "sqlalchemy.QueuePool": _reduce_pool,
        # A symbol's number is a string's hash.
        "sqlalchemy.symbol": lambda symbol, _: (type(symbol), (symbol.name,)),
    }
)
