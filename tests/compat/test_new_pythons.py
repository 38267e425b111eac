"""Ordinary code whose insides have changed between Python 3.11 and 3.15. See tables.py."""

import abc
import argparse
import asyncio
import collections.abc
import dataclasses
import enum
import functools
import inspect
import itertools
import operator
import threading
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor


def test_a_function_keeps_its_constant_slice(switch):
    def rest(row):
        return row[1:3]

    switch()
    assert rest([0, 1, 2]) == [1, 2]


def test_a_plain_class_keeps_its_instances_and_their_weak_references(switch):
    class Box:
        pass

    box = Box()
    switch()
    assert type(weakref.ref(box)()) is Box
    assert vars(box) == {}


def test_the_dict_of_an_object_stays_its_alias(switch):
    args = argparse.Namespace(lr=1)
    held = [vars(args)]
    switch()
    args.lr = 2
    assert held[0]["lr"] == 2


def test_two_objects_go_on_sharing_one_dict(switch):
    class Twin:
        pass

    twins = [Twin(), Twin()]
    twins[1].__dict__ = twins[0].__dict__
    switch()
    twins[0].age = 3
    assert twins[1].age == 3


def test_an_abstract_class_keeps_its_annotations(switch):
    class Model(abc.ABC):
        width: int = 3

        @abc.abstractmethod
        def fit(self, rows: list[int]) -> float: ...

    switch()
    assert (Model.width, inspect.get_annotations(Model)) == (3, {"width": int})
    assert Model.fit.__annotations__ == {"rows": list[int], "return": float}


def test_a_protocol_still_checks_its_annotated_attribute(switch):
    @typing.runtime_checkable
    class Named(typing.Protocol):
        name: str

    switch()
    assert isinstance(argparse.Namespace(name="a"), Named)
    assert not isinstance(argparse.Namespace(), Named)


def test_an_annotated_sequence_keeps_the_methods_of_its_base(switch):
    class Digits(collections.abc.Sequence):
        text: str = "123"

        def __len__(self):
            return len(self.text)

        def __getitem__(self, place):
            return self.text[place]

    switch()
    assert list(reversed(Digits())) == ["3", "2", "1"]


def test_an_annotation_that_was_changed_stays_changed(switch):
    def scale(factor: int): ...

    scale.__annotations__["factor"] = float
    switch()
    assert scale.__annotations__ == {"factor": float}
    assert functools.wraps(scale)(lambda factor: None).__annotations__ == {"factor": float}


def test_a_wrapper_keeps_the_annotations_of_a_librarys_function(switch):
    from IPython.core.interactiveshell import InteractiveShell

    wrapper = functools.wraps(InteractiveShell.transform_cell)(lambda *arguments: None)
    switch()
    assert wrapper.__annotations__ == InteractiveShell.transform_cell.__annotations__


def test_an_annotation_finds_a_name_in_its_class(switch):
    class Outer:
        class Inner:
            pass

        part: Inner

        def make(self) -> Inner: ...

    switch()
    assert inspect.get_annotations(Outer) == {"part": Outer.Inner}
    assert Outer.make.__annotations__ == {"return": Outer.Inner}


def test_a_dataclass_with_slots_keeps_its_signature(switch):
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int
        tags: list[str] = dataclasses.field(default_factory=list)

    switch()
    assert str(inspect.signature(Point)) == "(x: int, tags: list[str] = <factory>) -> None"
    assert dataclasses.fields(Point)[0].default is dataclasses.MISSING
    assert Point.__doc__.startswith("Point(x: int")


def test_a_named_tuple_keeps_its_types(switch):
    class Row(typing.NamedTuple):
        label: str
        score: float = 0.0

    switch()
    assert (Row("a"), typing.get_type_hints(Row)) == (("a", 0.0), {"label": str, "score": float})


def test_a_typed_dict_keeps_its_inherited_keys(switch):
    class Film(typing.TypedDict):
        title: str

    class RatedFilm(Film, total=False):
        stars: int

    switch()
    assert typing.get_type_hints(RatedFilm) == {"title": str, "stars": int}
    assert RatedFilm.__required_keys__ == {"title"}


def test_an_annotated_enum_keeps_its_members(switch):
    class Colour(enum.IntFlag):
        note: str
        RED = 1
        BLUE = 2

    both = Colour.RED | Colour.BLUE
    switch()
    assert both is Colour(3)


def test_a_forward_reference_can_still_be_resolved(switch):
    class Link:
        following: typing.Optional["Link"]

    typing.get_type_hints(Link)
    switch()
    assert typing.get_type_hints(Link) == {"following": Link | None}


def test_the_parts_of_a_parameter_specification_stay_its_own(switch):
    Arguments = typing.ParamSpec("Arguments")

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs): ...

    hints = call.__annotations__
    switch()
    assert hints == {"args": Arguments.args, "kwargs": Arguments.kwargs}


def test_a_thread_pool_keeps_its_initializer(switch):
    started = []
    pool = ThreadPoolExecutor(1, initializer=started.append, initargs=["thread"])
    switch()
    assert pool.submit(abs, -1).result() == 1
    assert started == ["thread"]
    pool.shutdown()


def test_an_unstarted_thread_can_be_started(switch):
    ran = []
    thread = threading.Thread(target=ran.append, args=[1])
    switch()
    thread.start()
    thread.join()
    assert ran == [1]


async def test_a_finished_task_can_be_gathered(real_switch):
    task = asyncio.ensure_future(asyncio.sleep(0, "slept"))
    await task
    real_switch()
    assert await asyncio.gather(task) == ["slept"]


def test_exit_handlers_run_although_multiprocessing_tracks_a_lock(worker, tmp_path):
    worker.run("""
import atexit, multiprocessing, pathlib
lock = multiprocessing.get_context("spawn").Lock()
atexit.register(pathlib.Path("ended").touch)
""")
    worker.close()
    assert (tmp_path / "ended").exists()


def test_a_counter_goes_on_counting(switch):
    ids, halves = itertools.count(), itertools.count(0.5, 2)
    next(ids), next(halves)
    switch()
    assert (next(ids), next(halves)) == (1, 2.5)


def test_a_cycle_goes_on_in_its_first_round_and_in_a_later_one(switch):
    early, late = itertools.cycle("abc"), itertools.cycle("abc")
    list(itertools.islice(early, 2)), list(itertools.islice(late, 4))
    switch()
    assert "".join(itertools.islice(early, 5)) == "cabca"
    assert "".join(itertools.islice(late, 5)) == "bcabc"


def test_iterators_go_on_sharing_their_source(switch):
    source = iter(range(10))
    sliced, chained = itertools.islice(source, 0, 6, 2), itertools.chain(source, "z")
    next(sliced), next(chained)
    switch()
    assert (next(sliced), next(chained), next(source)) == (3, 4, 5)


def test_a_running_total_calls_its_function_no_more_often(switch):
    calls = []
    totals = itertools.accumulate([1, 2, 3], lambda total, item: calls.append(item) or total + item)
    next(totals), next(totals)
    switch()
    assert (list(totals), calls) == ([6], [2, 3])


def test_a_grid_search_goes_on_where_it_was(switch):
    grid = itertools.product([0.1, 0.01], ["adam", "sgd"])
    next(grid)
    switch()
    assert list(grid) == [(0.1, "sgd"), (0.01, "adam"), (0.01, "sgd")]


def test_an_iterator_over_a_running_generator_is_named(switch):
    lazy_slice = itertools.islice((number for number in range(3)), 2)  # noqa: F841
    summary = switch()
    assert "lazy_slice (iterator)" in summary


def test_a_key_for_sorting_keeps_what_it_wraps(switch):
    keyed = [functools.cmp_to_key(operator.sub)(number) for number in (2, 1)]
    switch()
    assert min(keyed).obj == 1
