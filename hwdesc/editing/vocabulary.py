"""The language's own words by their role, for highlighters, and a sentence on each for an editor to show."""

from typing import get_args

from hwdesc.editing.words import Role
from hwdesc.language import keywords
from hwdesc.language.assumptions import SUM
from hwdesc.language.chips import ATTRIBUTES
from hwdesc.language.statements import STATEMENT_FUNCTIONS
from hwdesc.language.values import STEP_FUNCTIONS
from hwdesc.model.chip import Body
from hwdesc.model.dtypes import DTYPES

_READERS = [reader for readers in ATTRIBUTES.values() for reader in readers.values()]
_UNITS = (unit for reader in _READERS for unit in getattr(reader, "units", ()))
_CHOICES = (word for reader in _READERS for word in getattr(reader, "meanings", ()))

VOCABULARY = {
    role: tuple(dict.fromkeys(words))
    for role, words in {
        Role.KEYWORD: keywords.STARTS,
        Role.MARK: (word for words in keywords.MARKS.values() for word in words),
        Role.TYPE: DTYPES,
        Role.FUNCTION: (*STATEMENT_FUNCTIONS, *STEP_FUNCTIONS, SUM),
        Role.ATTRIBUTE: (name for readers in ATTRIBUTES.values() for name in readers),
        Role.UNIT: (word for unit in _UNITS for word in unit.split() if word != "/"),
        Role.CHOICE: (*_CHOICES, *get_args(Body)),
    }.items()
}
# The usual kinds of target, with their usual options. Only TVM knows them all, and it is too slow to ask.
TARGETS = {"llvm": ("mtriple", "mcpu", "mattr", "mabi"), "cuda": ("arch",), "rocm": ("mcpu",)}

_SENTENCES = {
    Role.KEYWORD: {
        "use": "Brings in another `.hw` file, or a C file whose functions `emit` may call.",
        "param": "A whole number that `with` and `--vary` can override.",
        "instr": "An instruction: its operands, what it `does`, and how to `emit` it.",
        "memory": "A cache, a scratchpad or a register file.",
        "counter": "A C function, `int64_t name(void)`, that gives the cycles so far.",
        "chip": "A processor with its memories, and the costs of its instructions.",
        "each": "Makes a family: one instruction for each listed type or number.",
        "any": "A size that the compiler chooses for each call, as in `any 1 <= C <= 64`.",
        "needs": "Features that a chip must have for this instruction.",
        "assume": "Where the instruction equals its `does`, as in `assume a <= 127` or `sum(k[2]) < 32768`.",
        "does": "What the instruction computes, as in `does c[n] += a[n, k] * b[n, k]`.",
        "emit": "The code that carries the instruction out. Without it, plain loops emulate the instruction.",
        "config": "Calls that set the unit's state. Each runs again only when its arguments change.",
        "wait": "Waits for the work that `emit` started. It runs before anything touches the operands.",
        "enter": "Steps that run once before code that uses the instruction.",
        "leave": "Steps that run once after code that uses the instruction.",
        "threads": "How many of a GPU's threads issue the instruction together.",
        "target": "The processor, as a TVM target.",
        "has": "Features of the chip beyond its target's.",
        "cost": "The latency and the rate of an instruction or a family.",
        "compiler": "The program, and its arguments, that links a program for the chip.",
        "runner": "The program, and its arguments, that runs a program on the chip or on its simulator.",
        "let": "Names a value in `emit`, or declares an intermediate array in `does`.",
        "for": "Repeats its block for each constant of a range, as in `for m in 0..4`.",
    },
    Role.MARK: {
        "for": "Links the C file only into the `model`, or only into code for the `device`.",
        "with": "Overrides params of the used file.",
        "aligned": "The operand's address is a multiple of this size. The compiler copies it where it must.",
        "encoded": "Weights in the unit's own format: the C function that makes it, and its size.",
        "in": "Leads the values that the name takes.",
    },
    Role.ATTRIBUTE: {
        "cores": "How many cores the chip has.",
        "clock": "The frequency of a core.",
        "timeout": "How long a `runner` may give no result.",
        "latency": "Cycles until a result can be accumulated into again, or until a memory answers.",
        "rate": "Instructions that one core starts in a cycle, as in `2 / cycle`.",
        "energy": "The energy of one call, or of reading or writing one byte.",
        "area": "The silicon that it takes.",
        "size": "The memory's capacity.",
        "width": "The size of one register. It marks a register file.",
        "bandwidth": "Bytes that the memory gives one core in a cycle.",
        "per": "Whether each `core` has a memory of this size, or the `chip` has one.",
        "from": "The memory that fills this one.",
        "scope": "TVM's name for a GPU's memory.",
        "base": "The C symbol or the address at which the memory starts.",
        "order": "Whether the `unit` keeps commands on this memory in order, or the `compiler` must.",
        "overlap": "The share, from 0 to 1, of a transfer's use of this memory that doesn't stop the unit.",
        "section": "The memory's linker section.",
        "holds": "With `weights`, an exported model's weights lie in this memory.",
        "model": "A C function that stands in for the assembly wherever the model runs.",
    },
    Role.VALUE: {
        "thread": "In the subscripts of an `addr`, the thread's number in its group.",
        "inside": "It is 0 where a GPU's copy lies beyond a border and must write zeros, and else 1.",
        "pending": "How many of the latest batches a GPU's `wait` may leave in flight.",
    },
    Role.FUNCTION: {
        "abs": "`abs(x)` is the magnitude.",
        "min": "`min(x, y)` is the smaller value, or NaN if either is.",
        "max": "`max(x, y)` is the larger value, or NaN if either is.",
        "popcount": "`popcount(x)` counts the bits that are set.",
        "round": "`round(x)` is the nearest whole number, with ties to even.",
        "select": "`select(x < y, a, b)` is `a` where the comparison holds, and else `b`.",
        "saturate": "`saturate(x, i8)` clamps to the type's finite values, then casts to it.",
        "rounding_shift": "`rounding_shift(x, n)` is `x / 2^n` to nearest, with ties up.",
        "rounding_shift_away": "`rounding_shift_away(x, n)` is `x / 2^n` to nearest, with ties away from 0.",
        "high_multiply": "`high_multiply(x, y)` is the high half of the product.",
        "doubling_high_multiply": "The high half of twice the product, saturated, as Arm's SQDMULH.",
        "rounding_high_multiply": "The high half of twice the product, with ties up, as Arm's SQRDMULH.",
        "sum": "In `assume`, `sum(k)` bounds the partial sums along `k`, and `sum(k[2])` those of each pair.",
        "splat": "`splat(x, n)` repeats `x` end to end, `n` times.",
        "bitcast": "`bitcast(x, i32)` gives the same bits as lanes of another type.",
        "addr": "`addr(x)` passes the address of an operand's first element to a call.",
        "stride": "`stride(x, axis)` is the step along an axis, in elements. The default axis is 0.",
        "slot": "`slot(x)` is the offset in bytes of a placed operand in its memory.",
        "base": "`base(x)` passes the array that holds a placed operand to a TIR built-in.",
        "asm": '`asm("text", "constraints", operands...)` is inline assembly, in LLVM\'s syntax.',
    },
}


def explain_word(role: Role, word: str) -> str | None:
    if role in (Role.TYPE, Role.FUNCTION) and (dtype := DTYPES.get(word)):
        kind = "float" if dtype.is_float else f"{dtype.kind} integer"
        lowest, largest = (
            f"{end:g}" if dtype.is_float else f"{end:,}" for end in (dtype.lowest, dtype.largest)
        )
        return f"{dtype.bits}-bit {kind}, from {lowest} to {largest}."
    return _SENTENCES.get(role, {}).get(word)
