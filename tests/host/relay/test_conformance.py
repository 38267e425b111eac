"""The public jupyter_kernel_test suite, against a kernel with a worker active."""

import sys
from typing import ClassVar

import pytest
from jupyter_client.manager import start_new_kernel
from kernels import clean_env

jupyter_kernel_test = pytest.importorskip("jupyter_kernel_test")


@pytest.mark.usefixtures("launches")
class TestKernelWithWorker(jupyter_kernel_test.KernelTests):
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys\nprint('oops', file=sys.stderr)"
    completion_samples: ClassVar = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples: ClassVar = ["1", "print('hello')", "def f(x):\n  return x\n\n"]
    incomplete_code_samples: ClassVar = ["print('''hello", "def f(x):\n  x"]
    invalid_code_samples: ClassVar = ["import = 7q"]
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('oops')"
    code_execute_result: ClassVar = [{"code": "6 * 7", "result": "42"}]
    code_display_data: ClassVar = [
        {"code": "from IPython.display import HTML\ndisplay(HTML('<b>x</b>'))", "mime": "text/html"}
    ]
    code_history_pattern = "6 ? 7"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output\nclear_output()"

    @classmethod
    def setUpClass(cls):
        cls.km, cls.kc = start_new_kernel(kernel_name="devwidget", env=clean_env())
        reply = cls.kc.execute_interactive(
            f"%device cpu\nimport os, sys\nassert os.getpid() != {cls.km.provisioner.pid}\nassert sys.prefix == {sys.prefix!r}",
            timeout=120,
        )
        assert reply["content"]["status"] == "ok"
