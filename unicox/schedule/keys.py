"""The keys under which users' files name a workload, a description, an instruction and a match.

Stores, datasets, weights and MetaSchedule databases hold these bytes, so every string here is part of a
format, and none comes from a Python name or from text for people. `tests/golden` pins them.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from hwdesc.detector import Dimension, Match
from hwdesc.machine import toolchain
from hwdesc.model import (
    Access,
    Affine,
    Apply,
    Cast,
    Chip,
    Cost,
    Counter,
    DType,
    Encoding,
    Expr,
    Foreign,
    Form,
    Instr,
    Interval,
    Load,
    Memory,
    Number,
    Operand,
    PartialSums,
    Source,
    Statement,
    Target,
    Tensor,
    Tool,
    Tools,
    Workload,
    emit,
    sizes,
)

_PRECEDENCE = {"+": 1, "-": 1, "*": 2}  # every other operator is encoded as a function
_INFIX = "/", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<="  # except in text that is read again
_TIGHTEST = 3


def encode_workload(workload: Workload) -> str:
    """Its meaning as JSON. Its name and count aren't part of that."""
    statements = workload.statements
    key: dict[str, Any] = {
        "does": [[encode_statement(s), dict(s.extents)] for s in statements],
        "tensors": {name: _encode_tensor(tensor) for name, tensor in sorted(workload.tensors.items())},
    }
    if foreign := [s.value.source for s in statements if isinstance(s.value, Foreign)]:
        key["foreign"] = _digest_json(foreign)
    return json.dumps(key)


def digest_description(chip: Chip) -> str:
    """It covers what a description says, with its C files and headers, but not its comments or spacing."""
    counters = [chip.counter] if chip.counter else []
    parts: list[Any] = [chip.target, chip.instrs, chip.memories, chip.costs, *counters]
    for instr in (instr for instr in chip.instrs.values() if instr.sizes):
        parts += [(one, chip.cost(one.name).for_instance(one)) for one in sizes.list_samples(instr)]
    if chip.tools:
        parts += [chip.tools, toolchain.digest_named_files(chip.tools)]
    if sources := list(chip.tools.sources) if chip.tools else toolchain.all_sources(chip.callers):
        roots, files = toolchain.with_headers(sources)
        parts += [hashlib.sha256(text).hexdigest() for name, text in files.items() if name not in roots]
    return _digest_json(_to_json(parts))


def digest_intrinsic(form: Form, script: str) -> str:
    """It ends the name of an intrinsic that carries out `form`, and that TVMScript describes so."""
    return hashlib.sha256(f"{_to_text(form)}{script}".encode()).hexdigest()[:12]


def encode_statement(statement: Statement) -> str:
    """As a workload file or a `does` clause has it. A network's typed parts are followed by `:type`."""
    return _encode_statement(statement, _encode_access, _INFIX)


def encode_tensor_type(tensor: Tensor) -> str:
    return f"{'const ' * tensor.const}{tensor.dtype.name}{list(tensor.shape)}"


def encode_meaning(instr: Instr) -> str:
    """What an instruction computes at any width, such as `i32 += u8 * i8`."""
    return _encode_statement(instr.does, lambda access: instr.operand(access.tensor).dtype.name)


def encode_match(match: Match) -> str:
    """An example is `dot(a=x[m, k]+128, b=w[n, k]; n=n, k=k)`."""
    operands = []
    for name, access in match.binding.accesses.items():
        offset = match.binding.offsets[name]
        operands.append(f"{name}={_encode_access(access)}" + (f"{offset:+}" if offset else ""))
    lanes = (f"{_join_axes(d.lanes)}={_join_axes(d.axes) or 1}" for d in match.dimensions)
    chosen = (f"{size.name}={size.value}" for size in match.instr.sizes)
    hops = match.placement.ending.all_hops if match.placement else ()
    return " ".join(
        [
            f"{match.instr.name}({', '.join(operands)}; {', '.join(lanes)})",
            *chosen,
            *(h.instr.name for h in hops),
        ]
    )


def encode_block(block: Mapping[Dimension, int]) -> str:
    """The accumulators along each dimension, as in `h.v:4 o:2`."""
    return " ".join(f"{_join_axes(d.axes)}:{count}" for d, count in block.items() if d.axes)


def encode_band(lengths: Mapping[str, int]) -> str:
    """Its length along each axis that is cut, as in `n:1 h:4`."""
    return " ".join(f"{axis}:{length}" for axis, length in lengths.items())


def _join_axes(axes: Iterable[tuple[str, int]]) -> str:
    return ".".join(name for name, _ in axes)


def _encode_tensor(tensor: Tensor) -> list[Any]:
    promise = tensor.range and [tensor.range.low, tensor.range.high]
    return [encode_tensor_type(tensor), tensor.pad, promise, *filter(None, [tensor.spread])]


def _encode_statement(
    statement: Statement, encode_access: Callable[[Access], str], infix: Collection[str] = ()
) -> str:
    def encode(expr: Expr, level: int = 0) -> str:
        """An operator that binds more loosely than `level` gets brackets."""
        match expr:
            case Access():
                return encode_access(expr)
            case Load(tensor, subscripts) if statement.is_in_language:
                return f"{tensor.name}[{', '.join(map(encode, subscripts))}]"
            case Load(tensor, subscripts):
                return f"{tensor.name}{list(tensor.shape)}[{', '.join(map(encode, subscripts))}]"
            case Affine():
                return f"({_encode_subscript(expr)})"
            case Number(value, DType(name)):
                return f"{value}:{name}"
            case Apply(operator, arguments, DType(name)):
                return f"{operator}:{name}({', '.join(map(encode, arguments))})"
            case Cast(dtype, value, DType(name)):
                return f"{dtype.name}:{name}({encode(value)})"
            case Number():
                return f"{expr.value}"
            case Foreign():
                return expr.text
            case Cast():
                return f"{expr.dtype.name}({encode(expr.value)})"
            case Apply(operator="neg", arguments=[argument]):
                return f"-{encode(argument, _TIGHTEST)}"
            case Apply(operator=operator, arguments=[left, right]) if operator in _PRECEDENCE:
                own = _PRECEDENCE[operator]
                text = f"{encode(left, own)} {operator} {encode(right, own + 1)}"
                return f"({text})" if own < level else text
            case Apply(operator=operator, arguments=[left, right]) if operator in infix:
                text = f"{encode(left, _TIGHTEST)} {operator} {encode(right, _TIGHTEST)}"
                return f"({text})" if level else text
            case Apply():
                return f"{expr.operator}({', '.join(map(encode, expr.arguments))})"
        raise TypeError(f"keys have no encoding for a {type(expr).__name__}")

    return f"{encode(statement.target)} {statement.combiner} {encode(statement.value)}"


def _encode_access(access: Access) -> str:
    return f"{access.tensor}[{', '.join(map(_encode_subscript, access.subscripts))}]"


def _encode_subscript(subscript: Affine) -> str:
    terms = [{1: index, -1: f"-{index}"}.get(n, f"{n} * {index}") for index, n in subscript.terms]
    if subscript.offset or not terms:
        terms.append(f"{subscript.offset}")
    return " + ".join(terms).replace("+ -", "- ")


def _digest_json(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _to_json(value: Any) -> Any:
    """A record loses its tag and its unset fields, so that adding a field keeps the old keys."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {name: _to_json(part) for name, part in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_to_json, value))
    _, fields = _split_record(value)
    return {name: part for name, part in _to_json(fields).items() if part not in (None, [], {})}


def _to_text(value: Any) -> str:
    """A record is `Tag(field=value, ...)`, and all else a Python literal."""
    if isinstance(value, str | int | float | None | Mapping):
        return repr(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(_to_text, value))}{',' * (len(value) == 1)})"
    tag, fields = _split_record(value)
    return f"{tag}({', '.join(f'{name}={_to_text(part)}' for name, part in fields.items())})"


def _drop_unset(**fields: Any) -> dict[str, Any]:
    """For fields that are newer than the first keys, which must stay as they are."""
    return {name: value for name, value in fields.items() if value}


def _split_record(x: object) -> tuple[str, dict[str, Any]]:
    """The tag and the fields under which keys know a part of a description."""
    match x:
        case Target():
            return "Target", {"kind": x.kind, "options": x.options}
        case Cost():
            return "Cost", {"latency": x.latency, "rate": x.rate}
        case Counter():
            return "Counter", {"name": x.name, "sources": x.sources}
        case Tools():
            return "Tools", {"compiler": x.compiler, "runner": x.runner, "sources": x.sources}
        case Tool():
            return "Tool", {"arguments": x.arguments}
        case Source():
            return "Source", {"digest": x.digest, **_drop_unset(body=x.body)}
        case Memory():
            return "Memory", {
                "name": x.name,
                "size": x.size,
                "bandwidth": x.bandwidth,
                "latency": x.latency,
                "per_core": x.per_core,
                "source": x.source,
                "width": x.width,
                "scope": x.scope,
                **_drop_unset(base=None if x.base is None else str(x.base), ordered=x.is_ordered),
                **_drop_unset(holds_weights=x.holds_weights, conflicts=1 - x.overlap),
            }
        case Form():
            return "Form", {
                "instr": x.instr,
                "broadcast": x.broadcast,
                "dropped": x.dropped,
                "scopes": x.scopes,
            }
        case Instr():
            return "Instr", {
                "name": x.name,
                "operands": x.operands,
                "does": x.does,
                "needs": x.needs,
                "emit": x.emit,
                "sources": x.sources,
                "enter": x.enter,
                "leave": x.leave,
                "threads": x.threads,
                **_drop_unset(block=x.block, lets=x.lets, sizes=tuple(map(tuple, x.sizes))),
                **_drop_unset(config=x.config, wait=x.wait, sums=x.sums),
            }
        case Operand():
            return "Operand", {
                "name": x.name,
                "dtype": x.dtype,
                "shape": x.shape,
                "assumed": x.assumed,
                "memory": x.memory,
                **_drop_unset(alignment=x.alignment, encoding=x.encoding),
            }
        case PartialSums():
            return "PartialSums", {"runs": x.runs, "values": x.values}
        case Encoding():
            return "Encoding", {"function": x.function, "bytes": x.bytes, "sizes": x.sizes}
        case DType():
            return "DType", {"name": x.name, "long_name": x.long_name, "kind": x.kind, "bits": x.bits}
        case Interval():
            return "Interval", {"low": x.low, "high": x.high}

        # A `does` clause.
        case Statement():
            return "Statement", {
                "target": x.target,
                "combiner": x.combiner,
                "value": x.value,
                "dtype": x.dtype,
                "extents": x.extents,
            }
        case Access():
            return "Access", {"tensor": x.tensor, "subscripts": x.subscripts}
        case Load():
            return "Load", {"tensor": x.tensor.name, "subscripts": x.subscripts}
        case Affine():
            return "Affine", {"terms": x.terms, "offset": x.offset}
        case Number():
            return "Number", {"value": x.value}
        case Apply():
            return "Apply", {"operator": x.operator, "arguments": x.arguments}
        case Cast():
            return "Cast", {"dtype": x.dtype, "value": x.value}

        # An `emit` clause.
        case emit.Assign():
            return "Assign", {"target": x.target, "value": x.value}
        case emit.Call():
            return "Call", {
                "kind": x.kind,
                "name": x.name,
                "arguments": x.arguments,
                "type": x.type,
                **_drop_unset(constraints=x.constraints, model=x.model),
            }
        case emit.Vector():
            return "Vector", {"dtype": x.dtype, "lanes": x.lanes}
        case emit.Part():
            return "Part", {"operand": x.operand, "at": x.at, "type": x.type}
        case emit.Local():
            return "Local", {"name": x.name, "type": x.type}
        case emit.Lane():
            return "Lane", {"local": x.local, "number": x.number, "type": x.type}
        case emit.Given():
            return "Given", {"name": x.name, "value": x.value, "type": x.type}
        case emit.Constant():
            return "Constant", {"value": x.value, "type": x.type}
        case emit.Operation():
            return "Operation", {"operator": x.operator, "arguments": x.arguments, "type": x.type}
        case emit.Address():
            return "Address", {"operand": x.operand, "at": x.at, **_drop_unset(steps=x.steps)}
        case emit.Stride():
            return "Stride", {"operand": x.operand, "axis": x.axis, "type": x.type}
        case emit.Slot():
            return "Slot", {"operand": x.operand, "at": x.at, "unit": x.unit, "type": x.type}
        case emit.Base():
            return "Base", {"operand": x.operand}
        case emit.Word():
            return "Word", {"text": x.text}
    raise TypeError(f"keys have no encoding for a {type(x).__name__}")
