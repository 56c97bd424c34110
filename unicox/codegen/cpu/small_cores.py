"""The last changes to a small core's loops, which keep LLVM from spending room on a speed that isn't there.

Counters and offsets have 32 bits. LLVM can't unroll a loop, or turn it into a call of `memcpy`. Nor can it
move the loads of a view out of the loop that declares it, from where they would only go to the stack.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from hwdesc import tir
from hwdesc.model import DTYPES
from hwdesc.tir import Expr, Stmt, nodes
from unicox.codegen.cpu import loops

_KEEP, _FENCE, _RENEW = "unicox.keep", "unicox.fence", "unicox.renew"
_ALIGNMENTS = 1, 2, 4
_LAUNDER = "@llvm.launder.invariant.group.p0"
# None becomes an instruction. LLVM may not duplicate the first, move an access across the second, or see
# through the others.
_DEFINITIONS = " ".join(
    [
        f"declare void @llvm.sideeffect() declare ptr {_LAUNDER}(ptr)",
        f"define void @{_KEEP}() {{ call void @llvm.sideeffect() noduplicate ret void }}",
        f'define void @{_FENCE}() {{ fence syncscope("singlethread") seq_cst ret void }}',
        *(
            f"define ptr @{_RENEW}{n}(ptr %at) {{ %p = call align {n} ptr {_LAUNDER}(ptr %at) ret ptr %p }}"
            for n in _ALIGNMENTS
        ),
    ]
)


@tirx.transform.prim_func_pass(opt_level=0)
def fence_views(function: Any, _module: Any, _context: Any) -> Any:
    """TVM tells LLVM that a view is apart from its buffer, so fences must keep the two in order.

    This is for every processor, since one may run a small core's loops in its place.
    """
    viewed = {one.data.args[0].source for one in nodes.find(function.body, tirx.DeclBuffer) if _is_view(one)}
    if not viewed:
        return function

    def fence(store: Stmt) -> Stmt:
        return nodes.sequence([_call(_FENCE), store, _call(_FENCE)]) if store.buffer in viewed else store

    return function.with_body(_define(tvm_ffi.structural_map(function.body, (tirx.BufferStore, fence))))


@tirx.transform.prim_func_pass(opt_level=0)
def keep_loops(function: Any, _module: Any, _context: Any) -> Any:
    def rewrite_store(store: Stmt) -> Stmt:
        return tirx.BufferStore(store.buffer, store.value, list(map(_narrow, store.indices)))

    rules = [
        (tvm.ir.TensorLoad, lambda load: tirx.BufferLoad(load.source, list(map(_narrow, load.indices)))),
        (tirx.BufferStore, rewrite_store),
        (tirx.DeclBuffer, _renew_view),
        (tirx.For, _keep_loop),
    ]
    return function.with_body(_define(tvm_ffi.structural_map(function.body, rules)))


@tirx.transform.prim_func_pass(opt_level=0)
def fence_conversions(function: Any, _module: Any, _context: Any) -> Any:
    """Keeps a vector's conversion between integers and floats apart from a product with a power of two.

    For Helium, LLVM 22 makes one fixed-point `vcvt` of the two. Where other code has that count of bits in a
    register, it writes the register's number in the count's place.
    """

    def fence(cast: Expr) -> Expr:
        is_from, is_to = (str(one.ty.dtype).startswith("float") for one in (cast.value, cast))
        if nodes.lanes_of(cast) == 1 or is_from == is_to:
            return cast
        real = cast if is_to else cast.value
        apart = tirx.call_llvm_pure_intrin(real.ty, "llvm.arithmetic.fence", real)
        return apart if is_to else tirx.Cast(cast.ty, apart)

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.Cast, fence)))


def keep_once(body: Stmt) -> Stmt:
    """A loop's body that LLVM won't duplicate."""
    return _define(nodes.sequence([_call(_KEEP), body]))


def _define(body: Stmt) -> Stmt:
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(_DEFINITIONS), body)


def _call(name: str) -> Stmt:
    return tirx.Evaluate(tirx.call_extern("void", name))


def _narrow(offset: Expr) -> Expr:
    if isinstance(offset, tirx.Ramp):
        return tirx.Ramp(_narrow(offset.base), _narrow(offset.stride), offset.lanes)
    if isinstance(offset, tirx.Add | tirx.Sub | tirx.Mul) and offset.ty.dtype.bits == 64:
        return type(offset)(_narrow(offset.a), _narrow(offset.b))
    if isinstance(offset, tirx.IntImm):
        return tir.constant(int(offset), DTYPES["i32"])
    return tirx.Cast(nodes.vector_type("int32", nodes.lanes_of(offset)), offset)


def _keep_loop(loop: Stmt) -> Stmt:
    if loop.kind != nodes.SERIAL:
        return loop
    counter = tirx.Var(loop.loop_var.name, "int32")
    work = nodes.substitute(loop.body, {loop.loop_var: counter.astype(loop.loop_var.ty.dtype)})
    is_copy = isinstance(work, tirx.BufferStore) and isinstance(
        work.value, tvm.ir.TensorLoad | tirx.Broadcast
    )
    body = nodes.sequence([_call(_KEEP), *[_call(_FENCE)] * is_copy, work])
    first, extent = (one.astype("int32") for one in (loop.min, loops.reveal(loop.extent)))
    return tirx.For(counter, first, extent, nodes.SERIAL, body)


def _is_view(declaration: Stmt) -> bool:
    return isinstance(declaration.data, tvm.ir.Call) and declaration.data.op.name == "tirx.address_of"


def _renew_view(declaration: Stmt) -> Stmt:
    if not _is_view(declaration):
        return declaration
    view, start = declaration.buffer, declaration.data
    alignment = min(int(view.data_alignment), _ALIGNMENTS[-1])
    return tirx.DeclBuffer(view, data=tirx.call_extern(start.ty, f"{_RENEW}{alignment}", start))
