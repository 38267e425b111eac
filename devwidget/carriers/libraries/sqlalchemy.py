"""SQLAlchemy's engines, without the statements that they have cached and the connections that are idle."""

from typing import Any

from ...carry.api import Packing
from ...carry.reducer_helpers import TableCarrier, by_attributes


def _reduce_pool(pool: Any, packing: Packing) -> Any:
    """It connects again when it is asked. A pool for a database in memory is of another class."""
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
        "sqlalchemy.symbol": lambda symbol, _: (
            type(symbol),
            (symbol.name,),
        ),  # its number is a string's hash
    }
)
