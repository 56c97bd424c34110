"""An `asm` as a function of CUDA C++, which nvcc inlines.

It takes the address of each value, since TVM has no type for a vector of many registers. In the text, such a
vector is the list of its registers in braces.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from hwdesc.errors import Diagnostic, Error
from hwdesc.model import emit
from hwdesc.tir import Expr, Stmt

_MARK = "inline_ptx"  # a call of this carries a function's definition, until `extract` takes it out
_PIECE = re.compile(r"\$(\d+)|\$\{(\d+)\}|\$\$|%")


class _Register(NamedTuple):
    type: str
    bytes: int


_REGISTERS = {
    "h": _Register("uint16_t", 2),
    "r": _Register("uint32_t", 4),
    "l": _Register("uint64_t", 8),
    "f": _Register("float", 4),
    "d": _Register("double", 8),
}


def call(assembly: emit.Call, result: Expr | None, operands: list[Expr | int]) -> Stmt:
    """A constant is a number, and any other operand an address: its own, or where its value lies."""
    numbers = {at: operand for at, operand in enumerate(operands) if isinstance(operand, int)}
    pointers = [one for one in (result, *operands) if not isinstance(one, int | None)]
    return tirx.Evaluate(tirx.call_extern("void", _MARK, _define(assembly, numbers), *pointers))


def list_inputs(assembly: emit.Call) -> list[str]:
    """The constraint of each argument."""
    return [code for code in assembly.constraints.split(",") if code and code[0] not in "=~"]


def extract(body: Stmt, definitions: dict[str, str]) -> Stmt:
    """Move the functions that a kernel calls to `definitions`, by name."""

    def rename(node: Expr) -> Expr:
        if node.op.name != "tirx.call_extern" or node.args[0].value != _MARK:
            return node
        text = str(node.args[1].value)
        name = f"unicox_asm_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        definitions[name] = f"static __device__ __forceinline__ void {name}{text}"
        return tirx.call_extern("void", name, *node.args[2:])

    return tvm_ffi.structural_map(body, (tvm.ir.Call, rename))


def _define(assembly: emit.Call, numbers: Mapping[int, int]) -> str:
    """The function from its parameters on. An output that an input is tied to is read and written."""
    codes, inputs = assembly.constraints.split(","), list_inputs(assembly)
    letters = [code.lstrip("=&") for code in codes if code.startswith("=")]
    parameters, before = ["void *result"] * bool(letters), list[str]()
    written, read, texts = list[str](), list[str](), list[str]()

    def bind(operands: list[str], code: str, places: list[str]) -> None:
        numbered = [f"%{len(written) + len(read) + at}" for at in range(len(places))]
        texts.append(numbered[0] if len(places) == 1 else f"{{{', '.join(numbered)}}}")
        operands += [f'"{code}"({place})' for place in places]

    for at, letter in enumerate(letters):
        assert assembly.type
        size = assembly.type.dtype.count_bytes(assembly.type.lanes) // len(letters)
        places = _list_places(assembly, letter, "result", size, at * size)
        if is_tied := str(at) in inputs:
            given = _list_places(assembly, letter, f"x{inputs.index(str(at))}", size)
            before += [f"  {place} = {old};" for place, old in zip(places, given, strict=True)]
        bind(written, "=+"[is_tied] + letter, places)
    for at, (code, argument) in enumerate(zip(inputs, assembly.arguments, strict=True)):
        parameters += [f"const void *x{at}"] * (at not in numbers)
        if at in numbers or code.isdigit():
            texts.append(str(numbers[at]) if at in numbers else texts[int(code)])
        elif isinstance(argument, emit.Address) and code in ("r", "l"):
            bind(read, code, [f"(uint32_t)__cvta_generic_to_shared(x{at})" if code == "r" else f"x{at}"])
        else:
            vector = getattr(argument, "type", None)
            size = vector.dtype.count_bytes(vector.lanes) if vector else 0
            bind(read, code, _list_places(assembly, code, f"x{at}", size))

    def convert(piece: re.Match[str]) -> str:
        return texts[int(number)] if (number := piece[1] or piece[2]) else {"$$": "$", "%": "%%"}[piece[0]]

    text = re.sub(r'[\\"?]', r"\\\g<0>", _PIECE.sub(convert, assembly.name))
    touches = "~{memory}" in codes or any(isinstance(one, emit.Address) for one in assembly.arguments)
    parts = f'"{text}"', ", ".join(written), ", ".join(read), '"memory"' * touches
    return "\n".join(
        [f"({', '.join(parameters)}) {{", *before, f"  asm volatile({' : '.join(parts)});", "}\n"]
    )


def _list_places(assembly: emit.Call, letter: str, pointer: str, size: int, start: int = 0) -> list[str]:
    """The registers that hold so many bytes of a value, as C++ names them."""
    register = _REGISTERS.get(letter)
    if not register or not size or size % register.bytes:
        hint = "a value fills whole registers of `h`, `r`, `l`, `f` or `d`, and an address takes `r` or `l`"
        message = f"the constraint `{letter}` can't hold its operand in PTX"
        raise Error(Diagnostic(message, assembly.location, hint=hint))
    numbers = range(start // register.bytes, (start + size) // register.bytes)
    return [f"(({register.type} *){pointer})[{number}]" for number in numbers]
