"""Reading the manifests of earlier formats. The texts here are what old saves hold, so they never change."""

from typing import Any

_CAUSES = {
    "kept on the host by --keep": "kept",
    "its dtype does not exist on the device": "missing_dtype",
    "its own card is not there, and it returns when that is": "folded",
    "a data loader runs this model, on the host": "loaders_model",
    "random states stay on the host": "random_state",
}
_KINDS = {
    "IPython": {
        "the values of %config": "config",
        "the shell's settings": "settings",
        "your extensions": "extensions",
        "your magics and aliases": "magics",
        "your hooks in the shell": "hooks",
        "your ways of displaying": "printers",
        "the hooks on what is displayed": "display_hooks",
        "the state of %autoreload": "autoreload",
    },
    "jax": {"JAX's entered contexts": "contexts", "the classes registered as pytrees": "pytrees"},
    "keras": {
        "Keras's settings": "settings",
        "Keras's custom objects": "custom_objects",
        "Keras's random state": "random_state",
    },
    "logging": {"the levels of the loggers": "levels"},
    "matplotlib": {
        "matplotlib's backend": "backend",
        "matplotlib's named colours": "colours",
        "matplotlib's fonts": "fonts",
    },
    "numpy": {"NumPy's random state": "random_state"},
    "process": {
        "the umask": "umask",
        "the locale": "locale",
        "the time zone": "time_zone",
        "the signal handlers": "signal_handlers",
        "the resource limits": "resource_limits",
        "the recursion limit": "recursion_limit",
        "the limit on digits": "digit_limit",
        "the switch interval": "switch_interval",
        "whether the collector is on": "collector",
        "the collector's thresholds": "collector_thresholds",
        "the sockets' timeout": "socket_timeout",
        "the decimal context": "decimal_context",
        "the csv field limit": "csv_field_limit",
        "the csv dialects": "csv_dialects",
        "the start method of processes": "start_method",
    },
    "python": {"Python's random state": "random_state", "the warning filters": "warning_filters"},
    "torch": {
        "torch's count of hooks": "hook_count",
        "torch's random state": "random_state",
        "torch's current card": "current_card",
        "torch's default device": "default_device",
        "torch's global hooks": "global_hooks",
        "torch's autocast": "autocast",
        "torch.compile's stance": "compiler_stance",
        "the classes that torch.load allows": "safe_globals",
        "your operators from torch.library": "operators",
    },
}
"""For each carrier, the kind behind each label. A carrier takes any other piece for its usual kind."""


def from_version_1(manifest: dict[str, Any]) -> None:
    """Give keys to the pieces of state and the reasons, which version 1 told apart by their wording."""
    for entry in manifest["entries"]:
        if carrier := entry.get("carrier"):
            entry["kind"], entry["which"] = _kind_and_instance(carrier, entry["name"])
    for item in manifest["items"]:
        for field in ("reason", "host_data"):
            if text := item.pop(field, ""):
                item[field] = {"text": text, "cause": _CAUSES.get(text)}
    notes = manifest.setdefault("notes", {})
    if names := notes.pop("cut_graphs", None):
        notes["remarks"] = {"Without their autograd graph": names, **notes.get("remarks", {})}


def _kind_and_instance(carrier: str, label: str) -> tuple[str, str]:
    if carrier == "changes":
        address = label.removeprefix("the change to ")
        return "setting" if " " in label else "work", address
    if carrier == "matplotlib" and label.startswith("pyplot's figure "):
        return "figure", label.rpartition(" ")[2]
    return _KINDS.get(carrier, {}).get(label, ""), ""
