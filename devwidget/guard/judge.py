"""What a write to a known setting amounts to, and what to tell the user."""

import re
from collections.abc import Mapping

from .. import frameworks
from ..core import values
from ..core.environment import LAUNCH
from ..core.errors import DeviceError
from ..core.notices import Notice
from ..core.settings import Setting
from ..core.target import Target
from ..hardware.masks import VARIABLES, cuda_visible
from .timeline import Timeline

_MASK_KINDS = {variable: kind for kind, variable in VARIABLES.items()} | {
    "ROCR_VISIBLE_DEVICES": "rocm",
    "jax_cuda_visible_devices": "cuda",
    "jax_rocm_visible_devices": "rocm",
}
_FORCED_COUNT = "--xla_force_host_platform_device_count"


def shown(name: str, value: str | None) -> str:
    return (
        f"Unsetting {name}"
        if value is None
        else f"{name}={value if len(value) < 200 else value[:200] + '...'}"
    )


def runtime_value(setting: Setting) -> str | None:
    """The value that describes what the runtime does now, if that can be seen."""
    for adapter in frameworks.imported():
        try:
            if (value := adapter.in_force(setting.name)) is not None:
                return value
        except (AttributeError, KeyError):
            continue
    return None


def already_so(setting: Setting, value: str | None) -> bool:
    actual = runtime_value(setting)
    if value and setting.name.upper() == "JAX_PLATFORMS":
        value = value.partition(",")[0]
    if value == "gpu" and actual in ("cuda", "rocm"):
        return True
    return actual is not None and setting.values.meaning(actual) == setting.values.meaning(value)


def spec_for(name: str, value: str | None) -> str:
    """The device that a write to a device-choosing setting asks for."""
    text = (value or "").replace(" ", "")
    if value is None:
        return "auto"
    if name in _MASK_KINDS:
        kind = _MASK_KINDS[name]
        if values.MASK.meaning(text) == "":
            return "cpu"
        # A mask counts the machine's cards, a spec those within the launch mask.
        ceiling = LAUNCH.get(name, "").replace(" ", "").split(",")
        entries = text.rstrip(",").split(",")
        if all(entry in ceiling for entry in entries):
            entries = [str(ceiling.index(entry)) for entry in entries]
        return kind if text == "all" else f"{kind}:{','.join(entries)}"
    first = text.partition(",")[0].lower()
    return "xla:cpu" if (name, first) == ("PJRT_DEVICE", "cpu") else first or "auto"


def remedy(setting: Setting, value: str | None, in_notebook: bool) -> str:
    spec = spec_for(setting.name, value)
    if not in_notebook:
        if setting.chooses_device:
            return f'Call devwidget.init("{spec}") before that, or use devwidget.run(fn, on="{spec}").'
        return "Set it before that, or before Python starts."
    if setting.chooses_device:
        return f"To move this notebook and keep its variables, run: %device {spec}"
    advice = "To restart with it and keep your variables, run: %device apply"
    if setting.live_route and value:
        argument = setting.values.meaning(value)
        advice += f"\nOr, without a restart: {setting.live_route.format(argument)}"
    return advice


def late(
    setting: Setting, value: str | None, before: str | None, timeline: Timeline, in_notebook: bool
) -> Notice:
    missed = timeline.missed(setting, value)
    owners = {deadline.partition(":")[0] for deadline in missed}
    still_open = [name for name in setting.deadlines if name.partition(":")[0] not in owners]
    # It is still in time for the others.
    scope = f" on {' or '.join(sorted(owners))}" if still_open else ""
    message = f"{shown(setting.name, value)} has no effect{scope}: {timeline.story(missed[0])}."
    if not (setting.chooses_device and missed[0].endswith("start") and runtime_value(setting)):
        message += f" In force: {shown(setting.name, before) if before else 'its default'}."
    return Notice(
        "late", setting.name, message, remedy(setting, value, in_notebook), timeline.passed[missed[0]]
    )


def malformed(setting: Setting, value: str | None) -> Notice | None:
    fault = setting.values.fault(value) if value else None
    if fault is None or value is None:
        return None
    mended = re.sub(r"(^|\s+)#.*", "", value).strip().strip("\"'\u2018\u2019\u201c\u201d")
    mended = re.sub("-?[\u2010-\u2015\u2212]+", "--" if setting.values is values.XLA_FLAGS else "-", mended)
    if setting.values is values.PJRT_DEVICE:
        mended = mended.upper()
    can_mend = setting.in_environment and mended and not setting.values.fault(mended)
    advice = (
        f"To mend it, run: %env {setting.name}={mended}" if can_mend else "Set it again, with a valid value."
    )
    return Notice("malformed", setting.name, f"{shown(setting.name, value)} will not work: {fault}.", advice)


def bad_cards(setting: Setting, value: str | None) -> Notice | None:
    """A CUDA mask that names a card which is not there, or not the kernel's to use."""
    if setting.name != "CUDA_VISIBLE_DEVICES" or values.MASK.meaning(value) == "":
        return None
    from ..hardware import nvidia

    try:
        machine = nvidia.all_cards()
    except DeviceError:
        machine = []
    cards = [card.device.uuid or "" for card in machine]
    slices = [one.uuid or "" for card in machine for one in card.slices]
    wanted = cuda_visible(value, cards, slices)
    entries = (value or "").rstrip(", ").partition(",-1")[0].split(",")
    # "0" is everyone's way of saying "the first card, if there is one".
    if value is not None and len(wanted) < len(entries) and (cards or value.strip() != "0"):
        twice = len(set(map(str.strip, entries))) < len(entries)
        why = (
            "it names a card twice"
            if twice
            else f"it names a card that is not there (this machine has {len(cards)})"
        )
        message = f"{shown(setting.name, value)} will not work: {why}."
        return Notice("malformed", setting.name, message, "To see the cards, run: %device list")
    if not set(wanted) <= set(cuda_visible(LAUNCH.get(setting.name), [*cards], slices)) | (
        set() if setting.name in LAUNCH else set(slices)
    ):
        message = (
            f"{shown(setting.name, value)} leaves the cards that this kernel was given "
            f"({setting.name}={LAUNCH[setting.name]}); the others may be someone else's."
        )
        return Notice("conflict", setting.name, message, "To see your own cards, run: %device list")
    return None


def conflict(setting: Setting, value: str | None, target: Target | None, in_notebook: bool) -> Notice | None:
    if target is None:
        return None
    message = f"{shown(setting.name, value)} overrides the selected device, {target.label}."
    if setting.chooses_device and not _agrees(setting, value, target):
        return Notice("conflict", setting.name, message, remedy(setting, value, in_notebook))
    variable = setting.name.upper()
    if variable in target.env and not setting.chooses_device:
        chosen = target.env[variable]
        if setting.values.meaning(value) == setting.values.meaning(chosen):
            return None
        undo = (
            f"%env {variable}={chosen}"
            if setting.in_environment
            else f'jax.config.update("{setting.name}", {chosen})'
        )
        return Notice("conflict", setting.name, message, f"To undo that, run: {undo}")
    forced = values.xla_flags(value).get(_FORCED_COUNT) if setting.name == "XLA_FLAGS" else None
    if forced and target.env.get("JAX_NUM_CPU_DEVICES") not in (None, forced):
        message = f"{_FORCED_COUNT}={forced} conflicts with the selected device, {target.label}, which wins."
        return Notice(
            "conflict", setting.name, message, f"For {forced} devices, run: %device cpu --count {forced}"
        )
    return None


def _agrees(setting: Setting, value: str | None, target: Target) -> bool:
    env: Mapping[str, str | None] = target.env
    if setting.name == "PJRT_DEVICE":
        return value == env["PJRT_DEVICE"]
    if setting.name in _MASK_KINDS:
        if setting.values.meaning(value) == setting.values.meaning(env.get(setting.name)):
            return True
        kind = _MASK_KINDS[setting.name]
        if kind != target.hardware:  # hiding another vendor's cards changes nothing
            return values.MASK.meaning(value) == "" or not (
                setting.name in env and env[setting.name] is not None
            )
        return _names_the_same_cards(setting, value, target)
    first = (value or "").partition(",")[0]
    if not first:
        return setting.name.upper() != "JAX_PLATFORMS" or target.jax_backend == "cpu"
    return first == target.jax_backend or (first == "gpu" and target.jax_backend in ("cuda", "rocm"))


def _names_the_same_cards(setting: Setting, value: str | None, target: Target) -> bool:
    if setting.name != "CUDA_VISIBLE_DEVICES":
        return False
    from ..hardware import nvidia

    try:
        return [
            one.uuid for one in nvidia.visible({} if value is None else {setting.name: value})
        ] == target.cards
    except DeviceError:
        return False
