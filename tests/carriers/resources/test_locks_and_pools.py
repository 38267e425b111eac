"""Locks, queues, pools and the results of finished work keep their state."""

import asyncio
import concurrent.futures
import multiprocessing
import multiprocessing.pool
import multiprocessing.util
import queue
import re
import subprocess
import sys
import threading

import pytest


def test_a_lock_that_is_taken_stays_so(switch):
    taken = threading.Lock()
    taken.acquire()
    switch()
    assert taken.locked()


def test_a_condition_keeps_its_lock_with_its_count(switch):
    reentrant = threading.RLock()
    reentrant.acquire()
    reentrant.acquire()
    condition = threading.Condition(reentrant)
    switch()
    condition.notify()
    assert condition._lock is reentrant
    assert "count=2" in repr(reentrant)


def test_events_semaphores_and_barriers_keep_their_state(switch):
    event, semaphore, barrier = threading.Event(), threading.BoundedSemaphore(3), threading.Barrier(1)
    event.set()
    semaphore.acquire()
    switch()
    assert (event.is_set(), semaphore._value, barrier.wait()) == (True, 2, 0)


def test_a_thread_local_keeps_this_threads_values_and_starts_afresh_in_another(switch):
    class Counter(threading.local):
        def __init__(self, start, step=1):
            self.value = start + step

    local = Counter(1, step=2)
    local.value = 7
    switch()
    with concurrent.futures.ThreadPoolExecutor(1) as others:
        assert (local.value, others.submit(lambda: local.value).result()) == (7, 3)


def test_queues_keep_their_items_in_order(switch):
    queues = [queue.Queue(9), queue.PriorityQueue(), queue.SimpleQueue(), asyncio.Queue()]
    [waiting.put_nowait(number) for waiting in queues for number in range(7)]
    [waiting.get_nowait() for waiting in queues]
    switch()
    assert [(waiting.get_nowait(), waiting.qsize()) for waiting in queues] == [(1, 5)] * 4
    assert queues[0].maxsize == 9


def test_futures_keep_their_outcomes(switch):
    with concurrent.futures.ThreadPoolExecutor(1) as ended:
        done, failed = ended.submit(abs, -1), ended.submit(int, "x")
    cancelled = concurrent.futures.Future()
    cancelled.cancel()
    switch()
    assert [future.result() for future in concurrent.futures.as_completed([done])] == [1]
    assert type(failed.exception()) is ValueError
    assert cancelled.cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        ended.submit(int)


def test_an_idle_pool_takes_more_work(switch):
    idle = concurrent.futures.ThreadPoolExecutor(2)
    idle.submit(int).result()
    switch()
    assert idle.submit(abs, -1).result() == 1
    switch()
    assert idle.submit(abs, -2).result() == 2


def test_a_finished_thread_keeps_its_result(switch):
    class Job(threading.Thread):
        def run(self):
            self.result = 42

    job = Job(name="job")
    job.start()
    job.join()
    switch()
    job.join()
    assert (job.is_alive(), job.result, job.name, type(job)) == (False, 42, "job", Job)


def test_a_thread_that_has_not_started_can_start(switch):
    ran = []
    unstarted = threading.Thread(target=ran.append, args=(1,))
    switch()
    unstarted.start()
    unstarted.join()
    assert ran == [1]


async def test_finished_tasks_keep_their_outcomes(real_switch):
    async def double(x):
        return 2 * x

    tasks = [asyncio.create_task(double(x), name="doubling") for x in (1, None, 3)]
    tasks[2].cancel()
    gathered = asyncio.gather(*tasks, return_exceptions=True)
    await gathered
    real_switch()
    assert await asyncio.gather(tasks[0], double(2)) == [2, 4]
    assert (await gathered)[0] == 2
    assert isinstance(tasks[0], asyncio.Task)
    assert "doubling" in repr(tasks[0])
    assert (type(tasks[1].exception()), tasks[2].cancelled()) == (TypeError, True)


async def test_the_event_loop_is_the_new_processes_and_a_lock_stays_taken(real_switch):
    async_lock, loop = asyncio.Lock(), asyncio.get_running_loop()
    await async_lock.acquire()
    real_switch()
    assert async_lock.locked()
    assert loop is asyncio.get_running_loop()


def test_a_finished_command_keeps_its_status(switch):
    command = subprocess.Popen(
        [sys.executable, "-S", "-c", "raise SystemExit(3)"], stdout=subprocess.PIPE, text=True
    )
    command.communicate()
    switch()
    assert (command.wait(), command.stdout.closed) == (3, True)


def test_matches_keep_their_groups(switch):
    matches, whole = list(re.finditer(r"(?P<word>\w)(\d)?", "a1 b c3")), re.fullmatch("a|ab", "ab")
    switch()
    assert [(match["word"], match.span(2)) for match in matches] == [
        ("a", (1, 2)),
        ("b", (-1, -1)),
        ("c", (6, 7)),
    ]
    assert (matches[2].pos, whole[0]) == (0, "ab")


def test_a_generator_that_is_used_up_stays_so(switch):
    spent = (number for number in range(2))
    list(spent)
    switch()
    assert list(spent) == []


def test_the_locks_of_multiprocessing_keep_their_state(switch):
    shared_lock, shared_reentrant = multiprocessing.Lock(), multiprocessing.RLock()
    shared_event, shared_semaphore = multiprocessing.Event(), multiprocessing.Semaphore(3)
    shared_barrier = multiprocessing.Barrier(1)
    [lock.acquire() for lock in (shared_lock, shared_reentrant, shared_semaphore)]
    shared_event.set()
    switch()
    assert not shared_lock.acquire(False)
    assert shared_reentrant._semlock._is_mine()
    assert (shared_event.is_set(), shared_semaphore.get_value(), shared_barrier.wait()) == (True, 2, 0)


def test_a_child_resets_each_lock_once(real_switch):
    reset_lock = multiprocessing.Lock()
    real_switch()
    assert list(multiprocessing.util._afterfork_registry.values()).count(reset_lock) == 1


def test_the_queues_of_multiprocessing_keep_their_items(real_switch):
    shared_queues = [multiprocessing.Queue(), multiprocessing.JoinableQueue(9), multiprocessing.SimpleQueue()]
    [waiting.put(number) for waiting in shared_queues for number in range(2)]
    real_switch()
    assert [waiting.get() for waiting in shared_queues] == [0] * 3
    assert shared_queues[0].qsize() == 1
    shared_queues[1].task_done()
    real_switch()
    assert [waiting.get() for waiting in shared_queues] == [1] * 3
    shared_queues[1].task_done()
    shared_queues[1].join()


def test_shared_values_are_still_shared_with_a_new_child(real_switch):
    def count_in_a_child():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: setattr(counter, "value", counter.value + 1)
        )
        child.start()
        child.join()
        return child

    counter, shared_numbers = multiprocessing.Value("i", 0), multiprocessing.Array("d", [1, 2])
    finished_child = count_in_a_child()
    real_switch()
    finished_child.join()
    assert (finished_child.exitcode, finished_child.is_alive()) == (0, False)
    count_in_a_child()
    real_switch()
    assert (counter.value, shared_numbers[:]) == (2, [1, 2])


def test_a_pool_of_processes_that_has_ended_keeps_its_results(real_switch):
    with multiprocessing.get_context("fork").Pool(1) as ended_pool:
        result = ended_pool.map_async(abs, [-2, -3])
        result.wait()
    real_switch()
    ended_pool.join()
    assert result.get() == [2, 3]


def test_idle_pools_of_processes_run_the_notebooks_functions(real_switch):
    def square(x):
        return x * x

    forking = multiprocessing.get_context("fork")
    pools = [
        forking.Pool(1),
        multiprocessing.pool.ThreadPool(1),
        concurrent.futures.ProcessPoolExecutor(1, forking),
    ]
    list(pools[2].map(square, [1]))
    real_switch()
    assert [list(pool.map(square, [2])) for pool in pools] == [[4]] * 3
    real_switch()
    assert [list(pool.map(square, [3])) for pool in pools] == [[9]] * 3


AT_WORK = """
import concurrent.futures, threading, time
lock, pool = threading.Lock(), concurrent.futures.ThreadPoolExecutor(1)
def work():
    with lock:
        while True: time.sleep(0.01)
future = pool.submit(work)
while not lock.locked(): time.sleep(0.01)
"""


def test_what_is_still_at_work_becomes_a_placeholder(host):
    host.run(f"{AT_WORK}\n%device cpu")
    for use in ("lock.acquire()", "pool.submit(int)", "future.result()"):
        assert "left behind" in host.attempt(use).error
