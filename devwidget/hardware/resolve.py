"""From a request to a target: which cards, and which settings select them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.environment import LAUNCH
from ..core.errors import DeviceError, closest
from ..core.preferences import COMMANDS, PREFERENCES
from ..core.request import Request
from ..core.settings import CHOOSERS
from ..core.spec import KINDS, Spec, parse_spec
from ..core.target import UNSELECTED, Target
from ..core.text import plural, size
from . import builds, inventory, masks, tpu
from .device import Device

_INTERPRETER = {
    "JAX_NUM_CPU_DEVICES": "1",
    "CPU_NUM_DEVICES": "1",
    "JAX_DISABLE_JIT": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "XLA_USE_EAGER_DEBUG_MODE": "1",
}


def resolve(request: Request) -> Target:
    """Raises a DeviceError whose message is a clause, for the caller to put in a sentence."""
    request = PREFERENCES.expand(request)
    if request.spec == UNSELECTED:
        return _unselected(request.inherited)
    spec, note = parse_spec(request.spec), ""
    if spec.kind == "auto":
        spec, note = _best(PREFERENCES.worker_env(request.env))
    target = _target(spec)
    if request.count:
        if target.name not in ("cpu", "xla:cpu"):
            raise DeviceError(
                f"--count makes virtual CPU devices, so it goes with cpu or xla:cpu, not {spec}"
            )
        if target.name == "cpu" and "jax" not in target.frameworks:
            raise DeviceError(
                "--count makes virtual devices in JAX, which is not installed (pip install jax)"
            )
        variable = "JAX_NUM_CPU_DEVICES" if target.name == "cpu" else "CPU_NUM_DEVICES"
        target = replace(target, count=request.count, env={**target.env, variable: str(request.count)})
    notes = "; ".join(filter(None, [note, target.note, _overruled(target, request)]))
    target = replace(target, default_device=request.default_device, strict=request.strict, note=notes)
    return without(target, target.unable)


def _overruled(target: Target, request: Request) -> str:
    turned_off = PREFERENCES.worker_env(request.env).get("USE_TORCH_XLA", "1") != "1"
    return "USE_TORCH_XLA is 1 on this device" if turned_off and target.torch_device.startswith("xla") else ""


def without(target: Target, unable: Mapping[str, str]) -> Target:
    """The target with some frameworks sent to the CPU, because they cannot use its hardware."""
    env, torch_device = dict(target.env), target.torch_device
    if "jax" in unable:
        env["JAX_PLATFORMS"] = "cpu"
    if "torch_xla" in unable:
        env["PJRT_DEVICE"] = "CPU"
    frameworks = [name for name in target.frameworks if name not in unable]
    if ("torch_xla" if torch_device.startswith("xla") else "torch") not in frameworks:
        torch_device = "cpu"
    all_unable = {**target.unable, **unable}
    return replace(target, env=env, torch_device=torch_device, frameworks=frameworks, unable=all_unable)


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


def _target(spec: Spec) -> Target:
    installed = builds.installed()
    if spec.kind == "cpu":
        return Target("cpu", env=_hidden(), frameworks=installed)
    if spec.kind == "interpreter":
        return Target("interpreter", env={**_hidden(), **_INTERPRETER}, frameworks=installed)
    if spec.kind == "xla":
        if "torch_xla" not in installed:
            raise DeviceError(inventory.NO_TORCH_XLA)
        if not spec.selectors and tpu.chips():
            return replace(_tpu(), name="xla")
        return Target("xla:cpu", env=_hidden(), frameworks=installed, torch_device="xla:0")
    if spec.kind == "tpu":
        return _tpu()
    if spec.kind not in KINDS:
        for plugin in inventory.plugins():
            if plugin.spec == str(spec):
                return _plugin(plugin)
    return _cards(spec)


def _unselected(env: Mapping[str, str | None]) -> Target:
    """It lists all cards, since the old worker may have to let go of any of them first."""
    found = [one for one in (*inventory.tpus(), *inventory.gpus(wait=False)) if one.usable]
    return Target(
        UNSELECTED,
        found[0].kind if found else "cpu",
        env=dict(env),
        cards=[one.uuid or one.spec for one in found],
        exclusive=any(one.exclusive or one.kind == "tpu" for one in found),
    )


def _hidden() -> dict[str, str | None]:
    """The settings that leave only the CPU in sight."""
    env: dict[str, str | None] = {name: LAUNCH.get(name) for name in CHOOSERS}
    env.update(JAX_PLATFORMS="cpu", JAX_PLATFORM_NAME=None, JAX_DEFAULT_DEVICE=None)
    env.update(PJRT_DEVICE="CPU", CUDA_VISIBLE_DEVICES="")
    build = builds.torch_accelerator()
    if build == "rocm":
        env.update(HIP_VISIBLE_DEVICES="-1", CUDA_VISIBLE_DEVICES="-1")
    if build == "xpu":
        env["ONEAPI_DEVICE_SELECTOR"] = "*:cpu"
    if not tpu.chips():
        env["TPU_SKIP_MDS_QUERY"] = "1"
    return env


def _tpu() -> Target:
    found = inventory.tpus()
    if not found:
        raise DeviceError("this machine has no TPU chips")
    _require(found[0])
    able, unable = builds.able("tpu")
    if "torch_xla" in able:
        unable.pop("torch", None)
    env = {**_hidden(), "JAX_PLATFORMS": "tpu,cpu", "PJRT_DEVICE": "TPU"}
    return Target("tpu", "tpu", None, env, able, unable, "xla:0", cards=["tpu"], exclusive=True)


def _plugin(plugin: Device) -> Target:
    _require(plugin)
    name = plugin.spec
    env = {**_hidden(), "JAX_PLATFORMS": f"{name},cpu", "PJRT_DEVICE": name.upper()}
    others = [one for one in builds.installed() if one not in (*plugin.frameworks, "torch")]
    unable = dict.fromkeys(others, "the plugin does not register with it")
    path = PREFERENCES.plugins.get(name)
    return Target(name, name, None, env, plugin.frameworks, unable, "xla:0", plugin_path=path)


def _cards(spec: Spec) -> Target:
    found = _cards_of_kind(spec.kind)
    kind = found[0].kind
    if spec.selectors:
        chosen = [_select(found, selector) for selector in spec.selectors]
        if len({one.spec for one in chosen}) < len(chosen):
            raise DeviceError("it names a card twice")
    else:
        chosen = [one for one in found if one.usable] or found
        if any((one.uuid or "").startswith("MIG-") for one in chosen):
            chosen = chosen[:1]  # a process cannot rely on seeing more than one slice
    for device in chosen:
        _require(device)
    indices = [found.index(device) for device in chosen]
    env = {**_hidden(), "JAX_PLATFORMS": f"{'oneapi' if kind == 'xpu' else kind},cpu"}
    env.pop("ONEAPI_DEVICE_SELECTOR", None)
    first = 0
    if kind == "cuda":
        env["CUDA_VISIBLE_DEVICES"] = ",".join(device.uuid or "" for device in chosen)
    elif kind in masks.VARIABLES:
        env.update(masks.narrowed(kind, indices, LAUNCH))
    else:
        first = indices[0]  # no known mask, so the worker sees them all
    name = Spec(kind, tuple(map(str, indices)) if spec.selectors else ())
    note = ", ".join(dict.fromkeys(device.name for device in chosen))
    if not first and indices != list(range(len(indices))):
        note += f"; inside the worker, cards count from 0, so {chosen[0].spec} is {kind}:0"
    able, unable = builds.able(kind)
    return Target(
        name=str(name),
        hardware=kind,
        env=env,
        frameworks=able,
        unable=unable,
        torch_device=f"{'cuda' if kind == 'rocm' else kind}:{first}",
        cards=[device.uuid or device.spec for device in chosen],
        exclusive=any(device.exclusive for device in chosen),
        note=note,
    )


def _cards_of_kind(kind: str) -> list[Device]:
    if kind in ("cuda", "gpu"):
        found = inventory.gpus(wait=kind == "gpu" and builds.torch_accelerator() != "cuda")
        if kind == "cuda" and found[0].kind != "cuda":
            raise DeviceError(f"this machine's accelerator is {found[0].kind}, not an NVIDIA card")
        if found[0].spec == "cuda":  # the entry that says why there is none
            _require(found[0])
        return found
    if kind in KINDS:
        if builds.torch_accelerator() != kind:
            wrong_machine = kind == "mps" and os.uname().sysname != "Darwin"
            raise DeviceError(
                "it needs a Mac with Apple silicon"
                if wrong_machine
                else f"no {kind} build of torch is installed"
            )
        guess = None
    else:
        guess = closest(kind, [*KINDS, *COMMANDS, *PREFERENCES.groups, *PREFERENCES.plugins])
    # Real types such as npu and hpu are one letter from cpu, so a near miss is checked too.
    found = inventory.other_accelerators(wait=guess is None or kind.endswith("pu"))
    if found and found[0].kind == kind:
        return found
    if kind in KINDS:
        raise DeviceError(f"torch finds no {kind} device")
    if kind[:-1] in KINDS and kind[-1].isdigit():
        guess = f"{kind[:-1]}:{kind[-1]}"
    raise DeviceError("there is no such device or group" + (f". Did you mean {guess}?" if guess else ""))


def _select(found: Sequence[Device], selector: str) -> Device:
    if selector.isdigit():
        matches = list(found[int(selector) :][:1])
    else:
        uuids = masks.with_prefix(selector, [device.uuid or "" for device in found])
        matches = [device for device in found if device.uuid in uuids]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise DeviceError(f"{selector} fits {len(matches)} cards; give more of the UUID")
    variable = masks.VARIABLES.get(found[0].kind, "")
    where = (
        f"the kernel's launch mask, {variable}={LAUNCH[variable]}, leaves"
        if variable in LAUNCH
        else "there is"
    )
    raise DeviceError(f"{where} only {', '.join(device.spec for device in found)}")


def _require(device: Device) -> None:
    if device.reason:
        raise DeviceError(device.reason)


def _best(env: Mapping[str, str]) -> tuple[Spec, str]:
    if any(chip.usable for chip in inventory.tpus()):
        return Spec("tpu"), "chosen because this machine has TPU chips"
    found = inventory.gpus(wait=True)
    usable = [device for device in found if device.usable]
    if not usable:
        return Spec("cpu"), f"chosen because no accelerator is usable: {found[0].reason}"
    rank = local_rank(env, usable[0].kind, len(found))
    if rank is not None:
        return parse_spec(found[rank].spec), f"chosen by LOCAL_RANK={rank}"
    idle = [device for device in usable if not (device.exclusive and device.processes)] or usable
    best = max(idle, key=lambda device: device.memory_free or 0)
    if len(usable) == 1 or best.memory_free is None:
        return parse_spec(best.spec), "chosen as the first usable accelerator"
    return parse_spec(best.spec), f"chosen for the most free memory, {size(best.memory_free)}"
