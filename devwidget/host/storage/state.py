"""The state of a kernel's saves, checkpoints and parking. Only `Storage` changes it."""

import secrets
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ...carry.snapshot.file.format import About, Index
from ...core.errors import DeviceError
from ...core.protocol import Json
from ...selection.commands import parse_duration
from ...worker.events import ProcessState
from ..session.states import InHost, Running, State
from ..view import View
from . import saved_settings
from .checkpoints import Checkpoints, Skipped
from .destinations import Stamp
from .notebook_place import CHECKPOINTS, place_of
from .offers import Offer
from .series import Series, all_in

_TURN_ON = "To have a checkpoint to go back to next time, run: %device autosave on"
_AGAIN = "Run the code that makes it again."


class Storage:
    def __init__(self, shell: Any, view: View, show_status: Callable[[], None]) -> None:
        self._shell, self._view, self._show_status = shell, view, show_status
        self.place = place_of(shell)
        self.checkpoints = Checkpoints(show_status)
        self._own_kernels = [secrets.token_hex(8)]
        """This kernel's name in its saves, then the kernels whose objects it has taken over from saves."""
        self._has_loaded = False
        self._offer: Offer | None = None
        """The checkpoint that `%device recover` is offered for."""
        self._has_chosen_autosave = False
        self._chosen_idle: float | None = None
        self._why_not_parked: str | None = None
        self._news: tuple[str, str] | None = None
        self._fault_told: Skipped | str | None = None
        self._secrets_told = ""

    def status(self, state: State, process: ProcessState) -> Json:
        """Return the parts of the status that are about checkpoints and parking."""
        why_not_parked = self._why_not_parked if isinstance(state, Running) else None
        try:
            idle = self.idle_seconds(process.preferences.worker_env())
        except DeviceError as error:
            idle, why_not_parked = 0, str(error)
        if idle and isinstance(state, InHost):
            why_not_parked = "cells run in the host kernel, which cannot stop. Select a device first"
        return {
            "idle_seconds": idle or None,
            "why_not_parked": why_not_parked,
            "autosave": self.checkpoints.is_on,
            "checkpoint": self.checkpoints.last,
            "why_no_checkpoint": self._why_no_checkpoint(),
        }

    def _why_no_checkpoint(self) -> str | None:
        checkpoints = self.checkpoints
        if not checkpoints.is_on:
            return "autosave is off"
        if self._offer and not checkpoints.last and checkpoints.why_none in (None, Skipped.NO_DATA):
            return "none since the earlier one, which %device recover loads"
        if checkpoints.why_none:
            return str(checkpoints.why_none)
        return None if checkpoints.last else "the notebook has not been idle yet"

    def tell_next_cell(self, title: str, text: str) -> None:
        self._news = (title, text)

    def take_news(self) -> tuple[str, str] | None:
        """Return a title and a text for the cell that has just ended to show. Each comes only once."""
        news, self._news = self._news, None
        if news:
            return news
        if (fault := self.checkpoints.why_none) != self._fault_told:
            self._fault_told = fault
            if fault and not isinstance(fault, Skipped) and self.checkpoints.is_on:
                return "No checkpoint", f"Autosave could not write a checkpoint: {fault}"
        if self.checkpoints.about_secrets not in ("", self._secrets_told):
            self._secrets_told = self.checkpoints.about_secrets
            return "Secrets", self._secrets_told
        return None

    # Saves.

    def stamp(self, state: State, process: ProcessState) -> Stamp:
        folder = None if process.folder == self.place.started_in else process.folder
        settings = saved_settings.to_save(process.preferences, folder, in_worker=isinstance(state, Running))
        return Stamp(list(self._own_kernels), self._shell.execution_count - 1, settings)

    def is_own(self, save: About) -> bool:
        """Whether this kernel wrote the save, or has taken over the objects of the kernel that did."""
        return save.kernel in self._own_kernels

    def note_load(self, index: Index, series: Series | None, *, takes_over_clean_up: bool) -> None:
        """Record that a save has been loaded. `series` is the one that it belongs to, for a checkpoint."""
        if self.checkpoints.series != series:
            self.checkpoints.set_aside()
        self._has_loaded = True
        if takes_over_clean_up:
            self._own_kernels += [index.about.kernel, *index.about.earlier_kernels]
        self.checkpoints.note_change()
        if series and not series.is_running():
            series.note_recovery()
            self.checkpoints.note_recovery(series, index)
        offer = self._offer
        self._make_offer(offer if offer and offer.about.time > index.about.time else None)

    # Checkpoints.

    def choose_autosave(self, *, on: bool) -> None:
        """Follow `%device autosave`, which overrules the default from then on."""
        self._has_chosen_autosave = True
        self.checkpoints.turn(on=on)
        self.checkpoints.note_change()

    def set_default_autosave(self, *, on: bool) -> None:
        if not self._has_chosen_autosave:
            self.checkpoints.turn(on=on)

    def checkpoint_to_recover(self, env: Mapping[str, str]) -> Path | None:
        """Return the offered checkpoint, or else this kernel's own, or else the newest that is stored."""
        stored = all_in(self.place.folder(env) / CHECKPOINTS)
        stored.sort(key=lambda series: bool(series.is_running()))
        candidates = (self._offer and self._offer.series, self.checkpoints.series, *stored)
        return next((path for series in candidates if series and (path := series.newest())), None)

    def offer_earlier_checkpoint(self, env: Mapping[str, str]) -> None:
        """Offer the checkpoint of a kernel that has ended, if there is one."""
        offer = Offer.of_earlier_kernel(self.place.folder(env) / CHECKPOINTS)
        if offer and not (self._offer or self._has_loaded):
            self._make_offer(offer, "Earlier work")

    def dismiss_offer(self) -> None:
        for offer in (self._offer, *self._offer.others()) if self._offer else ():
            offer.series.dismiss()
        self._make_offer(None)

    def _make_offer(self, offer: Offer | None, title: str | None = None) -> None:
        """Show the offer in the view. With a title, the next cell to end shows it too."""
        self._offer = offer
        self._news = (title, str(offer)) if offer and title else None
        self._view.update(recovery=str(offer) if offer else None)

    # Parking.

    def choose_idle(self, seconds: float) -> None:
        self._chosen_idle, self._why_not_parked = seconds, None

    def idle_seconds(self, env: Mapping[str, str]) -> float:
        """Return the idle time after which the notebook parks, or 0. Raise if the default is malformed."""
        text = env.get("DEVWIDGET_IDLE", "").strip()
        if self._chosen_idle is not None or not text:
            return self._chosen_idle or 0
        return parse_duration(f"{text}s" if text.isdecimal() else text, "%env DEVWIDGET_IDLE=")

    def show_why_not_parked(self, reason: str | None) -> None:
        if reason != self._why_not_parked:
            self._why_not_parked = reason
            self._show_status()

    # The session's calls, which `StorageHooks` describes.

    def before_move(self) -> None:
        self.checkpoints.wait_for_process()

    def after_state_change(self) -> None:
        self._why_not_parked = None

    def after_loss(self) -> str:
        why_none, untaken = self.checkpoints.why_none, self._offer
        self._make_offer(self.checkpoints.set_aside() or untaken)
        if self._offer:
            return str(self._offer)
        if self.checkpoints.is_on:
            return f"There is no checkpoint: {why_none or 'the notebook had not been idle yet'}."
        return _TURN_ON

    def after_failed_runtime(self) -> None:
        if offer := self.checkpoints.set_aside():
            self._make_offer(offer, "Runtime failed")

    def explain_lost(self, names: Collection[str], cause: str) -> dict[str, str]:
        advice = "If the checkpoint has it, %device recover brings it back." if self._offer else _AGAIN
        return dict.fromkeys(names, f"it was lost when {cause}. {advice}")
