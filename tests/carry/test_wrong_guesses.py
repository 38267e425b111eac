"""Where a name is all that there is to go by, a wrong guess harms nothing."""

from kernels import install, until, write


def test_a_variable_that_is_named_like_a_front_ends_keeps_its_value(start_kernel):
    kernel = start_kernel("globals()['_vscode_scores'] = [0.9]", "%load_ext devwidget", "%device cpu")
    assert kernel.value("_vscode_scores") == [0.9]


def test_a_thread_in_a_module_that_is_named_like_a_helper_still_stops_the_switch(worker, tmp_path):
    counting = "import time\ndef count(seen):\n    while True: seen.append(time.sleep(0.001))"
    write(tmp_path, {"loky_tools.py": counting})
    worker.run("import threading, loky_tools\nseen = []")
    worker.run("threading.Thread(target=loky_tools.count, args=[seen], daemon=True).start()")
    assert "is changing it" in worker.attempt("%device restart").error


def test_a_module_that_is_named_like_a_library_is_the_users(host, tmp_path):
    write(tmp_path / "mine", dict.fromkeys(("wave.py", "tensorboardX.py"), "print('runs')\nrate = 1"))
    host.run(
        "import sys\nsys.path.insert(0, 'mine')\nimport wave, tensorboardX\nwave.rate = tensorboardX.rate = 2"
    )
    assert "runs" not in host.run("%device cpu").text
    assert host.value("[wave.rate, tensorboardX.rate]") == [2, 2]


def test_a_file_that_only_seems_needed_is_removed_later(start_kernel, tmp_path):
    library = "import atexit, os\nopen(path := os.path.abspath(f'{os.getpid()}.pid'), 'w').close()\natexit.register(os.remove, path)"
    install(tmp_path / "packages", {"library.py": library})
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"PYTHONPATH": tmp_path / "packages"})
    kernel.run("import library\nnote = f'it was at {library.path}'\n%device restart")
    kernel.close()
    until(lambda: not list(tmp_path.glob("*.pid")))
