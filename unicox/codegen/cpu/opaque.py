"""Functions that TVM wrote, such as a sort. They go through the passes of its own pipeline."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from hwdesc.errors import Diagnostic, Error
from hwdesc.machine import targets
from hwdesc.model import Chip
from hwdesc.tir import nodes
from unicox.codegen.cpu.nans import keep_nans

_MARK = "unicox.opaque"


def mark(function: Any) -> Any:
    """The function, to be run on one thread: TVM may start a parallel loop for each element."""

    def make_serial(loop: Any) -> Any:
        if loop.kind != nodes.PARALLEL:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, nodes.SERIAL, loop.body)

    def drop_pragma(statement: Any) -> Any:
        """Some are of a kind that its code generator warns of."""
        return statement.body if statement.attr_key == "pragma_scope" else statement

    body = tvm_ffi.structural_map(function.body, [(tirx.For, make_serial), (tirx.AttrStmt, drop_pragma)])
    return function.with_body(body).with_attr(_MARK, True)


def is_marked(function: Any) -> bool:
    return _MARK in function.attrs


def lower(module: Any) -> Any:
    return tirx.get_tir_pipeline("default")[1]()(_run_pipeline(module, []))


def flatten(function: Any, chip: Chip) -> Any:
    """A function of pointers as loops like our own, for a program that has no TVM."""
    _check_alone(function)
    target = targets.to_tvm(chip.target)
    module = tvm.IRModule({"flat": function.with_attr("global_symbol", "flat")})
    bound = tirx.transform.BindTarget(target.with_host(target))(module)
    flat = _run_pipeline(bound, ["tirx.MakePackedAPI", "tirx.StorageRewrite", "tirx.VectorizeLoop"])["flat"]
    return tirx.PrimFunc(flat.params, flat.body, flat.ret_type).with_attr("tirx.noalias", True)


def _run_pipeline(module: Any, skipped: list[str]) -> Any:
    with tvm.transform.PassContext(disabled_pass=["tirx.AnnotateEntryFunc", *skipped]):
        return tirx.get_tir_pipeline("default")[0](keep_nans(module))


def _check_alone(function: Any) -> None:
    calls = nodes.find(function.body, tvm.ir.Call)
    if packed := [call for call in calls if call.op.name == "tirx.tvm_call_packed"]:
        message = f"the model can't be exported: it calls `{packed[0].args[0].value}` in TVM's runtime"
        raise Error(
            Diagnostic(
                message, hint="sorting and `TopK` need that runtime; do them in your program, or use `save`"
            )
        )
