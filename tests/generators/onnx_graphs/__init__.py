"""The parts of the generator of ONNX graphs. Importing a module of recipes registers them."""

from generators.onnx_graphs import elementwise, fused, images, moves, products, quantized, reductions

__all__ = ["elementwise", "fused", "images", "moves", "products", "quantized", "reductions"]
