"""What a session knows of the notebook's checkpoints, and of when to park it."""

import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ...core.errors import DeviceError
from ...core.protocol import Json
from ...selection.commands import parse_duration
from ...worker.events import ProcessState
from ..stored import settings
from ..stored.offers import Offer
from ..stored.place import place_of
from ..view import View
from .checkpoints import EXPECTED_FAULTS, NOTHING_YET, Checkpoints
from .resting import Stamp
from .states import InHost, Running, State

_TURN_ON = "To have a checkpoint to go back to next time, run: %device autosave on"
_AGAIN = "Run the code that makes it again."


class Keeper:
    def __init__(self, shell: Any, view: View, on_news: Callable[[], None]) -> None:
        self._shell, self._view = shell, view
        self.place = place_of(shell)
        self.checkpoints = Checkpoints(on_news)
        self.own_kernels = [secrets.token_hex(8)]
        """This kernel's name in its saves, then those whose objects it has taken over from saves."""
        self.has_loaded = False
        self.offer: Offer | None = None
        self.has_chosen_autosave = False
        """In a cell, which overrules the front end's setting."""
        self.chosen_idle: float | None = None
        self.why_not_parked: str | None = None
        self._news: tuple[str, str] | None = None
        self._fault_told: str | None = None
        self._secrets_told = ""

    def stamp(self, state: State, process: ProcessState) -> Stamp:
        folder = None if process.folder == self.place.started_in else process.folder
        chosen = settings.to_save(process.preferences, folder, in_worker=isinstance(state, Running))
        return Stamp(list(self.own_kernels), self._shell.execution_count - 1, chosen)

    def idle_seconds(self, env: Mapping[str, str]) -> float:
        """0 for never. Raises if the default is malformed."""
        text = env.get("DEVWIDGET_IDLE", "").strip()
        if self.chosen_idle is not None or not text:
            return self.chosen_idle or 0
        return parse_duration(f"{text}s" if text.isdecimal() else text, "%env DEVWIDGET_IDLE=")

    def status(self, state: State, process: ProcessState) -> Json:
        checkpoints, why_not = self.checkpoints, self.why_not_parked if isinstance(state, Running) else None
        try:
            idle = self.idle_seconds(process.preferences.worker_env())
        except DeviceError as error:
            idle, why_not = 0, str(error)
        if idle and isinstance(state, InHost):
            why_not = "cells run in the host kernel, which cannot stop. Select a device first"
        why_none = checkpoints.fault if checkpoints.is_on else "autosave is off"
        if self.offer and not checkpoints.last and why_none in (None, NOTHING_YET):
            why_none = "none since the earlier one, which %device recover loads"
        return {
            "idle_seconds": idle or None,
            "why_not_parked": why_not,
            "autosave": checkpoints.is_on,
            "checkpoint": checkpoints.last,
            "why_no_checkpoint": why_none
            or (None if checkpoints.last else "the notebook has not been idle yet"),
        }

    def make_offer(self, offer: Offer | None, title: str | None = None) -> None:
        """With a title, the next cell to end shows it."""
        self.offer = offer
        self._news = (title, str(offer)) if offer and title else None
        self._view.update(recovery=str(offer) if offer else None)

    def tell_next_cell(self, title: str, text: str) -> None:
        self._news = (title, text)

    def dismiss_offer(self) -> None:
        for offer in (self.offer, *self.offer.others()) if self.offer else ():
            offer.series.dismiss()
        self.make_offer(None)

    def after_loss(self) -> str:
        """Returns what can be done about it."""
        fault, untaken = self.checkpoints.fault, self.offer
        self.make_offer(self.checkpoints.set_aside() or untaken)
        if self.offer:
            return str(self.offer)
        if self.checkpoints.is_on:
            return f"There is no checkpoint: {fault or 'the notebook had not been idle yet'}."
        return _TURN_ON

    def after_failed_runtime(self) -> None:
        if offer := self.checkpoints.set_aside():
            self.make_offer(offer, "Runtime failed")

    def explanations(self, names: Collection[str], cause: str) -> dict[str, str]:
        """What the NameError of each is to add."""
        advice = "If the checkpoint has it, %device recover brings it back." if self.offer else _AGAIN
        return dict.fromkeys(names, f"it was lost when {cause}. {advice}")

    def take_news(self) -> tuple[str, str] | None:
        """A title and a text for a cell to show, once."""
        news, self._news, fault = self._news, None, self.checkpoints.fault
        if news is None and fault != self._fault_told:
            self._fault_told = fault
            if fault and fault not in EXPECTED_FAULTS and self.checkpoints.is_on:
                return "No checkpoint", f"Autosave could not write a checkpoint: {fault}"
        if news is None and self.checkpoints.about_secrets not in ("", self._secrets_told):
            self._secrets_told = self.checkpoints.about_secrets
            return "Secrets", self._secrets_told
        return news
