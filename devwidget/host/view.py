"""The one model behind the panel and the JupyterLab extension."""

import enum
import itertools
import threading
from collections.abc import Callable
from typing import Any

from ..core.notices import Notice
from ..core.protocol import Json
from .menu import MADE_FROM, menu

TARGET, VERSION = "devwidget", 2
WATCHING = "# devwidget: watch"
"""The first line of the code with which the extension loads devwidget."""


class Activity(enum.StrEnum):
    """What a move is for. The extension has the same values."""

    SWITCH = "switch"
    PARK = "park"
    WAKE = "wake"
    SAVE = "save"
    LOAD = "load"
    RECOVER = "recover"

    def doing(self, goal: str) -> str:
        """Return the words that open the line of progress."""
        return {
            Activity.SWITCH: f"Switching to {goal}",
            Activity.PARK: "Parking",
            Activity.WAKE: "Waking",
            Activity.SAVE: "Saving",
            Activity.LOAD: "Loading",
            Activity.RECOVER: "Recovering",
        }[self]


def announcement(target: str | None) -> Json:
    """Return what a comm_info reply adds, so that a front end sees devwidget without running code."""
    return {TARGET: {"version": VERSION}} if target == TARGET else {}


class View:
    """JSON data that any thread may change. Listeners hear of every change, and of nothing else."""

    def __init__(self) -> None:
        self.data: Json = {
            "status": None,
            "spec": None,
            "remember": None,
            "menu": None,
            "devices": [],
            "kernels": [],
            "memory": None,
            "switching": None,
            "queued": None,
            "error": None,
            "retry": None,
            "summary": None,
            "caveats": None,
            "recovery": None,
            "notices": [],
            "panel": None,
        }
        self.listeners: list[Callable[[Json], None]] = []
        self._lock = threading.RLock()
        self._ids = itertools.count(1)

    def update(self, **changes: Any) -> None:
        with self._lock:
            data = {**self.data, **changes}
            if "error" in changes and changes["error"] != self.data["error"]:
                data["retry"] = changes.get("retry")  # it belongs to one error
            if data["status"] and MADE_FROM & changes.keys():
                data["menu"] = menu(data)
            if status := changes.get("status"):
                # A late notice ends when its setting is put back.
                before = self.data["status"]["pending"] if self.data["status"] else {}
                mended = before.keys() - status["pending"].keys()
                data["notices"] = [notice for notice in data["notices"] if notice["setting"] not in mended]
            if data != self.data:
                self.data = data
                for listener in list(self.listeners):
                    listener(data)

    def tell(self, listener: Callable[[Json], None]) -> None:
        """Give a listener the present data, in such a way that it cannot overtake a newer change."""
        with self._lock:
            listener(self.data)

    def add_notice(self, notice: Notice) -> None:
        with self._lock:
            others = [shown for shown in self.data["notices"] if shown["setting"] != notice.setting]
            self.update(notices=[*others[-9:], {**notice.to_dict(), "id": next(self._ids)}])

    def dismiss(self, notice_id: int | None) -> None:
        """Remove a notice. None stands for the error of the last switch."""
        with self._lock:
            if notice_id is None:
                self.update(error=None)
            else:
                self.update(notices=[notice for notice in self.data["notices"] if notice["id"] != notice_id])
