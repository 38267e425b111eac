"""The carrier of the IPython shell's state: its settings, magics, hooks, printers and hidden variables."""

import functools
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...carry import front_end_names, outputs, shell_setup
from ...carry.api import Carrier, Packing, Reducer, StateKey, rebuilder
from ...carry.modules import imports, sources
from ...carry.modules.users_objects import holding_users_objects
from ...core.modules import is_users
from ...core.walk import attributes
from . import figure_formats

CAN_GIVE_WAY = True  # see worker/giving_way.py

_AUTORELOAD = ("enabled", "check_all", "autoload_obj", "modules", "skip_modules", "old_objects")
_SETTINGS = (
    *(
        "ast_node_interactivity",
        "autocall",
        "automagic",
        "autoawait",
        "call_pdb",
        "dir_stack",
        "compile.flags",
    ),
    *("magics_manager.auto_magic", "display_formatter.active_types", "custom_exceptions", "CustomTB"),
)
_HOOK_LISTS = ("ast_transformers", "input_transformers_post", "input_transformer_manager.cleanup_transforms")
_PRINTERS = ("type_printers", "deferred_printers")
_KERNELS_SECTIONS = re.compile(r"App$|Application$|Session|History|Profile|Kernel|Connection")


class ShellCarrier(Carrier):
    is_pure = is_notebooks_own = True

    def reducer(self, kind: type) -> Reducer | None:
        packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
        return _reduce_part if packages & {"IPython", "ipykernel"} or kind.__name__ == "Config" else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        if shell is None:
            return {}
        pieces = {key: (read(shell),) for key, (read, _) in _PIECES.items()}
        return {**pieces, **_hidden_variables(shell)}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key in _PIECES:
            _PIECES[key][1](shell, *state)
        elif key.kind == outputs.KIND:
            outputs.set_result(shell, *state)
        else:
            shell.push(state, interactive=False)

    def release(self) -> list[str]:
        if shell := _part():  # a host would go on calling them, without their globals
            _set_hooks(shell, {})
            _set_display_hooks(shell, ())
        return []


CARRIER = ShellCarrier()


def _reduce_part(value: Any, packing: Packing) -> Any:
    """Reduce the shell, or a part of it such as the kernel, to a look-up in the next process's shell."""
    shell = _part()
    if value is shell:
        return _part, ()
    parts = {**attributes(shell), **vars(shell)["_trait_values"]} if shell else {}
    return next(((_part, (name,)) for name, part in parts.items() if part is value), NotImplemented)


@rebuilder("IPython.part")
def _part(*names: str) -> Any:
    return functools.reduce(getattr, names, sys.modules["IPython"].get_ipython())


def _attribute_at(shell: Any, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), shell)


def _settings(shell: Any) -> dict[str, Any]:
    text = shell.display_formatter.formatters["text/plain"]
    return {
        "values": {
            path: _attribute_at(shell, path)
            for path in _SETTINGS
            if path != "CustomTB" or shell.custom_exceptions
        },
        "text": {
            name: getattr(text, name) for name in ("float_precision", "pprint", "max_width", "max_seq_length")
        },
        "traceback": shell.InteractiveTB.mode,
        "figures": figure_formats.in_use(shell),
        "figure options": figure_formats.options(shell),
        "folders": list(shell.history_manager.dir_hist),
    }


def _set_settings(shell: Any, settings: Mapping[str, Any]) -> None:
    for path, value in settings["values"].items():
        owner, _, name = path.rpartition(".")
        setattr(_attribute_at(shell, owner), name, value)
    text = shell.display_formatter.formatters["text/plain"]
    for name, value in settings["text"].items():
        if getattr(text, name) != value:
            setattr(text, name, value)
    shell.InteractiveTB.set_mode(settings["traceback"])
    shell.history_manager.dir_hist[:] = settings["folders"]
    if settings["figures"]:
        figure_formats.choose(shell, settings["figures"], settings.get("figure options"))


def _config(shell: Any) -> dict[str, Any]:
    return {name: part for name, part in shell.config.items() if part and not _KERNELS_SECTIONS.search(name)}


def _set_config(shell: Any, sections: Mapping[str, Any]) -> None:
    config = shell.config
    changes = type(config)({name: part for name, part in sections.items() if dict.get(config, name) != part})
    for configurable in shell.configurables if changes else ():  # as %config does
        configurable.update_config(changes)


def _users_only(values: Iterable[Any]) -> list[Any]:
    # The shell's own parts hold the whole shell, and with it all that is the user's.
    kinds = ((value, type(value.__self__ if type(value) is types.MethodType else value)) for value in values)
    candidates = [
        value
        for value, kind in kinds
        if not kind.__module__.startswith(("IPython", "ipykernel", "devwidget"))
    ]
    users_ids = holding_users_objects(candidates, 2)
    return [value for value in candidates if id(value) in users_ids]


def _magics(shell: Any) -> list[tuple[str, str, Any]]:
    """Return the user's magics and aliases, each as its kind, its name and itself."""
    usual = {tuple(pair) for pair in shell.alias_manager.default_aliases}
    magics = []
    for kind, table in shell.magics_manager.magics.items():
        users_ids = set(map(id, _users_only(table.values())))
        for name, magic in table.items():
            is_alias = (
                type(magic).__name__ in ("Alias", "MagicAlias")
                and (name, getattr(magic, "cmd", None)) not in usual
            )
            if is_alias or id(magic) in users_ids:
                magics.append((kind, name, magic))
    return magics


def _set_magics(shell: Any, magics: Iterable[tuple[str, str, Any]]) -> None:
    for kind, name, magic in magics:
        shell.magics_manager.magics[kind][name] = magic
        if isinstance(owner := getattr(magic, "__self__", None), sys.modules["IPython.core.magic"].Magics):
            shell.magics_manager.registry[type(owner).__name__] = owner


def _hook_lists(shell: Any) -> dict[str, list[Any]]:
    return {**{path: _attribute_at(shell, path) for path in _HOOK_LISTS}, **shell.events.callbacks}


def _hooks(shell: Any) -> dict[str, list[Any]]:
    return {name: _users_only(hooks) for name, hooks in _hook_lists(shell).items()}


def _set_hooks(shell: Any, carried: Mapping[str, list[Any]]) -> None:
    for name, hooks in _hook_lists(shell).items():
        stale = set(map(id, _users_only(hooks)))
        hooks[:] = [*(hook for hook in hooks if id(hook) not in stale), *carried.get(name, ())]


def _printers(shell: Any) -> list[tuple[str, str, Any, Any]]:
    """Return the registered printers, but for IPython's and matplotlib's, which each process sets up."""
    return [
        (mime, table, key, printer)
        for mime, formatter in shell.display_formatter.formatters.items()
        for table in _PRINTERS
        for key, printer in getattr(formatter, table).items()
        if not str(getattr(getattr(printer, "func", printer), "__module__", "")).startswith(
            ("IPython", "matplotlib")
        )
    ]


def _set_printers(shell: Any, printers: Iterable[tuple[str, str, Any, Any]]) -> None:
    for mime, table, key, printer in printers:
        getattr(shell.display_formatter.formatters[mime], table)[key] = printer


def _display_hooks(shell: Any) -> list[Any]:
    """Return the user's display hooks and a library's, such as Colab's for third-party widgets."""
    hooks = getattr(shell.display_pub, "_hooks", [])
    return [hook for hook in hooks if type(hook) is types.FunctionType or _users_only([hook])]


def _set_display_hooks(shell: Any, carried: Iterable[Any]) -> None:
    stale, hooks = set(map(id, _display_hooks(shell))), getattr(shell.display_pub, "_hooks", [])
    hooks[:] = [*(hook for hook in hooks if id(hook) not in stale), *carried]


def _autoreload(shell: Any) -> Any:
    return shell.magics_manager.registry.get("AutoreloadMagics")


def _reloaders_tables(reloader: Any) -> dict[str, dict[str, Any]]:
    """Return the tables by which %autoreload tells that a module has been edited."""
    texts = getattr(getattr(reloader, "deduper_reloader", None), "source_by_modname", {})
    return {"times": reloader.modules_mtimes, "texts": texts}


def _autoreload_state(shell: Any) -> tuple[dict[str, Any], dict[str, dict[str, Any]]] | None:
    if not (magics := _autoreload(shell)):
        return None
    reloader = magics._reloader
    tables = {
        name: {module: entry for module, entry in table.items() if is_users(module)}
        for name, table in _reloaders_tables(reloader).items()
    }
    return {name: getattr(reloader, name) for name in _AUTORELOAD if hasattr(reloader, name)}, tables


def _set_autoreload_state(shell: Any, state: Any) -> None:
    if state and (magics := _autoreload(shell)):
        vars(magics._reloader).update(state[0])
        for name, table in _reloaders_tables(magics._reloader).items():
            table.update(state[1][name])
        magics.loaded_modules.update(state[1]["times"])


_PIECES: dict[StateKey, tuple[Callable[[Any], Any], Callable[[Any, Any], None]]] = {
    StateKey("config", "the values of %config"): (_config, _set_config),
    StateKey("settings", "the shell's settings"): (_settings, _set_settings),
    StateKey("extensions", "your extensions"): (
        shell_setup.own_extensions,
        lambda shell, names: shell.extension_manager.loaded.update(names),
    ),
    StateKey("magics", "your magics and aliases"): (_magics, _set_magics),
    StateKey("hooks", "your hooks in the shell"): (_hooks, _set_hooks),
    StateKey("printers", "your ways of displaying"): (_printers, _set_printers),
    StateKey("display_hooks", "the hooks on what is displayed"): (_display_hooks, _set_display_hooks),
    StateKey("autoreload", "the state of %autoreload"): (_autoreload_state, _set_autoreload_state),
}


def _hidden_variables(shell: Any) -> dict[StateKey, object]:
    values = front_end_names.values(shell)
    imported = (
        imports.by_reference(sources.of_notebook(shell, ()), values, with_definitions=True) if values else {}
    )
    by_value = {
        StateKey("variable", f"the start-up variable {name}", name): {name: values[name]}
        for name in values
        if name not in imported
    }
    return {StateKey("imports", "the names that were imported at start-up"): imported, **by_value}
