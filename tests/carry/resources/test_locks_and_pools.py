"""Locks, queues, pools and the results of finished work."""

from handing_over import take_turns

THREADS = r"""
import asyncio, concurrent.futures as cf, queue, re, subprocess, threading
class Counter(threading.local):
    def __init__(self, start, step=1): self.value = start + step
class Job(threading.Thread):
    def run(self): self.result = 42
taken, reentrant, event, semaphore, barrier = threading.Lock(), threading.RLock(), threading.Event(), threading.BoundedSemaphore(3), threading.Barrier(1)
taken.acquire(); reentrant.acquire(); reentrant.acquire(); event.set(); semaphore.acquire()
condition, local = threading.Condition(reentrant), Counter(1, step=2); local.value = 7
queues = [queue.Queue(9), queue.PriorityQueue(), queue.SimpleQueue(), asyncio.Queue()]
for one in queues: [one.put_nowait(i) for i in range(-1, 6)]; one.get_nowait()
with cf.ThreadPoolExecutor(1) as ended: futures = [ended.submit(abs, -i) for i in range(3)]; failed = ended.submit(int, "x")
cancelled = cf.Future(); cancelled.cancel()
pool = cf.ThreadPoolExecutor(2); pool.submit(int).result()
job = Job(name="job"); job.start(); job.join()
ran = []; unstarted = [threading.Thread(target=ran.append, args=(i,)) for i in range(4)]
async def double(x): return 2 * x
tasks = [asyncio.create_task(double(x), name="doubling") for x in (1, None, 3)]; tasks[2].cancel()
gathered = asyncio.gather(*tasks, return_exceptions=True); await gathered
async_lock, loop = asyncio.Lock(), asyncio.get_running_loop(); await async_lock.acquire()
command = subprocess.Popen(["echo", "hi"], stdout=subprocess.PIPE, text=True); command.communicate()
matches, whole = list(re.finditer(r"(?P<word>\w)(\d)?", "a1 b c3")), re.fullmatch("a|ab", "ab")
spent = (i for i in range(2)); list(spent)
"""
THREADS_TURN = r"""
assert taken.locked() and event.is_set() and semaphore._value == 2 and barrier.wait() == 0
condition.notify(); assert condition._lock is reentrant and "count=2" in repr(reentrant)
assert local.value == 7 and pool.submit(lambda: local.value).result() == 3
assert [(one.get_nowait(), one.qsize()) for one in queues] == [(n, 5 - n)] * 4 and queues[0].maxsize == 9
assert [one.result() for one in futures] == [0, 1, 2] and len(list(cf.as_completed(futures))) == 3
assert type(failed.exception()) is ValueError and cancelled.cancelled() and ended._shutdown
job.join(); assert (job.is_alive(), job.result, job.name, type(job)) == (False, 42, "job", Job)
unstarted[n].start(); unstarted[n].join(); assert ran == list(range(n + 1))
assert await asyncio.gather(tasks[0], double(2)) == [2, 4] and "doubling" in repr(tasks[0]) and (await gathered)[0] == 2
assert type(tasks[1].exception()) is TypeError and tasks[2].cancelled() and isinstance(tasks[0], asyncio.Task)
assert async_lock.locked() and loop is asyncio.get_running_loop() and command.wait() == 0 and command.stdout.closed
assert [(one["word"], one.span(2), one.pos) for one in matches] == [("a", (1, 2), 0), ("b", (-1, -1), 0), ("c", (6, 7), 0)]
assert whole[0] == "ab" and list(spent) == []
"""
PROCESSES = r"""
import concurrent.futures as cf, multiprocessing as mp, multiprocessing.pool
def square(x): return x * x
lock, reentrant, event, semaphore, barrier = mp.Lock(), mp.RLock(), mp.Event(), mp.Semaphore(3), mp.Barrier(1)
lock.acquire(); reentrant.acquire(); event.set(); semaphore.acquire()
counter, numbers = mp.Value("i", 0), mp.Array("d", [1, 2])
def count(): counter.value += 1
queues = [mp.Queue(), mp.JoinableQueue(9), mp.SimpleQueue()]
for one in queues: [one.put(i) for i in range(4)]
with mp.Pool(1) as ended: result = ended.map_async(square, [2, 3]); result.wait()
pools = [mp.Pool(1), mp.pool.ThreadPool(1), cf.ProcessPoolExecutor(1)]; list(pools[2].map(square, [1]))
child = mp.Process(target=count); child.start(); child.join()
"""
PROCESSES_TURN = r"""
assert not lock.acquire(False) and reentrant._semlock._is_mine() and event.is_set() and semaphore.get_value() == 2
assert barrier.wait() == 0 and numbers[:] == [1, 2] and counter.value == n + 1
assert [one.get() for one in queues] == [n] * 3 and queues[0].qsize() == 3 - n; queues[1].task_done()
assert result.get() == [4, 9] and [list(one.map(square, [n])) for one in pools] == [[n * n]] * 3
ended.join(); child.join(); assert child.exitcode == 0 and not child.is_alive()
child = mp.Process(target=count); child.start(); child.join()
"""


def test_locks_queues_and_finished_work_keep_their_state(host):
    take_turns(host, THREADS, THREADS_TURN)


def test_so_do_those_of_multiprocessing(host):
    take_turns(host, PROCESSES, PROCESSES_TURN, "queues[1].join()")


def test_what_is_still_at_work_becomes_a_placeholder(host):
    host.run(
        "import concurrent.futures as cf, threading, time\nlock, pool = threading.Lock(), cf.ThreadPoolExecutor(1)\n"
        "def work():\n    with lock:\n        while True: time.sleep(0.01)\n"
        "future = pool.submit(work)\nwhile not lock.locked(): time.sleep(0.01)\n%device cpu"
    )
    for use in ("lock.acquire()", "pool.submit(int)", "future.result()"):
        assert "left behind" in host.attempt(use).error
