"""The way from torch's workers to the main process: one pipe for each worker.

torch's workers share one pipe and one lock, which is safe while messages are tiny. Ours hold whole
batches, so a worker is often halfway through one. If it died then, the reader would wait for the
rest for ever; and if the reader died, the worker would never exit. With a pipe of its own, a
worker's death is an end of file, and its exit waits for nobody.
"""

import contextlib
import multiprocessing
import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any
from weakref import WeakSet

import torch.multiprocessing

from croupier._run.result import Result
from croupier._run.transport.message import decode, encode
from croupier._run.transport.parcel import Parcel
from croupier._run.transport.segments import Mappings, own_segments
from croupier._run.worker import Inbox
from croupier._torch.workers import WorkerFailure, is_torch_failure, make_picklable

# Windows waits on at most 63 handles, one of which is for Ctrl-C.
_MOST_AT_ONCE = 60 if sys.platform == "win32" else sys.maxsize


class _Sender:
    """A worker's end, with the methods of a queue that torch's worker calls."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._outbox: queue.SimpleQueue[memoryview] | None = None

    def put(self, result: tuple[Any, Any]) -> None:
        if (refusal := own_segments().refusal) and type(result[1]) is Result:
            slower = "there is no shared memory, so batches cross a pipe, which is slower"
            result[1].add_warning("shared memory", f"{slower}: {refusal}")
        try:
            message = encode(result)
        except Exception as error:
            # torch's queue would drop the batch, and leave the main process waiting for it.
            message = encode((result[0], _in_place_of(result[1], error)))
        if self._outbox is None:
            # The worker goes on to its next batch while a full pipe holds this one up.
            self._outbox = queue.SimpleQueue()
            threading.Thread(target=self._send, args=(self._outbox,), daemon=True).start()
        self._outbox.put(message)

    def _send(self, outbox: queue.SimpleQueue[memoryview]) -> None:
        with contextlib.suppress(OSError):  # The main process has stopped listening.
            while True:
                self.connection.send_bytes(outbox.get())

    def cancel_join_thread(self) -> None:
        """Does nothing: the sending thread is never joined."""

    def close(self) -> None:
        """Does nothing: the pipe closes when the worker exits."""


def _in_place_of(unsendable: object, error: Exception) -> object:
    if is_torch_failure(unsendable):
        make_picklable(unsendable)
        return unsendable
    failure = WorkerFailure(error, "while a DataLoader worker pickled a batch")
    result = Result.failure(failure, getattr(unsendable, "after", None))
    result.stream = getattr(unsendable, "stream", None)
    return result


def _is_end_of_pipe(error: BaseException) -> bool:
    """Whether the sender has gone. A signal handler can raise an `OSError` in mid-read too."""
    is_cut_short = type(error) is OSError and "end of file" in str(error)
    return is_cut_short or isinstance(error, EOFError | ConnectionResetError | BrokenPipeError)


def _readable(receivers: list[Any], deadline: float) -> list[Any]:
    if len(receivers) <= _MOST_AT_ONCE:
        return wait(receivers, max(deadline - time.monotonic(), 0))
    groups = [receivers[at : at + _MOST_AT_ONCE] for at in range(0, len(receivers), _MOST_AT_ONCE)]
    while True:
        ready = [each for group in groups for each in wait(group, 0)]
        if ready or time.monotonic() >= deadline:
            return ready
        time.sleep(0.001)


class ResultChannel:
    """The main process's end, with the methods of a queue that torch's iterator calls.

    `wrap` is applied to each result.
    """

    def __init__(self, wrap: Callable[[Any], Any] | None) -> None:
        self._wrap = wrap
        # torch puts one item itself, to wake its pinning thread.
        receiver, self._own_end = multiprocessing.Pipe(duplex=False)
        self._receivers: list[Any] = [receiver]
        self._ready: list[Any] = []
        self._mappings: defaultdict[Any, Mappings] = defaultdict(dict)
        self._newest_sender: _Sender | None = None
        # An interrupt in the middle of a message leaves the rest of it in the pipe.
        self.has_partial_message = False

    def new_sender(self) -> _Sender:
        self.release_sender()
        # A duplex pipe is a socket, which buffers three times as much.
        receiver, connection = multiprocessing.Pipe(duplex=True)
        self._receivers.append(receiver)
        self._newest_sender = _Sender(connection)
        return self._newest_sender

    def release_sender(self) -> None:
        """Closes our copy of a started worker's end, before the next worker inherits it."""
        if self._newest_sender is not None:
            self._newest_sender.connection.close()

    def get(self, timeout: float) -> Any:
        if self.has_partial_message:
            raise RuntimeError("an interrupt cut a batch short; start the pass again")
        deadline = time.monotonic() + timeout
        while True:
            self._ready = self._ready or _readable(self._receivers, deadline)
            if not self._ready:
                raise queue.Empty
            receiver: Any = self._ready.pop()
            start = time.perf_counter()
            try:
                message = receiver.recv_bytes()
            except BaseException as error:
                if not _is_end_of_pipe(error):
                    self.has_partial_message = True
                    raise
                # The worker has gone. torch's iterator knows whether it should have.
                self._receivers.remove(receiver)
                receiver.close()
                continue
            (task, result), seconds_to_encode = decode(message, self._mappings[receiver])
            if type(result) is not Result:  # torch has messages of its own.
                return task, result
            result.transport_seconds = seconds_to_encode + time.perf_counter() - start
            return task, result if self._wrap is None else self._wrap(result)

    def put(self, item: object) -> None:
        self._own_end.send_bytes(encode(item))

    def cancel_join_thread(self) -> None:
        """Does nothing: this end has no thread."""

    def close(self) -> None:
        self.release_sender()
        self._mappings.clear()
        for connection in (*self._receivers, self._own_end):
            connection.close()


class ChannelContext:
    """A multiprocessing context that gives torch's iterator the channel as its result queue."""

    def __init__(self, context: Any, channel: ResultChannel) -> None:
        self._context = context or torch.multiprocessing
        self.channel = channel
        self._has_given_channel = False
        self.task_queues: list[Any] = []
        # Weakly, since one that failed to start still holds the dataset.
        self.processes: WeakSet[Any] = WeakSet()

    def Queue(self) -> Any:  # noqa: N802
        """torch asks for the result queue first, and then for each worker's queue of indices."""
        if self._has_given_channel:
            self.task_queues.append(self._context.Queue())
            return self.task_queues[-1]
        self._has_given_channel = True
        return self.channel

    def Process(self, target: Any, args: tuple[Any, ...]) -> Any:  # noqa: N802
        tasks = self.task_queues[-1]
        stand_ins = {id(self.channel): self.channel.new_sender(), id(tasks): Inbox(tasks)}
        arguments = [stand_ins.get(id(each), each) for each in args]
        self.processes.add(process := self._context.Process(target=Parcel(target, arguments)))
        return process

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)
