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
    """Its underscored names are those of torch's pool, which the loader's iterator passes on."""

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
        """Such a function often seeds the global generators, which here are the training loop's."""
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
    """A process that a worker thread forks is not that worker."""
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
        return _ThreadedPass(self, pool, outstanding, tasks)


class _Outstanding:
    """The tasks that threads have been given, and that are not yet handed over."""

    def __init__(self, executor: ThreadExecutor, pool: ThreadPool) -> None:
        self._executor, self._pool = executor, pool
        # A job holds these and not this object, so that dropping it is noticed.
        self._finished: queue.SimpleQueue[tuple[int, Result | Task]] = queue.SimpleQueue()
        self._is_dropped = threading.Event()
        # By task number: the worker of each, and the results that have come.
        self.workers: dict[int, int] = {}
        self._ready: dict[int, Result | Task] = {}

    def submit(self, number: int, worker: int, answer: Callable[[], Result | Task]) -> None:
        pool, self.workers[number] = self._pool, worker
        go_on = pool.go_on[worker] if self._executor.draws_in_turn else None
        failure = pool.init_errors.pop(worker, None)
        pool.submit(
            worker, _Job(number, worker, answer, failure, self._finished, self._is_dropped, go_on)
        )

    def take(self) -> tuple[int, Result | Task]:
        """The worker that has made the next result, and that result."""
        in_order, oldest = self._executor.in_order, next(iter(self.workers))
        while not (oldest in self._ready if in_order else self._ready):
            self._receive()
        number = oldest if in_order else next(iter(self._ready))
        return self.workers.pop(number), self._ready.pop(number)

    def finish(self) -> None:
        while len(self._ready) < len(self.workers):
            self._receive()

    def _receive(self) -> None:
        number, result = _get(self._finished, self._executor.timeout)
        if isinstance(result, Task) and self._executor.draws_in_turn:
            worker = self.workers[number]
            try:
                with as_global(self._pool.generators[worker]):
                    result = self._executor.fetch_here(result)
            except BaseException as error:
                result = Result.failure(_as_error(error, worker))
                raise
            finally:
                self._ready[number] = result
                self._pool.go_on[worker].release()
        self._ready[number] = result

    def __del__(self) -> None:
        self._is_dropped.set()


class _ThreadedPass:
    """Keeps `depth` tasks with the threads, as torch does with its processes."""

    def __init__(
        self,
        executor: ThreadExecutor,
        pool: ThreadPool,
        outstanding: _Outstanding,
        tasks: Iterator[Any],
    ) -> None:
        self._executor, self._pool, self._outstanding, self._tasks = (
            executor,
            pool,
            outstanding,
            tasks,
        )
        self._sent, self._loads = 0, [0] * len(executor.fetchers)
        # A new thread would pin with the first accelerator.
        pins = executor.fetchers[0].pin is not None and torch.accelerator.is_available()
        self._accelerator = torch.accelerator.current_device_index() if pins else None
        self._send(executor.depth)

    def _send(self, count: int) -> None:
        loads = self._loads
        for task in islice(self._tasks, count):
            in_turn = self._sent % len(loads)
            worker = in_turn if self._executor.in_order else loads.index(min(loads))
            fetcher = self._executor.fetchers[worker]
            self._outstanding.submit(
                self._sent, worker, partial(_answer, fetcher, own_copy(task), self._accelerator)
            )
            self._sent, loads[worker] = self._sent + 1, loads[worker] + 1

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        if self._pool._owner != os.getpid():
            raise RuntimeError(
                "this iterator's threads belong to the parent process; call iter() again"
            )
        if not (self._outstanding.workers and self._pool.is_reusable):
            if not self._executor.is_persistent:
                self._pool._shutdown_workers()
            raise StopIteration
        worker, result = self._outstanding.take()
        self._loads[worker] -= 1
        self._send(1)
        return self._executor.fetch_here(result) if isinstance(result, Task) else result


def _answer(fetcher: ThreadFetcher, task: Any, accelerator: int | None) -> Any:
    give_threads_own_tokenizers()
    return Result(task) if task is SAMPLER_ERROR else fetcher.answer(task, accelerator)


@dataclass(slots=True)
class _Job:
    number: int
    worker: int
    answer: Callable[[], Result | Task]
    # That of `worker_init_fn`, which takes the place of the worker's first batch.
    failure: Exception | None
    finished: queue.SimpleQueue[tuple[int, Result | Task]]
    is_dropped: threading.Event
    # If set, the thread waits for it once it has left a task to the main thread.
    go_on: threading.Semaphore | None

    def __call__(self) -> None:
        if not self.is_dropped.is_set():
            self.finished.put((self.number, result := self._result()))
            if self.go_on is not None and isinstance(result, Task):
                self.go_on.acquire()

    def _result(self) -> Result | Task:
        if self.failure is not None:
            return Result.failure(self.failure)
        try:
            result = self.answer()
        except BaseException as error:
            return Result.failure(_as_error(error, self.worker))
        if isinstance(result, Result) and isinstance(result.error, Exception):
            result.error = _as_error(result.error, self.worker)
        return result
