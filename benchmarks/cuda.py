"""Checks and tunes unicox's CUDA kernels on a GPU, and times them beside cuBLAS and cuDNN.

    python benchmarks/cuda.py --hw h100 out     # with the GPU in this machine, this is all
    sh out/run.sh                               # or else, on the GPU's machine; then repeat the first line

The GPU's machine needs nvcc, cuBLAS and cuDNN 9, and no Python. If the libraries aren't where nvcc looks, see
FLAGS and LIBRARIES in run.sh. Either command may be interrupted, and goes on where it was.

The peers are candidates like ours, so one driver checks and times both, in a process each. They take the same
row-major arrays, with channels last, and write the same type. Packing our const weights is not timed. cuDNN
uses the fastest algorithm that its own search finds. Our time is the least of all our trials.
"""

import argparse
import logging
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import yaml

import hwdesc
import unicox
from hwdesc.language.workload_file import parse_workloads
from unicox.measure.gpu.folder import Folder, Source
from unicox.measure.gpu.site import Gpu
from unicox.tuner import store

PEER = Path(__file__).with_name("cuda_peer.cu")


class Layer(NamedTuple):
    """A convolution of square images with a border of zeros. With images of one pixel it is a product."""

    dtype: str
    images: int
    size: int
    channels: int
    outputs: int
    window: int = 1
    stride: int = 1

    @property
    def name(self) -> str:
        if self.size == 1:
            return f"matmul_{self.dtype}_{self.images}x{self.outputs}x{self.channels}"
        shape = f"{self.images}x{self.size}x{self.size}x{self.channels}_to_{self.outputs}"
        return f"conv{self.window}x{self.window}s{self.stride}_{self.dtype}_{shape}"

    @property
    def result(self) -> str:
        """What the peer can write: cuDNN gives the sums of bytes as floats."""
        return "f16" if self.dtype == "f16" else "i32" if self.size == 1 else "f32"

    def workload(self) -> hwdesc.Workload:
        side, border = (self.size - 1) // self.stride + 1, self.window // 2
        rows, columns = (f"{self.stride} * {at} + {tap} - {border}" for at, tap in ("hr", "vs"))
        shape = [self.images, side, side, self.outputs]
        entry = {
            "name": self.name,
            "does": [
                f"acc[n, h, v, o] += x[n, {rows}, {columns}, c] * w[o, r, s, c]",
                f"y[n, h, v, o] = {self.result}(acc[n, h, v, o])",
            ],
            "tensors": {
                "x": f"{self.dtype}{[self.images, self.size, self.size, self.channels]}",
                "w": f"const {self.dtype}{[self.outputs, self.window, self.window, self.channels]}",
                "acc": f"{'f32' if self.dtype == 'f16' else 'i32'}{shape}",
                "y": f"{self.result}{shape}",
            },
            **({"pad": {"x": 0}} if border else {}),
        }
        return parse_workloads(yaml.safe_dump([entry], sort_keys=False))[self.name]

    def peer(self) -> Source:
        numbers = {"bytes": int(self.dtype == "i8")} | dict(zip(self._fields[1:], self[1:], strict=True))
        macros = "".join(f"#define {name.upper()} {number}\n" for name, number in numbers.items())
        name = "cuBLAS" if self.size == 1 else "cuDNN"
        return Source(name, name, macros + PEER.read_text(), f"-l{name.lower()}")


SHAPES = [
    (4096, 1, 4096, 4096),
    (4096, 1, 768, 3072),
    (4096, 1, 3072, 768),
    (128, 1, 3072, 768),
    (197, 1, 332, 1000),
    (32, 56, 64, 64, 3),
    (32, 56, 256, 64, 1),
    (32, 56, 128, 128, 3, 2),
    (32, 14, 256, 256, 3),
    (1, 7, 512, 512, 3),
    (32, 224, 4, 64, 7, 2),
]
LAYERS = [Layer(dtype, *shape) for dtype in ("f16", "i8") for shape in SHAPES]


class Row(NamedTuple):
    """`ours` and `peer` are seconds, once they are known."""

    layer: Layer
    instr: str | None
    ours: float | None
    peer: float | None
    note: str


def hush() -> None:
    """The table tells which layers still wait."""
    usual = "must wait", "nothing is measured"
    logging.getLogger("unicox").addFilter(lambda record: not any(map(record.getMessage().count, usual)))


def advance(layer: Layer, chip: str, path: Path, trials: int) -> Row:
    """Take in a layer's results, and write its next round."""
    workload, folder = layer.workload(), Folder(path, hwdesc.load(chip))
    [digest] = folder.add(workload, [layer.peer()])
    try:
        kernel = unicox.tune(workload, chip, trials=trials, store=path / "store.db", candidates=path)
    except hwdesc.Error as error:
        return Row(layer, None, None, None, " ".join(str(error).split()))
    peer = folder.read_results().by_digest.get(digest)
    note = (
        ""
        if not peer
        else f"the peer {peer.error}"
        if peer.error
        else "the peer is inexact" * bool(peer.fault)
    )
    return Row(layer, kernel.instr, kernel.seconds, (peer and peer.seconds) or None, note)


def report(rows: list[Row], folder: Folder) -> bool:
    """Print the table, and tell whether every candidate of ours was exact."""
    results = folder.read_results()
    print(f"{results.device.name if results.device else 'Nothing has run yet'}")
    print(f"{'layer':42}{'instruction':20}{'ours, us':>10}{'TOP/s':>8}{'peer, us':>10}{'speed':>7}")
    for layer, instr, ours, peer, note in rows:
        figures = [(ours and ours * 1e6, 10), (ours and 2e-12 * layer.workload().operation.points / ours, 8)]
        figures += [(peer and peer * 1e6, 10), (ours and peer and peer / ours, 7)]
        cells = (f"{figure:{width}.2f}" if figure else "-".rjust(width) for figure, width in figures)
        print(f"{layer.name:42}{instr or '(failed)':20}{''.join(cells)}  {note}".rstrip())
    if speeds := [row.peer / row.ours for row in rows if row.ours and row.peer]:
        middle, mean = median(speeds), geometric_mean(speeds)
        print(f"speed: median {middle:.2f}, geometric mean {mean:.2f}, least {min(speeds):.2f}")
    stored = store.read_tables(folder.path / "store.db")["trials"] if results.device else []
    failed = [trial["error"] for trial in stored if trial["error"]]
    print(f"{len(stored)} trials, of which {len(failed)} failed", *dict.fromkeys(failed), sep="\n    ")
    return not failed and all(row.instr for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the candidates, their results and the store")
    parser.add_argument("--hw", required=True, metavar="CHIP", help="the GPU: t4, a100, h100 or a .hw file")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the layers with this in their names")
    parser.add_argument(
        "--trials", type=int, default=8, metavar="N", help="for each layer; a later run may add more"
    )
    options = parser.parse_args()
    if not (layers := [layer for layer in LAYERS if options.only in layer.name]):
        parser.error(f"the layers are {', '.join(layer.name for layer in LAYERS)}")
    try:
        chip = hwdesc.load(options.hw)
        folder, is_here = Gpu.from_folder(chip, options.folder).folder, Gpu.find(chip) is not None
        step = partial(advance, chip=options.hw, path=options.folder, trials=options.trials)
        with ProcessPoolExecutor(
            min(len(layers), len(os.sched_getaffinity(0))), get_context("spawn"), hush
        ) as pool:
            rows = list(pool.map(step, layers))
            while is_here:
                before = len(folder.read_results().by_digest)
                subprocess.run(["sh", folder.script], check=True)
                if len(folder.read_results().by_digest) == before:
                    break
                rows = list(pool.map(step, layers))
        is_exact = report(rows, folder)
    except (hwdesc.Error, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"{error}\n")
    if not is_here:
        print(f"For what still waits, run `sh {folder.script}` on the GPU's machine, and then this again.")
    return int(not is_exact)


if __name__ == "__main__":
    sys.exit(main())
