"""What a worker knows of the template that it has come from."""

from dataclasses import dataclass, field


@dataclass
class Heritage:
    template_pid: int | None = None
    temporary_folders: list[str] = field(default_factory=list)
    """The folders that imports have made in the template. Its forks share them, so none removes one."""


HERITAGE = Heritage()
