"""Fetching in threads of the main process."""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import torch

from croupier._files.stamps import WORKING_DIRECTORY
from croupier._images.drawing import GENERATOR, as_global
from croupier._index.seeding import Generators
from croupier._index.torch_draws import seeded_generator
from croupier._run.executor import Work, WorkerSlot
from croupier._run.fetch.in_thread import ThreadFetcher
from croupier._run.fetch.tasks import Task
from croupier._run.inline import own_copy, tasks_as_for_workers
from croupier._run.result import Result
from croupier._run.sampler_errors import SAMPLER_ERROR
from croupier._run.tokenizers import give_threads_own_tokenizers
from croupier._torch.workers import THREAD_INFO, thread_info

# torch waits this long for a process. A thread that is still in the dataset's code is left to it.
_SECONDS_TO_STOP = 5

Job = Callable[[], object]


class ThreadPool:
    """Worker threads. The underscored names are those that programs use on torch's pool."""

    def __init__(self, dataset: Any, count: int, seed: int, directory: str) -> None:
        self._owner, self._shutdown = os.getpid(), False
        self._jobs: list[queue.SimpleQueue[Job | None]] = []
        self._workers: list[threading.Thread] = []
        self.init_errors: dict[int, Exception] = {}
        self.generators = [seeded_generator(seed + worker) for worker in range(count)]
        # A thread waits on its semaphore while the main thread borrows its generator.
        self.go_on = [threading.Semaphore(0) for _ in range(count)]
        for worker, generator in enumerate(self.generators):
            info = thread_info(worker, count, seed + worker, dataset)
            jobs = queue.SimpleQueue[Job | None]()
            # A daemon, so that a read which hangs cannot keep the process from ending.
            thread = threading.Thread(
                target=_serve,
                args=(info, generator, directory, jobs),
                name=f"croupier worker {worker}",
                daemon=True,
            )
            thread.start()
            self._jobs.append(jobs)
            self._workers.append(thread)

    @property
    def is_reusable(self) -> bool:
        return self._owner == os.getpid() and not self._shutdown

    def initialise(self, worker_init_fn: Callable[[int], None], timeout: float) -> None:
        """Runs `worker_init_fn` in each thread, and undoes its seeding of the global generators."""
        done, errors = queue.SimpleQueue[None](), self.init_errors

        def run(worker: int) -> None:
            try:
                worker_init_fn(worker)
            except BaseException as error:
                errors[worker] = _as_error(error, worker)
            done.put(None)

        with Generators().restored():
            for worker in range(len(self._jobs)):
                self.submit(worker, partial(run, worker))
            for _ in self._jobs:
                _get(done, timeout)

    def submit(self, worker: int, job: Job) -> None:
        self._jobs[worker].put(job)

    def _shutdown_workers(self) -> None:
        if not self.is_reusable:
            return
        self._shutdown, deadline = True, time.monotonic() + _SECONDS_TO_STOP
        for jobs, go_on in zip(self._jobs, self.go_on, strict=True):
            with contextlib.suppress(queue.Empty):
                while True:
                    jobs.get_nowait()
            jobs.put(None)
            go_on.release()
        # The collector may call this on any thread, and at exit daemons no longer run.
        if threading.main_thread().is_alive():
            for thread in set(self._workers) - {threading.current_thread()}:
                thread.join(max(deadline - time.monotonic(), 0))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the modules may be gone, and daemons no longer run.
        if not is_finalizing():
            self._shutdown_workers()


def _serve(
    info: Any, generator: torch.Generator, directory: str, jobs: queue.SimpleQueue[Job | None]
) -> None:
    THREAD_INFO.set(info)
    GENERATOR.set(generator)
    WORKING_DIRECTORY.set(directory)
    while job := jobs.get():
        job()
        del job


def _leave_worker() -> None:
    """Keeps a process that a worker thread forks from taking itself for that worker."""
    if THREAD_INFO.get() is not None:
        THREAD_INFO.set(None)
        GENERATOR.set(torch.default_generator)
        WORKING_DIRECTORY.set("")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_worker)


def _get(outbox: queue.SimpleQueue[Any], timeout: float) -> Any:
    try:
        return outbox.get(timeout=timeout or None)
    except queue.Empty:
        raise RuntimeError(f"DataLoader timed out after {timeout} seconds") from None


def _as_error(error: BaseException, worker: int) -> Exception:
    if not isinstance(error, Exception):
        return RuntimeError(f"DataLoader worker thread {worker} exited unexpectedly: {error!r}")
    error.add_note(f"Raised in DataLoader worker thread {worker}")
    return error


@dataclass(slots=True)
class ThreadExecutor:
    dataset: Any
    # One for each thread.
    fetchers: list[ThreadFetcher]
    # For a task that needs the global generators.
    fetch_here: Callable[[Task], Result]
    worker_init_fn: Callable[[int], None] | None
    depth: int
    timeout: float
    in_order: bool
    is_persistent: bool
    # Whether each batch takes the draws that a worker process would, after all its earlier tasks.
    draws_in_turn: bool

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        pool, options = slot.pool, (len(self.fetchers), self.worker_init_fn)
        if type(pool) is ThreadPool and pool.is_reusable and slot.pool_options == options:
            if slot.finish_last_pass is not None:
                slot.finish_last_pass()
            tasks = work.tasks()
        else:
            tasks, seed = tasks_as_for_workers(work)
            directory = os.getcwd() if self.fetchers[0].stands_in else ""
            slot.pool = pool = ThreadPool(self.dataset, len(self.fetchers), seed, directory)
            slot.pool_options, slot.has_drawn_seed = options, True
            if self.worker_init_fn is not None:
                pool.initialise(self.worker_init_fn, self.timeout)
        outstanding = _Outstanding(self, pool)
        is_needed_later = self.draws_in_turn and self.is_persistent
        slot.finish_last_pass = outstanding.finish if is_needed_later else None
        return _ThreadedPass(outstanding, tasks)


class _Outstanding:
    """The tasks that threads have been given, and that are not yet handed over."""

    def __init__(self, executor: ThreadExecutor, pool: ThreadPool) -> None:
        self.executor, self.pool = executor, pool
        self._finished: queue.SimpleQueue[tuple[int, Result | Task]] = queue.SimpleQueue()
        self._is_dropped = threading.Event()
        # By task number: the worker of each, and the results that have come.
        self.workers: dict[int, int] = {}
        self._ready: dict[int, Result | Task] = {}
        # The tasks sent so far, and how many of these each worker still has.
        self._sent, self._loads = 0, [0] * len(executor.fetchers)
        # A new thread would pin with the first accelerator.
        pins = executor.fetchers[0].pin is not None and torch.accelerator.is_available()
        self._accelerator = torch.accelerator.current_device_index() if pins else None

    def submit(self, task: Any) -> None:
        executor, pool, number, loads = self.executor, self.pool, self._sent, self._loads
        worker = number % len(loads) if executor.in_order else loads.index(min(loads))
        self.workers[number], self._sent, loads[worker] = worker, number + 1, loads[worker] + 1
        fetcher, accelerator = executor.fetchers[worker], self._accelerator
        # An error of `worker_init_fn` takes the place of the worker's first batch.
        error = pool.init_errors.pop(worker, None)
        go_on = pool.go_on[worker] if executor.draws_in_turn else None
        # The job must not hold `self`, or dropping the pass would go unnoticed.
        finished, is_dropped = self._finished, self._is_dropped

        def job() -> None:
            if is_dropped.is_set():
                return
            if error is not None:
                finished.put((number, Result.failure(error)))
                return
            finished.put((number, result := _answer(fetcher, task, accelerator, worker)))
            if go_on is not None and isinstance(result, Task):
                go_on.acquire()

        pool.submit(worker, job)

    def take(self) -> Result | Task:
        """The next result, or its task if the thread has left that to the main one."""
        in_order, oldest = self.executor.in_order, next(iter(self.workers))
        while not (oldest in self._ready if in_order else self._ready):
            self._receive()
        number = oldest if in_order else next(iter(self._ready))
        self._loads[self.workers.pop(number)] -= 1
        return self._ready.pop(number)

    def finish(self) -> None:
        while len(self._ready) < len(self.workers):
            self._receive()

    def _receive(self) -> None:
        number, result = _get(self._finished, self.executor.timeout)
        if isinstance(result, Task) and self.executor.draws_in_turn:
            worker = self.workers[number]
            try:
                with as_global(self.pool.generators[worker]):
                    result = self.executor.fetch_here(result)
            except BaseException as error:
                result = Result.failure(_as_error(error, worker))
                raise
            finally:
                self._ready[number] = result
                self.pool.go_on[worker].release()
        self._ready[number] = result

    def __del__(self) -> None:
        self._is_dropped.set()


class _ThreadedPass:
    """Keeps `depth` tasks with the threads, as torch does with its processes."""

    def __init__(self, outstanding: _Outstanding, tasks: Iterator[Any]) -> None:
        self._outstanding, self._tasks = outstanding, tasks
        self._send(outstanding.executor.depth)

    def _send(self, count: int) -> None:
        for task in islice(self._tasks, count):
            self._outstanding.submit(own_copy(task))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        executor, pool = self._outstanding.executor, self._outstanding.pool
        if pool._owner != os.getpid():
            raise RuntimeError(
                "this iterator's threads belong to the parent process; call iter() again"
            )
        if not (self._outstanding.workers and pool.is_reusable):
            if not executor.is_persistent:
                pool._shutdown_workers()
            raise StopIteration
        result = self._outstanding.take()
        self._send(1)
        return executor.fetch_here(result) if isinstance(result, Task) else result


def _answer(
    fetcher: ThreadFetcher, task: Any, accelerator: int | None, worker: int
) -> Result | Task:
    try:
        give_threads_own_tokenizers()
        result = Result(task) if task is SAMPLER_ERROR else fetcher.answer(task, accelerator)
    except BaseException as error:
        return Result.failure(_as_error(error, worker))
    if isinstance(result, Result) and isinstance(result.error, Exception):
        result.error = _as_error(result.error, worker)
    return result
