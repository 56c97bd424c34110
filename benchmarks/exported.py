"""Transformers as users get them: exported by PyTorch, then quantized by ONNX Runtime's tools.

    pip install torch transformers onnxscript onnxruntime
    python benchmarks/exported.py FOLDER dinov2 whisper smollm2 smollm2_step

For each name it writes NAME.onnx in f32, NAME-dynamic.onnx, and an input in NAME.npz. A decoder also gets
4-bit weights in blocks of 32: NAME-q4.onnx computes in f32, and NAME-q4i8.onnx may quantize its activations
to bytes (`accuracy_level` 4). `smollm2_step` is one token's step, with a cache of a fixed size.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

_DECODER, _TOKENS, _CACHED = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 256
_STORY = "Once upon a time there was a little girl who lived in a small village by the sea with her"


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class _Prompt(_FirstOutput):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, attention_mask=torch.ones_like(ids)).logits


class _FixedCache:
    """What an attention layer asks of a cache: to put its new keys and values among the earlier ones."""

    def __init__(self, position: torch.Tensor, past: tuple[torch.Tensor, ...]) -> None:
        self.position, self.tensors = position, list(past)

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, **_: object) -> list[torch.Tensor]:
        for index, new in enumerate((keys, values), 2 * layer):
            self.tensors[index] = self.tensors[index].index_copy(2, self.position, new)
        return self.tensors[2 * layer : 2 * layer + 2]


class _Step(_FirstOutput):
    def forward(self, ids: torch.Tensor, position: torch.Tensor, *past: torch.Tensor) -> tuple:
        body, cache = self.model.model, _FixedCache(position, past)
        x = body.embed_tokens(ids)
        angles = body.rotary_emb(x, position[None])
        mask = torch.where(torch.arange(_CACHED) <= position[:, None], 0.0, torch.finfo(x.dtype).min)
        for layer in body.layers:
            x = layer(x, attention_mask=mask[None, None], position_embeddings=angles, past_key_values=cache)
        return self.model.lm_head(body.norm(x)), *cache.tensors


def load(name: str, layers: int | None) -> tuple[torch.nn.Module, dict[str, torch.Tensor], list[str]]:
    """The module, its inputs, and the names of its outputs."""
    torch.manual_seed(0)
    if name == "dinov2":
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        model.encoder.layer = model.encoder.layer[:layers]
        return _FirstOutput(model), {"pixels": torch.randn(1, 3, 224, 224)}, ["hidden"]
    if name == "whisper":
        model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
        model.layers = model.layers[:layers]
        return _FirstOutput(model), {"features": torch.randn(1, 80, 3000) / 2}, ["hidden"]
    model = transformers.AutoModelForCausalLM.from_pretrained(_DECODER, dtype=torch.float32, use_cache=False)
    model.model.layers = model.model.layers[:layers]
    ids = transformers.AutoTokenizer.from_pretrained(_DECODER)(_STORY, return_tensors="pt").input_ids
    if name == "smollm2":
        return _Prompt(model), {"input_ids": ids[:, :_TOKENS]}, ["logits"]
    parts = [f"{part}_{layer}" for layer in range(len(model.model.layers)) for part in ("key", "value")]
    shape = 1, model.config.num_key_value_heads, _CACHED, model.config.head_dim
    inputs = {"input_ids": ids[:, :1], "position": torch.tensor([0])}
    inputs |= {f"past_{part}": torch.zeros(shape) for part in parts}
    return _Step(model), inputs, ["logits", *(f"present_{part}" for part in parts)]


def export(name: str, folder: Path, layers: int | None) -> None:
    module, inputs, outputs = load(name, layers)
    stem = folder / (f"{name}_{layers}" if layers else name)
    np.savez(f"{stem}.npz", **{key: value.numpy() for key, value in inputs.items()})
    names = {"input_names": list(inputs), "output_names": outputs}
    if name == "smollm2":
        names["dynamic_axes"] = {key: {1: "sequence_length"} for key in (*inputs, *outputs)}
    arguments = tuple(inputs.values())
    with torch.no_grad():
        torch.onnx.export(module.eval(), arguments, f"{stem}.onnx", **names, dynamo=False, opset_version=18)
    quantization.quantize_dynamic(f"{stem}.onnx", f"{stem}-dynamic.onnx")
    if name.startswith("smollm2"):
        for form, level in ("q4", None), ("q4i8", 4):
            model = onnx.load(f"{stem}.onnx")
            tool = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=level)
            tool.process()
            onnx.save(tool.model.model, f"{stem}-{form}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=["dinov2", "whisper", "smollm2", "smollm2_step"])
    parser.add_argument("--layers", type=int, help="keeps only the first ones, as NAME_LAYERS")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        export(name, options.folder, options.layers)


if __name__ == "__main__":
    main()
