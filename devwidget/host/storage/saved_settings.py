"""The user's preferences, into a save and out of it."""

from dataclasses import replace

from ...carry.snapshot.file.format import Settings
from ...core import environment, secret_values
from ...selection.preferences import GUARD_MODES, Preferences
from ...selection.settings import CHOOSERS
from ..processes import launch


def to_save(preferences: Preferences, folder: str | None, *, in_worker: bool) -> Settings:
    # devwidget's own describe this machine.
    env = {name: value for name, value in preferences.lasting_env().items() if _is_notebooks(name)}
    secrets = secret_values.among(env)
    env = {name: value for name, value in env.items() if name not in secrets}
    return Settings(
        env=env,
        local=sorted(env.keys() - launch.travelling(env).keys()),
        secrets=sorted(secrets),
        hash_seed=preferences.seeded({})[environment.HASH_SETTING] if in_worker else None,
        guard=preferences.guard,
        plugins=preferences.plugins,
        groups=preferences.groups,
        default_group=preferences.default_group,
        setup_cells=preferences.setup_cells,
        folder=folder,
    )


def laid_over(present: Preferences, saved: Settings, *, is_foreign: bool) -> Preferences:
    skipped = saved.local if is_foreign else ()
    env = {name: value for name, value in saved.env.items() if _is_notebooks(name) and name not in skipped}
    own_cells = {
        key: text for key, text in present.setup_cells.items() if text not in saved.setup_cells.values()
    }
    return replace(
        present.with_writes(env),
        hash_seed=saved.hash_seed or present.hash_seed,
        guard=saved.guard if saved.guard in GUARD_MODES else present.guard,
        # These name this machine's devices and files, or mend a cell, so the present ones win.
        plugins=saved.plugins | present.plugins,
        groups=present.groups or saved.groups,
        default_group=present.default_group or saved.default_group,
        setup_cells=saved.setup_cells | own_cells,
    )


def _is_notebooks(name: str) -> bool:
    return not name.startswith("DEVWIDGET_") and name not in CHOOSERS
