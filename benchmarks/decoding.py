"""A decoder's tokens a second beside ONNX Runtime's, in turns within one run.

    python benchmarks/exported.py FOLDER smollm2 smollm2_step
    python benchmarks/decoding.py FOLDER/smollm2_step-q4i8.onnx FOLDER/smollm2-dynamic.onnx --threads 1 2

A model with a `position` takes one token at a time, and both sides update its cache in place: ONNX Runtime's
inputs and outputs are bound to the same memory. Any other model takes the whole prompt at once. Both sides
get the same tokens. `cosine` is the mean between our logits and theirs. Quantized activations make a model
chaotic, so `to_f32` and `ort_to_f32` hold each side against the original, whose name lacks the `-FORM`.
`seconds` and `GB` are those of compiling by the command line, from an empty store.

With `--hw haswell` on a newer processor, avx2_only.c holds ONNX Runtime to AVX2 too.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import numpy as np
import onnxruntime
import overheads
import sessions
import timing

import unicox

_COLUMNS = "model threads ours_tokens ort_tokens over_ort cosine to_f32 ort_to_f32 coverage MB seconds GB"

Step = Callable[
    [np.ndarray, int], np.ndarray
]  # from some tokens and the first one's position to their logits


def compile_model(model: Path, threads: int, options: argparse.Namespace, path: Path) -> tuple[float, float]:
    """The seconds that it took, and the most bytes that it and its workers held together."""
    command = [sys.executable, "-m", "unicox", "compile", str(model), f"--output={path}", "--strict"]
    command += [f"--hw={options.hw}", f"--threads={threads}"]
    command += [] if "step" in model.name else [f"--dim=sequence_length={options.tokens}"]
    command += [] if options.trials is None else [f"--trials={options.trials}"]
    with tempfile.TemporaryDirectory() as empty:
        seconds, memory, table = overheads.watch([*command, f"--store={empty}/store.db"])
    path.with_suffix(".txt").write_text(table)
    return seconds, memory


def allocate(network: unicox.Network) -> dict[str, np.ndarray]:
    """Zeros for each input and output. An output that updates an input has that one's memory."""
    ports = network.inputs | network.outputs
    arrays = {name: timing.aligned(np.zeros(shape, dtype)) for name, (dtype, shape) in ports.items()}
    return arrays | {new: arrays[old] for new, old in network.updates.items()}


def make_step(arrays: dict[str, np.ndarray], run: Callable[[], object]) -> Step:
    def step(tokens: np.ndarray, position: int) -> np.ndarray:
        arrays["input_ids"][...] = tokens
        if "position" in arrays:
            arrays["position"][...] = position
        run()
        return arrays["logits"]

    return step


def with_unicox(network: unicox.Network) -> Step:
    arrays = allocate(network)
    return make_step(arrays, lambda: network(**arrays))


def with_onnx_runtime(model: Path, network: unicox.Network, threads: int) -> Step:
    session, arrays = sessions.open_session(model, threads), allocate(network)
    binding = session.io_binding()
    for name, array in arrays.items():
        bind = binding.bind_input if name in network.inputs else binding.bind_output
        bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return make_step(arrays, lambda: session.run_with_iobinding(binding))


def compare(one: np.ndarray, other: np.ndarray) -> float:
    """The mean cosine between their rows."""
    return np.mean((one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1))


def measure(model: Path, threads: int, options: argparse.Namespace, folder: Path) -> list[float]:
    path = folder / f"{model.stem}-{threads}.so"
    seconds, memory = (np.nan, np.nan) if path.exists() else compile_model(model, threads, options, path)
    network = unicox.load(path)
    each = network.inputs["input_ids"][1][-1]
    tokens = np.resize(np.load(options.prompt)["input_ids"], options.tokens).reshape(-1, each)
    turns = [(own, number * each) for number, own in enumerate(tokens)]
    sides = with_unicox(network), with_onnx_runtime(model, network, threads)
    original = model.with_stem(model.stem.rpartition("-")[0] or model.stem)
    ours, theirs, truth = (
        np.concatenate([side(*turn).reshape(each, -1).astype(float) for turn in turns])
        for side in (*sides, with_onnx_runtime(original, network, 1))
    )
    calls = [lambda side=side, later=later: side(*next(later)) for side in sides for later in [cycle(turns)]]
    timing.settle()
    with timing.pinned():
        rounds = [list(map(timing.one_round, calls)) for _ in range(options.rounds)]
    rates = [each / timing.typical(column) for column in zip(*rounds, strict=True)]
    agreement = compare(ours, theirs), compare(ours, truth), compare(theirs, truth)
    costs = path.stat().st_size / 1e6, seconds, memory / 1e9
    return [*rates, rates[0] / rates[1], *agreement, network.coverage, *costs]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument(
        "--prompt", type=Path, help="has the `input_ids`; by default smollm2.npz beside the model"
    )
    parser.add_argument("--hw", default="host", metavar="CHIP")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--trials", type=int)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument(
        "--folder", type=Path, help="keeps each compiled model and its table, and reuses them"
    )
    options = parser.parse_args()
    options.prompt = options.prompt or options.models[0].with_name("smollm2.npz")
    print(f"ONNX Runtime {onnxruntime.__version__}\n{_COLUMNS}")
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            for threads in options.threads:
                row = measure(model, threads, options, options.folder or Path(folder))
                print(model.stem, threads, *(f"{value:.6g}" for value in row), flush=True)


if __name__ == "__main__":
    main()
