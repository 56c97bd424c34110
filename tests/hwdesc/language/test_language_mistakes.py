"""Each bad description beside its messages. `»` marks where each caret must point."""

import pytest
from marked_text import assert_mistakes, unmarked

import hwdesc

HEAD = "instr dot(c: i32[16], a: u8[16, 4], b: i8[16, 4])\n"
DOES = "    does c[n] += a[n, k] * b[n, k]\n"
DOT = HEAD + DOES
EMIT = 'use "npu.c"\n' + DOT + "    emit "
FILL = 'use "npu.c"\nmemory spad\ninstr fill(c: i32[4] @ spad)\n    does c[n] = 0\n    emit '
CHIP = 'chip small(cores = 1)\n    target llvm(mcpu = "haswell")\n'
BESIDE = {
    "npu.c": "this is never compiled",
    "tile.hw": "param DIM = 4\ninstr add(c: i32[DIM], a: i32[DIM])\n    does c[n] += a[n]\n",
}

SYNTAX = [
    (HEAD + "    does c[n] += a»[n, k * b[n, k]\n    emit c = llvm.x(c)", "this `[` is never closed"),
    ("instr dot»(c: i32[16]\n    does c[n] = 0", "this `(` is never closed"),
    (HEAD + "    does c[n] += a[n, k») * b[n, k]", "expected `,` or `]`, found `)`"),
    (HEAD + "    does c[n] += a[n, k] *»", "expected an expression, found the end of the line"),
    (HEAD + "    does c[n] += a[n, k] »\u00d7 b[n, k]", "found the character U+00D7"),
    (HEAD + "    »dose c[n] += a[n, k]", "unknown clause `dose`; did you mean `does`?"),
    (HEAD + "»does c[n] += a[n, k] * b[n, k]", "`does` belongs indented under `instr`"),
    (DOT + "    »param N = 1", "`param` belongs at the top of a file"),
    (DOT + '  »needs "avx2"', "indentation matches no block"),
    (DOT + '        »needs "avx2"', "the line above opens no block"),
    ("  »param A = 1\nparam B = A", "indentation matches no block"),
    (DOT + "    needs »avx2", "expected a string in double quotes, found `avx2`"),
    (DOT + '    needs »"avx2', "a string ends on the line where it begins"),
    (DOT + "    »enter", "`enter` has no steps"),
    ("instr f(c »@ spad: i32[4])\n    does c[n] = 0", "`@` follows the type"),
    ("»// a comment", "comments start with `#`"),
    ("»instruction f(c: i32[4])\n    does c[n] = 0", "unknown declaration `instruction`"),
    (DOT + "    »emit", "`emit` has no steps"),
    (DOT + "    threads »1", "`threads` must be from 2 to 1,024, not 1"),
    (DOT + "    threads 32\n    emit »c = tir.f(a)", "must divide evenly among them"),
    (
        DOT + "    threads 16\n    emit c = tir.f(»a[0])",
        "16 threads share this operand, so it takes no subscripts",
    ),
    (DOT + "    threads 16\n    emit c = tir.f(addr(a[0, »thread]))", "subscript 15 is outside `a`"),
    (DOT + "    threads 16\n    emit c = tir.f(addr(»a[min(thread, 2)]))", "must add a fixed amount"),
    (DOT + "    emit c = tir.f(addr(a[»thread]))", "unknown param `thread`"),
    (DOT + "    emit c = tir.f(»pending)", "unknown name `pending`"),
    (EMIT + 'c = llvm.f(»"word")', "only a TIR built-in takes a string"),
    (EMIT + 'c = tir.f(»"two words")', "that must be one word"),
    (EMIT + "c = tir.f(»base(a))", "`base` takes a whole operand that has an `@`"),
    (FILL + "f(slot(c), »base(c))", "only in a `tir.` call"),
    (HEAD + '    does c[n] += a[n, k] * b[n, k] * »tir.f("word")', "`tir.f`"),
    ("memory spad(»scope = shared)", "`scope` takes TVM's name for a memory"),
    (EMIT + "»for m in 0..4", "`for` has no steps"),
]

CONSTANTS = [
    ("param A = »B\nparam B = 1", "unknown param `B`"),
    ("param A = 1\nparam »A = 2", "param `A` is defined twice"),
    ("param A = »1.5", "expected a whole number"),
    ("param A = 7 »/ 2", "7 / 2 is not a whole number"),
    ("param A = 7 »/ 0", "division by zero"),
    ("param A = »i8", "expected a number, found the type `i8`"),
    ("param »i8 = 1", "`i8` is already the name of a type"),
    ("instr f(c: »int32[4])\n    does c[n] = 0", "unknown type `int32`; did you mean `i32`?"),
    ("instr f(c: i32[»0])\n    does c[n] = 0", "an extent must be at least 1"),
    ("instr f(c: »4)\n    does c[n] = 0", "expected a type"),
]

DOES_CLAUSES = [
    ("instr »f(c: i32[4])", "`f` has no `does`"),
    (DOT + "    »does c[n] += a[n, k]", "only one `does`"),
    (DOT + DOT.replace("dot", "»dot"), "instruction `dot` is defined twice"),
    ("instr f(c: i32[4], »c: i32[4])\n    does c[n] = 0", "operand `c` is defined twice"),
    ("instr f(c: i32[4], »a: i8[4])\n    does c[n] = 0", "`does` never uses operand `a`"),
    (HEAD + "    does c[n] += a[n, k] * »w[n, k]", "unknown operand `w`"),
    (HEAD + "    does c[n] += a[n, k] * »b[n]", "`b` has 2 axes, but here it has 1 subscript"),
    (HEAD + "    does c[n] += a[n, k] * b[»k, j]", "index `k` has extent 16 in `b`, but 4 in `a`"),
    (HEAD + "    does c[n] = a[n, »k] * b[n, k]", "index `k` is missing on the left of `=`"),
    (HEAD + "    does c[n] += a[n, k »+ 1] * b[n, k]", "`k + 1` runs from 1 to 4, outside `a`"),
    (HEAD + "    does c[»0] += a[n, k] * b[n, k]", "a written subscript must be a plain index"),
    (HEAD + "    does c[n] += a[n, »n] * b[n, k]", "index `n` subscripts `a` twice"),
    (HEAD + "    does c[n] += »c[n] + a[n, k] * b[n, k]", "`does` reads `c`, which it writes"),
    (HEAD + "    does c[n] += a[n, k] * »a[n, j] * b[n, k]", "`a` is read as `a[n, j]` and as `a[n, k]`"),
    ("instr f(c: f32[4], a: f32[4])\n    does c[n] = a[n] »>> 1", "`>>` takes integers"),
    (HEAD + "    does c[n] += a[n, k] * b[n, k] * »k", "an index can't be used as a value"),
    (HEAD + "    does c[n] += »exp(a[n, k] * b[n, k])", "unknown function `exp`"),
    (HEAD + "    does c[n] += »max(a[n, k] * b[n, k])", "`max` takes 2 arguments, not 1"),
    (HEAD + "    does c[n] »+= a[n, k] * b[n, k] * 0.5", "computed in `f32`, but `c` holds `i32`"),
    (HEAD + "    does »3 += a[n, k] * b[n, k]", "the left side must be one element"),
    ("instr f(c: u8[4], a: u8[4])\n    does c[n] = a[n] + »256", "256 is outside `u8`"),
    ("instr f(c: u8[4], a: u8[4])\n    does c[n] = a[n] * »-1", "-1 is outside `u8`"),
    ("instr f(c: f16[4], a: f16[4])\n    does c[n] = a[n] * »1e6", "too large for `f16`"),
    ("instr f(c: i8[4], a: i32[4])\n    does c[n] »= a[n]", "put the whole value in `i8(...)`"),
    ("instr f(c: i8[4], a: i32[4])\n    does c[n] »= i8(a[n]) + 1", "computed in `i32`, but `c` holds `i8`"),
    ("instr f(c: i64[4], a: f16[4])\n    does c[n] »= i32(a[n])", "computed in `f16`"),
]

TABLE = "instr f(y: i8[4], x: u8[4], t: i8[16])\n    does "
TABLES = [
    (TABLE + "y[n] = t[»x[n]]", "`x[n]` runs from 0 to 255, outside `t`, whose extent here is 16"),
    (TABLE + "y[n] = t[x[n] »- 1]\n    assume x < 16", "`x[n] - 1` runs from -1 to 14, outside `t`"),
    (TABLE + "y[n] = t[x[n] * 0 + »n]", "give the table a separate axis"),
    (TABLE + "y[n] = t[x[n] * »0.5]", "a subscript is computed in `i64`"),
    (TABLE + "y[»x[n]] = t[n]", "a written subscript must be a plain index, and not a value"),
    (TABLE + "y[n] = t[x[n] & 15] + »t[0]", "`t` is looked up along other axes than before"),
    (TABLE.replace("u8", "f32") + "y[n] = t[»x[n]]", "a subscript takes integers, and `x` is `f32`"),
    (
        TABLE + "\n        let u: i8[16]\n        u[e] = t[e]\n        y[n] = »u[x[n] & 15]",
        "a table must be an operand, and `u` is a `let`",
    ),
]

UNIT = 'use "npu.c"\n' + DOT.replace("b: i8[16, 4]", "b: i8[16, 4] MARK")
CALL = "    emit let id: i32 = f(addr(c), addr(a), addr(b))\n"
PLAIN, ENCODED = UNIT.replace(" MARK", "") + CALL, UNIT.replace("MARK", "encoded(planes, 72 B)")
UNITS = [
    (UNIT.replace("MARK", "»aligned 24 B") + CALL, "an alignment is a power of two"),
    (UNIT.replace("MARK", "»aligned 8 KiB") + CALL, "up to 4,096 B, and not 8,192 B"),
    (UNIT.replace("MARK", "aligned »32") + CALL, "`aligned` needs a unit"),
    (UNIT.replace("MARK", "»encoded(planes, 2 MiB)") + CALL, "an encoded tile has at most 1,048,576 B"),
    (UNIT.replace("MARK", "»encoded(planes, 72 B)"), "`encoded` needs an `emit`, and `dot` has none"),
    (ENCODED + "    emit f(addr(c), stride(»b))", "`b` is encoded, so it has no elements and no strides"),
    (ENCODED + "    emit c = llvm.x(»b)", "pass `addr(b)` to a call"),
    (PLAIN.replace("i32[16]", "i32[16] encoded(»planes, 72 B)"), "`c` is a result, so it can't be `encoded`"),
    (DOT + "    »wait f()", "`wait` needs an `emit`"),
    (PLAIN + "    wait f(id)\n    »wait f(id)", "only one `wait`"),
    (PLAIN + "    wait f(»ticket)", "unknown name `ticket`"),
    (PLAIN + "    config f(»id)", "unknown name `id`"),
    (PLAIN + "    config »f(a)", "`config` takes scalars and addresses, not `u8[64]`"),
    (PLAIN + "    »config let x = 1", "`config` holds only calls"),
    (PLAIN + "    threads 32\n    »config f(0)", "has `threads`, takes no `config`"),
    ('memory near(»base = "tcm")', "`base` takes a C symbol, with no quotes, or an address"),
    ("memory near(base = »tcm)", "unknown symbol `tcm`"),
    ('memory »near(base = 64, scope = "shared")', "so it takes no `base`"),
    ("memory near(»overlap = 70)", "`overlap` takes a number from 0 to 1"),
    ("memory near(order = »device)", "`order` is `unit` or `compiler`"),
    (
        FILL.replace("spad\n", "spad(base = 0x102)\n").replace("fill", "»fill") + "f(addr(c))",
        "`c` must be aligned to 4 B, and `spad` starts at 0x102",
    ),
]

OTHER_CLAUSES = [
    (DOT + "    assume »c <= 5", "`assume` is about inputs"),
    (DOT + "    assume 0 <= »x", "unknown operand `x`"),
    (DOT + "    assume a »<= b", "compares a whole operand with a constant"),
    (DOT + "    assume a[0, 0] »<= 5", "compares a whole operand with a constant"),
    (DOT + "    assume »sum(n) <= 5", "`sum` takes indices that `does` sums over"),
    (DOT + "    assume »sum() <= 5", "`sum` takes at least one index"),
    (DOT + "    assume »sum(k, k) <= 5", "`k` is listed twice"),
    (DOT + "    assume sum(k[»3]) <= 5", "a group along `k` must divide its extent of 4, and 3 doesn't"),
    (DOT + "    assume sum(k) <= 5, »sum(k[2]) <= 5", "may bound only one `sum`"),
    (DOT + "    assume sum(k) »> 0", "a sum starts at 0"),
    (HEAD + "    does c[n] max= a[n, k] * b[n, k]\n    assume »sum(k) < 9", "one `+=` of integers"),
    (DOT + "    assume a < 10, a »> 9", "no value of `a` meets this"),
    (DOT + '    needs »"+avx2"', "not the name of a feature"),
    (DOT + "    each T in i8, »i8", "`i8` is listed twice"),
    (DOT + "    each T in i8, »uint8", "did you mean `u8`?"),
    (DOT + "    each N in »-1", "`each` can't take -1"),
    (DOT + "    each N in 1\n    each »N in 2", "`N` is already the name of something else"),
]

EMITS = [
    (DOT + "    »emit llvm.x(a, b)", "`emit` never writes `c`"),
    (DOT + "    emit »f(addr(c))", "unknown function `f`; no C file is used"),
    (EMIT + "c = »x86.dot(a, b)", "begins with `llvm.` or `tir.`"),
    (EMIT + "»a = llvm.x(b)", "`a` is an input"),
    (EMIT + "c = »a", "expected `i32[16]`, found `u8[64]`; `bitcast(..., i32)` keeps the bits"),
    (EMIT + "c = i32(a »* b)", "`*` needs values of the same type, but has `u8[64]` and `i8[64]`"),
    (EMIT + "c = llvm.x(»llvm.y(a))", "the result type of `llvm.y` is unknown"),
    (EMIT + "c = llvm.x(»z)", "unknown name `z`"),
    (EMIT + "c = llvm.x(a[»16])", "subscript 16 is outside `a`"),
    (EMIT + "c = llvm.x(»a[0, 0, 0])", "`a` has 2 axes"),
    (EMIT + "c = llvm.x(»bitcast(a[0, 0], i32))", "can't turn the 8 bits of `u8` into `i32`"),
    (EMIT + "c = llvm.x(splat(1, »0))", "a count of at least 1"),
    (EMIT + "c = llvm.x(i8(»200))", "200 is outside `i8`"),
    (EMIT + "c = »addr(a)", "`addr` can only be an argument"),
    (EMIT + "f(addr(c), stride(a, »2))", "`a` has no axis 2"),
    (EMIT + "f(addr(c), »slot(a))", "`a` is not placed"),
    (EMIT + "f(addr(c))\n    leave g(addr(»a))", "can't see operand `a`"),
    (DOT + "    enter »npu_acquire()", "no C file is used"),
    (FILL.replace("@ spad", "@ »spat") + "f(slot(c))", "unknown memory `spat`; did you mean `spad`?"),
    (FILL + "f(»addr(c))", "`c` lives in `spad`, so it has no address for C"),
    (FILL + "f(slot(c) / »3)", "must divide the tile's 16 bytes"),
    (CHIP + '    runner "a"\n    »runner "b"', "only one `runner`"),
    (CHIP + '    compiler »"", "-O2"', "starts with the name of a program"),
    (CHIP + '    runner "a", »"\x1b"', "only printable characters"),
    ('chip gpu\n    target cuda\n    »runner "a"', "needs an `llvm` target"),
    ("chip »slow(timeout = 5 s)\n    target llvm", "this chip has none"),
    (FILL.replace("fill", "»fill") + "f(0)", "pass `slot(c)` to a call"),
    (CHIP + "    counter »cycles", "no C file is used"),
    ('use "npu.c"\n' + CHIP + "    counter a\n    counter »b", "only one `counter`"),
    ('use "npu.c"\ncounter a\ncounter »b', "only one `counter`"),
    ("counter »cycles", "no C file is used"),
    (EMIT + "c »+ 1", "nothing uses this value"),
    (EMIT + "\n        let x = c\n        c = »x[16]", "`x` takes one subscript, from 0 to 15"),
    (EMIT + "\n        let x = a\n        c = i32(»x[0, 0])", "`x` takes one subscript"),
    (EMIT + "let »a = b", "`a` is already the name of an operand"),
    (EMIT + "\n        let x = a\n        f(addr(c), addr(»x))", "`x` is not an operand"),
    (EMIT + "for m in »4..0\n        c[m] = 0", "runs backwards"),
    (EMIT + "\n        for m in 0..2\n            let x = c\n        c = »x", "unknown name `x`"),
]

FILES = [
    ('use »"nowhere.hw"', "cannot find `nowhere.hw`"),
    ('use »"tiles.hw"', "did you mean `tile.hw`?"),
    ('use »"tile"', "takes a `.hw` or a `.c` file"),
    ('use »"bad.hw"', "`use` goes in a circle: bad.hw -> bad.hw"),
    ('use "tile.hw" with »DIN = 8', "unknown param `DIN`; did you mean `DIM`?"),
    ('use "npu.c" with »DIM = 8', "a C file has no params"),
    ('use "tile.hw"\nuse »"tile.hw" with DIM = 8', "used with two values of `DIM`"),
    ('use "tile.hw" with DIM = 8\nuse »"tile.hw"', "used with two values of `DIM`"),
    ('use "tile.hw"\nparam »DIM = 8', "param `DIM` is defined twice"),
    ('use "tile.hw"\ninstr »add(c: i8[4])\n    does c[n] = 0', "instruction `add` is defined twice"),
]

CHIPS = [
    ("chip »small(cores = 1)", "has no `target`"),
    (CHIP + "    target »cuda", "only one `target`"),
    (CHIP + CHIP.replace("small", "»big"), "only one `chip`"),
    (CHIP.replace("cores = 1", "»cores = 0"), "`cores` must be at least 1"),
    (CHIP.replace("cores = 1", "clock = »3.5"), "`clock` needs a unit"),
    (CHIP.replace('"haswell"', "»haswell"), "a string needs quotes"),
    (CHIP + "    memory l1(size = 4 »cycle)", "`size` is measured in `B`, `KiB`"),
    (CHIP + "    memory l1(size = 32 »KB)", "not `KB`"),
    (CHIP + "    memory l1(size = »0 B)", "leave out what is unknown"),
    (CHIP + "    memory l1(size = »0.5 B)", "a whole number of bytes"),
    (CHIP + "    memory l1(bandwidth = 4 »B)", "`B / cycle`"),
    (CHIP + "    memory l1(energy = 4 »mm2)", "`energy` is measured in `fJ`, `pJ`"),
    (CHIP + "    memory l1(area = »4)", "`area` needs a unit: `mm2` or `um2`"),
    (DOT + CHIP + "    cost dot(energy = 4 »pJ / B)", "not `pJ / B`"),
    (CHIP + "    memory l1(»sise = 4 B)", "unknown attribute `sise`; did you mean `size`?"),
    (CHIP + "    memory l1(size = 4 B, »size = 4 B)", "`size` is given twice"),
    (CHIP + "    memory l1(per = »socket)", "`per` is `core` or `chip`"),
    (CHIP + "    memory l1(from = »l9)", "unknown memory `l9`"),
    (CHIP + "    memory l1(from = »l2)\n    memory l2(from = l1)", "from `l1` back to itself"),
    (CHIP + "    memory »regs(size = 100 B, width = 64 B)", "no multiple of its width"),
    ("memory l1\n" + CHIP + "    memory »l1", "memory `l1` is defined twice"),
    (DOT + CHIP + "    cost »dots(latency = 4 cycle)", "unknown instruction `dots`; did you mean `dot`?"),
    (DOT + CHIP + "    cost dot(rate = 2 »cycle)", "`rate` is measured in `/ cycle`"),
    (DOT + CHIP + "    cost dot()\n    cost »dot()", "the cost of `dot` is defined twice"),
]

INDEPENDENT = [
    (HEAD + "    does c[n] += »x[n, k] * »y[n, k]", "unknown operand `x`", "unknown operand `y`"),
    ("instr f(c: »i33[4], a: i8[4])\n    does c[n] += »x[n]", "unknown type", "unknown operand `x`"),
    ("param A = »(1\nparam B = 2 »2\n" + HEAD + "    does »d[n] = 0", "never closed", "found `2`", "`d`"),
    (HEAD + "    does c[n] += »)\n    emit c = llvm.x(»z)", "found `)`", "unknown name `z`"),
    (EMIT + "\n        c = »x\n        c = »y", "unknown name `x`", "unknown name `y`"),
    (CHIP + "    memory l1(size = »1, latency = »2)", "`size` needs a unit", "`latency` needs a unit"),
]

NO_FOLLOW_ON = [
    ("param N = »M\ninstr f(c: i32[N])\n    does c[n] = N", "unknown param `M`"),
    ("param N = »]\ninstr f(c: i32[N])\n    does c[n] = N\n    emit c = N", "found `]`"),
    ('use »"no.hw"\n' + CHIP + "    cost dot()\n    memory l1(size = N B, from = l2)", "cannot find"),
    ('use »"no.c"\n' + DOT + "    emit f(addr(c))", "cannot find"),
    ("instr dot(»,)\n" + DOES + CHIP + "    cost dot()\n    cost dot_i8()", "found `,`"),
    ("instr f(c: T[4])\n    each T in i8, u8\n    does c[n] = »x[n]\n" + CHIP + "    cost f_u8()", "`x`"),
    ("instr f(c: T[4])\n    each T »of i8, u8\n    does c[n] = 0", "expected `in`"),
    (EMIT + "\n        let x: »i33[16] = c\n        c = x", "unknown type"),
    (EMIT + "for m in 0..20\n        c[»m] = 0", "subscript 16 is outside"),
    (CHIP + "    memory l2(size »4 B)\n    memory l1(from = l2)", "expected `=`"),
    ("chip small\n    target llvm(»=)", "found `=`"),
]

CASES = [
    *(*SYNTAX, *CONSTANTS, *DOES_CLAUSES, *TABLES, *UNITS, *OTHER_CLAUSES, *EMITS, *FILES, *CHIPS),
    *(*INDEPENDENT, *NO_FOLLOW_ON),
]


@pytest.mark.parametrize("case", CASES, ids=[case[1] for case in CASES])
def test_mistake(case, tmp_path):
    text, places = unmarked(case[0])
    for name, content in {**BESIDE, "bad.hw": text}.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    assert_mistakes(hwdesc.check(tmp_path / "bad.hw"), places, case[1:])


def test_a_mistake_shows_both_places_with_carets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dot.hw").write_text(DOT.replace("i8[16, 4]", "i8[16, 8]"))
    (mistake,) = hwdesc.check("dot.hw")
    assert str(mistake).splitlines() == [
        "dot.hw:2:33: error: index `k` has extent 8 in `b`, but 4 in `a`",
        "        does c[n] += a[n, k] * b[n, k]",
        "                                    ^",
        "dot.hw:2:23: note: it is 4 here",
        "        does c[n] += a[n, k] * b[n, k]",
        "                          ^",
    ]


def test_a_mistake_in_a_used_file_is_reported_there_once(tmp_path):
    (tmp_path / "base.hw").write_text("param A = B")
    (tmp_path / "left.hw").write_text('use "base.hw"')
    (tmp_path / "top.hw").write_text('use "left.hw"\nuse "base.hw"\nparam C = A')
    (mistake,) = hwdesc.check(tmp_path / "top.hw")
    assert str(mistake.location) == f"{tmp_path / 'base.hw'}:1:11"


@pytest.mark.parametrize(("name", "cause"), [("missing.hw", "No such file"), (".", "Is a directory")])
def test_an_unreadable_path_names_the_cause(tmp_path, name, cause):
    (mistake,) = hwdesc.check(tmp_path / name)
    assert cause in mistake.message
