"""Whole quantized models beside ONNX Runtime and OpenVINO, in turns within one run.

    pip install onnxruntime openvino huggingface_hub pillow
    python benchmarks/networks.py minilm resnet18 resnet50 --threads 1 2

Each model is compiled by the command line, from an empty store unless `--store` names one. OpenVINO is held
to f32 for what isn't quantized, as the others are. The last column is the ratio to ONNX Runtime that a model
would reach if its multiply-adds ran at the measured peak of their instructions, and nothing else took time.

With `--hw haswell` on a newer processor, avx2_only.c holds the peers to AVX2 too.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import overheads
import peak
import pretrained
import sessions
import timing

import hwdesc
import unicox

_COLUMNS = "model threads ours_ms ort_ms ov_ms over_ort over_ov cosine cosine_ort coverage seconds GB at_peak"


def compiled(model: pretrained.Pretrained, path: Path, **settings: object) -> tuple[float, float]:
    """The seconds that it took, and the most bytes that it and its workers held together."""
    dims = [f"--dim={name}={size}" for name, size in model.dims.items()]
    options = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    command = [
        sys.executable,
        "-m",
        "unicox",
        "compile",
        str(model.quantized),
        f"--output={path}",
        "--strict",
    ]
    command += dims + options
    seconds, memory, table = overheads.watch(command)
    path.with_suffix(".txt").write_text(table)
    return seconds, memory


def with_onnx_runtime(path: Path, feeds: dict[str, np.ndarray], threads: int) -> Callable[[], np.ndarray]:
    session = sessions.open_session(path, threads)
    return lambda: session.run(None, feeds)[0]


def with_openvino(path: Path, feeds: dict[str, np.ndarray], threads: int) -> Callable[[], np.ndarray]:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(feeds)[0]


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one.astype(float).ravel(), other.astype(float).ravel()
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def measure(name: str, threads: int, options: argparse.Namespace, folder: Path) -> list[float]:
    model, path = pretrained.get(name, options.form, folder), folder / f"{name}-{threads}.so"
    with tempfile.TemporaryDirectory() as empty:
        store = options.store or Path(empty, "store.db")
        seconds, memory = compiled(
            model, path, hw=options.hw, threads=threads, trials=options.trials, store=store
        )
    network = unicox.load(path)
    qdq = pretrained.get(name, "qdq", folder).quantized  # OpenVINO can't read the operator form
    peers = with_onnx_runtime(model.quantized, model.feeds, threads), with_openvino(qdq, model.feeds, threads)
    sides = [lambda: network(**model.feeds), *peers]
    ours, theirs, _ = (side() for side in sides)
    with timing.pinned():
        rounds = [list(map(timing.one_round, sides)) for _ in range(options.rounds)]
    times = [timing.typical(column) for column in zip(*rounds, strict=True)]
    truth, chip = with_onnx_runtime(model.original, model.feeds, 1)(), hwdesc.load(options.hw)
    served = [(instr, count) for row in network.operators for instr, count in row.work if instr and count]
    peaks = {instr: peak.fastest(chip, instr).rate(5) for instr in dict(served)}
    least = sum(2 * count / peaks[instr] for instr, count in served) / threads
    return [
        *(1e3 * one for one in times),
        *(one / times[0] for one in times[1:]),
        cosine(ours, truth),
        cosine(theirs, truth),
        network.coverage,
        seconds,
        memory / 1e9,
        times[1] / least,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=pretrained.NAMES)
    parser.add_argument("--hw", default="host")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--form", choices=pretrained.FORMS, default="qdq", help="of the quantized ResNets")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--folder", type=Path, help="keeps the models, and each one's table of operators")
    options = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}\n{_COLUMNS}")
    with tempfile.TemporaryDirectory() as folder:
        for threads in options.threads:
            ratios = []
            for name in options.models:
                row = measure(name, threads, options, options.folder or Path(folder))
                print(name, threads, *(f"{value:.4g}" for value in row), flush=True)
                ratios.append(row[3:5])
            for average in statistics.geometric_mean, statistics.median:
                values = (f"{average(column):.3f}" for column in zip(*ratios, strict=True))
                print(average.__name__, "over ONNX Runtime and OpenVINO:", *values, flush=True)


if __name__ == "__main__":
    main()
