"""Device names through real switches: records keep theirs, and those that steer follow, in modules too."""

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch", "pandas")

if IN_NOTEBOOK:
    import dataclasses
    import importlib
    import pathlib

    import pandas as pd
    import torch

    import devwidget

    device, target, model = torch.device("cpu"), "cpu", torch.nn.Linear(2, 2)

    def module_with(name, *lines):
        pathlib.Path(f"{name}.py").write_text("\n".join(lines))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    def is_the_accelerator(*names):
        return all(torch.device(name).type == model.weight.device.type != "cpu" for name in names)


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def route(request, start_beside):
    stops = {
        "the end of a visit": f"%%device {request.param}\nvisited = model.weight.device",
        "the device": f"%device {request.param} --retarget target",
        "the status": "%device status",
        "a restart": "%device restart",
        "the host": "%device off",
    }
    return Route(start_beside(request.param), stops)


def test_a_visit_uses_the_device(arrived):
    assert arrived.value("str(visited)") == f"{arrived.device}:0"


def test_the_device_is_the_cpu_again_after_a_visit(switch_to):
    switch_to("the end of a visit")
    assert device.type == "cpu"


def test_frozen_keys_keep_their_entries(switch_to):
    @dataclasses.dataclass(frozen=True)
    class RunConfig:
        device: str
        lr: float

    key = RunConfig("cpu", 0.1)
    scores = {key: 0.9, RunConfig("xla", 0.1): 0.8, RunConfig("npu", 0.1): 0.7}
    switch_to("the end of a visit")
    assert [scores[RunConfig(name, 0.1)] for name in ("cpu", "xla", "npu")] == [0.9, 0.8, 0.7]
    switch_to("the device")
    assert [scores[RunConfig(name, 0.1)] for name in ("cpu", "xla", "npu")] == [0.9, 0.8, 0.7]
    assert scores[key] == 0.9


def test_a_name_that_is_left_alone_is_listed_once(switch_to):
    fastest_device = pd.DataFrame({"device": ["cpu", "xla"]}).device.iloc[0]
    summary = switch_to("the end of a visit")
    assert summary.count("fastest_device") == 1
    summary = switch_to("the device")
    assert "fastest_device" not in summary
    assert fastest_device == "cpu"


def test_records_that_hold_the_notebooks_device_keep_it(switch_to):
    metrics, runs = {"device": device, "seconds": 1.2}, {"first": {"device": device}}
    switch_to("the end of a visit")
    assert metrics["device"].type == runs["first"]["device"].type == "cpu"
    switch_to("the device")
    assert metrics["device"].type == runs["first"]["device"].type == "cpu"


def test_settings_in_a_data_frame_keep_their_device(switch_to):
    config = {"device": "cpu"}
    results = pd.DataFrame({"config": [config]})
    switch_to("the device")
    assert results.config[0]["device"] == "cpu"


def test_a_dataset_keeps_its_device(switch_to):
    class Images(torch.utils.data.Dataset):
        def __init__(self):
            self.device, self.pixels = "cpu", torch.ones(2)

    images = Images()
    switch_to("the device")
    assert images.device == "cpu"


def test_a_retargeted_name_follows_later_switches_too(switch_to):
    summary = switch_to("the device")
    assert is_the_accelerator(target)
    assert f"target = {target!r}" in summary
    switch_to("the host")
    assert target == "cpu"


def test_the_status_shows_what_was_retargeted(switch_to):
    text = switch_to("the status")
    retargeted = devwidget.status().retargeted
    assert (retargeted["device"], retargeted["target"]) == (str(model.weight.device), target)
    assert retargeted.keys().isdisjoint({"fastest_device", "config['device']", "images.device"})
    assert "target" in text.partition(f"Retargeted to {target}: ")[2].splitlines()[0]


def test_a_restart_retargets_nothing(switch_to):
    summary = switch_to("a restart")
    assert "Retargeted" not in summary


def test_a_class_attribute_follows_each_switch(switch_to):
    class NCFG:
        device = "cpu"

    summary = switch_to("the device")
    assert f"NCFG.device = {target!r}" in summary
    switch_to("a restart")
    assert is_the_accelerator(NCFG.device)
    switch_to("the host")
    assert NCFG.device == "cpu"


def test_a_global_of_the_users_module_follows_each_switch(switch_to):
    utils = module_with(
        "utils", "import torch", "DEVICE = torch.device('cpu')", "to = lambda x: x.to(DEVICE)"
    )
    summary = switch_to("the device")
    assert f"utils.DEVICE = {model.weight.device}" in summary
    assert is_the_accelerator(utils.to(torch.ones(1)).device)
    switch_to("a restart")
    assert is_the_accelerator(utils.to(torch.ones(1)).device)
    switch_to("the host")
    assert utils.to(torch.ones(1)).is_cpu


def test_the_names_in_a_module_that_no_variable_holds_follow_each_switch(switch_to):
    names_in_options = module_with(
        "options",
        "device = offload_device = 'cpu'",
        "class Run: device = 'cpu'",
        "def get(dev=device): return dev, device, Run.device",
    ).get
    summary = switch_to("the end of a visit")
    assert "options.offload_device" in summary.partition("changes one): ")[2].splitlines()[0]
    switch_to("the device")
    assert is_the_accelerator(*names_in_options())
    switch_to("a restart")
    assert is_the_accelerator(*names_in_options())
    switch_to("the host")
    assert names_in_options() == ("cpu",) * 3
