"""What notebooks for a GPU set and define, as far as that can be done without one."""

import pytest
from kernels import needs, untrue

pytestmark = needs("torch")

OPTIONS = """
import torch
cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
cuda.matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
cuda.matmul.allow_fp16_reduced_precision_reduction = cuda.matmul.allow_bf16_reduced_precision_reduction = False
cuda.enable_flash_sdp(False); cuda.enable_mem_efficient_sdp(False); cuda.allow_fp16_bf16_reduction_math_sdp(True)
torch.backends.mha.set_fastpath_enabled(False); cudnn.benchmark = True
if torch.version.cuda: cuda.preferred_blas_library("cublaslt")
"""
OPTIONS_HOLD = """
(cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee", "tf32")
not cuda.matmul.allow_fp16_reduced_precision_reduction and not cuda.matmul.allow_bf16_reduced_precision_reduction
not cuda.flash_sdp_enabled() and not cuda.mem_efficient_sdp_enabled() and cuda.math_sdp_enabled()
cuda.fp16_bf16_reduction_math_sdp_allowed() and not torch.backends.mha.get_fastpath_enabled() and cudnn.benchmark
not torch.version.cuda or cuda.preferred_blas_library().name == "Cublaslt"
"""

TRITON = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
FACTOR = tl.constexpr(2)
@triton.jit
def scaled(values):
    return values * FACTOR
@triton.jit
def doubling(source, result, COUNT: tl.constexpr):
    places = tl.arange(0, COUNT)
    tl.store(result + places, scaled(tl.load(source + places)))
tuned = triton.autotune([triton.Config({"COUNT": count}) for count in (8, 16)], key=[])(doubling)
def compiled():
    signature = {"source": "*fp32", "result": "*fp32", "COUNT": "constexpr"}
    source = triton.compiler.ASTSource(doubling, signature, {"COUNT": 8})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"]
"""


@pytest.fixture(scope="module")
def notebook(start_shared_kernel, tmp_path_factory):
    env = {"TRITON_CACHE_DIR": tmp_path_factory.mktemp("triton")}
    return start_shared_kernel("%load_ext devwidget\n%device cpu", env=env)


def test_precision_and_attention_options_and_the_default_device(notebook):
    notebook.run(OPTIONS + "torch.set_default_device('meta')")
    assert untrue(notebook, OPTIONS_HOLD) == {}
    notebook.run("%device restart")
    assert untrue(notebook, OPTIONS_HOLD + "torch.ones(1).is_meta") == {}
    notebook.run("torch.set_default_device(None)")


def test_events_of_cuda_are_no_obstacle(notebook):
    if not notebook.value("__import__('torch').version.cuda"):
        pytest.skip("needs a torch that is built for CUDA")
    notebook.run("import torch; timers = [torch.cuda.Event(enable_timing=True)] * 2\n%device restart")
    assert notebook.value("timers[0] is timers[1]")
    assert (
        "This Event works again once the notebook is back on cuda"
        in notebook.attempt("timers[0].record()").error
    )


@needs("triton")
def test_a_triton_kernel_compiles_after_a_switch(notebook):
    notebook.run(TRITON)
    notebook.run("%device restart")
    truths = """
"arith.mulf" in compiled() and "dense<2.0" in compiled()
tuned.fn is doubling and [one.kwargs["COUNT"] for one in tuned.configs] == [8, 16]
"""
    assert untrue(notebook, truths) == {}


@needs("jax")
def test_jax_memory_kinds(notebook):
    notebook.run("""
%device cpu --fresh
import jax
offloaded = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
plain, pinned = jax.numpy.ones(2), jax.device_put(jax.numpy.ones(2), offloaded)
def kinds(): return [one.memory_kind for one in (offloaded, pinned.sharding, plain.sharding)]
""")
    before = notebook.value("kinds()")
    notebook.run("%device restart")
    assert notebook.value("kinds()") == before and before[:2] == ["pinned_host"] * 2 != before[1:]
