"""Names such as `__file__`, which a front end sets once and takes to last as long as the kernel."""

from .base import WorkerRequest, Workspace


class SetLabels(WorkerRequest[None], frozen=True):
    known: dict[str, str]
    """All the names, for a process that has come without the notebook."""
    newer: dict[str, str]
    """The names that were set while no process had the notebook."""

    def perform(self, workspace: Workspace) -> None:
        shell = workspace.agent.shell
        missing = {name: value for name, value in self.known.items() if name not in shell.user_ns}
        shell.push(missing | self.newer, interactive=False)
