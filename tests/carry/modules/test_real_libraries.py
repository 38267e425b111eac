"""The settings, registrations and leftovers of everyday libraries."""

import asyncio
import os
import warnings

import numpy
import pytest
from kernels import needs, untrue, write


def test_a_method_of_numpys_global_generator_stays_one(real_switch):
    draw = numpy.random.rand
    real_switch()
    numpy.random.seed(0)
    assert draw() == numpy.random.RandomState(0).rand()


@needs("pandas")
def test_the_options_of_pandas_follow(real_switch):
    import pandas

    pandas.set_option("display.max_rows", 7)
    real_switch()
    assert pandas.get_option("display.max_rows") == 7


@needs("pandas")
def test_a_filter_for_a_librarys_warning_follows(real_switch):
    import pandas

    warnings.filterwarnings("error", category=pandas.errors.PerformanceWarning)
    real_switch()
    with pytest.raises(pandas.errors.PerformanceWarning):
        warnings.warn("slow", pandas.errors.PerformanceWarning, stacklevel=1)


@needs("pandas")
def test_an_accessor_stays_registered_with_pandas(real_switch):
    import pandas

    @pandas.api.extensions.register_series_accessor("mine")
    class Mine:
        def __init__(self, series):
            self.first = series[0]

    real_switch()
    assert pandas.Series([4]).mine.first == 4


@needs("pandas", "tqdm")
def test_the_methods_that_tqdm_adds_to_pandas_follow(real_switch):
    import pandas
    from tqdm import tqdm

    tqdm.pandas(disable=True)
    real_switch()
    words = pandas.Series(["a", "bb"])
    assert words.progress_map(len).tolist() == [1, 2]
    assert words.groupby([0, 0]).progress_apply(len).tolist() == [2]


@needs("tqdm")
def test_a_finished_progress_bar_follows(real_switch):
    from tqdm import trange

    bar = trange(2)
    list(bar)
    real_switch()
    assert bar.n == 2


@needs("matplotlib")
def test_a_figure_and_the_settings_of_matplotlib_follow(real_switch):
    import matplotlib.pyplot as plt

    plt.rcParams["lines.linewidth"] = 7
    figure, axes = plt.subplots()
    axes.plot([1, 2])
    real_switch()
    assert axes.figure is figure
    assert plt.rcParams["lines.linewidth"] == 7


@needs("matplotlib")
def test_colours_stay_registered_with_matplotlib(real_switch):
    import matplotlib

    matplotlib.colormaps.register(matplotlib.colors.ListedColormap(["red"], name="reds_only"))
    matplotlib.colors.get_named_colors_mapping()["brand"] = "#123456"
    real_switch()
    assert matplotlib.colormaps["reds_only"].N == 1
    assert matplotlib.colors.to_hex("brand") == "#123456"


@needs("PIL")
def test_a_lifted_limit_of_pillow_stays_lifted(real_switch):
    import PIL.Image

    PIL.Image.MAX_IMAGE_PIXELS = None
    real_switch()
    assert PIL.Image.MAX_IMAGE_PIXELS is None


@needs("PIL")
def test_a_pen_goes_on_drawing_on_its_image(real_switch):
    from PIL import Image, ImageDraw, ImageFont

    canvas = Image.new("L", (9, 9))
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default()
    real_switch()
    pen.text((0, 0), "X", 255, font)
    assert canvas.getbbox()


@needs("PIL")
def test_images_keep_their_frames_and_their_palettes(real_switch):
    from PIL import Image

    Image.new("P", (2, 2)).save("a.gif", save_all=True, append_images=[Image.new("RGB", (2, 2), "red")])
    film, drawn = Image.open("a.gif"), Image.new("P", (1, 1))
    drawn.putpalette([1, 2, 3])
    real_switch()
    film.seek(1)
    assert [image.convert("RGB").getpixel((0, 0)) for image in (film, drawn)] == [(255, 0, 0), (1, 2, 3)]


@needs("yaml")
def test_a_representer_stays_registered_with_yaml(real_switch):
    import yaml

    yaml.add_representer(range, lambda dumper, _: dumper.represent_str("a range"))
    real_switch()
    assert yaml.dump(range(2)).startswith("a range")


@needs("sqlalchemy")
def test_engines_keep_their_databases(real_switch):
    import sqlalchemy

    def ask(engine, statement):
        with engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(statement))
            return result.returns_rows and result.scalar()

    engines = [sqlalchemy.create_engine(url) for url in ("sqlite:///a.db", "sqlite://")]
    for engine in engines:
        ask(engine, "create table t as select 7")
    summary = real_switch()
    assert [ask(engine, "select * from t") for engine in engines] == [7, 7]
    assert "a part of engines (SQL function regexp)" in summary


@needs("joblib")
def test_nested_settings_of_joblib_can_still_be_undone(real_switch):
    import joblib

    joblib.parallel_config(backend="threading")
    inner = joblib.parallel_config(n_jobs=2)
    real_switch()
    assert joblib.Parallel()(joblib.delayed(os.getpid)() for _ in "ab") == [os.getpid()] * 2
    assert joblib.Parallel().n_jobs == 2
    inner.unregister()
    assert joblib.Parallel().n_jobs == 1


@needs("nest_asyncio")
def test_event_loops_can_still_be_nested(real_switch):
    import nest_asyncio

    nest_asyncio.apply()
    real_switch()
    assert asyncio.run(asyncio.sleep(0, 1)) == 1


THREAD_POOLS = """
import numpy
from threadpoolctl import threadpool_info, threadpool_limits
def sizes(): return sorted({pool["num_threads"] for pool in threadpool_info()})
"""


@needs("threadpoolctl")
def test_a_passing_limit_on_threads_does_not_follow(start_frameworkless):
    host = start_frameworkless("%load_ext devwidget")
    host.run(f"{THREAD_POOLS}\nwith threadpool_limits(5): assert 5 in sizes()")
    host.run("%device cpu --env OMP_NUM_THREADS=1 --env OPENBLAS_NUM_THREADS=1")
    assert host.value("sizes()") == [1]


@needs("threadpoolctl")
def test_a_lasting_limit_on_threads_follows_and_can_be_lifted(real_switch):
    from threadpoolctl import threadpool_info, threadpool_limits

    def pool_sizes():
        return {pool["num_threads"] for pool in threadpool_info()}

    numpy.ones(2) @ numpy.ones(2)
    usual_sizes, limiter = pool_sizes(), threadpool_limits(67)
    limited_sizes = pool_sizes()
    real_switch()
    assert pool_sizes() == limited_sizes != usual_sizes
    limiter.restore_original_limits()
    assert pool_sizes() == usual_sizes


PLOTTING = """
%load_ext devwidget
%pylab inline
wave = sin(linspace(0, 1, 5))
note(1)
import matplotlib_inline.backend_inline
matplotlib_inline.backend_inline.set_matplotlib_formats("svg", "retina")
"""


@pytest.fixture(scope="module")
def pylab(start_shared_kernel, tmp_path_factory):
    """A kernel with hidden names from %pylab and a start-up file, after two switches, with their summaries."""
    pytest.importorskip("matplotlib")
    start_up = "notes = []\ndef note(it): notes.append(it)"
    write(ipython := tmp_path_factory.mktemp("ipython"), {"profile_default/startup/first.py": start_up})
    kernel = start_shared_kernel(PLOTTING, env={"IPYTHONDIR": ipython})
    return kernel, [kernel.run(cell).text for cell in ("%device cpu", "%device restart\nnote(2)")]


def test_hidden_names_stay_hidden(pylab):
    kernel, summaries = pylab
    assert "Carried 2 variables" in summaries[0]
    assert kernel.value("get_ipython().run_line_magic('who_ls', '')") == ["matplotlib_inline", "wave"]


def test_the_names_from_pylab_follow(pylab):
    kernel, summaries = pylab
    truths = (
        "linspace(0, 1, 5).shape == wave.shape\nrcParams is matplotlib.rcParams\nr_[1, 2].sum() == 3 < pi"
    )
    assert untrue(kernel, truths) == {}
    assert "Left behind" not in summaries[1]


def test_the_names_from_a_start_up_file_keep_their_values(pylab):
    assert pylab[0].value("notes") == [1, 2]


def test_figures_are_shown_in_the_formats_that_a_call_has_chosen(pylab):
    (figure,) = pylab[0].run("plot(wave);").displays
    assert set(figure["data"]) == {"image/svg+xml", "image/png", "text/plain"}
    assert "width" in figure["metadata"]["image/png"]
