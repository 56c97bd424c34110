"""Child processes that run functions for us, so that a crash or a hang costs one call.

Idle workers are kept for the next user. One that fails is replaced when it is next needed.
"""

import atexit
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, TypeVar

import hwdesc
from unicox.measure.nursery import Child

_SECONDS_TO_START = 300
_MOST_QUOTED = 600
_MOST_READ = 1 << 16  # of what a worker printed, which a user's C may have flooded
_FRAMES = re.compile(r"^(Traceback .*\n)?(  File .*\n?(    .*\n)*)+", re.MULTILINE)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Failure(Exception):
    """A call crashed, hung or raised. The message says which, in words that follow "it"."""


class Worker:
    """Holding its `shield` makes `cancel` wait, for calls that would do harm if they were cut short."""

    def __init__(self) -> None:
        self._ready = self._cancelled = False
        self._starts = 0
        self.shield = threading.Lock()
        self._start()

    @property
    def process(self) -> int | None:
        """The number of its process while that lives, and with it whatever earlier calls have left there."""
        return None if self._child.has_ended else self._starts

    def call(self, function: Callable[..., Any], *arguments: Any, limit: float) -> Any:
        """Call a module's function, which has `limit` seconds.

        A user's mistake comes as `hwdesc.Error`, and anything else as `Failure`.
        """
        if self._child.has_ended:
            self.stop()
            self._start()
        if self._cancelled:  # checked last, since the kill may have come before that start
            raise CancelledError
        if not self._ready:
            self._ready = self._receive(_SECONDS_TO_START)
        self._printed.truncate(0)
        with suppress(ConnectionError):  # `_receive` says how it ended
            self._child.connection.send((function, arguments))
        return self._receive(limit)

    def _receive(self, limit: float) -> Any:
        if not self._child.connection.poll(limit):
            self.stop()
            raise Failure(f"took longer than {limit:.0f} s")
        try:
            raised, result = self._child.connection.recv()
        except (EOFError, OSError):
            raise Failure(self._last_words()) from None
        if raised:
            raise result
        return result

    def stop(self) -> None:
        self._child.kill()
        if self._ready:  # otherwise it has done nothing, and may not even have begun
            self._child.wait()
        self._child.close()
        self._printed.close()

    @contextmanager
    def cancel(self) -> Iterator[None]:
        """Ends another thread's call, and refuses new ones meanwhile."""
        with self.shield:
            self._cancelled = True
            self._child.kill()
        try:
            yield
        finally:
            self.stop()
            self._cancelled = False

    def _start(self) -> None:
        self._printed = tempfile.TemporaryFile("a+b")  # noqa: SIM115  (lives as long as the process)
        self._child = Child(_answer, self._printed)
        self._ready, self._starts = False, self._starts + 1

    def _last_words(self) -> str:
        status = self._child.wait()
        self._printed.seek(0)
        text = self._printed.read(_MOST_READ).decode(errors="replace")
        printed = _FRAMES.sub("", text).strip()[:_MOST_QUOTED]
        self.stop()
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        return f"{ending}: {printed}" if printed else ending


_idle: list[Worker] = []
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def borrow(count: int) -> Iterator[list[Worker]]:
    """Workers for the caller alone. They start in the background, and are waited for at their first call."""
    with _lock:
        workers = [_idle.pop() if _idle else Worker() for _ in range(count)]
    try:
        yield workers
    except BaseException as error:
        if not isinstance(error, hwdesc.Error):  # a call may be under way
            for worker in workers:
                worker.stop()
        raise
    finally:
        with _lock:
            _idle.extend(workers)


def start_early() -> None:
    """Start a worker now, so that it imports TVM on another core while the caller does."""
    with borrow(1):
        pass


def each(
    workers: Sequence[Worker], items: Sequence[Item], job: Callable[[Worker, Item], Result]
) -> Iterator[Result]:
    """`job` of each item with a worker to itself, as soon as it ends. Whatever stops this stops them all."""
    free: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        free.put(worker)

    def run(item: Item) -> Result:
        worker = free.get()
        try:
            return job(worker, item)
        finally:
            free.put(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            for future in as_completed([pool.submit(run, item) for item in items]):
                yield future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            with ExitStack() as stack:
                for worker in workers:
                    stack.enter_context(worker.cancel())
                pool.shutdown()
            raise


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


def _answer(connection: Connection) -> None:
    connection.send((False, True))
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((False, function(*arguments)))
        except hwdesc.Error as error:
            connection.send((True, error))
        except Exception as error:
            connection.send((True, Failure(f"failed: {str(error).strip()[:_MOST_QUOTED] or repr(error)}")))
