"""What a long command shows on standard error: a bar on a terminal, and one line for each layer elsewhere."""

import ctypes
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unicox.cli.output import duration, escape

Callback = Callable[[int, int, float | None], None]
_Update = Callable[[int, int, str], None]


class _Messages(logging.Handler):
    """Prints each message once, since a warning about a chip would recur with each workload."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() in self._said:
            return
        self._said.add(record.getMessage())
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        lines = (prefix + record.getMessage()).splitlines()
        print(*map(escape, lines), sep="\n", file=sys.stderr)  # looked up each time, since Rich replaces it


@contextmanager
def redirect_messages() -> Iterator[None]:
    """Send the library's log to standard error, and with it whatever a description's C code prints."""
    logger, handler = logging.getLogger("unicox"), _Messages()
    level, results = logger.level, os.dup(1)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(results, 1)
        os.close(results)
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def trials(title: str) -> Iterator[Callback]:
    """Show the progress of the trials, through the callback that this gives for `unicox.tune`."""

    def show(done: int, total: int, best: float | None) -> None:
        time = duration(cycles=best) if isinstance(best, int) else duration(best)  # as `tune` documents it
        update(done, total, f"{done}/{total} trials" + (f", best {time}" if best else ""))

    with _display(escape(title)) as update:
        yield show


@contextmanager
def count(title: str, things: str) -> Iterator[Callable[[int, int], None]]:
    """Show how many things are done, of their total. No thread redraws it, so the process may fork."""
    with _display(escape(title), is_live=False) as update:
        yield lambda done, total: update(done, total, f"{done}/{total} {things}")


@contextmanager
def _display(title: str, is_live: bool = True) -> Iterator[_Update]:
    if not sys.stderr.isatty():
        with _summarize(title) as update:
            yield update
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, words = (
        TextColumn(f"{{task.{field}}}", markup=False) for field in ("description", "fields[status]")
    )
    columns = name, BarColumn(), words, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=is_live) as bar:
        task = bar.add_task(title, total=None, status="")
        yield lambda done, total, status: bar.update(
            task, completed=done, total=total, status=status, refresh=not is_live
        )


@contextmanager
def _summarize(title: str) -> Iterator[_Update]:
    """Print one line with the last status when the work ends, even if it fails or is interrupted."""
    line = title

    def keep(done: int, total: int, status: str) -> None:
        nonlocal line
        line = f"{title}: {status}" if total else title

    try:
        yield keep
    finally:
        print(line, file=sys.stderr)
