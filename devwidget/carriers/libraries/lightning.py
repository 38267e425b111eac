"""The carrier of Lightning's Trainer and Fabric, whose connector ties their strategy to a device."""

import importlib
from typing import Any

import torch

from ...carry.api import Carrier, Packing, Reducer, rebuilder
from ...core.modules import library_names
from ...core.target import device_type
from ..torch.tensors import keep_on_host

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
_ACCELERATORS = {kind: f"{kind.upper()}Accelerator" for kind in ("cpu", "cuda", "mps", "xla")}


class LightningCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        names = library_names(kind)
        for name, reducer in (
            ("Trainer", _note_trainer),
            ("Fabric", _note_fabric),
            ("_FabricDataLoader", _note_loader),
        ):
            if any(f"{package}.{name}" in names for package in _PACKAGES):
                return reducer
        return None


CARRIER = LightningCarrier()


def _note_trainer(trainer: Any, packing: Packing) -> Any:
    connector, model = trainer._accelerator_connector, trainer.lightning_module
    if model is not None and model._trainer is trainer:  # its own pickling drops this link
        packing.after_load(setattr, model, "trainer", trainer)
    return _note_connector(
        connector, trainer, packing, trainer.profiler, model if _cannot_follow(connector) else None
    )


def _note_fabric(fabric: Any, packing: Packing) -> Any:
    return _note_connector(fabric._connector, fabric, packing)


def _note_loader(loader: Any, packing: Packing) -> Any:
    if loader._device is not None:
        packing.note_device(loader._device, _follow_loader, loader, name="DataLoader")
    return NotImplemented


@rebuilder("lightning.follow_loader")
def _follow_loader(loader: Any, device: str) -> None:
    loader._device = torch.device(device)


def _note_connector(connector: Any, owner: Any, packing: Packing, *other_parts: Any) -> Any:
    strategy, name = connector.strategy, type(owner).__name__
    if _cannot_follow(connector):
        keep_on_host(owner, packing, f"its {name} cannot follow")
    parts = (connector, strategy, _precision(strategy), *other_parts)
    packing.note_device(strategy.root_device, _follow, *parts, obstacle=_obstacle, name=name)
    return NotImplemented


def _cannot_follow(connector: Any) -> bool:
    """Whether a connector can follow to no device at all."""
    return _obstacle(connector, "cpu") is not None


def _precision(strategy: Any) -> Any:
    return getattr(strategy, "precision_plugin", None) or strategy.precision


@rebuilder("lightning.obstacle")
def _obstacle(connector: Any, kind: str) -> str | None:
    strategy, accelerator = (type(part).__name__ for part in (connector.strategy, connector.accelerator))
    if strategy != "SingleDeviceStrategy" or accelerator not in _ACCELERATORS.values():
        return f"it uses a {strategy} with a {accelerator}; make a new one"
    return None if kind in _ACCELERATORS else f"Lightning has no accelerator for {kind}"


@rebuilder("lightning.follow")
def _follow(connector: Any, device: str) -> None:
    kind, strategy = device_type(device), connector.strategy
    accelerators = importlib.import_module(type(connector.accelerator).__module__.rpartition(".")[0])
    connector.accelerator = strategy.accelerator = getattr(accelerators, _ACCELERATORS[kind])()
    strategy._root_device = torch.device(device)
    connector._parallel_devices = [strategy._root_device]
    connector._accelerator_flag = "tpu" if kind == "xla" else kind
    if isinstance(getattr(precision := _precision(strategy), "device", None), str):
        precision.device = kind
