"""A pass that keeps LLVM from unrolling a loop whose float sums nearly fill a large file of registers.

With two steps of a 6 x 4 block in one loop, LLVM may spill every sum, which halves the speed on a Zen 4.
Whether it does depends on the code around the loop, so a trial of the product alone doesn't show it.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from hwdesc.tir import Stmt, nodes
from unicox.codegen.cpu import small_cores

_FEWEST_SUMS = 20


@tirx.transform.prim_func_pass(opt_level=0)
def keep_crowded_loops(function: Any, _module: Any, _context: Any) -> Any:
    """It runs once the blocks are unrolled."""

    def keep(loop: Stmt) -> Stmt:
        steps = loop.body.seq if isinstance(loop.body, tirx.SeqStmt) else []
        values = [step.value for step in steps if isinstance(step, tirx.BufferStore)]
        calls = (one for one in values if isinstance(one, tvm.ir.Call))
        sums = sum(one.op.name == "tirx.call_llvm_intrin" and "float" in str(one.ty.dtype) for one in calls)
        if loop.kind != nodes.SERIAL or sums < _FEWEST_SUMS:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, small_cores.keep_once(loop.body))

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.For, keep)))
