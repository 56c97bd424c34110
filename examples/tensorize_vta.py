"""Tensorizes a hand-written TVM schedule for VTA. The sums stay in its accumulator until they are stored."""

import tvm
from tvm.script import tirx as T

import hwdesc


@T.prim_func(s_tir=True)
def main(X: T.Buffer((16, 64), "int8"), W: T.Buffer((4, 16, 16), "int8"), by: T.Buffer((1,), "int16"),
         Y: T.Buffer((16, 16), "int8")):  # fmt: skip
    a = T.sblock_alloc_buffer((16, 16), "int8", scope="global.vta_input")
    b = T.sblock_alloc_buffer((16, 16), "int8", scope="global.vta_weights")
    acc = T.sblock_alloc_buffer((16, 16), "int32", scope="global.vta_acc")
    for i, j in T.grid(16, 16):
        with T.sblock("reset"):
            m, n = T.axis.remap("SS", [i, j])
            acc[m, n] = 0
    for step in range(4):
        for i, r in T.grid(16, 16):
            with T.sblock("load_input"):
                s, m, k = T.axis.remap("SSS", [step, i, r])
                a[m, k] = X[m, s * 16 + k]
        for j, r in T.grid(16, 16):
            with T.sblock("load_weights"):
                s, n, k = T.axis.remap("SSS", [step, j, r])
                b[n, k] = W[s, n, k]
        for i, j, r in T.grid(16, 16, 16):
            with T.sblock("gemm"):
                m, n, k = T.axis.remap("SSR", [i, j, r])
                acc[m, n] += T.int32(a[m, k]) * T.int32(b[n, k])
    for i, j in T.grid(16, 16):
        with T.sblock("shift"):
            m, n = T.axis.remap("SS", [i, j])
            acc[m, n] = acc[m, n] >> T.int32(by[0])
    for i, j in T.grid(16, 16):
        with T.sblock("store"):
            m, n = T.axis.remap("SS", [i, j])
            Y[m, n] = T.int8(acc[m, n])


names = hwdesc.register("vta", assumed=True)
sch = tvm.s_tir.Schedule(main)
for block in "reset", "load_input", "load_weights", "gemm", "shift":
    sch.tensorize(sch.get_loops(block)[-3 if block == "gemm" else -2], names[f"vta_{block}"])
sch.tensorize(sch.get_loops("store")[0], names["vta_store.placed"])

kernel = tvm.compile(hwdesc.assign_slots(sch.mod, "vta"), "llvm").jit()
