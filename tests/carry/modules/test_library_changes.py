"""What cells have changed in libraries follows, to a worker and back to the host. Their caches do not."""

import builtins
import copyreg
import fractions
import functools
import json
import logging
import math
import mimetypes
import platform
import ssl
import string
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
from kernels import install


@pytest.fixture(scope="module")
def start_with_shelf(start_shared_kernel, tmp_path_factory):
    install(packages := tmp_path_factory.mktemp("packages"), {"shelf.py": SHELF})
    return functools.partial(start_shared_kernel, f"import sys\nsys.path.append({str(packages)!r})")


@pytest.fixture(scope="module")
def table_kernel(start_with_shelf):
    return start_with_shelf("%load_ext devwidget")


SHELF = Path(__file__).with_name("shelf.py").read_text()


def test_entries_that_a_librarys_function_has_registered_follow(real_switch):
    import shelf

    shelf.register("plain", 3)
    shelf.register("mine", lambda: "mine")
    real_switch()
    assert (shelf.TABLE["plain"], shelf.TABLE["mine"]()) == (3, "mine")


def test_a_value_that_a_setter_has_set_follows(real_switch):
    import shelf

    shelf.set_level(4)
    real_switch()
    assert shelf._level == 4
    shelf.set_level(5)
    real_switch()
    assert shelf._level == 5


def test_a_global_that_was_assigned_follows(real_switch):
    import shelf

    shelf.LIMIT = None
    real_switch()
    assert shelf.LIMIT is None


def test_a_global_that_was_deleted_stays_so(real_switch):
    del string.octdigits
    real_switch()
    assert not hasattr(string, "octdigits")


def test_globals_that_were_set_in_a_loop_follow(real_switch):
    for name in ("first", "second"):
        setattr(string, name, 1)
    real_switch()
    assert (string.first, string.second) == (1, 1)


def test_a_table_that_was_imported_by_name_stays_the_librarys(real_switch):
    import shelf
    from shelf import FLAGS

    FLAGS["c"] = 3
    del FLAGS["a"]
    real_switch()
    assert shelf.FLAGS is FLAGS
    real_switch()
    assert shelf.FLAGS is FLAGS
    assert FLAGS == {"b": 2, "c": 3}


def test_a_hook_stays_registered_once(real_switch):
    import shelf

    @shelf.hook
    def hooked():
        pass

    real_switch()
    assert [hooked] == shelf.HOOKS
    real_switch()
    assert [hooked] == shelf.HOOKS


def test_methods_that_were_added_to_a_librarys_class_follow(real_switch):
    import shelf

    shelf.extend()

    @shelf.attach(shelf.Frame)
    def tripled(self):
        return 3 * self.size()

    real_switch()
    assert (shelf.Frame().doubled(), shelf.Frame().tripled()) == (2, 3)


def test_a_case_of_a_librarys_generic_function_follows(real_switch):
    import shelf

    @shelf.describe.register(int)
    def _(value):
        return "a number"

    real_switch()
    assert shelf.describe(1) == "a number"


def test_a_subclass_is_known_to_its_librarys_base(real_switch):
    import shelf

    class Child(shelf.Base):
        pass

    real_switch()
    assert shelf.Base.known == {"Child": Child}
    real_switch()
    assert shelf.Base.known == {"Child": Child}


def test_a_wrapper_still_calls_the_original_once(real_switch):
    import shelf

    original = shelf.helper

    @functools.wraps(original)
    def helper():
        return original() + " patched"

    shelf.helper = helper
    real_switch()
    assert shelf.helper() == "original patched"
    real_switch()
    assert shelf.helper() == "original patched"


def test_a_wrapper_of_a_native_function_still_calls_it_once(real_switch):
    real_floor = math.floor
    math.floor = lambda x: real_floor(x) + 100
    real_switch()
    assert math.floor(1.5) == 101
    real_switch()
    assert math.floor(1.5) == 101


def test_a_wrapper_of_a_function_that_the_kernel_itself_calls_follows(real_switch):
    real_dumps = json.dumps
    json.dumps = lambda *given, **named: real_dumps(*given, **named)
    real_switch()
    real_switch()
    assert (json.dumps.__name__, json.dumps([1])) == ("<lambda>", "[1]")


def test_a_class_that_replaces_its_base_in_a_library_follows(real_switch):
    RealFraction = fractions.Fraction

    class Fraction(RealFraction):
        pass

    fractions.Fraction = Fraction
    real_switch()
    assert fractions.Fraction is Fraction
    real_switch()
    assert fractions.Fraction is Fraction
    assert Fraction.__base__ is RealFraction
    assert RealFraction.__module__ == "fractions"


def test_a_new_builtin_follows(real_switch):
    builtins.everywhere = 1
    real_switch()
    assert builtins.everywhere == 1


def test_one_function_of_a_library_stays_in_the_place_of_another(real_switch):
    ssl._create_default_https_context = ssl._create_unverified_context
    real_switch()
    assert ssl._create_default_https_context is ssl._create_unverified_context


def test_emptied_arguments_stay_empty(real_switch):
    sys.argv = [""]
    real_switch()
    assert sys.argv == [""]


def test_a_mime_type_follows(real_switch):
    mimetypes.add_type("text/x-mine", ".mine")
    real_switch()
    assert mimetypes.guess_type("a.mine")[0] == "text/x-mine"


def test_a_name_of_a_log_level_follows(real_switch):
    logging.addLevelName(5, "TRACE")
    real_switch()
    assert logging.getLevelName(5) == "TRACE"


def test_a_factory_of_log_records_follows(real_switch):
    usual_factory = logging.getLogRecordFactory()
    logging.setLogRecordFactory(lambda *given, **named: usual_factory(*given, **named))
    real_switch()
    assert logging.getLogRecordFactory().__module__ == "__main__"


def test_a_mock_that_was_started_stays_in_place(real_switch):
    mock.patch("platform.node", lambda: "mocked").start()
    real_switch()
    assert platform.node() == "mocked"


def test_modules_that_were_listed_by_hand_can_be_imported(real_switch):
    import shelf

    by_hand = types.ModuleType("by_hand")
    sys.modules["old_name"], sys.modules["by_hand"] = shelf, by_hand
    real_switch()
    assert __import__("old_name") is shelf
    assert __import__("by_hand") is by_hand


def test_a_reducer_stays_registered_with_pickle(real_switch):
    class Odd:
        pass

    copyreg.pickle(Odd, lambda _: (Odd, ()))
    real_switch()
    assert Odd in copyreg.dispatch_table


def test_what_a_library_has_computed_for_its_process_stays_behind(real_switch):
    import shelf

    shelf.compute()
    real_switch()
    assert (shelf._started, shelf._cache) == (None, {})


CHANGES = """
import devwidget, math, mimetypes, shelf, string
shelf.register("mine", lambda: "mine")
shelf.set_level(4)
shelf.extend()
real_floor = math.floor
math.floor = lambda x: real_floor(x) + 100
del string.octdigits
mimetypes.add_type("text/x-mine", ".mine")
def look():
    patched = [math.floor(1.5), hasattr(string, "octdigits"), mimetypes.guess_type("a.mine")[0]]
    return [shelf.TABLE["mine"](), shelf._level, shelf.Frame().doubled(), *patched]
"""


def test_a_function_that_runs_elsewhere_sees_the_changes_without_the_extension(start_with_shelf):
    kernel = start_with_shelf(CHANGES)
    assert kernel.value("devwidget.run(look, on='cpu')") == ["mine", 4, 2, 101, False, "text/x-mine"]


TEE = """
import sys
class Tee:
    def __init__(self, stream): self.stream, self.seen = stream, []
    def __getattr__(self, name): return getattr(self.stream, name)
    def write(self, text):
        self.seen.append(text)
        return self.stream.write(text)
sys.stdout = tee = Tee(sys.stdout)
"""


def test_a_wrapper_of_stdout_writes_to_the_new_stdout(worker):
    worker.run(f"{TEE}\n%device restart")
    assert worker.run("print('once', end='')").stdout == "once" == worker.value("tee.seen[0]")
