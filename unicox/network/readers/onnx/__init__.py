"""From ONNX to a `Graph`, by way of Relax.

`files` opens a model and `importing` walks it. `operators` says how each node is imported: by TVM's
converter, by ONNX's definition, or by one of ours in `arithmetic`, `shaping`, `windows`, `resizing`,
`sampling`, `einsum` or `quantized`. What ONNX Runtime's optimizers leave is in `fused`, `fused_attention`
and `grouped_attention`.
"""
