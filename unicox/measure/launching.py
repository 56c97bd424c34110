"""Links a payload as a program, runs that through a command, and tells whose fault a failure is."""

import re
import signal
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from hwdesc.errors import Diagnostic, Error
from hwdesc.model import Tool
from unicox.measure import process
from unicox.measure.outcomes import Cycles
from unicox.measure.payload import Payload, Record, apply_changes
from unicox.measure.process import Process
from unicox.runtime.program import LINE

PROGRAM = "{program}"  # stands for the program's path in a runner's arguments

_SECONDS_TO_LINK = 300
_SECONDS_TO_EXIT = 2  # after the last record, since a simulator or a serial line may never end by itself
_WORKSPACE = re.compile(r"call ptr %[\w.]+\(i32 \d+, i32 [^,]+, i64 (\d+), i32 \d+, i32 \d+\)")
_HINT = "the runner must run the program and pass on all that it prints; see docs/verify.md"

T = TypeVar("T")


class Stop(Exception):
    """A program ended before an experiment did. The message says how, in words that follow "it".

    Without `has_started`, nothing tells which experiment was to blame.
    """

    def __init__(self, message: str, has_started: bool, number: int | None = None) -> None:
        super().__init__(message)
        self.has_started, self.signal = has_started, number


class BrokenTool(Error):
    """A chip's `compiler` or `runner` fails even on a program that has no kernel."""


@dataclass(frozen=True)
class Object:
    """An object file, whose functions together allocate at most `scratch` bytes."""

    contents: bytes
    scratch: int

    @staticmethod
    def from_module(module: Any) -> "Object":
        with tempfile.TemporaryDirectory() as folder:
            module.write_to_file(str(path := Path(folder, "code.o")))
            sizes = _WORKSPACE.findall(module.inspect_source("ll"))
            return Object(path.read_bytes(), sum(int(size) + LINE for size in sizes))


@dataclass(frozen=True)
class Launcher:
    """Both tools run in the `folder`. Messages call the runner by its `name`.

    Every program is linked with the `files`, and may print nothing for `patience` seconds.
    """

    name: str
    compiler: Tool
    runner: Tool
    folder: str
    files: Sequence[str]
    patience: float

    def run(self, objects: Sequence[Object], payload: Payload) -> Iterator[list[Cycles]]:
        """The cycles of each experiment's calls, once its arrays hold their results.

        A failure is a `Stop`, or a `BrokenTool` if it is none of the kernels' doing.
        """
        try:
            with self._link(objects, payload) as program:
                yield from self._execute(program, payload)
        except Stop as stop:
            if not stop.has_started:
                self._probe(payload.counter)
            raise

    def run_in_parts(self, file: Object, payload: Payload) -> Generator[Sequence[Cycles], None, None]:
        """As `run`, but a program that doesn't start, as when it outgrows a board's memory, is halved."""
        if not (experiments := payload.experiments):
            return
        try:
            yield from self.run([file], payload)
            return
        except Stop as stop:
            if stop.has_started or sum(map(len, experiments)) < 2:
                raise
        if len(experiments) > 1:
            for half in _halve(experiments):
                yield from self.run_in_parts(file, replace(payload, experiments=half))
            return
        parts = (replace(payload, experiments=[calls]) for calls in _halve(experiments[0]))
        yield [cycles for part in parts for counts in self.run_in_parts(file, part) for cycles in counts]

    def _probe(self, counter: str | None) -> None:
        with ExitStack() as stack:
            tool, hint = self.compiler, None
            try:
                program = stack.enter_context(self._link((), payload := Payload([[]], counter=counter)))
                tool, hint = self.runner, _HINT
                list(self._execute(program, payload))
            except Stop as stop:
                raise BrokenTool(Diagnostic(f"even an empty program {stop}", tool.location, hint)) from None

    @contextmanager
    def _link(self, objects: Sequence[Object], payload: Payload) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="unicox-") as folder:
            inputs, program = {Path(folder, "main.c"): payload.format_c().encode()}, Path(folder, "program")
            inputs |= {Path(folder, f"code{n}.o"): one.contents for n, one in enumerate(objects)}
            for path, contents in inputs.items():
                path.write_bytes(contents)
            libraries = ["-lm"] * {"-nostdlib", "-nodefaultlibs"}.isdisjoint(self.compiler.arguments)
            rest = [*map(str, inputs), *self.files, "-o", str(program), *libraries]
            with self._start(self.compiler, [*self.compiler.arguments, *rest]) as linking:
                linking.allow(max(_SECONDS_TO_LINK, self.patience))
                for line in linking.read_lines():
                    linking.keep(line)
                if linking.wait() != 0:
                    raise Stop(f"doesn't link with `{self.compiler.arguments[0]}`:{linking.quote()}", False)
            yield program

    def _execute(self, program: Path, payload: Payload) -> Iterator[list[Cycles]]:
        given = self.runner.arguments
        arguments = [argument.replace(PROGRAM, str(program)) for argument in given]
        arguments += [str(program)] * all(PROGRAM not in argument for argument in given)
        with self._start(self.runner, arguments) as running:
            records = self._read(running, payload)
            next(records)
            for experiment in payload.experiments:
                received = []
                while (record := next(records)).kind in b"CDM":
                    received.append(record)
                if record.kind == b"F":
                    message = b"".join(one.data for one in received if one.kind == b"M")
                    raise Stop(f"failed under {self.name}: {message.decode(errors='replace')}", True)
                apply_changes(experiment, [one for one in received if one.kind == b"D"])
                yield [Cycles(one.number) for one in received if one.kind == b"C"]
                running.allow(self.patience)
            running.allow(_SECONDS_TO_EXIT)
            list(map(running.keep, running.read_lines()))
            running.wait()

    def _read(self, running: Process, payload: Payload) -> Iterator[Record]:
        """The records in order, and then a `Stop`. One that comes twice counts once."""
        count = 0
        running.allow(self.patience)
        for line in running.read_lines():
            if (record := payload.parse(line)) is None:
                running.keep(line)
            elif record.place > count:
                raise Stop(f"lost a part of its output under {self.name}{running.quote()}", count > 0)
            elif record.place == count:
                count += 1
                yield record
                running.allow(self.patience)
        status, number = running.wait(), None
        if status is None:
            ending = f"took longer than {self.patience:.0f} s under {self.name}"
            ending += " (a chip's `timeout` sets that limit)" if self.runner.location else ""
        elif status < 0:
            ending, number = f"crashed under {self.name} ({signal.strsignal(-status)})", -status
        else:
            ending = f"gave no result under {self.name}, which exited with status {status}"
        raise Stop(ending + running.quote(), count > 0, number)

    @contextmanager
    def _start(self, tool: Tool, arguments: Sequence[str]) -> Iterator[Process]:
        with ExitStack() as stack:
            try:
                running = stack.enter_context(process.start(arguments, self.folder))
            except OSError as error:
                hint = "give each argument as a string of its own, and a script beside this file as `./name`"
                message = f"can't start `{tool.arguments[0]}`: {error.strerror}"
                raise BrokenTool(Diagnostic(message, tool.location, hint)) from None
            yield running


def _halve(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
