"""`compile`: from an ONNX or TFLite model to a network that runs on a chip's instructions."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.machine import host, targets
from unicox.codegen.c import intrinsics, source
from unicox.codegen.cpu import build
from unicox.codegen.cpu.build import Built
from unicox.network import budget, dimensions, lowering, requantizing, sharing
from unicox.network.dimensions import Dims
from unicox.network.graph import Graph
from unicox.runtime.network import Network, format_dims
from unicox.runtime.operators import Operator
from unicox.runtime.running import Runner
from unicox.runtime.saved import Part
from unicox.tuner import store as stores
from unicox.tuner import tuning

_SECONDS_TO_PROFILE = 1.0
_FEWEST_RUNS, _MOST_RUNS = 2, 30  # of which the first only warms the caches


def compile(
    onnx_model: str | os.PathLike[str] | Any,
    chip: hwdesc.Chip | str | os.PathLike[str] = "host",
    *,
    threads: int = 1,
    dims: Dims | None = None,
    trials: int = budget.TRIALS,
    strict: bool = False,
    model: Any = None,
    store: str | os.PathLike[str] | None = None,
    requantize: requantizing.Mode = "exact",
    frugal: bool = False,
) -> Network:
    """A network from a `.tflite` file, an ONNX file or a `ModelProto`, whose open dimensions `dims` sets.

    With lists of sizes it has every combination of them, and with a list of mappings those of each.
    `trials` is the budget of all its kernels together. With `strict`, a matmul or a convolution that no
    instruction serves is an error. With `requantize="unit"`, a unit scales its sums itself even where its
    numbers put some values one step off. A `frugal` network gives up some speed for a small arena, as one
    for a small core always does. `model` and `store` are those of `tune`.
    """
    search = budget.Search(trials, model, store)
    return compile_model(onnx_model, hwdesc.load(chip), threads, dims, search, strict, requantize, frugal)


def compile_model(
    onnx_model: Any,
    chip: hwdesc.Chip,
    threads: int,
    dims: Dims | None,
    search: budget.Search,
    strict: bool,
    mode: requantizing.Mode,
    frugal: bool,
) -> Network:
    if mode not in get_args(requantizing.Mode):
        raise hwdesc.Error(f'`requantize` is "exact" or "unit", not {mode!r}')
    tuning.check_counts(search.trials, threads)
    if targets.is_gpu(chip.target):
        raise hwdesc.Error(lowering.NO_GPU.format(chip.name))
    if host.can_run(chip):
        build.check_linker(chip)
    sizes, threads = dimensions.list_sizes(dims), int(threads)
    if len(sizes) == 1:
        found = lowering.lower(read(onnx_model, sizes[0]), chip, threads, search, strict, mode, frugal=frugal)
        built = [build_and_profile(found)]
    else:
        graphs = (_read_size(onnx_model, size) for size in sizes)
        lowerings = sharing.lower_together(graphs, chip, threads, search, strict, mode, frugal)
        block, offsets = sharing.place_weights(lowerings)
        built = [build_and_profile(one, (block, own)) for one, own in zip(lowerings, offsets, strict=True)]
    name = Path(onnx_model).name if isinstance(onnx_model, str | os.PathLike) else onnx_model.graph.name
    parts = []
    for (code, operators), own in zip(built, sizes, strict=True):
        title, rows = (
            f"{name} at {format_dims(own)}" if len(sizes) > 1 else name,
            json.dumps(list(map(asdict, operators))),
        )
        stores.add_network(search.store, title, chip.name, host.machine(), threads, rows)
        parts.append(Part(code, operators, {dim: int(size) for dim, size in own.items()}))
    return Network(tuple(parts))


def _read_size(model: Any, dims: Mapping[str, int]) -> Graph:
    """One of several sizes, which its errors name."""
    try:
        return read(model, dims)
    except hwdesc.Error as error:
        named = (replace(one, message=f"at {format_dims(dims)}: {one.message}") for one in error.diagnostics)
        raise hwdesc.Error(*named) from None


def check_for_c(onnx_model: Any, chip: hwdesc.Chip, dims: Mapping[str, int], mode: requantizing.Mode) -> None:
    """Refuse before any tuning a model whose likely instructions can't be written in C."""
    if any(map(intrinsics.find_unwritable, chip.instrs.values())):
        found = lowering.lower(read(onnx_model, dims), chip, 1, budget.Search(0), False, mode, frugal=True)
        source.check_instrs(found.finish().instrs)


def build_and_profile(
    found: lowering.Lowering, shared: tuple[np.ndarray, Mapping[str, int]] | None = None
) -> tuple[Built, tuple[Operator, ...]]:
    """The checked code, and its rows with each step's time wherever it can run."""
    code, operators = found.compile(shared), tuple(found.operators)
    if host.can_run(found.chip) and not any(row.cycles for row in operators):
        return code, _profile(code, operators)
    return code, operators


def read(model: Any, dims: Mapping[str, int]) -> Graph:
    """A path that ends in `.tflite` is a TFLite model, and anything else is ONNX."""
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".tflite":
        return _read_tflite(model, dims)
    with _explain_missing("ONNX"):
        from unicox.network.readers.onnx import files, importing
    proto = files.open_model(model)
    return importing.read(proto, files.fix_inputs(proto, dims))


def _read_tflite(path: str | os.PathLike[str], dims: Mapping[str, int]) -> Graph:
    with _explain_missing("TFLite"):
        from unicox.network.readers.tflite import files, importing
    if dims:
        message = f"the model has no open dimension `{next(iter(dims))}`"
        raise hwdesc.Error(Diagnostic(message, hint="a TFLite model has the shapes that its file stores"))
    return importing.read(files.open_model(path))


@contextmanager
def _explain_missing(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"install unicox with its `{name.lower()}` extra"
        raise hwdesc.Error(Diagnostic(f"reading {name} needs `{error.name}`", hint=hint)) from None


def _profile(code: Built, operators: Sequence[Operator]) -> tuple[Operator, ...]:
    """The rows with each step's time. A chip's counter knows nothing of plain or emulated code."""
    counted = [bool(row.instr) and not row.emulated for row in operators]
    if code.chip.counter and any(counted):
        triples = zip(operators, counted, _time_steps(Runner(code), code.loaded[build.CYCLES]), strict=True)
        return tuple(replace(row, cycles=int(count) or None) if own else row for row, own, count in triples)
    runner, runs = Runner(code), list[np.ndarray]()
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and np.sum(runs) < _SECONDS_TO_PROFILE):
        runs.append(_time_steps(runner, time.perf_counter))
    medians = np.median(runs[1:], axis=0).tolist()
    return tuple(
        replace(row, seconds=seconds or None) for row, seconds in zip(operators, medians, strict=True)
    )


def _time_steps(runner: Runner, clock: Callable[[], float]) -> np.ndarray:
    """How far the clock advances in each step of one run on made-up inputs."""
    random = np.random.default_rng(0)
    for tensor, array in runner.inputs.values():
        array[...] = random.random(array.shape) if tensor.dtype.is_float else 1
    return np.diff([clock(), *(clock() for _ in runner.step_through())])
