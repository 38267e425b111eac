"""Asking the process that runs the cells what the next one will need."""

import sys
from typing import ClassVar

from ... import carriers
from ..events import Needs
from .base import WorkerRequest, Workspace


class ListNeeds(WorkerRequest[Needs], frozen=True):
    searches: bool
    """Whether to look for the libraries that only the variables show, or that came before devwidget."""
    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> Needs:
        agent = workspace.agent
        if self.searches and workspace.searched_with != len(sys.modules):  # too slow for after each cell
            carriers.present()  # which a switch would otherwise have to import
            agent.notebook.note_libraries(agent.guard.timeline.starters())
            workspace.searched_with = len(sys.modules)
        return agent.needs()
