"""What notebooks for a GPU set and define, as far as that can be done without one."""

import importlib.util
import runpy
from pathlib import Path

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import os
    from unittest import mock

    import torch
    from pytest import raises

    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)


def is_built_for_cuda():
    spec = importlib.util.find_spec("torch")
    return bool(spec and runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"])


built_for_cuda = pytest.mark.skipif(not is_built_for_cuda(), reason="needs a torch that is built for CUDA")


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    stops = {"a worker": ("%device cpu", "%device restart"), "the host": "%device off"}
    return Route(start_shared_kernel("%load_ext devwidget"), stops)


def test_the_precision_of_float32_follows_for_each_operation(switch_to):
    cuda.matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
    switch_to("a worker")
    assert [part.fp32_precision for part in (cuda.matmul, cudnn.conv, cudnn.rnn)] == ["tf32", "ieee", "tf32"]


def test_the_options_for_reduced_precision_follow(switch_to):
    cuda.matmul.allow_fp16_reduced_precision_reduction = False
    cuda.matmul.allow_bf16_reduced_precision_reduction = False
    switch_to("a worker")
    assert not cuda.matmul.allow_fp16_reduced_precision_reduction
    assert not cuda.matmul.allow_bf16_reduced_precision_reduction


def test_the_options_for_attention_follow(switch_to):
    cuda.enable_flash_sdp(False)
    cuda.enable_mem_efficient_sdp(False)
    cuda.allow_fp16_bf16_reduction_math_sdp(True)
    torch.backends.mha.set_fastpath_enabled(False)
    switch_to("a worker")
    assert not cuda.flash_sdp_enabled()
    assert not cuda.mem_efficient_sdp_enabled()
    assert cuda.math_sdp_enabled()
    assert cuda.fp16_bf16_reduction_math_sdp_allowed()
    assert not torch.backends.mha.get_fastpath_enabled()


def test_cudnn_goes_on_benchmarking(switch_to):
    cudnn.benchmark = True
    switch_to("a worker")
    assert cudnn.benchmark


@built_for_cuda
def test_the_preferred_blas_library_follows(switch_to):
    cuda.preferred_blas_library("cublaslt")
    switch_to("a worker")
    assert cuda.preferred_blas_library().name == "Cublaslt"


def test_torchs_default_device_follows(switch_to):
    torch.set_default_device("meta")
    switch_to("a worker")
    assert torch.ones(1).is_meta
    torch.set_default_device(None)


def test_modes_that_were_entered_can_be_left_later(switch_to):
    def modes_in_force():
        return layer(x).dtype, x.clone().is_inference(), torch.is_grad_enabled()

    casting, inferring = torch.autocast("cpu", dtype=torch.bfloat16), torch.inference_mode()
    casting.__enter__()
    inferring.__enter__()
    switch_to("a worker")
    assert modes_in_force() == (torch.bfloat16, True, False)
    switch_to("the host")
    assert modes_in_force() == (torch.bfloat16, True, False)
    inferring.__exit__(None, None, None)
    assert modes_in_force() == (torch.bfloat16, False, True)
    casting.__exit__(None, None, None)
    assert modes_in_force() == (torch.float32, False, True)


def test_a_hook_on_all_modules_runs_once_until_it_is_removed(switch_to):
    watched, seen = torch.nn.Tanh(), []
    hook = torch.nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module))
    switch_to("a worker")
    watched(x)
    assert seen.count(watched) == 1
    switch_to("the host")
    watched(x)
    hook.remove()
    watched(x)
    assert seen.count(watched) == 2


@built_for_cuda
def test_events_of_cuda_are_no_obstacle(switch_to):
    timers = [torch.cuda.Event(enable_timing=True)] * 2
    switch_to("a worker")
    assert timers[0] is timers[1]
    with raises(Exception, match="This Event works again once the notebook is back on cuda"):
        timers[0].record()


@needs("triton")
def test_a_triton_kernel_can_be_compiled(switch_to):
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    FACTOR = tl.constexpr(2)

    @triton.jit
    def scaled(values):
        return values * FACTOR

    @triton.jit
    def doubling(source, result, COUNT: tl.constexpr):
        places = tl.arange(0, COUNT)
        tl.store(result + places, scaled(tl.load(source + places)))

    switch_to("a worker")
    signature = {"source": "*fp32", "result": "*fp32", "COUNT": "constexpr"}
    source = triton.compiler.ASTSource(doubling, signature, {"COUNT": 8})
    with mock.patch.dict(os.environ, TRITON_CACHE_DIR=os.path.abspath("triton-cache")):
        program = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"]
    assert "arith.mulf" in program
    assert "dense<2.0" in program


@needs("triton")
def test_tritons_launch_stubs_stay_behind_and_a_module_of_that_name_follows(switch_to):
    import sys

    from triton.runtime.build import compile_module_from_src

    os.environ["TRITON_CACHE_DIR"] = os.getcwd()  # so that the user's module lies in it too
    stub = """
        #include <Python.h>
        static struct PyModuleDef stub = {PyModuleDef_HEAD_INIT, "__triton_launcher", NULL, -1};
        PyMODINIT_FUNC PyInit___triton_launcher(void) { return PyModule_Create(&stub); }
    """
    compile_module_from_src(stub, "__triton_launcher")
    assert "__triton_launcher" in sys.modules
    with open("cuda_utils.py", "w") as file:
        file.write("calls = 0")
    import cuda_utils

    cuda_utils.calls = 3
    switch_to("a worker")
    assert "__triton_launcher" not in sys.modules
    assert cuda_utils.calls == 3


@needs("triton")
def test_a_tuned_triton_kernel_keeps_its_choices(switch_to):
    from triton import Config, autotune, jit

    @jit
    def idle(COUNT):
        pass

    tuned = autotune([Config({"COUNT": count}) for count in (8, 16)], key=[])(idle)
    switch_to("a worker")
    assert tuned.fn is idle
    assert [config.kwargs["COUNT"] for config in tuned.configs] == [8, 16]


def test_a_module_that_inductor_has_compiled_stays_behind(switch_to):
    import importlib.util
    import sys
    import types

    from torch._inductor.codecache import code_hash, get_path

    # Compiling a real one takes half a minute. Inductor lists it like this, under a package that does not exist.
    digest = code_hash("a kernel")
    compiled = sys.modules[f"{digest}.kernel"] = types.ModuleType(f"{digest}.kernel")
    compiled.__file__ = get_path(digest, "main.so")[2]
    compiled.__spec__ = importlib.util.spec_from_file_location(compiled.__name__, compiled.__file__)
    compiled.__loader__ = compiled.__spec__.loader
    del compiled
    switch_to("a worker")
    assert f"{digest}.kernel" not in sys.modules


def test_a_module_of_the_users_follows_from_a_folder_that_is_named_like_a_digest(switch_to):
    import sys

    os.mkdir(folder := os.path.abspath("a" * 52))
    with open(os.path.join(folder, "in_a_long_folder.py"), "w") as file:
        file.write("calls = 0")
    sys.path.append(folder)
    import in_a_long_folder

    in_a_long_folder.__dict__.update(calls=3)
    switch_to("a worker")
    assert in_a_long_folder.calls == 3
