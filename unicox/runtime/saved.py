"""The file that `save` writes: a library for each size, any weights, a JSON record, its length and a mark.

The record is read without loading a library, so code for another processor is refused unrun.
"""

import hashlib
import json
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

import hwdesc
from hwdesc.model import BY_LONG_NAME, DTYPES, Interval, Tensor
from unicox.runtime import arrays, files
from unicox.runtime.operators import Operator
from unicox.runtime.program import Allocation, Program, Step
from unicox.runtime.threads import load_library

VERSION = 3

_MARK = b"unicox-kernel"
_ENDING = struct.Struct(f"<32sQ{len(_MARK)}s")  # the SHA-256 of all before it, the record's length, the mark


class Code(Protocol):
    """A program's machine code, just built or read from a file."""

    @property
    def program(self) -> Program: ...

    @property
    def requirements(self) -> tuple[str, ...]:
        """What it needs of the processor."""

    @property
    def weights(self) -> np.ndarray | None:
        """The bytes of the program's `packed` block, if they were known while compiling."""

    @property
    def assembly(self) -> str: ...

    @property
    def loaded(self) -> Any:
        """The functions by name, for this process to call."""

    def library(self) -> bytes:
        """The contents of a shared library."""

    def export(self, path: Path) -> list[Path]:
        """Write the code and a header for a C program, and return their paths."""


@dataclass(frozen=True, eq=False)
class Saved:
    """`Code` that was read from a file."""

    program: Program
    requirements: tuple[str, ...]
    weights: np.ndarray | None
    assembly: str
    contents: bytes

    @cached_property
    def loaded(self) -> Any:
        return load_library(self.contents, self.program.threads)

    def library(self) -> bytes:
        return self.contents

    def export(self, path: Path) -> list[Path]:
        what, maker = ("kernel", "tune") if self.weights is None else ("model", "compile")
        raise hwdesc.Error(f"a loaded {what} can't be exported: export the one that `{maker}` returns")


class Outcome(msgspec.Struct, frozen=True):
    """What tuning found out about a kernel, as `Kernel` names it."""

    instr: str | None = None
    emulated: bool = False
    seconds: float | None = None
    bound: str | None = None
    cycles: int | None = None


class Part(NamedTuple):
    """A kernel with its outcome, or a network at one size with its operators. All have the same weights."""

    code: Code
    about: Outcome | tuple[Operator, ...]
    dims: Mapping[str, int] = {}


class _Tensor(msgspec.Struct):
    name: str
    dtype: str = msgspec.field(name="type")  # NumPy's name
    shape: tuple[int, ...] = ()
    const: bool = False
    range: tuple[int | float, int | float] | None = None


class _Record(msgspec.Struct, kw_only=True):
    """That of one part. A kernel has an `outcome`. A network has `operators`, and weights."""

    library_size: int = msgspec.field(name="library")
    requirements: tuple[str, ...]
    tensors: list[_Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    prepare: tuple[Step, ...] = ()
    run: tuple[Step, ...]
    threads: int
    exclusive: bool = False
    labels: dict[str, str] = {}
    checks: dict[str, str] = {}
    homes: dict[str, str] = {}
    updates: dict[str, str] = {}
    shared: Allocation | None = None
    dims: dict[str, int] = {}
    assembly: str = ""
    outcome: Outcome | None = None
    operators: tuple[Operator, ...] = ()


# Of a record and a program.
_SHARED_FIELDS = "inputs", "outputs", "threads", "exclusive", "labels", "checks", "homes", "updates", "shared"


def write(path: str | os.PathLike[str], parts: Sequence[Part]) -> None:
    libraries, weights = [part.code.library() for part in parts], parts[0].code.weights
    whole = {"version": VERSION, "parts": list(map(_describe, parts, map(len, libraries)))}
    plain = msgspec.to_builtins(whole, enc_hook=str.__str__)  # TVM's strings are of a subclass
    encoded = json.dumps(plain).encode()  # msgspec's own JSON has no infinity
    body: list[bytes | memoryview] = [*libraries, b"" if weights is None else weights.data, encoded]
    digest = hashlib.sha256()
    for part in body:
        digest.update(part)
    files.replace(path, *body, _ENDING.pack(digest.digest(), len(encoded), _MARK))


def read(path: str | os.PathLike[str]) -> list[Part]:
    """What `write` was given."""
    payload, records = _unpack(path)
    programs, weights = list(map(_restore, records)), None
    *starts, end = accumulate((record.library_size for record in records), initial=0)
    if records[0].outcome is None:
        weights = arrays.allocate(programs[0].packed.size)
        weights[: len(payload) - end] = payload[end:]
    parts = []
    for record, program, start in zip(records, programs, starts, strict=True):
        library = bytes(payload[start : start + record.library_size])
        code = Saved(program, record.requirements, weights, record.assembly, library)
        parts.append(Part(code, record.outcome or record.operators, record.dims))
    return parts


def _describe(part: Part, library_size: int) -> _Record:
    def describe(tensor: Tensor) -> _Tensor:
        promised = (tensor.range.low, tensor.range.high) if tensor.range else None
        return _Tensor(tensor.name, tensor.dtype.long_name, tensor.array_shape, tensor.const, promised)

    program = part.code.program
    record = _Record(
        library_size=library_size,
        requirements=part.code.requirements,
        tensors=list(map(describe, program.tensors.values())),
        prepare=tuple(Step(step.name, step.reads, step.writes) for step in program.prepare),
        run=tuple(Step(step.name, step.reads, step.writes) for step in program.run),
        dims=dict(part.dims),
        **{name: getattr(program, name) for name in _SHARED_FIELDS},
    )
    if isinstance(part.about, Outcome):
        record.outcome, record.assembly = part.about, part.code.assembly
    else:
        record.operators = part.about
    return record


def _restore(record: _Record) -> Program:
    def restore(stored: _Tensor) -> Tensor:
        promised = Interval(*stored.range) if stored.range else None
        return Tensor(stored.name, BY_LONG_NAME[stored.dtype], stored.shape, stored.const, range=promised)

    return Program(
        tensors={stored.name: restore(stored) for stored in record.tensors},
        prepare=record.prepare,
        run=record.run,
        **{name: getattr(record, name) for name in _SHARED_FIELDS},
    )


def _unpack(path: str | os.PathLike[str]) -> tuple[memoryview, list[_Record]]:
    contents = files.read(path)
    if len(contents) < _ENDING.size or not contents.endswith(_MARK):
        raise hwdesc.Error(f"`{path}` is no saved kernel or model, or it was cut short or stripped")
    body = memoryview(contents)[: -_ENDING.size]
    digest, length, _ = _ENDING.unpack(contents[-_ENDING.size :])
    if hashlib.sha256(body).digest() != digest or not 0 < length < len(body):
        raise hwdesc.Error(f"`{path}` is damaged")
    try:
        stored = json.loads(bytes(body[-length:]))
        if stored["version"] > VERSION:
            raise hwdesc.Error(
                f"`{path}` has format {stored['version']}, and this unicox reads up to {VERSION}: upgrade it"
            )
        if stored["version"] == 1 and "network" in stored:
            parts = [_migrate_network(stored["network"])]
        elif stored["version"] == 1:
            parts = [_migrate_kernel(stored, len(body) - length)]
        else:
            parts = [stored] if stored["version"] == 2 else stored["parts"]
        return body[:-length], msgspec.convert(parts, list[_Record])
    except (ValueError, KeyError, TypeError):
        raise hwdesc.Error(f"`{path}` is damaged") from None


def _migrate_kernel(old: Mapping[str, Any], library_size: int) -> dict[str, Any]:
    """Version 1 listed a kernel's tensors by role, from which its two functions' parameters followed."""
    interface = old["interface"]
    inputs, output = interface["inputs"], interface["output"]["name"]
    const, varying = ([t["name"] for t in inputs if t["const"] == wanted] for wanted in (True, False))
    prepared = [tensor["name"] for tensor in interface["prepared"]]
    tensors = *inputs, *interface["prepared"], interface["output"]
    return interface | {
        "library": library_size,
        "tensors": [tensor | {"type": DTYPES[tensor["type"]].long_name} for tensor in tensors],
        "inputs": [tensor["name"] for tensor in inputs],
        "outputs": [output],
        "prepare": [{"name": "prepare", "reads": const, "writes": prepared}],
        "run": [{"name": "run", "reads": [*interface["kept"], *prepared, *varying], "writes": [output]}],
        "assembly": old["assembly"],
        "outcome": old["facts"],
    }


def _migrate_network(old: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 knew the type of only the inputs and outputs. Its weights lay as `Program.packed` does."""
    plan = old["plan"]
    ports, spans = [*plan["inputs"], *plan["outputs"]], plan["constants"] | plan["variables"]
    types = {name: ("uint8", [size]) for name, (_, size) in spans.items()}
    types |= {name: (dtype, shape) for _, dtype, shape, name in ports}
    return plan | {
        "library": old["library"],
        "tensors": [{"name": name, "type": dtype, "shape": shape} for name, (dtype, shape) in types.items()],
        "inputs": [name for *_, name in plan["inputs"]],
        "outputs": [name for *_, name in plan["outputs"]],
        "labels": {name: label for label, *_, name in ports},
        "run": [{"name": name, "reads": reads, "writes": writes} for name, reads, writes in plan["calls"]],
        "operators": old["operators"],
    }
