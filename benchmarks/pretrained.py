"""The pretrained models of the benchmark, each as a quantized ONNX file with its f32 original and an input.

The ResNets are timm's weights, written as ONNX with the batch normalizations folded in, as PyTorch's
exporter does. ONNX Runtime's tool quantizes them, per channel, on crops of scikit-learn's two photographs.
`exported.py` makes the transformers other than MiniLM, since that takes PyTorch.
"""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from sklearn.datasets import load_sample_images

EXPORTED = "dinov2", "whisper", "smollm2"
NAMES = "minilm", "resnet18", "resnet50", *EXPORTED
FORMS = {"qdq": quantization.QuantFormat.QDQ, "operators": quantization.QuantFormat.QOperator}

_TOKENS, _SIDE, _CALIBRATED = 128, 224, 8
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class Pretrained:
    quantized: Path
    original: Path
    feeds: dict[str, np.ndarray]
    dims: dict[str, int] = field(default_factory=dict)


def get(name: str, form: str, folder: Path) -> Pretrained:
    """What it has to make, it keeps in `folder`."""
    if name == "minilm":
        files = (f"onnx/{file}.onnx" for file in ("model_quantized", "model"))
        quantized, original = (Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)) for file in files)
        ids = np.array([[101, *np.random.default_rng(0).integers(1000, 20000, _TOKENS - 2), 102]])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return Pretrained(quantized, original, feeds, {"batch_size": 1, "sequence_length": _TOKENS})
    original, quantized = folder / f"{name}.onnx", folder / f"{name}-{form}.onnx"
    if name in EXPORTED:
        if not original.exists():
            subprocess.run(
                [sys.executable, Path(__file__).with_name("exported.py"), folder, name], check=True
            )
        feeds = dict(np.load(folder / f"{name}.npz"))
        dims = {"sequence_length": feeds["input_ids"].shape[1]} if "input_ids" in feeds else {}
        return Pretrained(folder / f"{name}-dynamic.onnx", original, feeds, dims)
    *calibration, tested = _crops(_CALIBRATED + 1)
    if not original.exists():
        weights = safetensors.numpy.load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
        onnx.save(_ResNet(weights).model(), original)
    if not quantized.exists():
        # Unsigned activations are what ONNX Runtime's fast x86 kernels take.
        unsigned = quantization.QuantType.QUInt8
        reader = _Calibration(calibration)
        quantization.quantize_static(
            original, quantized, reader, FORMS[form], per_channel=True, activation_type=unsigned
        )
    return Pretrained(quantized, original, {"image": tested})


def _crops(count: int) -> list[np.ndarray]:
    random, photographs, found = np.random.default_rng(0), load_sample_images().images, []
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        top, left = (random.integers(extent - _SIDE) for extent in photograph.shape[:2])
        crop = photograph[top : top + _SIDE, left : left + _SIDE] / np.float32(255)
        found.append(np.ascontiguousarray(((crop - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None]))
    return found


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: list[np.ndarray]) -> None:
        self._feeds = iter({"image": image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@dataclass
class _ResNet:
    weights: dict[str, np.ndarray]
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[onnx.TensorProto] = field(default_factory=list)

    def model(self) -> onnx.ModelProto:
        x = self.node("Relu", "relu", self.conv("conv1", "bn1", "image", 2))
        x = self.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for block in sorted({".".join(name.split(".")[:2]) for name in self.weights if "layer" in name}):
            x = self.block(block, x, 2 if block.endswith(".0") and block != "layer1.0" else 1)
        x = self.node("Flatten", "flatten", self.node("GlobalAveragePool", "pool", x))
        self.node("Gemm", "logits", x, self.weights["fc.weight"], self.weights["fc.bias"], transB=1)
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, _SIDE, _SIDE])
        logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, "resnet", [image], [logits], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def block(self, name: str, x: str, stride: int) -> str:
        count, y = 3 if f"{name}.conv3.weight" in self.weights else 2, x
        for number in range(1, count + 1):
            y = self.conv(
                f"{name}.conv{number}", f"{name}.bn{number}", y, stride if number == count - 1 else 1
            )
            y = self.node("Relu", f"{name}.relu{number}", y) if number < count else y
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return self.node("Relu", f"{name}.relu", self.node("Add", f"{name}.add", y, x))

    def conv(self, name: str, norm: str, x: str, stride: int) -> str:
        parts = "weight", "bias", "running_mean", "running_var"
        gain, shift, mean, variance = (self.weights[f"{norm}.{part}"] for part in parts)
        scale, weight = gain / np.sqrt(variance + np.float32(1e-5)), self.weights[f"{name}.weight"]
        taps = weight.shape[-1]
        shape = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [taps // 2] * 4}
        return self.node("Conv", name, x, weight * scale[:, None, None, None], shift - mean * scale, **shape)

    def node(self, kind: str, name: str, *given: str | np.ndarray, **attributes: object) -> str:
        inputs = [one if isinstance(one, str) else f"{name}.{at}" for at, one in enumerate(given)]
        pairs = zip(given, inputs, strict=True)
        self.initializers += [
            numpy_helper.from_array(one, own) for one, own in pairs if not isinstance(one, str)
        ]
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name
