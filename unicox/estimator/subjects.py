"""What can be estimated: workloads, by themselves, in a file or in a suite, or a whole model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import hwdesc
from hwdesc.detector import as_workload
from hwdesc.model import Workload
from unicox import suites

if TYPE_CHECKING:
    from unicox.network.graph import Graph

Subject: TypeAlias = "list[Workload] | Graph"

_MODELS = (".onnx", ".tflite")


def is_model(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in _MODELS
    return type(given).__name__ == "ModelProto"


def read(given: Any, dims: Mapping[str, Any]) -> Subject:
    if is_model(given):
        from unicox.network import compiling, dimensions

        return compiling.read(given, dimensions.take_one(dims, "an estimate"))
    if dims:
        raise hwdesc.Error("only an ONNX model has open dimensions to set")
    if isinstance(given, str | os.PathLike):
        given = hwdesc.load_workloads(suites.find(given))
    if isinstance(given, Mapping):
        given = [*given.values()]
    return [*map(as_workload, given)] if isinstance(given, list | tuple) else [as_workload(given)]
