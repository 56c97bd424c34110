"""Aligned hardware features: one named vector of fixed length for every instruction on every chip.

`spec/features.md` defines the entries. They are plain quantities; scaling them is left to each model.
"""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from hwdesc.errors import Error
from hwdesc.feature_routes import count_start_cycles, describe_place, or_nan
from hwdesc.machine import targets
from hwdesc.machine.loader import load
from hwdesc.model import emit, expr, hierarchy, routes, sizes
from hwdesc.model.chip import Chip, Cost, Instr, Memory, Operand
from hwdesc.model.operations import count_operations

Entries = dict[str, float]

_INPUTS = ("input1", "input2", "input3")
_LEVELS = ("cache1", "cache2", "last_cache", "main", "side")
_LATER_LEVELS = ("cache3", "shared", "gpu_cache")
_OPERATORS = {"*": "multiply", "+": "add", "-": "subtract", "neg": "subtract"}
_OPERATOR_KINDS = {  # which schema 1 counts only in the total
    "shift": ("<<", ">>", *expr.FIXED_POINT[:2]),
    "high_multiply": expr.FIXED_POINT[2:],
    "bitwise": ("&", "|", "^", "~", "popcount"),
    "divide": expr.DIVISIONS,
    "round": expr.ROUNDINGS,
    "select": (*expr.COMPARISONS, *expr.CHOICES),
    "lookup": (expr.LOOKUP,),
    "function": ("sqrt", *expr.FUNCTIONS),
}


def _names(groups: Iterable[str], entries: str) -> tuple[str, ...]:
    return tuple(f"{group}.{entry}" for group in groups for entry in entries.split())


# A published schema never changes. The next one is the last with names added at its end.
_SCHEMAS = {
    1: (
        *_names(["shape"], "points inputs input_bytes"),
        *_names(["parallel", "reduction"], "points axes extent1 extent2 extent3"),
        *_names(["compute"], "bits is_float"),
        *_names(["combine"], "add min max"),
        *_names(["operations"], "multiply add subtract abs min max cast total per_byte"),
        *_names(
            ["output", *_INPUTS],
            "bytes bits is_float is_signed precision is_assumed value_bits"
            " axes parallel reduction reuse inner_extent inner_is_reduction",
        ),
        *_names(["cost"], "latency rate accumulators operations_per_cycle bytes_per_cycle"),
        *_names(["chip"], "cores clock operations_per_second caches cache_size"),
        *_names(["registers"], "size width count accumulators"),
        *_names(_LEVELS, "size bandwidth latency per_core balance"),
    )
}
_SCHEMAS[2] = (
    *_SCHEMAS[1],
    *_names(["operations"], " ".join(_OPERATOR_KINDS)),
    *_names(
        ["form"],
        "statements let_bytes sizes reads_output is_transfer is_emulated"
        " steps c_calls configs is_deferred region_calls threads",
    ),
    *_names(["smallest", "middle"], "points latency rate"),
    *_names(
        ["output", *_INPUTS],
        "is_scalar is_window is_table is_encoded stored_bytes alignment is_addressed contiguous_bytes"
        " is_placed memory_size memory_bandwidth memory_latency memory_width memory_per_core"
        " memory_is_ordered memory_overlap memory_has_base memory_operands memory_tiles route_hops"
        " route_calls route_cycles route_latency route_bandwidth route_overlap route_stop_size route_balance",
    ),
    "cost.start_cycles",
    *_names(["target"], "is_counted is_gpu is_bare is_narrow extensions warp block_threads"),
    *_names(["registers"], "bandwidth latency per_core"),
    *_names(_LATER_LEVELS, "size bandwidth latency per_core balance"),
)


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """`rows` maps each instruction that a chip has to a read-only vector, in the order of `names`."""

    schema: int
    names: tuple[str, ...]
    rows: Mapping[str, np.ndarray]


def features(chip: str | os.PathLike[str] | Chip, schema: int | None = None) -> FeatureTable:
    """The vectors of a chip's instructions, in the latest schema unless one is asked for. NaN is unknown."""
    if schema is None:
        schema = max(_SCHEMAS)
    if type(schema) is not int or schema not in _SCHEMAS:
        raise Error(f"unknown feature schema {schema!r}; this version has {', '.join(map(str, _SCHEMAS))}")
    loaded, names = load(chip), _SCHEMAS[schema]
    rows = {}
    for instr in loaded.instrs.values():
        entries = _all_entries(instr, loaded, schema)
        rows[instr.name] = np.array([entries[name] for name in names], dtype=np.float64)
        rows[instr.name].flags.writeable = False
    return FeatureTable(schema, names, rows)


def _all_entries(instr: Instr, chip: Chip, schema: int) -> Entries:
    """Only the search for routes, which is slow, is left out for the schema that has none."""
    operands = {operand: _operand_entries(instr, operand) for operand in (instr.written, *instr.inputs)}
    if schema > 1:
        for operand, entries in operands.items():
            entries |= _layout_entries(instr, operand) | describe_place(instr, operand, chip)
    groups = _meaning_entries(instr, *operands.values())
    operations, input_bytes = groups["operations"]["total"], groups["shape"]["input_bytes"]
    groups["cost"] = _cost_entries(chip.cost(instr.name), operations, input_bytes)
    groups |= _machine_entries(chip, instr.written, groups["cost"]["operations_per_cycle"])
    if schema > 1:
        groups["cost"]["start_cycles"] = count_start_cycles(instr, chip)
        groups |= {"form": _form_entries(instr), "target": _target_entries(chip)} | _size_entries(instr, chip)
    return {f"{group}.{name}": value for group, entries in groups.items() for name, value in entries.items()}


def _meaning_entries(instr: Instr, output: Entries, *unsorted: Entries) -> dict[str, Entries]:
    does = instr.does
    # Inputs are sorted by their entries, so that neither their names nor their order changes the vector.
    inputs = sorted(unsorted, key=lambda entries: np.nan_to_num([*entries.values()]).tolist(), reverse=True)
    absent = [dict.fromkeys(output, 0.0)] * len(_INPUTS)
    input_bytes = sum(operand.bytes for operand in instr.inputs)
    return {
        "shape": {"points": does.points, "inputs": len(inputs), "input_bytes": input_bytes},
        "parallel": _axis_entries(does.extents[index] for index in does.parallel),
        "reduction": _axis_entries(does.extents[index] for index in does.reduction),
        "compute": {"bits": does.dtype.bits, "is_float": does.dtype.is_float},
        "combine": {
            "add": does.combiner == "+=",
            "min": does.combiner == "min=",
            "max": does.combiner == "max=",
        },
        "operations": _operation_entries(instr, input_bytes + instr.written.bytes),
        "output": output,
        **dict(zip(_INPUTS, inputs + absent, strict=False)),
    }


def _axis_entries(extents: Iterable[int]) -> Entries:
    longest = sorted((extent for extent in extents if extent > 1), reverse=True)
    first, second, *others = *longest, 1, 1
    return {
        "points": math.prod(longest),
        "axes": len(longest),
        "extent1": first,
        "extent2": second,
        "extent3": math.prod(others),
    }


def _operation_entries(instr: Instr, operand_bytes: int) -> Entries:
    counts = Counter[str]()
    for operator, count in count_operations(instr).items():
        counts[_OPERATORS.get(operator, operator)] += count
    nodes = ((node, statement) for statement in instr.statements for node in expr.walk(statement.value))
    casts = sum(statement.points for node, statement in nodes if isinstance(node, expr.Cast))
    return {
        **{name: counts[name] for name in ("multiply", "add", "subtract", "abs", "min", "max")},
        **{kind: sum(counts[name] for name in names) for kind, names in _OPERATOR_KINDS.items()},
        "cast": casts,
        "total": counts.total(),
        "per_byte": counts.total() / operand_bytes,
    }


def _operand_entries(instr: Instr, operand: Operand) -> Entries:
    users = (one for one in instr.statements if operand.name in (one.target.tensor, *one.tensors_read))
    does, dtype, values = max(users, key=lambda statement: statement.points), operand.dtype, operand.values
    axes = zip(instr.accesses[operand.name].subscripts, operand.shape, strict=True)
    indices = [[index for index in one.indices if does.extents.get(index, 1) > 1] for one, n in axes if n > 1]
    extents = [
        math.prod(does.extents[index] for own in indices for index in own if index in kind)
        for kind in (does.parallel, does.reduction)
    ]
    inner_extent = next((extent for extent in reversed(operand.shape) if extent > 1), 1)
    is_signed = dtype.lowest < 0
    return {
        "bytes": operand.bytes,
        "bits": dtype.bits,
        "is_float": dtype.is_float,
        "is_signed": is_signed,
        "precision": _significand_bits(operand) if dtype.is_float else dtype.bits - is_signed,
        "is_assumed": values != dtype.values,
        "value_bits": dtype.bits if dtype.is_float else math.log2(values.high - values.low + 1),
        "axes": len(indices),
        "parallel": extents[0],
        "reduction": extents[1],
        "reuse": does.points / operand.size,
        "inner_extent": inner_extent,
        "inner_is_reduction": bool(indices) and not set(indices[-1]).isdisjoint(does.reduction),
    }


def _layout_entries(instr: Instr, operand: Operand) -> Entries:
    run = math.prod(operand.shape[instr.contiguous_from(operand.name) :])
    return {
        "is_scalar": not operand.shape,
        "is_window": operand.name in instr.windowed and operand.name not in instr.tables,
        "is_table": operand.name in instr.tables,
        "is_encoded": bool(operand.encoding),
        "stored_bytes": operand.stored.bytes,
        "alignment": operand.alignment or 1,
        "is_addressed": operand.name in instr.addressed,
        "contiguous_bytes": operand.stored.bytes
        if operand.memory or operand.encoding
        else operand.dtype.count_bytes(run),
    }


def _form_entries(instr: Instr) -> Entries:
    def list_calls(steps: Iterable[emit.Step] | None) -> list[emit.Call]:
        return [node for step in steps or () for node in emit.walk(step) if isinstance(node, emit.Call)]

    return {
        "statements": len(instr.statements),
        "let_bytes": sum(let.bytes for let in instr.lets),
        "sizes": len(instr.sizes),
        "reads_output": instr.reads_written,
        "is_transfer": routes.is_transfer(instr),
        "is_emulated": instr.emit is None,
        "steps": len(list_calls(instr.emit)),
        "c_calls": sum(call.kind == "c" for call in list_calls(instr.emit)),
        "configs": len(instr.config),
        "is_deferred": instr.can_defer,
        "region_calls": len(list_calls((*instr.enter, *instr.leave))),
        "threads": instr.threads or 1,
    }


def _size_entries(instr: Instr, chip: Chip) -> dict[str, Entries]:
    def describe(instance: Instr) -> Entries:
        cost = chip.cost(instr.name).for_instance(instance)
        return {"points": instance.does.points, "latency": or_nan(cost.latency), "rate": or_nan(cost.rate)}

    samples = sizes.list_samples(instr)
    return {"smallest": describe(samples[:2][-1]), "middle": describe(samples[:3][-1])}


def _target_entries(chip: Chip) -> Entries:
    is_gpu = targets.is_gpu(chip.target)
    options = targets.to_tvm(chip.target).attrs if is_gpu else {}
    threads = [int(options[name]) for name in ("max_num_threads", "max_threads_per_block") if name in options]
    return {
        "is_counted": chip.counter is not None,
        "is_gpu": is_gpu,
        "is_bare": targets.is_bare(chip.target),
        "is_narrow": targets.has_narrow_registers(chip.target),
        "extensions": len(chip.features),
        "warp": int(options.get("thread_warp_size", 1)),
        "block_threads": min(threads, default=1),
    }


def _significand_bits(operand: Operand) -> int:
    import ml_dtypes

    return int(ml_dtypes.finfo(operand.dtype.numpy).nmant) + 1


def _cost_entries(cost: Cost, operations: float, input_bytes: float) -> Entries:
    latency, rate = or_nan(cost.latency), or_nan(cost.rate)
    return {
        "latency": latency,
        "rate": rate,
        "accumulators": latency * rate,
        "operations_per_cycle": operations * rate,
        "bytes_per_cycle": input_bytes * rate,
    }


def _machine_entries(chip: Chip, written: Operand, peak: float) -> dict[str, Entries]:
    registers = hierarchy.registers(chip)
    *caches, main = hierarchy.levels(chip)
    beside = [memory for memory in chip.memories if memory not in (registers, *caches, main)]
    is_gpu = targets.is_gpu(chip.target)
    shared = hierarchy.shared_memory(chip) if is_gpu else None
    by_role = {
        "cache1": caches[0] if caches else None,
        "cache2": caches[1] if len(caches) > 1 else None,
        "last_cache": caches[-1] if caches else None,
        "main": main if main in chip.memories else None,
        "side": max(
            beside, key=lambda m: (m.size or 0, m.bandwidth or 0, m.latency or 0, m.per_core), default=None
        ),
        "cache3": caches[2] if len(caches) > 2 else None,
        "shared": shared,
        "gpu_cache": next((m for m in reversed(caches) if is_gpu and m != shared), None),
    }
    cores, clock = or_nan(chip.cores), or_nan(chip.clock)
    return {
        "chip": {
            "cores": cores,
            "clock": clock,
            "operations_per_second": peak * cores * clock,
            "caches": len(caches) or math.nan,
            "cache_size": sum(or_nan(cache.size) for cache in caches) or math.nan,
        },
        "registers": _level_entries(registers, peak) | _register_entries(registers or Memory(""), written),
        **{role: _level_entries(memory, peak) for role, memory in by_role.items()},
    }


def _register_entries(registers: Memory, written: Operand) -> Entries:
    size, width = or_nan(registers.size), or_nan(registers.width)
    held = math.ceil(written.bytes / width) * width if registers.width else written.bytes
    return {"size": size, "width": width, "count": size / width, "accumulators": size // held}


def _level_entries(memory: Memory | None, peak: float) -> Entries:
    known = memory or Memory("")
    return {
        "size": or_nan(known.size),
        "bandwidth": or_nan(known.bandwidth),
        "latency": or_nan(known.latency),
        "per_core": memory.per_core if memory else math.nan,
        "balance": peak / or_nan(known.bandwidth),
    }
