"""Letting other threads run often for a while, apart from the switch interval that the user has set."""

import contextlib
import sys
from collections.abc import Iterator

_QUICK_SECONDS = 0.0005
_users: list[float] = []


@contextlib.contextmanager
def quick_turns() -> Iterator[None]:
    _users.append(sys.getswitchinterval())
    sys.setswitchinterval(_QUICK_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(_users.pop() + 1e-10)  # Python rounds it down to whole microseconds


def users_interval() -> float:
    return _users[0] if _users else sys.getswitchinterval()
