"""The state of the IPython shell."""

import functools
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...carry import front_end_names, outputs, shell_setup
from ...carry.api import Carrier, Packing, Reducer, StateKey, rebuilder
from ...carry.modules import imports, sources
from ...carry.modules.patches import holding_users_objects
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
    """The shell, or one of its parts such as the kernel, whose method `getpass` is."""
    shell = _part()
    if value is shell:
        return _part, ()
    held = {**attributes(shell), **vars(shell)["_trait_values"]} if shell else {}
    return next(((_part, (name,)) for name, one in held.items() if one is value), NotImplemented)


@rebuilder("IPython.part")
def _part(*names: str) -> Any:
    return functools.reduce(getattr, names, sys.modules["IPython"].get_ipython())


def _at(shell: Any, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), shell)


def _settings(shell: Any) -> dict[str, Any]:
    text = shell.display_formatter.formatters["text/plain"]
    return {
        "values": {
            path: _at(shell, path) for path in _SETTINGS if path != "CustomTB" or shell.custom_exceptions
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
        setattr(_at(shell, owner), name, value)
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
    own = shell.config
    changes = type(own)({name: part for name, part in sections.items() if dict.get(own, name) != part})
    for configurable in shell.configurables if changes else ():  # as %config does
        configurable.update_config(changes)


def _users(values: Iterable[Any]) -> list[Any]:
    # The shell's own parts hold the whole shell, and with it all that is the user's.
    kinds = ((one, type(one.__self__ if type(one) is types.MethodType else one)) for one in values)
    own = [
        one for one, kind in kinds if not kind.__module__.startswith(("IPython", "ipykernel", "devwidget"))
    ]
    users = holding_users_objects(own, 2)
    return [one for one in own if id(one) in users]


def _magics(shell: Any) -> list[tuple[str, str, Any]]:
    """Aliases too."""
    usual = {tuple(pair) for pair in shell.alias_manager.default_aliases}
    found = []
    for kind, table in shell.magics_manager.magics.items():
        users = set(map(id, _users(table.values())))
        for name, magic in table.items():
            is_alias = (
                type(magic).__name__ in ("Alias", "MagicAlias")
                and (name, getattr(magic, "cmd", None)) not in usual
            )
            found += [(kind, name, magic)] if is_alias or id(magic) in users else []
    return found


def _set_magics(shell: Any, magics: Iterable[tuple[str, str, Any]]) -> None:
    for kind, name, magic in magics:
        shell.magics_manager.magics[kind][name] = magic
        if isinstance(owner := getattr(magic, "__self__", None), sys.modules["IPython.core.magic"].Magics):
            shell.magics_manager.registry[type(owner).__name__] = owner


def _hook_lists(shell: Any) -> dict[str, list[Any]]:
    return {**{path: _at(shell, path) for path in _HOOK_LISTS}, **shell.events.callbacks}


def _hooks(shell: Any) -> dict[str, list[Any]]:
    return {name: _users(hooks) for name, hooks in _hook_lists(shell).items()}


def _set_hooks(shell: Any, carried: Mapping[str, list[Any]]) -> None:
    for name, hooks in _hook_lists(shell).items():
        stale = set(map(id, _users(hooks)))
        hooks[:] = [*(one for one in hooks if id(one) not in stale), *carried.get(name, ())]


def _printers(shell: Any) -> list[tuple[str, str, Any, Any]]:
    """Those of IPython and matplotlib are set up there as they were here."""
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
    """A library's too, such as the one by which Colab shows other makers' widgets."""
    hooks = getattr(shell.display_pub, "_hooks", [])
    return [one for one in hooks if type(one) is types.FunctionType or _users([one])]


def _set_display_hooks(shell: Any, carried: Iterable[Any]) -> None:
    stale, hooks = set(map(id, _display_hooks(shell))), getattr(shell.display_pub, "_hooks", [])
    hooks[:] = [*(one for one in hooks if id(one) not in stale), *carried]


def _autoreload(shell: Any) -> Any:
    return shell.magics_manager.registry.get("AutoreloadMagics")


def _reloaders_tables(reloader: Any) -> dict[str, dict[str, Any]]:
    """What it knows of each module, by which it tells an edit."""
    texts = getattr(getattr(reloader, "deduper_reloader", None), "source_by_modname", {})
    return {"times": reloader.modules_mtimes, "texts": texts}


def _reloading(shell: Any) -> tuple[dict[str, Any], dict[str, dict[str, Any]]] | None:
    if not (magics := _autoreload(shell)):
        return None
    reloader = magics._reloader
    known = {
        name: {module: one for module, one in table.items() if is_users(module)}
        for name, table in _reloaders_tables(reloader).items()
    }
    return {name: getattr(reloader, name) for name in _AUTORELOAD if hasattr(reloader, name)}, known


def _set_reloading(shell: Any, state: Any) -> None:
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
    StateKey("autoreload", "the state of %autoreload"): (_reloading, _set_reloading),
}


def _hidden_variables(shell: Any) -> dict[StateKey, object]:
    values = front_end_names.values(shell)
    imported = (
        imports.by_reference(sources.of_notebook(shell, ()), values, with_definitions=True) if values else {}
    )
    own = {
        StateKey("variable", f"the start-up variable {name}", name): {name: values[name]}
        for name in values
        if name not in imported
    }
    return {StateKey("imports", "the names that were imported at start-up"): imported, **own}
