"""Children whose end is not worth waiting for."""

import psutil


def can_be_ended(child: psutil.Process) -> bool:
    """Whether a child would go when asked to.

    One that nobody reaps stays, as a launcher's listener does. So does the resource tracker of
    multiprocessing or joblib, which ignores the signal, and which any lock starts from Python 3.14 on.
    """
    try:
        is_tracker = any(".resource_tracker import" in word for word in child.cmdline())
        return child.status() != psutil.STATUS_ZOMBIE and not is_tracker
    except psutil.Error:
        return False
