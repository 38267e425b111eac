"""From a request to a target: which cards, and which settings select them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .. import frameworks, hardware
from ..core.environment import LAUNCH
from ..core.errors import DeviceError, closest
from ..core.platform import machine
from ..core.target import UNSELECTED, Target
from ..core.text import plural, size
from ..hardware import masks
from ..hardware.device import Device
from . import inventory
from .preferences import RESERVED_COMMANDS, UNRESERVED_COMMANDS, Preferences
from .request import Request
from .settings import CHOOSERS
from .spec import KINDS, Spec, parse_spec


def resolve(request: Request, preferences: Preferences) -> Target:
    """Resolve a request, or raise a DeviceError whose message is a clause for the caller's sentence."""
    request = preferences.expand(request)
    if request.spec == UNSELECTED:
        return _unselected(request.inherited, preferences)
    spec = parse_spec(request.spec)
    env = preferences.worker_env(request.env)
    note = ""
    if spec.kind == "auto":
        spec, note = _best(env, preferences)
    target = _target(spec, preferences)
    if request.count:
        _check_count(target, spec)
    target = without(
        replace(target, count=request.count, default_device=request.default_device, strict=request.strict), {}
    )
    remarks = [adapter.remark(target, env) for adapter in frameworks.ADAPTERS.values()]
    return replace(target, note="; ".join(filter(None, [note, target.note, *remarks])))


def _check_count(target: Target, spec: Spec) -> None:
    counter = next(
        (adapter for adapter in frameworks.ADAPTERS.values() if adapter.counts_devices(target.name)), None
    )
    if counter is None:
        raise DeviceError(f"--count makes virtual CPU devices, so it goes with cpu or xla:cpu, not {spec}")
    if counter.name not in target.frameworks:
        raise DeviceError(
            f"--count makes virtual devices in {counter.title or counter.name}, "
            f"which is not installed ({counter.install_command})"
        )


def without(target: Target, unable: Mapping[str, str]) -> Target:
    """The target with each framework aimed at it, or at the CPU if it cannot use the hardware."""
    able = [name for name in target.frameworks if name not in unable]
    target = replace(target, frameworks=able, unable={**target.unable, **unable})
    for adapter in frameworks.ADAPTERS.values():
        target = adapter.aim(target)
    return target


def local_rank(env: Mapping[str, str], kind: str, count: int) -> int | None:
    text = env.get("LOCAL_RANK", "").strip()
    if text in ("", "-1"):  # launchers write -1 for "not distributed"
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 9):
        raise DeviceError(f"LOCAL_RANK={text} is not a device's number; set it to a whole number or unset it")
    if int(text) >= count:
        raise DeviceError(
            f"LOCAL_RANK={text} is out of range for {plural(count, kind + ' device')}; "
            f"start at most {count} per machine"
        )
    return int(text)


def _target(spec: Spec, preferences: Preferences) -> Target:
    installed = frameworks.installed()
    if spec.kind in ("cpu", "interpreter"):
        return Target(spec.kind, env=_hiding_all_but("cpu"), frameworks=installed)
    if spec.kind == "xla":
        if frameworks.XLA.name not in installed:
            raise DeviceError(frameworks.XLA.missing())
        if not spec.selectors and inventory.tpus():
            return _tpu("xla")
        return Target("xla:cpu", env=_hiding_all_but("cpu"), frameworks=installed)
    if spec.kind == "tpu":
        return _tpu("tpu")
    if spec.kind not in KINDS:
        for plugin in inventory.plugins(preferences):
            if plugin.spec == str(spec):
                return _plugin(plugin, preferences.plugins.get(plugin.spec))
    return _cards(spec, preferences)


def _unselected(env: Mapping[str, str | None], preferences: Preferences) -> Target:
    """Return the target of a restart without a device.

    It lists all cards, since the old worker may have to let go of any of them first.
    """
    usable = [
        device for device in (*inventory.tpus(), *inventory.gpus(preferences, wait=False)) if device.usable
    ]
    return Target(
        UNSELECTED,
        usable[0].kind if usable else "cpu",
        env=dict(env),
        cards=[device.uuid or device.spec for device in usable],
        exclusive=any(device.exclusive or device.kind == "tpu" for device in usable),
    )


def _hiding_all_but(kind: str) -> dict[str, str | None]:
    env: dict[str, str | None] = {name: LAUNCH.get(name) for name in CHOOSERS}
    for vendor in hardware.VENDORS.values():
        if vendor.kind != kind:
            env.update(vendor.hide())
    return env


def _tpu(name: str) -> Target:
    tpus = inventory.tpus()
    if not tpus:
        raise DeviceError("this machine has no TPU chips")
    _require(tpus[0])
    able, unable = frameworks.able("tpu")
    chosen = inventory.on_tpu(able, as_xla=name == "xla")
    unable |= {
        framework: "it gets the TPU only under %device xla" for framework in able if framework not in chosen
    }
    served = [frameworks.ADAPTERS[framework].serves for framework in chosen]
    unable = {framework: why for framework, why in unable.items() if framework not in served}
    return Target(name, "tpu", None, _hiding_all_but("tpu"), chosen, unable, cards=["tpu"], exclusive=True)


def _plugin(plugin: Device, path: str | None) -> Target:
    _require(plugin)
    name = plugin.spec
    unable = {
        framework: "the plugin does not register with it"
        for framework in frameworks.installed()
        if frameworks.ADAPTERS[framework].takes_plugins and framework not in plugin.frameworks
    }
    env = _hiding_all_but(name)
    return Target(name, name, None, env, plugin.frameworks, unable, is_plugin=True, plugin_path=path)


def _cards(spec: Spec, preferences: Preferences) -> Target:
    cards = _cards_of_kind(spec.kind, preferences)
    kind = cards[0].kind
    if spec.selectors:
        chosen = [_select(cards, selector) for selector in spec.selectors]
        if len({card.spec for card in chosen}) < len(chosen):
            raise DeviceError("it names a card twice")
    else:
        chosen = [card for card in cards if card.usable] or cards
        if any((card.uuid or "").startswith("MIG-") for card in chosen):
            chosen = chosen[:1]  # a process cannot rely on seeing more than one slice
    for device in chosen:
        _require(device)
    indices = [cards.index(device) for device in chosen]
    mask = hardware.vendor_of(kind).choose(chosen, indices, preferences.ceiling())
    first = 0 if mask else indices[0]  # without a mask, the worker sees them all
    name = Spec(kind, tuple(map(str, indices)) if spec.selectors else ())
    note = ", ".join(dict.fromkeys(device.name for device in chosen))
    if not first and indices != list(range(len(indices))):
        note += f"; inside the worker, cards count from 0, so {chosen[0].spec} is {kind}:0"
    able, unable = frameworks.able(kind)
    return Target(
        name=str(name),
        hardware=kind,
        env={**_hiding_all_but(kind), **mask},
        frameworks=able,
        unable=unable,
        first_card=first,
        cards=[device.uuid or device.spec for device in chosen],
        exclusive=any(device.exclusive for device in chosen),
        unified=any(device.unified for device in chosen),
        note=note,
    )


def _cards_of_kind(kind: str, preferences: Preferences) -> list[Device]:
    usual = hardware.USUAL.kind
    if kind in (usual, "gpu"):
        may_be_another = kind == "gpu" and frameworks.TORCH.built_for() != usual
        cards = inventory.gpus(preferences, wait=may_be_another or machine.is_tegra())
        if kind == usual != cards[0].kind:
            raise DeviceError(f"this machine's accelerator is {cards[0].kind}, not an NVIDIA card")
        if cards[0].spec == usual:  # the entry that says why there is none
            _require(cards[0])
        return cards
    if kind in KINDS:
        if reason := hardware.vendor_of(kind).why_absent():
            raise DeviceError(reason)
        guess = None
    else:
        guess = closest(
            kind,
            [*KINDS, *RESERVED_COMMANDS, *UNRESERVED_COMMANDS, *preferences.groups, *preferences.plugins],
        )
    # Real types such as npu and hpu are one letter from cpu, so a near miss is checked too.
    cards = inventory.other_accelerators(preferences, wait=guess is None or kind.endswith("pu"))
    if cards and cards[0].kind == kind:
        return cards
    if kind in KINDS:
        raise DeviceError(f"{frameworks.TORCH.name} finds no {kind} device")
    if kind[:-1] in KINDS and kind[-1].isdigit():
        guess = f"{kind[:-1]}:{kind[-1]}"
    raise DeviceError("there is no such device or group" + (f". Did you mean {guess}?" if guess else ""))


def _select(cards: Sequence[Device], selector: str) -> Device:
    if selector.isdigit():
        matches = list(cards[int(selector) :][:1])
    else:
        uuids = masks.with_prefix(selector, [device.uuid or "" for device in cards])
        matches = [device for device in cards if device.uuid in uuids]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise DeviceError(f"{selector} fits {len(matches)} cards; give more of the UUID")
    variable = hardware.vendor_of(cards[0].kind).mask or ""
    where = (
        f"the kernel's launch mask, {variable}={LAUNCH[variable]}, leaves"
        if variable in LAUNCH
        else "there is"
    )
    raise DeviceError(f"{where} only {', '.join(device.spec for device in cards)}")


def _require(device: Device) -> None:
    if device.reason:
        raise DeviceError(device.reason)


def _best(env: Mapping[str, str], preferences: Preferences) -> tuple[Spec, str]:
    if any(chip.usable for chip in inventory.tpus()):
        return Spec("tpu"), "chosen because this machine has TPU chips"
    cards = inventory.gpus(preferences, wait=True)
    usable = [device for device in cards if device.usable]
    if not usable:
        return Spec("cpu"), f"chosen because no accelerator is usable: {cards[0].reason}"
    rank = local_rank(env, usable[0].kind, len(cards))
    if rank is not None:
        return parse_spec(cards[rank].spec), f"chosen by LOCAL_RANK={rank}"
    idle = [device for device in usable if not (device.exclusive and device.processes)] or usable
    best = max(idle, key=lambda device: device.memory_free or 0)
    if len(usable) == 1 or best.memory_free is None:
        return parse_spec(best.spec), "chosen as the first usable accelerator"
    return parse_spec(best.spec), f"chosen for the most free memory, {size(best.memory_free)}"
