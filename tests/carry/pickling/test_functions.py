"""A notebook's functions, with their globals, closures and caches."""

import contextvars
import functools
import inspect


def test_a_function_reads_the_new_globals(switch):
    scale = 2

    def scaled(x):
        return x * scale

    switch()
    scale = 3
    assert scaled(1) == 3


def test_a_function_keeps_its_source(switch):
    def halved(x):
        return x / 2

    switch()
    assert "return x / 2" in inspect.getsource(halved)


def test_closures_go_on_sharing_their_variable(switch):
    def counter():
        count = 0

        def up():
            nonlocal count
            count += 1

        return up, lambda: count

    count_up, read_count = counter()
    switch()
    count_up()
    assert read_count() == 1


def test_a_default_argument_is_still_its_sentinel(switch):
    UNSET = object()

    def is_unset(key=UNSET):
        return key is UNSET

    switch()
    assert is_unset()
    assert is_unset(UNSET)


def test_a_generic_function_keeps_its_registrations(switch):
    class Config:
        pass

    @functools.singledispatch
    def kind(value):
        return "other"

    @kind.register
    def _(value: Config):
        return "config"

    switch()
    assert (kind(Config()), kind(1)) == ("config", "other")


def test_a_recursive_cached_function_keeps_its_limit(switch):
    @functools.lru_cache(maxsize=7)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    switch()
    assert fibonacci(30) == 832040
    assert fibonacci.cache_parameters()["maxsize"] == 7


def test_a_bounded_cache_returns_the_same_objects(switch):
    @functools.lru_cache(2, typed=True)
    def bounded(a, b=0):
        return [a, b]

    recent = [bounded(0), bounded(1, b=2), bounded(3)][1:]
    switch()
    assert bounded(1, b=2) is recent[0]
    assert bounded(3) is recent[1]


def test_an_unbounded_cache_returns_the_same_objects(switch):
    @functools.cache
    def unbounded(*given, **named):
        return [given, named]

    results = [unbounded(), unbounded(1), unbounded((1, 2), x=3)]
    switch()
    again = [unbounded(), unbounded(1), unbounded((1, 2), x=3)]
    assert list(map(id, again)) == list(map(id, results))


def test_a_context_variable_keeps_its_default(switch):
    request_id = contextvars.ContextVar("request_id", default=0)
    switch()
    assert contextvars.Context().run(request_id.get) == 0
