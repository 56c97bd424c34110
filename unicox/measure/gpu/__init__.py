"""Trials on an NVIDIA GPU, which may be in a machine that has only nvcc.

The `site` writes candidates into a `folder`, beside the `exam` of their workload. There `run.sh` builds each
with `driver.cpp`, runs it as a process of its own, and adds a line to the `results`.
"""
