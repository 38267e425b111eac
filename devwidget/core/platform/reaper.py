"""A process that outlives its parent just long enough to end the parent's children.

It reads JSON lines, `[keep, group id or path]`, and cleans up what is still listed when the parent
goes. A worker cannot do this for itself: it may be holding the GIL, and it has children of its own.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import sys
import time


def main(parent: int) -> None:
    owned: set[int | str] = set()
    unread = b""
    # A fork of the parent may keep the pipe open, so its end is not the only sign.
    while True:
        if not select.select([0], [], [], 2)[0]:
            if os.getppid() != parent:
                break
            continue
        data = os.read(0, 65536)
        if not data:
            break
        *lines, unread = (unread + data).split(b"\n")
        for keep, item in map(json.loads, lines):
            (owned.add if keep else owned.discard)(item)
    for item in owned:
        if isinstance(item, int):
            with contextlib.suppress(OSError):
                os.killpg(item, signal.SIGKILL)
    time.sleep(0.1 * bool(owned))
    for item in owned:
        if isinstance(item, str):
            shutil.rmtree(item, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(item)


if __name__ == "__main__":
    main(int(sys.argv[1]))
