"""Starts child processes in milliseconds, by forking one that has already imported the compiler.

The caller's own process can't be forked for this: it has threads, and may hold a user's C. So the first
child starts a nursery, which only imports and forks. Each child has a keeper between it and the nursery. The
keeper ends the child's process group when asked to or when the caller is gone, removes its folder, and
reports its status.
"""

import atexit
import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import IO, NamedTuple

_IMPORTED = "tvm", "unicox.measure.trial", "unicox.measure.verification.proof"
_lock = threading.Lock()


class _Order(NamedTuple):
    """What a child runs, and what it would have inherited from the caller."""

    serve: Callable[[Connection], None]
    folder: str
    environment: dict[str, str]
    path: list[str]
    cores: set[int]


class Child:
    """A process that calls `serve` with the other end of `connection`, and prints into a file.

    Its temporary files lie in a folder that goes with it. Creating it waits for nothing.
    """

    def __init__(self, serve: Callable[[Connection], None], printed: IO[bytes]) -> None:
        self._folder = tempfile.mkdtemp(prefix="unicox-")
        (self.connection, childs_end), (self._keeper, keepers_end) = Pipe(), Pipe()
        here = os.open(".", os.O_PATH)
        with childs_end, keepers_end, _lock:
            if _start_nursery()[0].poll() is not None:
                _start_nursery.cache_clear()
            descriptors = keepers_end.fileno(), childs_end.fileno(), printed.fileno(), here
            socket.send_fds(_start_nursery()[1], [b"."], descriptors)
        os.close(here)
        self._keeper.send(_Order(serve, self._folder, dict(os.environ), sys.path, os.sched_getaffinity(0)))

    @property
    def has_ended(self) -> bool:
        return self._keeper.closed or self._keeper.poll()

    def kill(self) -> None:
        """Any compiler or emulator that it has started goes too."""
        with suppress(OSError):
            self._keeper.send(None)

    def wait(self) -> int:
        """Its exit status, or the negated signal that ended it."""
        with suppress(EOFError, OSError):
            return self._keeper.recv()
        return -signal.SIGKILL

    def close(self) -> None:
        self._keeper.close()
        self.connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)


@cache
def _start_nursery() -> tuple[subprocess.Popen, socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        nursery = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.run()"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the caller
        )
    return nursery, ours


os.register_at_fork(after_in_child=_start_nursery.cache_clear)


@atexit.register
def _stop_nursery() -> None:
    if _start_nursery.cache_info().currsize:
        nursery, orders = _start_nursery()
        with nursery, orders:
            nursery.kill()


def run() -> None:
    """The nursery's life, which forks into each keeper's and each child's. Orders come on standard input."""
    with suppress(Exception):  # a child that needs the module will say what is wrong with it
        for name in _IMPORTED:
            import_module(name)
    gc.freeze()  # or a child's collections would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as orders:
        while (descriptors := socket.recv_fds(orders, 1, 4)[1]) and os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
    if descriptors:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _fork_child(Connection(descriptors[0]), Connection(descriptors[1]), *descriptors[2:])


def _fork_child(caller: Connection, connection: Connection, printed: int, here: int) -> None:
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    os.fchdir(here)
    order: _Order = caller.recv()
    if child := os.fork():
        connection.close()
        _keep(child, caller, order.folder)
    caller.close()
    os.set_inheritable(connection.fileno(), False)
    os.setpgid(0, 0)
    os.sched_setaffinity(0, order.cores)
    os.environ.clear()
    os.environ.update(order.environment, TMPDIR=order.folder)
    sys.path[:], tempfile.tempdir = order.path, order.folder
    order.serve(connection)


def _keep(child: int, caller: Connection, folder: str) -> None:
    def kill_when_told() -> None:
        caller.poll(None)
        os.killpg(child, signal.SIGKILL)

    os.setpgid(child, child)
    threading.Thread(target=kill_when_told, daemon=True).start()
    ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # unreaped, it keeps its group's number
    assert ending
    os.killpg(child, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        caller.send(ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status)
    os._exit(0)
