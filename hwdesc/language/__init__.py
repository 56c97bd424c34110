"""Reads `.hw` files and YAML workloads into the checked model.

Resolving a target and compiling C are left to `machine`.

A file passes through these stages, which `files` drives:

    text        bytes become characters with a line and a column
    outline     characters become lines, nested by indentation, each starting with one of the `keywords`
    blocks      lines become the tree of `syntax`, each through `parser` and `grammar.lark`
    files       `use` and `param` fill a `namespace`, whose constants `scope` evaluates
    instrs      families expand; `statements` checks each `does`, `steps` and `values` each `emit`
    chips       memories, target and costs, with `attributes` for their quantities

Every stage adds to one `report` and carries on, within the `limits`.
`workload_file` reads YAML through `yaml_nodes`, and `workload_flow` checks the order of its statements.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
