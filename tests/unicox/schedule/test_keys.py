"""Keys are stored data. A change to a golden one makes users' trials stale, and so needs a migration."""

import dataclasses
from collections import defaultdict

import pytest
from released import cases

import hwdesc
from hwdesc.errors import Location
from hwdesc.language import LIBRARY
from hwdesc.language.workload_file import parse_workloads
from hwdesc.machine import host
from hwdesc.model import chip as model
from hwdesc.model import emit, expr, forms
from hwdesc.model.chip import Memory
from hwdesc.model.dtypes import DType
from hwdesc.model.tensors import Tensor
from hwdesc.model.workload import Workload
from unicox.learn.dataset import Source, Task, TimedProgram, chip_text, drawing, load_dataset, shards
from unicox.runtime.operators import Operator
from unicox.runtime.program import Step
from unicox.schedule import candidates as schedule
from unicox.schedule import keys
from unicox.schedule.space import Space
from unicox.tuner import facts

WORKLOADS = parse_workloads("""
- name: brackets
  does: y[i] = -(a[i] + b[i]) * (a[i] - (b[i] - 2)) - -a[i] * (b[i] * a[i]) + abs(i8(a[i]))
  tensors: {a: "i16[4]", b: "const i16[4]", y: "i32[4]"}
- name: subscripts
  does: y[i] max= x[7 - i, 3 - 2 * r, 0, i - r] * 0.1 + 1e-7
  tensors: {x: "f32[8, 4, 1, 4]", y: "f32[4]"}
  extents: {r: 2}
  pad: {x: -.inf}
  range: {x: [-1.5, 2]}
- name: table
  does: y[i] = t[i, x[i] + 128 >> 4]
  tensors: {x: "i8[4]", t: "const f32[4, 16]", y: "f32[4]"}
""") | {name: cases.load_workload(name) for name in ("dense", "signed", "conv", "halved")}
ALL_FORMS = """
instr all_forms(c: i32[2, 4], a: i8[2, 4], b: i8[4])
    does c[m, n] += abs(i16(a[m, n]) - 1) * b[n]
    emit
        let row = i32(a[0])
        c[0] += row * row[1] + 2
"""
TABLE = "instr table(y: i8[4], x: u4[4], t: i8[16])\n    does y[n] = t[x[n]]\n"


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    """Those that state their targets, and so are the same on every machine."""
    paths = [tmp_path_factory.mktemp("chips") / f"{name}.hw" for name in ("all_forms", "table")]
    for path, text in zip(paths, [ALL_FORMS, TABLE], strict=True):
        path.write_text(f'{text}chip {path.stem}\n    target llvm(mtriple = "x86_64-linux-gnu")\n')
    library = sorted(path.stem for path in (LIBRARY / "chips").glob("*.hw") if path.stem != "systolic16")
    given = map(cases.load_chip, ["baseline", "npu", "array"])
    return {chip.name: chip for chip in (*map(hwdesc.load, [*library, *paths]), *given)}


def as_lines(entries):
    return "".join(f"{name}: {key}\n" for name, key in entries)


def test_workloads(golden):
    golden("workloads.keys", as_lines((name, keys.encode_workload(w)) for name, w in WORKLOADS.items()))


def test_descriptions(golden, chips):
    golden("descriptions.keys", as_lines((n, keys.digest_description(chip)) for n, chip in chips.items()))


def test_instructions(golden, chips):
    """Weights list their meanings, and a MetaSchedule database names their forms."""
    instrs = {name: instr for chip in chips.values() for name, instr in chip.instrs.items()}
    entries = (
        (form.name, f"{keys.encode_meaning(instr)}; {keys.digest_intrinsic(form, 'script')}")
        for instr in instrs.values()
        for form in forms.instr_forms(instr)
    )
    golden("instructions.keys", as_lines(entries))


def test_schedules(golden, chips):
    entries = []
    for workload, chip, instr in (
        ("signed", "zen4", "vpdpbusd"),
        ("conv", "haswell", "vpmaddwd_256"),
        ("signed", "array", None),
        ("subscripts", "baseline", None),
    ):
        space = Space(WORKLOADS[workload], chips[chip], 2, instr)
        filling = (m for m in space.matches if m.utilization == 1)
        tilings = (t for m in filling for block in space.blocks(m, 1) for t in space.tilings(m, block))
        candidates = [*space.loops, *map(space.usual, tilings)]
        entries += [(f"{workload} on {chip}", key) for key in sorted(map(schedule.key, candidates))]
    golden("schedules.keys", as_lines(entries))


def test_a_machine(golden, monkeypatch):
    caches = Memory("l1", 32768), Memory("l2", 1 << 20)
    report = host.Report("aarch64", frozenset({"sve", "neon"}), 128, "0x41, 0xd4f", 4, 3e9, caches)
    monkeypatch.setattr(host, "report", lambda: report)
    golden("machine.keys", f"{host.machine()}\n")


def test_shards(golden, chips):
    """`collect` resumes from the shard of this name, and adapted weights list it."""
    sources = (
        Source(name, "x86_64-2c-0123456789ab", "", bool(chip.counter), chip_text.format_standalone(chip))
        for name, chip in chips.items()
    )
    golden("shards.keys", as_lines((source.name, source.file_name) for source in sources))


def test_no_key_reads_the_text_that_is_meant_for_people(chips, monkeypatch):
    def make_keys():
        return [
            *map(keys.encode_workload, WORKLOADS.values()),
            *map(drawing.format_layer, WORKLOADS.values()),
            chip_text.format_standalone(chips["all_forms"]),
            *map(keys.encode_meaning, chips["all_forms"].instrs.values()),
            keys.digest_intrinsic(forms.Form(chips["all_forms"].instrs["all_forms"]), ""),
            *(keys.encode_match(match) + keys.encode_block(block) for match, block in pairs),
        ]

    space = Space(WORKLOADS["conv"], chips["haswell"], 1)
    pairs = [(match, space.blocks(match, 1)[0]) for match in space.matches]
    before = make_keys()
    for kind in {type(record) for record in find_records([WORKLOADS, chips["all_forms"], pairs])}:
        monkeypatch.setattr(kind, "__str__", lambda _: "reworded")
        monkeypatch.setattr(kind, "__repr__", lambda _: "renamed")
    assert make_keys() == before


def find_records(value):
    if dataclasses.is_dataclass(value):
        yield value
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list):
        for part in value:
            yield from find_records(part)


def find_unread(kinds, action):
    """The compared fields of these classes that `action` never reads."""
    read = defaultdict(set)

    def note(record, name):
        read[type(record)].add(name)
        return object.__getattribute__(record, name)

    with pytest.MonkeyPatch.context() as patch:
        for kind in kinds:
            patch.setattr(kind, "__getattribute__", note, raising=False)
        action()
    unread = {kind: list_fields(kind) - read[kind] for kind in kinds}
    return {kind: names for kind, names in unread.items() if names}


def list_fields(kind):
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind) if field.compare}
    return set(kind._fields)


def test_a_descriptions_key_reads_every_field_that_can_change_a_trial(chips):
    some = [chips[name] for name in ("all_forms", "table", "array", "a100", "haswell", "ne16", "cortex_m55")]
    kinds = {type(record) for record in find_records(some) if not callable(record)} - {Location}
    declared = {
        kind
        for module in (emit, expr, model)
        for kind in vars(module).values()
        if isinstance(kind, type) and dataclasses.is_dataclass(kind)
    }
    assert declared - kinds == {
        expr.Foreign,
        model.ChipDeclaration,
        model.Description,
        Location,
    }
    unread = find_unread(kinds, lambda: list(map(keys.digest_description, some)))
    # The name has its own column, and features only decide which instructions a chip has.
    assert unread == {
        model.Chip: {"name", "features", "lacking", "cores", "clock", "is_stand_in"},
        model.Cost: {"energy", "area"},
        model.Memory: {"energy", "area", "section"},
        Tensor: list_fields(Tensor) - {"name"},  # of a table, which is an operand too
    }


def test_a_workloads_key_reads_every_field_that_can_change_a_trial():
    kinds = {type(record) for record in find_records(WORKLOADS)}
    assert kinds >= {*expr.Expr.__args__}
    assert find_unread(kinds, lambda: list(map(keys.encode_workload, WORKLOADS.values()))) == {
        Workload: {"name", "count", "source"},
        Tensor: {"outer_shape"},  # which is only a view
        expr.Statement: {"dtype"},  # which follows from its tensors
        expr.Foreign: {"accesses", "gathers"},  # which its text shows
        DType: {"long_name", "kind", "bits"},  # which follow from its name
    }


def test_a_schedules_key_reads_every_field_that_is_a_choice(chips):
    space = Space(WORKLOADS["conv"], chips["haswell"], 2)
    match = space.matches[0]
    usual = space.usual(next(space.tilings(match, space.blocks(match)[0])))
    fresh = dataclasses.replace(usual, tiling=dataclasses.replace(usual.tiling))
    kinds = schedule.Schedule, schedule.Tiling, type(match), type(match.binding)
    assert find_unread(kinds, lambda: schedule.key(fresh)) == {  # all of which follow from the others
        schedule.Tiling: {"stages", "summed", "small", "ring"},
        type(match): {"workload", "fills", "source"},
        type(match.binding): {"correction", "split"},
        schedule.Schedule: {"fallback"},
    }


def test_a_shard_holds_every_field_of_a_task(tmp_path):
    task = load_dataset(cases.WRITTEN / "dataset")[0]
    assert find_unread([Task, TimedProgram, Source], lambda: shards.append(tmp_path, task)) == {}


def test_stored_records_keep_the_names_that_stores_and_saved_files_have():
    stored = {
        facts.Facts: "tuned operations bytes clock peaks levels choice",
        facts.Peak: "instr operations cores emulated borrowed generic",
        facts.StatedLevel: "name bandwidth",
        facts.Choice: "schedule bound busy",
        Operator: (
            "name kind fused instr reason multiply_adds emulated measured seconds cycles off_by_one products"
        ),
        Step: "name reads writes",
    }
    assert {kind: " ".join(field.name for field in dataclasses.fields(kind)) for kind in stored} == stored
