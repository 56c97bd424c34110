"""ONNX Runtime as the benchmarks time it."""

from pathlib import Path

import onnxruntime
import timing


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    """Each of its workers is pinned to a core of its own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    if threads > 1:
        affinities = ";".join(str(core + 1) for core in timing.cores(threads)[1:])
        options.add_session_config_entry("session.intra_op_thread_affinities", affinities)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
