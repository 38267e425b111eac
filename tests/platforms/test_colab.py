"""Colab's versions, and a stand-in for its kernel and its front end."""

import importlib.metadata
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from kernels import install, until
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
HOSTED = ROOT / "tests/stand_ins/hosted"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PINS = {
    canonicalize_name(name): version
    for name, version in (pin.split("==") for pin in PROJECT["dependency-groups"]["colab"])
}
CLASSES = (
    "[type(part).__module__ + '.' + type(part).__name__ for part in (get_ipython().kernel, get_ipython())]"
)
PLAIN = ["ipykernel.ipkernel.IPythonKernel", "ipykernel.zmqshell.ZMQInteractiveShell"]
FrontEnd = runpy.run_path(str(HOSTED / "hosted_front_end.py"))["FrontEnd"]


def on_colab(requirements):
    machine = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "extra": ""}
    parsed = map(Requirement, requirements)
    return {
        canonicalize_name(requirement.name): requirement
        for requirement in parsed
        if not requirement.marker or requirement.marker.evaluate(machine)
    }


def test_installing_upgrades_nothing_that_colab_has():
    ours = on_colab(PROJECT["project"]["dependencies"])
    assert [
        str(requirement)
        for name, requirement in ours.items()
        if name in PINS and PINS[name] not in requirement.specifier
    ] == []
    # What Colab lacks gets installed, and must not bring bounds of its own.
    assert ours.keys() - PINS.keys() == {"msgspec"}
    assert on_colab(importlib.metadata.requires("msgspec") or []) == {}


@pytest.fixture(scope="module")
def hosted(start_shared_kernel, tmp_path_factory):
    packages = tmp_path_factory.mktemp("hosted")
    install(packages, {"hosted_kernel.py": (HOSTED / "hosted_kernel.py").read_text()})
    options = ["--IPKernelApp.kernel_class=hosted_kernel.Kernel", "--ext=hosted_kernel"]
    cell = "%load_ext devwidget\nfrom hosted_kernel import ask, typed"
    return start_shared_kernel(cell, env={"PYTHONPATH": packages}, arguments=options)


@pytest.fixture
def kernel(hosted):
    if not hosted.status()["worker_pid"]:
        hosted.run("%device cpu")
    return hosted


@pytest.fixture
def front_end(kernel):
    return FrontEnd(kernel)


def answers_input(kernel):
    request = kernel.submit("said = input('name? ')")
    assert kernel.client.get_stdin_msg(timeout=60)["content"]["prompt"] == "name? "
    kernel.client.input("Ada")
    return kernel.collect(request).ok and kernel.value("said") == "Ada"


def test_a_worker_has_the_hosts_classes_and_extension(kernel, front_end):
    assert kernel.value(CLASSES) == ["hosted_kernel.Kernel", "hosted_kernel.Shell"]
    kernel.run("inspected = {1}")
    reply = kernel.ask("inspect_request", {"code": "inspected", "cursor_pos": 1, "detail_level": 0})
    assert reply["data"] == {"application/json": {"type": "set"}}
    assert front_end.run("%secret KEY", "sesame")[0].text == "'sesame'"


def test_the_shells_own_frames_do_not_stop_a_switch(kernel):
    before = kernel.status()["worker_pid"]
    kernel.run("%%device interpreter\nimport os\nvisited = os.getpid()")
    assert kernel.value("visited") not in (before, kernel.pid, kernel.status()["worker_pid"])
    assert "top-level statement" in kernel.attempt("def move():\n    %device cpu\nmove()").error


def test_answers_reach_the_worker_without_an_input_request(kernel, front_end):
    chunk = "x" * 1_000_000
    cell = "got = [ask('secret', {'key': 'K'}), len(ask('script', 'upload()', in_cell=True))]"
    result, (secret, script) = front_end.run(cell, "sesame", chunk)
    assert kernel.value("got") == ["sesame", len(chunk)]
    assert (secret["metadata"]["colab_request_type"], secret["content"]) == (
        "secret",
        {"request": {"key": "K"}},
    )
    assert script in result.messages
    assert secret not in result.messages

    request = kernel.submit("line = typed()")
    front_end.type("yes\n")
    assert kernel.collect(request).ok
    assert kernel.value("line") == "yes\n"


def test_a_thread_gets_its_answer_between_cells(kernel, front_end, tmp_path):
    file = tmp_path / "answer"
    kernel.run(
        "import pathlib, threading\n"
        f"threading.Thread(target=lambda: pathlib.Path({str(file)!r}).write_text(ask('secret', 'K'))).start()"
    )
    front_end.answer(front_end.question(), "sesame")
    assert until(lambda: file.exists() and file.read_text()) == "sesame"


def test_both_kinds_of_question_work_after_interrupts_and_back_in_the_host(kernel, front_end):
    for move in ("pass", "%device off", "%device cpu"):
        kernel.run(move)
        request = kernel.submit("input()")
        kernel.client.get_stdin_msg(timeout=60)
        kernel.manager.interrupt_kernel()
        assert kernel.collect(request).reply["ename"] == "KeyboardInterrupt"
        kernel.attempt("pass")
        assert front_end.run("ask('secret', 'K')", move)[0].text == repr(move)
        assert answers_input(kernel)


def test_a_late_answer_to_the_host_is_not_taken_for_the_workers(kernel, front_end):
    kernel.run("%device off")
    front_end.answer({"metadata": {"colab_msg_id": 1}}, "late")
    until(lambda: kernel.value("get_ipython().kernel.stdin_socket.poll(0)"))
    result, (question,) = front_end.run("%device cpu\nprint(ask('secret', 'K'))", "fresh")
    assert (question["metadata"]["colab_msg_id"], result.stdout) == (1, "fresh\n")


def test_a_setup_cell_can_ask_during_a_switch(kernel, front_end):
    cell = "%%device setup\nfrom hosted_kernel import ask\nprint(ask('secret', 'K'), ask('script', 'f()', in_cell=True))"
    front_end.run(cell, "a", "b")
    for move in ("%device restart", "%device off", "%device cpu"):
        assert front_end.run(move, "c", move)[0].stdout == f"c {move}\n"

    kernel.run("%device setup off")
    front_end.run("%%device setup\nfrom hosted_kernel import ask\nassert ask('secret', 'K')", True)
    request = kernel.submit("%device restart")
    front_end.answer(front_end.question(), False)
    assert "a setup cell has failed" in kernel.collect(request).error
    kernel.attempt("pass")
    kernel.run("%device setup off")
    assert front_end.run("ask('secret', 'K')", "still here")[0].text == "'still here'"


def test_a_librarys_display_hook_follows_once(kernel):
    kernel.run(
        "from hosted_kernel import name_widget_manager as hook\nget_ipython().display_pub.register_hook(hook)"
    )
    for move in ("%device off", "%device cpu"):
        kernel.run(move)
        assert kernel.run("display(1)").displays[0]["metadata"] == {"manager": "custom"}
    kernel.run("get_ipython().display_pub.unregister_hook(hook)")
    assert kernel.run("display(1)").displays[0]["metadata"] == {}


def test_a_loaded_object_accepts_a_trait_whose_class_is_named_in_a_string(kernel):
    kernel.run("import fractions, hosted_kernel\nquota = hosted_kernel.Quota()\n%device restart")
    kernel.run("quota.share = fractions.Fraction(1, 2)")
    assert kernel.attempt("quota.share = 0.5").reply["ename"] == "TraitError"


LAUNCHER = """
from ipykernel.kernelapp import IPKernelApp
import hosted_kernel, traitlets

class Shell(hosted_kernel.Shell):
    def run_line_magic(self, *args, **options):
        return super().run_line_magic(*args, **options)

class Kernel(hosted_kernel.Kernel):
    shell_class = traitlets.Type(Shell)

IPKernelApp.launch_instance(kernel_class=Kernel)
"""


def test_a_class_that_cannot_be_imported_yields_to_its_base_and_another_kernel_keeps_its_own(
    start_kernel, tmp_path
):
    """The base lies beside the launcher, in a folder that no other process searches."""
    folder = tmp_path / "service"
    folder.mkdir()
    shutil.copy(HOSTED / "hosted_kernel.py", folder)
    (folder / "launch.py").write_text(f"import sys\ndel sys.argv[1:4]\n{LAUNCHER}")
    kernel = start_kernel("%load_ext devwidget", prefix=[sys.executable, str(folder / "launch.py")])
    assert "top-level statement" in kernel.attempt("def move():\n    %device cpu\nmove()").error
    said = kernel.run("%device cpu").text
    assert "The class __main__.Kernel cannot be imported in a worker, which uses hosted_kernel.Kernel" in said
    assert kernel.value(CLASSES) == ["hosted_kernel.Kernel", "hosted_kernel.Shell"]
    assert "cannot be imported" not in kernel.run("%device cpu --kernel python3").text
    assert kernel.value(CLASSES) == PLAIN
