"""What a write to a known setting amounts to, and what to tell the user."""

import contextlib
import re
from dataclasses import replace

from .. import frameworks, hardware
from ..core import values
from ..core.environment import LAUNCH
from ..core.notices import Kind, Notice
from ..core.setting import Setting
from ..core.target import Target, device_type
from ..frameworks.adapter import Adapter
from ..selection import inventory
from ..selection.preferences import Preferences
from .timeline import Timeline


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
    return setting.in_force()


def already_so(setting: Setting, value: str | None) -> bool:
    actual = runtime_value(setting)
    if value and setting.values is values.NAMES:  # the first is the one in use
        value = value.partition(",")[0]
    if value == "gpu" and actual in hardware.VENDORS and actual != "tpu":
        return True
    return actual is not None and setting.values.meaning(actual) == setting.values.meaning(value)


def has_taken(setting: Setting, value: str) -> bool | None:
    """Whether the runtime does what a value says. None if that cannot be seen."""
    if runtime_value(setting) is not None:
        return already_so(setting, value)
    for adapter in frameworks.imported():
        with contextlib.suppress(AttributeError, KeyError):
            if adapter.started() and (
                adapter.contradicts(setting, value) or _sees_hidden_cards(adapter, setting, value)
            ):
                return False
    return None


def _sees_hidden_cards(adapter: Adapter, setting: Setting, value: str) -> bool:
    if setting.values is not values.MASK or value.strip() == "all":
        return False
    unmasked = [entry for entry in str(values.MASK.meaning(value)).split(",") if entry]
    return sum(device_type(device) == setting.masks for device in adapter.devices()) > len(unmasked)


def device_asked_for(setting: Setting, value: str | None) -> str | None:
    return spec_for(setting, value) if setting.chooses_device else None


def with_what_is_lacking(notice: Notice, preferences: Preferences) -> Notice:
    """Add a caution to a notice whose advice names a device that this machine lacks."""
    caution = inventory.caution(notice.leads_to, preferences) if notice.leads_to else None
    return replace(notice, advice=f"{notice.advice}\n{caution}", is_dead_end=True) if caution else notice


def spec_for(setting: Setting, value: str | None) -> str:
    """The device that a write to a device-choosing setting asks for."""
    text = (value or "").replace(" ", "")
    if value is None:
        return "auto"
    if kind := setting.masks:
        if values.MASK.meaning(text) == "":
            return "cpu"
        # A mask counts the machine's cards, a spec those within the launch mask.
        ceiling = LAUNCH.get(setting.name, "").replace(" ", "").split(",")
        entries = text.rstrip(",").split(",")
        if all(entry in ceiling for entry in entries):
            entries = [str(ceiling.index(entry)) for entry in entries]
        return kind if text == "all" else f"{kind}:{','.join(entries)}"
    first = text.partition(",")[0].lower()
    return setting.specs.get(first, first or "auto")


def remedy(setting: Setting, value: str | None, in_notebook: bool) -> str:
    spec = spec_for(setting, value)
    if not in_notebook:
        if setting.chooses_device:
            return f'Call devwidget.init("{spec}") before that, or use devwidget.run(fn, on="{spec}").'
        return "Set it before that, or before Python starts."
    if setting.chooses_device:
        return f"To move this notebook and keep its variables, run: %device {spec}"
    advice = "To restart with it and keep your variables, run: %device apply"
    if setting.caution:
        advice = setting.caution.format(runtime_value(setting) or "the old folder") + "\n" + advice
    if setting.live_route and value:
        argument = setting.values.meaning(value)
        advice += f"\nOr, without a restart: {setting.live_route.format(argument)}"
    return advice


def _with_remedy(kind: Kind, message: str, setting: Setting, value: str | None, in_notebook: bool) -> Notice:
    advice = remedy(setting, value, in_notebook)
    return Notice(kind, setting.name, message, advice, leads_to=device_asked_for(setting, value))


def late(
    setting: Setting, value: str | None, before: str | None, timeline: Timeline, in_notebook: bool
) -> Notice:
    missed = timeline.missed(setting, value)
    owners = {deadline.partition(":")[0] for deadline in missed}
    still_open = [name for name in setting.deadlines if name.partition(":")[0] not in owners]
    # The write is still in time for the setting's other readers.
    scope = f" on {' or '.join(sorted(owners))}" if still_open else ""
    message = f"{shown(setting.name, value)} has no effect{scope}: {timeline.story(missed[0])}."
    if not (setting.chooses_device and missed[0].endswith("start") and runtime_value(setting)):
        message += f" In force: {shown(setting.name, before) if before else 'its default'}."
    notice = _with_remedy("late", message, setting, value, in_notebook)
    return replace(notice, frozen_by=timeline.passed[missed[0]])


def malformed(setting: Setting, value: str | None) -> Notice | None:
    fault = setting.values.fault(value) if value else None
    if fault is None or value is None:
        return None
    mended = re.sub(r"(^|\s+)#.*", "", value).strip().strip("\"'\u2018\u2019\u201c\u201d")
    mended = re.sub("-?[\u2010-\u2015\u2212]+", setting.values.dash, mended)
    if setting.values.in_capitals:
        mended = mended.upper()
    can_mend = setting.in_environment and mended and not setting.values.fault(mended)
    advice = (
        f"To mend it, run: %env {setting.name}={mended}" if can_mend else "Set it again, with a valid value."
    )
    message = f"{shown(setting.name, value)} will not work: {fault}."
    leads_to = device_asked_for(setting, mended) if can_mend else None
    return Notice("malformed", setting.name, message, advice, leads_to=leads_to)


def pitfall(setting: Setting, value: str | None, in_notebook: bool) -> Notice | None:
    if why := setting.pitfall(value):
        message = f"{shown(setting.name, value)} will not work: {why}."
        return _with_remedy("malformed", message, setting, value, in_notebook)
    return None


def bad_cards(setting: Setting, value: str | None) -> Notice | None:
    vendor = hardware.vendor_of(setting.masks)
    return vendor.judge_mask(value, shown(setting.name, value)) if setting.name == vendor.mask else None


def conflict(setting: Setting, value: str | None, target: Target | None, in_notebook: bool) -> Notice | None:
    if target is None:
        return None
    message = f"{shown(setting.name, value)} overrides the selected device, {target.label}."
    if setting.chooses_device and not _agrees(setting, value, target):
        return _with_remedy("conflict", message, setting, value, in_notebook)
    variable = setting.name.upper()
    if variable in target.env and not setting.chooses_device:
        chosen = target.env[variable]
        if setting.values.meaning(value) == setting.values.meaning(chosen):
            return None
        undo = setting.route.format(name=setting.name, value=chosen)
        return Notice("conflict", setting.name, message, f"To undo that, run: {undo}")
    for adapter in frameworks.ADAPTERS.values():
        if overruled := adapter.overruled_write(setting, value, target):
            return Notice("conflict", setting.name, *overruled)
    return None


def _agrees(setting: Setting, value: str | None, target: Target) -> bool:
    if not setting.masks:
        return frameworks.ADAPTERS[setting.owner].agrees(setting, value, target)
    chosen = target.env.get(setting.name)
    if setting.values.meaning(value) == setting.values.meaning(chosen):
        return True
    if setting.masks != target.hardware:  # hiding another vendor's cards changes nothing
        return values.MASK.meaning(value) == "" or chosen is None
    vendor = hardware.vendor_of(setting.masks)
    return setting.name == vendor.mask and vendor.leaves(value, target.cards)
