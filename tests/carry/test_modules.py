"""The user's own modules, what cells have changed in libraries, and the settings of the process and shell."""

import pytest
from kernels import UNSAVEABLE, install, needs, untrue, write

PROJECT = {
    "settings.py": """
import logging, os, shutil
print("importing")
with open("imports.txt", "a") as counter: counter.write("once")
shutil.rmtree("results", ignore_errors=True); os.mkdir("results")
logging.basicConfig(filename="train.log", filemode="w", level=20, force=True, format="%(message)s")
LR, options, seen, DOOMED = 0.1, {"aug": False}, 0, 1
class Model:
    depth = 1
    def rate(self): return LR
def see():
    global seen; seen += 1
    return seen
""",
    "pack/__init__.py": "from .inner import Thing",
    "pack/inner.py": "import settings\nclass Thing(settings.Model): pass\ndef late():\n    from . import lazy\n    return lazy.VALUE",
    "pack/lazy.py": "VALUE = 7",
    "bare/part.py": "history = []",
    "elsewhere/by_path.py": "count = 0\nclass Kept: pass\ndef up():\n    global count; count += 1\n    return count",
}
USE = """
import importlib.util, inspect, logging, os, pickle, sys
import bare.part, pack, settings
from settings import options, see
spec = importlib.util.spec_from_file_location("by_path", "elsewhere/by_path.py")
loose = importlib.util.module_from_spec(spec); spec.loader.exec_module(loose)
settings.LR = 0.001; options["aug"] = True; settings.Model.depth = 5; see(); loose.up(); del settings.DOOMED
bare.part.history.append(1)
thing, kept, home = pack.Thing(), loose.Kept(), os.getcwd()
logging.info("epoch 1"); open("results/best", "w").close()
%cd results
"""
TRUTHS = """
thing.rate() == 0.001 and settings.options is options and options["aug"] and thing.depth == 5
see() == settings.seen == 2 and not hasattr(settings, "DOOMED") and bare.part.history == [1]
isinstance(thing, sys.modules["pack.inner"].Thing) and pack.inner.settings is settings and pack.inner.late() == 7
loose.up() == loose.count == 2 and type(kept) is loose.Kept and "by_path" not in sys.modules
settings.__file__ == f"{home}/settings.py" and "return LR" in inspect.getsource(settings.Model)
type(pickle.loads(pickle.dumps(thing))) is pack.Thing
os.listdir() == ["best"] and open("../imports.txt").read() == "once"
logging.info("epoch 2") or open("../train.log").read() == "epoch 1\\nepoch 2\\n"
"""


@pytest.mark.parametrize("route", [["cpu"], ["cpu", "restart", "off"]], ids="-".join)
def test_own_modules_keep_their_values_and_do_not_run_again(host, tmp_path, route):
    write(tmp_path, PROJECT)
    host.run(USE)
    for spec in route:
        summary = host.run(f"%device {spec}").text
        assert "importing" not in summary and "Left behind" not in summary
    assert untrue(host, TRUTHS) == {}


def test_autoreload_goes_on_and_an_edit_counts_only_through_it(worker, tmp_path):
    def edit(number):
        for name in ("live", "still"):
            (tmp_path / f"{name}.py").write_text(
                f"def f(): return {number}\nclass C:\n    def m(self): return {number}"
            )

    edit(1)
    worker.run(
        "%load_ext autoreload\n%autoreload 1\n%aimport live\nimport still\nfrom live import f\nit = live.C()"
    )
    for number in (22, 333):
        worker.run("%device restart")
        edit(number)
        assert worker.run("print(f(), it.m(), still.f())").stdout == f"{number} {number} 1\n"


LIBRARY = """
import functools
TABLE, HOOKS, LIMIT, FLAGS, _level, _cache, _started = {"own": 0}, [], 1, {"a": 1, "b": 2}, 0, {}, None
class Frame:
    def size(self): return 1
class Base:
    known = {}
    def __init_subclass__(cls): Base.known[cls.__name__] = cls
def helper(): return "original"
def register(name, value): TABLE[name] = value
def hook(function): HOOKS.append(function); return function
def set_level(level):
    global _level; _level = level
def compute():
    global _started; _started = __import__("os").getpid(); _cache[1] = _started
def extend():
    def doubled(self): return 2 * self.size()
    Frame.doubled = doubled
@functools.singledispatch
def describe(value): return "anything"
def attach(cls): return lambda function: setattr(cls, function.__name__, function)
"""
PATCHES = """
import builtins, copyreg, csv, fractions, functools, json, logging, math, mimetypes, ssl, string, sys, time
import shelf
from shelf import FLAGS
shelf.register("plain", 3); shelf.register("mine", lambda: "mine"); shelf.set_level(4); shelf.extend(); shelf.compute()
shelf.LIMIT = None; FLAGS["c"] = 3; del FLAGS["a"]; del string.octdigits
@shelf.hook
def hooked(): pass
@shelf.attach(shelf.Frame)
def tripled(self): return 3 * self.size()
@shelf.describe.register(int)
def _(value): return "a number"
real_dumps = json.dumps; json.dumps = lambda *given, **named: real_dumps(*given, **named)
class Child(shelf.Base): pass
original, real_floor, RealFrame = shelf.helper, math.floor, fractions.Fraction
@functools.wraps(original)
def helper(): return original() + " patched"
shelf.helper = helper
math.floor = lambda x: real_floor(x) + 100
class Fraction(RealFrame): pass
fractions.Fraction = Fraction
builtins.everywhere = 1
ssl._create_default_https_context = ssl._create_unverified_context
mimetypes.add_type("text/x-mine", ".mine"); logging.addLevelName(5, "TRACE"); sys.argv = [""]
usual_factory = logging.getLogRecordFactory()
logging.setLogRecordFactory(lambda *given, **named: usual_factory(*given, **named))
for name in ("first", "second"): setattr(string, name, 1)
from unittest import mock
mock.patch("platform.node", lambda: "mocked").start()
sys.modules["old_name"], sys.modules["by_hand"] = shelf, (by_hand := type(sys)("by_hand"))
class Odd: pass
copyreg.pickle(Odd, lambda _: (Odd, ()))
class Tee:
    def __init__(self, stream): self.stream, self.seen = stream, []
    def write(self, text): self.seen.append(text); return self.stream.write(text)
    def __getattr__(self, name): return getattr(self.stream, name)
"""
PATCHED = """
shelf.TABLE["plain"] == 3 and shelf.TABLE["mine"]() == "mine" and shelf._level == 4 and shelf.LIMIT is None
shelf.FLAGS == {"b": 2, "c": 3} and not hasattr(string, "octdigits")
len(shelf.HOOKS) == 1 and (shelf.Frame().doubled(), shelf.Frame().tripled()) == (2, 3)
shelf.helper() == "original patched" and math.floor(1.5) == 101 and __import__("builtins").everywhere == 1
ssl._create_default_https_context is ssl._create_unverified_context and sys.argv == [""]
mimetypes.guess_type("a.mine")[0] == "text/x-mine" and logging.getLevelName(5) == "TRACE" and shelf.describe(1) == "a number"
"""
SAME_OBJECTS = """
shelf.HOOKS == [hooked] and shelf.FLAGS is FLAGS and shelf.Base.known == {"Child": Child} and Odd in copyreg.dispatch_table
string.second == 1 and __import__("platform").node() == "mocked" and __import__("old_name") is shelf and __import__("by_hand") is by_hand
logging.getLogRecordFactory().__module__ == "__main__"
fractions.Fraction is Fraction and Fraction.__base__ is RealFrame and RealFrame.__module__ == "fractions"
"""


def test_changes_to_libraries_follow_and_their_caches_do_not(start_kernel, tmp_path):
    install(tmp_path / "site-packages", {"shelf.py": LIBRARY})
    kernel = start_kernel("%load_ext devwidget", PATCHES, env={"PYTHONPATH": tmp_path / "site-packages"})
    for spec in ("cpu", "restart", "off", "cpu"):
        assert "Left behind" not in kernel.run(f"%device {spec}").text
        assert untrue(kernel, PATCHED + SAME_OBJECTS) == {}
    assert kernel.value("[shelf._started, shelf._cache]") == [None, {}]
    check = f"def check(): return [{', '.join(PATCHED.strip().splitlines())}]"
    kernel.run(f"import devwidget\n{check}")
    assert kernel.value("devwidget.run(check, on='cpu')") == [True] * 6
    kernel.run("sys.stdout = tee = Tee(sys.stdout)\n%device restart")
    assert kernel.run("print('once', end='')").stdout == "once" == kernel.value("tee.seen[0]")


@needs("pandas", "tqdm", "matplotlib", "yaml")
def test_real_libraries_patches_and_registrations(host):
    host.run("""
import matplotlib, pandas as pd, PIL.Image
from tqdm import tqdm
tqdm.pandas(disable=True)
@pd.api.extensions.register_series_accessor("mine")
class Mine:
    def __init__(self, series): self.first = series[0]
matplotlib.colormaps.register(matplotlib.colors.ListedColormap(["red"], name="reds_only"))
PIL.Image.MAX_IMAGE_PIXELS = None; matplotlib.colors.get_named_colors_mapping()["brand"] = "#123456"
import PIL.ImageDraw, PIL.ImageFont, yaml
yaml.add_representer(range, lambda dumper, one: dumper.represent_str("a range"))
canvas = PIL.Image.new("L", (9, 9)); pen, font = PIL.ImageDraw.Draw(canvas), PIL.ImageFont.load_default()
words = pd.Series(["a", "bb"]); words.source = "typed"
PIL.Image.new("P", (2, 2)).save("a.gif", save_all=True, append_images=[PIL.Image.new("RGB", (2, 2), "red")])
film, drawn = PIL.Image.open("a.gif"), PIL.Image.new("P", (1, 1)); drawn.putpalette([1, 2, 3])
%device cpu
%device restart""")
    truths = """
words.progress_map(len).tolist() == [1, 2] and words.groupby([0, 0]).progress_apply(len).tolist() == [2]
pd.Series([4]).mine.first == 4 and words.source == "typed"
film.seek(1) or [one.convert("RGB").getpixel((0, 0)) for one in (film, drawn)] == [(255, 0, 0), (1, 2, 3)]
matplotlib.colors.to_hex("brand") == "#123456" and yaml.dump(range(2)).startswith("a range")
pen.text((0, 0), "X", 255, font) or canvas.getbbox()
matplotlib.colormaps["reds_only"].N == 1 and PIL.Image.MAX_IMAGE_PIXELS is None
"""
    assert untrue(host, truths) == {}


@needs("sqlalchemy", "nest_asyncio")
def test_engines_and_nested_event_loops(start_kernel):
    kernel = start_kernel(
        "%load_ext devwidget",
        """
import asyncio, nest_asyncio, sqlalchemy
nest_asyncio.apply()
engines = [sqlalchemy.create_engine(url) for url in ("sqlite:///a.db", "sqlite://")]
def ask(engine, text):
    with engine.begin() as connection:
        result = connection.execute(sqlalchemy.text(text))
        return result.returns_rows and result.scalar()
for engine in engines: ask(engine, "create table t as select 7")
%device cpu
%device restart""",
    )
    assert (
        kernel.run(
            "print([ask(one, 'select * from t') for one in engines], asyncio.run(asyncio.sleep(0, 1)))"
        ).stdout
        == "[7, 7] 1\n"
    )


SETTERS = """
import argparse, os, joblib, torch, transformers, huggingface_hub.utils
from safetensors import safe_open
from torch.nn.attention import SDPBackend
class Saved: pass
natives = [torch.fork, os.putenv, SDPBackend.MATH]
torch.hub.set_dir("hub"); torch.distributions.Distribution.set_default_validate_args(False)
torch.backends.cuda.enable_flash_sdp(False); torch.set_warn_always(True); flushes = torch.set_flush_denormal(True)
torch.sparse.check_sparse_tensor_invariants.enable(); torch.compiler.set_stance("force_eager")
torch.serialization.add_safe_globals([argparse.Namespace, Saved])
transformers.utils.logging.disable_progress_bar()
outer = joblib.parallel_config(backend="threading"); inner = joblib.parallel_config(n_jobs=2)
"""
SETTERS_SEEN = """
torch.hub.get_dir() == "hub" and not torch.distributions.Distribution._validate_args
safe_open is __import__("safetensors").safe_open and SDPBackend is torch.nn.attention.SDPBackend
natives == [torch.fork, os.putenv, SDPBackend.MATH]
not torch.backends.cuda.flash_sdp_enabled() and torch.backends.cuda.math_sdp_enabled()
torch.is_warn_always_enabled() and torch.sparse.check_sparse_tensor_invariants.is_enabled()
(torch.tensor(1e-40).item() == 0) == flushes
torch.compile(lambda: torch.compiler.is_compiling(), backend="eager")() is False
{argparse.Namespace, Saved} <= set(torch.serialization.get_safe_globals())
huggingface_hub.utils.are_progress_bars_disabled() and not transformers.utils.logging.is_progress_bar_enabled()
joblib.Parallel()(joblib.delayed(os.getpid)() for _ in "ab") == [os.getpid()] * 2 and joblib.Parallel().n_jobs == 2
inner.unregister() or joblib.Parallel().n_jobs == 1
"""


@needs("torch", "safetensors", "joblib", "transformers")
def test_libraries_setters_and_native_definitions(host):
    host.run(SETTERS)
    assert "Left behind" not in host.run("%device cpu").text
    assert untrue(host, SETTERS_SEEN) == {}


@needs("threadpoolctl", "numpy")
def test_a_lasting_limit_on_threads_follows_and_a_passing_one_does_not(host):
    host.run("""
import numpy
from threadpoolctl import threadpool_info, threadpool_limits
def sizes(): return sorted({one["num_threads"] for one in threadpool_info()})
with threadpool_limits(5): assert 5 in sizes()""")
    host.run("%device cpu --env OMP_NUM_THREADS=1 --env OPENBLAS_NUM_THREADS=1")
    assert host.value("sizes()") == [1]
    host.run("limiter = threadpool_limits(3)")
    assert "Left behind" not in host.run("%device restart").text
    assert host.value("sizes()") == [3]
    assert host.value("limiter.restore_original_limits() or sizes()") == [1]


OPERATOR = """
import torch
torch.library.define("mine::twice", "(Tensor x) -> Tensor")
torch.library.impl("mine::twice", "cpu")(lambda x: x * 2)
"""


@needs("torch")
def test_an_operator_that_only_the_dispatcher_holds_is_named_until_a_setup_cell_makes_it(host):
    host.run(OPERATOR)
    assert "register mine::twice again" in host.run("%device cpu").text
    host.run(f"%%device setup{OPERATOR}")
    assert "mine::twice" not in host.run("%device restart").text
    assert host.value("torch.ops.mine.twice(torch.ones(1)).item()") == 2


def test_loggers_keep_their_levels_filters_and_handlers(host, tmp_path):
    host.run("""
import logging, logging.handlers
logging.getLogger("urllib3").setLevel(logging.ERROR)
class Collect(logging.Handler):
    def emit(self, record): records.append(record.getMessage())
def build():
    logger = logging.getLogger("app.part"); logger.setLevel("INFO"); logger.propagate = False
    logger.addHandler(Collect()); logger.addFilter(lambda record: "secret" not in record.msg)
    logger.addHandler(logging.handlers.RotatingFileHandler("app.log", "w"))
    logger.info("one")
records = []; build(); logging.disable(logging.DEBUG)
%device cpu
%device off
%device cpu
for text in ("two", "secret"): logging.getLogger("app.part").info(text)""")
    assert host.value("[records, logging.getLogger('urllib3').level, logging.root.manager.disable]") == [
        ["one", "two"],
        40,
        10,
    ]
    assert (tmp_path / "app.log").read_text() == "one\ntwo\n"


SETTINGS = """
import csv, decimal, gc, locale, multiprocessing, os, signal, socket, sys, time
from getpass import getpass
from IPython.core.magic import Magics, line_magic, magics_class
os.umask(0o077); sys.setrecursionlimit(5000); multiprocessing.set_start_method("spawn")
locale.setlocale(locale.LC_ALL, "C.UTF-8"); decimal.getcontext().prec = 5; socket.setdefaulttimeout(70)
csv.field_size_limit(10**7); csv.register_dialect("pipes", delimiter="|"); gc.disable()
caught, cells = [], []
signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
@magics_class
class Mine(Magics):
    count = 0
    @line_magic
    def tick(self, line): self.count += 1; return self.count
shell = get_ipython(); shell.register_magics(Mine); shell.events.register("pre_run_cell", lambda info: cells.append(info.raw_cell))
shell.display_formatter.formatters["text/plain"].for_type(range, lambda one, printer, _: printer.text("a range"))
%tick
%alias greet echo hello
%alias_magic count tick
%precision 2
%config InteractiveShell.ast_node_interactivity = 'all'
%xmode Minimal
%config InlineBackend.figure_format = 'retina'
"""
SET = """
(os.umask(0o077), sys.getrecursionlimit(), multiprocessing.get_start_method()) == (0o077, 5000, "spawn")
locale.setlocale(locale.LC_ALL) == "C.UTF-8" and socket.getdefaulttimeout() == 70
csv.field_size_limit() == 10**7 and csv.get_dialect("pipes").delimiter == "|" and not gc.isenabled()
signal.raise_signal(signal.SIGUSR1) or caught == [1]
shell.run_line_magic("count", "") == 2 and shell.InteractiveTB.mode == "Minimal" and callable(getpass)
shell.config.InlineBackend.figure_format == "retina" and cells.count("%greet") == 1
"""


@pytest.mark.parametrize("route", [["cpu", "restart"], ["cpu", "off"]], ids="-".join)
def test_settings_of_the_process_and_the_shell(host, route):
    if route[1] == "off":  # so that the host has never had them
        host.run("%device cpu")
    host.run("from __future__ import annotations")
    host.run(SETTINGS)
    for spec in route:
        assert "Left behind" not in host.run(f"%device {spec}").text
    assert host.run("%greet").stdout.strip() == "hello"
    assert untrue(host, SET) == {}
    shown = host.run("def f(x: Later): pass\n1 / 3, range(2), str(decimal.Decimal(1) / 3)").text
    assert shown == "(0.33, a range, '0.33333')"
    assert host.run("1; 2").text == "1\n2"


@needs("matplotlib")
def test_names_from_pylab_and_from_start_up_files(start_kernel, tmp_path):
    write(
        tmp_path, {"ipython/profile_default/startup/first.py": "notes = []\ndef note(it): notes.append(it)"}
    )
    kernel = start_kernel(
        "%load_ext devwidget\n%pylab inline\nwave = sin(linspace(0, 1, 5)); note(1)",
        env={"IPYTHONDIR": tmp_path / "ipython"},
    )
    assert "Carried 1 variable" in kernel.run("%device cpu").text
    assert "Left behind" not in kernel.run("%device restart\nnote(2)").text
    truths = """
linspace(0, 1, 5).shape == wave.shape and rcParams is matplotlib.rcParams and r_[1, 2].sum() == 3 and pi > 3
notes == [1, 2] and get_ipython().run_line_magic("who_ls", "") == ["wave"]
"""
    assert untrue(kernel, truths) == {}
    assert "image/png" in kernel.run("plot(wave);").displays[0]["data"]


def test_run_and_compare_see_the_modules_values(worker, tmp_path):
    write(tmp_path, PROJECT)
    worker.run("import devwidget, settings; settings.LR = 0.001\ndef rate(): return settings.Model().rate()")
    assert worker.value("devwidget.run(rate, on='cpu')") == 0.001
    assert worker.value("type(devwidget.run(settings.Model, on='cpu')) is settings.Model")
    assert (
        worker.value("[one.result for one in devwidget.compare(rate, on=['cpu', 'interpreter']).sides]")
        == [0.001] * 2
    )
    assert "PASS" in worker.run("%%device compare cpu interpreter\nassert rate() == 0.001\nrate()").text
    worker.run("""
with devwidget.Worker("cpu") as warm:
    seen = [warm.run(lambda: (settings.see(), rate()))]
    settings.LR = 5
    seen.append(warm.run(lambda: (settings.see(), rate())))""")
    assert worker.value("seen") == [[1, 0.001], [2, 5]]
    assert (tmp_path / "imports.txt").read_text() == "once"


def test_setup_cells_run_again_before_the_variables_arrive(host, tmp_path):
    host.run(f"%%device setup\nimport os\npointer, total = {UNSAVEABLE}, 0\nprint(file=open('runs', 'a'))")
    host.run("total += 5; tools = {'c': pointer}")
    for spec in ("cpu", "restart", "off"):
        assert "Left behind" not in host.run(f"%device {spec}").text
        assert host.value("[pointer[0], total, tools['c'] is pointer]") == [0, 5, True]
    assert (tmp_path / "runs").read_text() == "\n" * 4
    host.run("%device cpu --fresh")
    assert host.value("total") == 0 and "pointer, total" in host.run("%device setup").stdout

    host.run("%%device setup\nos.mkdir('only_once')")
    error = host.attempt("%device restart").error
    assert (
        "FileExistsError" in error and "in: os.mkdir('only_once')" in error and "%device setup off" in error
    )
    assert "Forgot 2 setup cells" in host.run("%device setup off").stdout
    assert host.attempt("%device restart").error.endswith("--drop pointer")
    assert host.attempt("%%device setup\n1 / 0").reply["ename"] == "ZeroDivisionError"
    assert "No setup cells" in host.run("%device setup").stdout


def test_a_group_named_setup_wins(host):
    host.run("%device groups setup=interpreter main=cpu default=main\n%device setup")
    assert host.status()["device"] == "interpreter"
