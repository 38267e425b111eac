"""The settings of the process and of the shell follow a switch, to a worker and back to the host."""

import csv
import decimal
import gc
import locale
import logging
import logging.handlers
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from IPython import get_ipython
from IPython.core.magic import Magics, line_magic, magics_class, register_line_magic

# Each case sets one value in the host and another in the worker, so that both ways have something to carry.


def test_the_umask_follows(real_switch):
    os.umask(0o077)
    real_switch()
    assert os.umask(0o027) == 0o077
    real_switch()
    assert os.umask(0o077) == 0o027


def test_the_recursion_limit_follows(real_switch):
    sys.setrecursionlimit(5000)
    real_switch()
    assert sys.getrecursionlimit() == 5000
    sys.setrecursionlimit(6000)
    real_switch()
    assert sys.getrecursionlimit() == 6000


def test_the_start_method_follows(real_switch):
    multiprocessing.set_start_method("spawn")
    real_switch()
    assert multiprocessing.get_start_method() == "spawn"
    multiprocessing.set_start_method("fork", force=True)
    real_switch()
    assert multiprocessing.get_start_method() == "fork"


def test_the_locale_follows(real_switch):
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    real_switch()
    assert locale.setlocale(locale.LC_ALL) == "C.UTF-8"


def test_the_precision_of_decimals_follows(real_switch):
    decimal.getcontext().prec = 5
    real_switch()
    assert str(decimal.Decimal(1) / 3) == "0.33333"
    decimal.getcontext().prec = 2
    real_switch()
    assert str(decimal.Decimal(1) / 3) == "0.33"


def test_the_default_timeout_of_sockets_follows(real_switch):
    socket.setdefaulttimeout(70)
    real_switch()
    assert socket.getdefaulttimeout() == 70
    socket.setdefaulttimeout(80)
    real_switch()
    assert socket.getdefaulttimeout() == 80


def test_the_settings_of_csv_follow(real_switch):
    csv.field_size_limit(10**7)
    csv.register_dialect("pipes", delimiter="|")
    real_switch()
    assert (csv.field_size_limit(10**6), csv.get_dialect("pipes").delimiter) == (10**7, "|")
    csv.register_dialect("colons", delimiter=":")
    real_switch()
    assert (csv.field_size_limit(), csv.get_dialect("colons").delimiter) == (10**6, ":")


def test_the_collector_stays_off_or_on(real_switch):
    gc.disable()
    real_switch()
    assert not gc.isenabled()
    gc.enable()
    real_switch()
    assert gc.isenabled()


def test_a_signal_handler_follows(real_switch):
    caught = []
    signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
    real_switch()
    signal.raise_signal(signal.SIGUSR1)
    real_switch()
    signal.raise_signal(signal.SIGUSR1)
    assert caught == [1, 1]


def test_random_numbers_go_on_in_their_sequence(real_switch):
    random.seed(5)
    twin = random.Random(5)
    real_switch()
    assert random.random() == twin.random()
    real_switch()
    assert random.random() == twin.random()


def test_the_working_folder_follows(real_switch):
    os.makedirs("outer/inner")
    os.chdir("outer")
    real_switch()
    os.chdir("inner")
    real_switch()
    assert Path.cwd().parts[-2:] == ("outer", "inner")


def test_the_search_path_follows(real_switch):
    sys.path.insert(0, "/from-the-host")
    real_switch()
    sys.path.insert(0, "/from-the-worker")
    real_switch()
    assert sys.path[:2] == ["/from-the-worker", "/from-the-host"]


def test_a_submodule_stays_imported(real_switch):
    import xml.dom.minidom

    real_switch()
    assert xml.dom.minidom.parseString("<a/>").firstChild.tagName == "a"


def test_a_temporary_folder_lasts_as_long_as_its_object(real_switch):
    scratch = tempfile.TemporaryDirectory()
    real_switch()
    real_switch()
    assert os.path.isdir(scratch_path := scratch.name)
    del scratch
    gc.collect()
    assert not os.path.exists(scratch_path)


def test_loggers_keep_their_levels(real_switch):
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.disable(logging.DEBUG)
    logger = logging.getLogger("mine")
    real_switch()
    assert (logging.getLogger("urllib3").level, logging.root.manager.disable) == (40, 10)
    logger.setLevel("DEBUG")
    real_switch()
    assert logging.getLogger("mine").level == 10


def test_a_logger_that_no_variable_holds_keeps_its_handlers_and_filters(real_switch):
    class Collect(logging.Handler):
        def emit(self, record):
            records.append(record.getMessage())

    def set_up(logger):
        logger.setLevel("INFO")
        logger.propagate = False
        logger.addHandler(Collect())
        logger.addHandler(logging.handlers.RotatingFileHandler(app_log, "w"))
        logger.addFilter(lambda record: "secret" not in record.msg)

    records, app_log = [], Path("app.log").absolute()
    set_up(logging.getLogger("app.part"))
    logging.getLogger("app.part").info("one")
    real_switch()
    logging.getLogger("app.part").info("two")
    real_switch()
    logging.getLogger("app.part").info("secret")
    logging.getLogger("app.part").info("three")
    assert records == app_log.read_text().split() == ["one", "two", "three"]


def test_the_root_loggers_file_is_not_emptied_again(real_switch):
    root_log = Path("root.log").absolute()
    logging.basicConfig(filename=root_log, filemode="w", format="<%(message)s>")
    logging.warning("before")
    real_switch()
    logging.warning("after")
    assert root_log.read_text() == "<before>\n<after>\n"


def test_the_shell_is_the_new_processes(real_switch):
    shell = get_ipython()
    real_switch()
    assert shell is get_ipython()


def test_a_magic_function_follows(real_switch):
    @register_line_magic
    def shout(line):
        return line.upper()

    real_switch()
    assert get_ipython().run_line_magic("shout", "a") == "A"


def test_a_class_of_magics_keeps_its_state_and_its_alias(real_switch):
    @magics_class
    class Ticking(Magics):
        count = 0

        @line_magic
        def tick(self, line):
            self.count += 1
            return self.count

    get_ipython().register_magics(Ticking)
    get_ipython().run_line_magic("alias_magic", "count tick")
    get_ipython().run_line_magic("tick", "")
    real_switch()
    assert get_ipython().run_line_magic("count", "") == 2
    real_switch()
    assert get_ipython().run_line_magic("count", "") == 3


def test_a_callback_for_cells_is_called_once_for_each(real_switch):
    cells = []
    get_ipython().events.register("pre_run_cell", lambda info: cells.append(info.raw_cell))
    real_switch()
    assert cells.count(cells[-1]) == 1
    assert "cells.count" in cells[-1]
    real_switch()
    assert sum("this very cell" in cell for cell in cells) == 1


def test_an_extension_stays_loaded(real_switch):
    get_ipython().run_line_magic("load_ext", "autoreload")
    real_switch()
    assert any("autoreload" in name for name in get_ipython().extension_manager.loaded)


def test_getpass_stays_usable(real_switch):
    from getpass import getpass

    real_switch()
    assert callable(getpass)


DISPLAY_SETTINGS = """
get_ipython().display_formatter.formatters["text/plain"].for_type(range, lambda _, out, cycle: out.text("a range"))
%alias greet echo hello
%precision 2
%config InteractiveShell.ast_node_interactivity = 'all'
%xmode Minimal
%config InlineBackend.figure_format = 'retina'
"""


@pytest.fixture(scope="module", params=["restart", "off"])
def configured(request, start_shared_kernel):
    """A kernel whose shell was set up in a worker, which it has left."""
    future = "from __future__ import annotations"
    return start_shared_kernel(
        "%load_ext devwidget\n%device cpu", future, DISPLAY_SETTINGS, f"%device {request.param}"
    )


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        pytest.param("%greet", "hello", id="an alias"),
        pytest.param("1 / 3", "0.33", id="the precision"),
        pytest.param("range(2)", "a range", id="a formatter"),
        pytest.param("1\n2", "1\n2", id="which values are shown"),
        pytest.param("def f(x: Later): pass\nf.__annotations__", "{'x': 'Later'}", id="a future import"),
        pytest.param("get_ipython().InteractiveTB.mode", "'Minimal'", id="the style of tracebacks"),
        pytest.param("get_ipython().config.InlineBackend.figure_format", "'retina'", id="the config"),
    ],
)
def test_the_shell_keeps_a_setting(configured, cell, shown):
    assert configured.run(cell).text.strip() == shown
