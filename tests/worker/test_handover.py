"""A switch means the same however its cell is written."""

import pytest

REFUSED = "%device tpu"


@pytest.fixture(params=["host", "worker"])
def kernel(request, shared_worker):
    """Each way of writing a switch is tried in the host's own cells, and in a worker's."""
    shared_worker.run("%device off" if request.param == "host" else "%device cpu")
    shared_worker.run("import devwidget\ntrail = []")
    return shared_worker


NOTE = "trail.append(devwidget.status().device)"


@pytest.mark.parametrize(
    "cell",
    [
        f"{NOTE}; get_ipython().run_line_magic('device', 'interpreter')",
        f"{NOTE}\nif trail:\n    %device interpreter\nelse:\n    trail.append('else')",
        f"try:\n    {NOTE}\n    %load_ext devwidget\n    %device interpreter\nexcept ImportError:\n    trail.append('caught')",
        f"try:\n    {NOTE}\nexcept ImportError:\n    pass\nelse:\n    if True:\n        %device interpreter",
        f"%%capture\n{NOTE}\nprint('hidden')\n%device interpreter\nprint('hidden')",
    ],
    ids=["beside a call", "if", "try", "else and if", "capture"],
)
def test_the_code_before_it_runs_once_and_the_code_after_it_there(kernel, cell):
    before = kernel.status()["device"]
    result = kernel.run(f"{cell}\n{NOTE}")
    assert kernel.value("trail") == [before, "interpreter"]
    assert result.text.count("Now on interpreter") == 1
    assert "hidden" not in result.text


def test_calls_on_both_sides_of_it_on_one_line(kernel):
    before = kernel.status()["device"]
    kernel.run(f"\u00e9 = '\u00e9'; {NOTE}; get_ipython().run_line_magic('device', 'interpreter'); {NOTE}")
    assert kernel.value("trail") == [before, "interpreter"]


def test_a_handler_around_it_catches_its_failure_and_may_switch_elsewhere(kernel):
    result = kernel.run(
        f"try:\n    {REFUSED}\nexcept ImportError:\n    trail.append('wrong')\n"
        "except devwidget.DeviceError as error:\n    trail.append(str(error)[:20])\n    print(1)\n"
        f"    %device interpreter\n{NOTE}"
    )
    assert kernel.value("trail") == ["Cannot switch to tpu", "interpreter"]
    shown = [str(message["content"]) for message in result.messages]
    printed, switched = (
        [word in text for text in shown].index(True) for word in ("stdout", "Switching to inter")
    )
    assert printed < switched


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (f"try:\n    {REFUSED}\nexcept ImportError:\n    pass", "no TPU chips"),
        (f"if True:\n    {REFUSED}", "no TPU chips"),
        (f"%%capture\n{REFUSED}", "no TPU chips"),
        ("%%capture\n%device cpu --cuont 2", "Did you mean --count?"),
        ("%%capture\nfor _ in range(1):\n    %device interpreter", "devwidget.run"),
        ("%%capture out\n%device interpreter", "Put the switch last"),
        ("try:\n    %device interpreter\nfinally:\n    pass", "last action"),
        ("with open(__import__('os').devnull):\n    %device interpreter", "last action"),
    ],
)
def test_a_refusal_ends_the_cell_with_one_error(kernel, cell, words):
    before = kernel.status()["device"]
    result = kernel.attempt(f"{cell}\n{NOTE}")
    assert words in result.error
    assert len(result.of("error")) == 1
    assert kernel.value("trail") == []
    assert kernel.status()["device"] == before


def test_the_code_after_a_visit_runs(kernel):
    before = kernel.status()["device"]
    kernel.run(f"get_ipython().run_cell_magic('device', 'interpreter', {NOTE!r})\n{NOTE}")
    assert kernel.value("trail") == ["interpreter", before]


def test_the_cell_that_loads_devwidget_may_switch_under_capture(start_kernel):
    kernel = start_kernel()
    assert (
        "Did you mean --count?"
        in kernel.attempt("%%capture\n%load_ext devwidget\n%device cpu --cuont 2").error
    )
    kernel = start_kernel("%%capture\n%load_ext devwidget\n%device cpu\nimport os\npid = os.getpid()")
    assert kernel.value("pid") == kernel.status()["worker_pid"]
