"""The two producers of a summary agree, foreign schedules are read rightly, and JSON loses nothing."""

import gzip
import random
from math import prod

import pytest
import tensorizing
import tvm
from kernels import matmul, random_candidates, workload_of
from msgspec import Struct, structs
from tvm.s_tir import meta_schedule

import hwdesc
import unicox
from unicox.codegen.cpu.program import join, rewrite
from unicox.cost.analytical import AnalyticalModel
from unicox.schedule import plain
from unicox.schedule.candidates import Schedule
from unicox.schedule.figures import Figures
from unicox.summary import Access, Compute, Summary, summarize
from unicox.tools.metaschedule.workers import without_stock_intrinsics

CHIP = hwdesc.load("cascadelake")
TYPES = "uint8", "int8", "int32"


def convolution(size, channels, filters, stride=1):
    does = f"y[h, w, o] += x[{stride} * h + r - 1, {stride} * w + s - 1, c] * f[o, r, s, c]"
    tensors = {
        "x": f"u8[{size * stride}, {size * stride}, {channels}]",
        "f": f"const i8[{filters}, 3, 3, {channels}]",
        "y": f"i32[{size}, {size}, {filters}]",
    }
    return workload_of({"does": does, "tensors": tensors, "pad": {"x": 0}})


BIASED = workload_of(
    {
        "does": ["sum[m, n] += x[m, k] * w[n, k]", "y[m, n] = max(sum[m, n] + b[n], 0)"],
        "tensors": {"x": "u8[64, 256]", "w": "const i8[128, 256]", "b": "const i32[128]"}
        | {"sum": "i32[64, 128]", "y": "i32[64, 128]"},
    }
)
WORKLOADS = {
    "deep": matmul(64, 128, 2048),
    "primes": matmul(37, 53, 71),
    "biased": BIASED,
    "3x3": convolution(8, 64, 32),
    "strided": convolution(7, 3, 20, 2),
    "floats": matmul(48, 64, 64, "f32", "f32", "f32"),
}


def drawn(workload, chip, count, keep=lambda schedule: True):
    draw, found = random.Random(0), []
    while len(found) < count:
        found += [
            c
            for c in random_candidates(workload, chip, draw, 4)
            if isinstance(c, Schedule) and not c.tiling.lists and keep(c)
        ]
    return found[:count]


def both(schedule, chip):
    program = rewrite(schedule)
    own = {name for step in program.run for name in step.writes} - {schedule.workload.output.name}
    function = join(program.run, [name for name in program.tensors if name not in own], program.tensors)
    return summarize(schedule), unicox.summarize_tir(function, chip, prod(schedule.threads))


def operations(schedule, chip):
    """The operation's nest from each producer, once the others are seen to write as much."""
    computed, read = both(schedule, chip)
    assert len(computed.nests) == len(read.nests)
    [pair] = [(ours, theirs) for ours, theirs in zip(computed.nests, read.nests, strict=True) if ours.call]
    for ours, theirs in zip(computed.nests, read.nests, strict=True):
        if not ours.call:  # a copy's rows may have gaps between them, which the parameters count
            assert 0.9 <= theirs.accesses[-1].touched[0] / ours.accesses[-1].touched[0] <= 1
    return pair


def flat(record):
    record = structs.astuple(record) if isinstance(record, Struct) else record
    return (
        [leaf for field in record for leaf in flat(field)] if isinstance(record, tuple | list) else [record]
    )


def divides(schedule):
    """Whether blocks, spans, chunks and threads' shares all come out even, along one axis each."""
    tiling, (outers, inners) = schedule.tiling, map(schedule.blocks, (schedule.outer, schedule.inner))
    return (
        all(d.extent % (count * d.tile) == 0 for d, count in tiling.block.items())
        and outers % schedule.threads[0] == inners % (schedule.threads[1] * schedule.span) == 0
        and tiling.summed[0].tiles % schedule.chunks == 0
        and not tiling.match.binding.shifts
        and "small" not in tiling.match.instr.name  # which has the `emit` of another
    )


@pytest.mark.parametrize("name", ["deep", "biased", "floats", "3x3"])
def test_where_all_divides_the_producers_are_equal(name):
    def keep(schedule):
        return divides(schedule) and not schedule.tiling.skipped

    for schedule in drawn(WORKLOADS[name], CHIP, 6, keep):
        computed, read = operations(schedule, CHIP)
        assert flat(read) == pytest.approx(flat(computed)), schedule.parameters


@pytest.mark.parametrize("name", WORKLOADS)
def test_elsewhere_only_footprints_differ(name):
    for schedule in drawn(WORKLOADS[name], CHIP, 6):
        computed, read = operations(schedule, CHIP)
        slack = 0.1 if schedule.tiling.skipped else 1e-9  # threads skip unequal shares of a border
        for ours, theirs in zip(computed.loops, read.loops, strict=True):
            extent = pytest.approx(ours.extent, rel=slack)
            assert theirs == structs.replace(ours, extent=extent), schedule.parameters
        assert CHIP.instrs[read.call.instr].emit == CHIP.instrs[computed.call.instr].emit
        for ours, theirs in zip(computed.behaviours, read.behaviours, strict=True):
            assert flat(theirs)[:4] == pytest.approx(flat(ours)[:4]), schedule.parameters
            if isinstance(ours, Access):
                assert (theirs.element_bytes, *flat(theirs)[-3:]) == (ours.element_bytes, *flat(ours)[-3:])
                assert theirs.stride == ours.stride
                for exact, boxed in zip(theirs.touched, ours.touched, strict=True):
                    assert boxed / 4 <= exact <= 2 * boxed, schedule.parameters


@pytest.mark.parametrize("chip", ["systolic16", "sapphire_rapids"])
@pytest.mark.parametrize("name", ["deep", "primes", "3x3"])
def test_a_staged_kernel_makes_the_same_calls_and_transfers(chip, name):
    def totals(nest):
        calls = [b for b in nest.behaviours if not isinstance(b, Access) and b.instr]
        return sorted((b.kind, b.tile_bytes, nest.runs[b.depth] * b.times) for b in calls)

    chip = hwdesc.load(chip)
    for schedule in drawn(WORKLOADS[name], chip, 2, lambda schedule: schedule.tiling.match.placement):
        computed, read = operations(schedule, chip)
        assert flat(totals(read)) == pytest.approx(flat(totals(computed))), schedule.parameters
        assert (read.call.instr, read.loops[-1]) == (computed.call.instr, computed.loops[-1])
        assert sorted(flat(t)[-2:] for t in read.transfers) == sorted(
            flat(t)[-2:] for t in computed.transfers
        )


def test_a_schedule_tensorized_by_hand():
    intrinsic = hwdesc.register(CHIP)["vpdpbusd.broadcast_a"]
    module = tensorizing.tensorized(tensorizing.matmul(TYPES, (32, 64, 128), (16, 4)), intrinsic, (0, 16, 4))
    [nest] = unicox.summarize_tir(module, CHIP).nests
    assert [(loop.extent, loop.reduction) for loop in nest.loops[1:-1]] == [
        (32, False),
        (4, False),
        (32, True),
    ]
    assert nest.call == Compute("compute", 4, 64, 1, 1, "vpdpbusd")
    assert [(a.kind, a.depth, a.tile_bytes, a.stride, a.touched) for a in nest.accesses if not a.reread] == [
        ("load", 3, 4, 4, (4096, 4096, 128, 128, 4)),
        ("load", 3, 64, 64, (8192, 8192, 8192, 2048, 64)),
        ("store", 2, 64, 0, (8192, 8192, 256, 0, 0)),
    ]
    assert AnalyticalModel(Figures.from_chip(CHIP), CHIP.instrs).estimate(Summary((nest,))).bound == "latency"


def plain_product(lanes):
    schedule = tvm.s_tir.Schedule(tensorizing.matmul(["float32"] * 3, (60, 64, 32), "kn"))
    rows, columns, steps = schedule.get_loops(schedule.get_sblock("C"))
    columns, lane = schedule.split(columns, [None, lanes])
    schedule.reorder(columns, steps, lane)
    schedule.parallel(rows)
    schedule.vectorize(lane)
    return unicox.summarize_tir(schedule, CHIP, threads=8)


def test_plain_vectorized_code():
    [nest] = plain_product(16).nests
    assert [loop.extent for loop in nest.loops] == [8, 8, 4, 32, 1]
    assert nest.call == Compute("compute", 4, 64, 1, 2, plain.NAME)
    assert {a.touched[:2] for a in nest.accesses} == {(7680, 1024), (8192, 8192), (15360, 2048)}
    wide, narrow = AnalyticalModel(Figures.from_chip(CHIP), {}).predict([plain_product(16), plain_product(2)])
    assert narrow > 2 * wide


@pytest.mark.parametrize("generator", ["ours", "post-order-apply"])
def test_metaschedule_candidates(generator):
    space = unicox.search_space(CHIP, instr="vpdpbusd")
    with without_stock_intrinsics():
        context = meta_schedule.TuneContext(
            tensorizing.matmul(TYPES, (32, 64, 128), "nk"),
            target=space.target if generator == "ours" else {"kind": "llvm", "num-cores": 2},
            space_generator=space if generator == "ours" else generator,
            search_strategy="replay-trace",
            rand_state=1,
            num_threads=1,
        )
    context.pre_tuning(4, 4)
    summaries = [unicox.summarize_tir(c.sch, CHIP, threads=1) for c in context.generate_measure_candidates()]
    assert len(summaries) == 4
    for summary in summaries:
        [nest] = [nest for nest in summary.nests if nest.call]
        instr, points = ("vpdpbusd", 64) if generator == "ours" else (plain.NAME, nest.call.tile_bytes / 4)
        assert nest.call.instr == instr and nest.runs[-1] * points == pytest.approx(32 * 64 * 128)
    assert min(AnalyticalModel(Figures.from_chip(CHIP), CHIP.instrs).predict(summaries)) > 0
    assert unicox.encode(summaries, CHIP).mask[:, 0].all()


def test_what_cannot_be_read_is_refused():
    with pytest.raises(hwdesc.Error, match="which this str is not"):
        unicox.summarize_tir("main", CHIP)
    schedule = tvm.s_tir.Schedule(tensorizing.matmul(TYPES, (4, 4, 4), "nk"))
    with pytest.raises(hwdesc.Error, match="`threads` must be"):
        unicox.summarize_tir(schedule, CHIP, threads=0)
    schedule.bind(schedule.get_loops(schedule.get_sblock("C"))[0], "threadIdx.x")
    with pytest.raises(hwdesc.Error, match="a GPU's threads"):
        unicox.summarize_tir(schedule, CHIP)


def test_json_loses_nothing_and_is_small():
    chips = CHIP, hwdesc.load("systolic16")
    summaries = [summarize(c) for w in WORKLOADS.values() for chip in chips for c in drawn(w, chip, 4)]
    lines = [summary.to_json() for summary in summaries]
    assert [repr(Summary.from_json(line)) for line in lines] == list(map(repr, summaries))
    assert len(gzip.compress("\n".join(lines).encode())) / len(lines) * 30_000 < 8 << 20


def test_the_first_version_stays_readable():
    text = (
        '{"version":1,"nests":[[[[2,"parallel",false],[4,"unrolled",false]],'
        '[["access","load",0,64,4,1,256,0,[512,256],false,true,false],'
        '["transfer","load",0,64,4,"move",512,true,false],["compute","compute",1,64,1,1,"dot"]]]]}'
    )
    [nest] = Summary.from_json(text).nests
    assert nest.accesses[0].prefetched and nest.transfers[0].held == 512 and nest.call.instr == "dot"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a summary"),
        ('{"version":1,"nests":[[[],[["x"]]]]}', "not a summary"),
        ('{"version":1,"nests":[[[["many","serial"]],[]]]}', r"got `str` - at `\$.nests"),
        ('{"version":9}', "version 9"),
    ],
)
def test_other_json_is_refused(text, message):
    with pytest.raises(hwdesc.Error, match=message):
        Summary.from_json(text)
