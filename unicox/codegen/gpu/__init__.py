"""Kernels for GPUs.

`products` sees an operation as a matrix product, with the `moves` that can serve it, and `space` lists each
`schedule` of that, with its `panels`. `program` lists the launches: `statements`, and the product's `blocks`.
In those a `pipeline` takes the factors, by `feeds` or `copies`, to the `groups` of threads, which hold
`tiles`, and `results` takes the sums out. `emitting` and `inline_ptx` write the calls. `cuda` and `rocm` make
code of it all, which `build` holds for a `Kernel`, and `probes` tells whether that has the instruction.
"""
