"""The Jupyter server that started this kernel, which alone hears that a notebook has been renamed."""

import contextlib
import json
import os
from pathlib import Path

import psutil

_ANSWER_SECONDS = 2


class JupyterServer:
    def __init__(self, connection_file: Path) -> None:
        self._kernel_id = connection_file.stem.removeprefix("kernel-")
        self._info: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            for ancestor in psutil.Process().parents():
                if (file := connection_file.with_name(f"jpserver-{ancestor.pid}.json")).exists():
                    self._info = json.loads(file.read_bytes())
                    break

    def notebook_path(self) -> str | None:
        """Return the present path of this kernel's notebook, or None if no server tells it."""
        if not self._info:
            return None
        import http.client
        import urllib.request

        try:
            request = urllib.request.Request(
                f"{self._info['url']}api/sessions?no_track_activity=1",
                headers={"Authorization": f"token {self._info['token']}"},
            )
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with without_proxy.open(request, timeout=_ANSWER_SECONDS) as reply:
                sessions = json.load(reply)
            for session in sessions:
                if session["type"] == "notebook" and session["kernel"]["id"] == self._kernel_id:
                    return os.path.join(self._info["root_dir"], session["path"].lstrip("/"))
        except TimeoutError:
            pass
        except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
            self._info = {}  # as with a password: each further try would put a warning in its log
        return None
