"""Both readers under faults: files as editors save them, input at and past the limits, and fuzz."""

import random
import re
import sys

import pytest

import hwdesc
from hwdesc.language import limits, read

HW = """# Produit scalaire, à 8 bits
use "npu.c"
param N = 2 * 2
memory spad(size = 1 KiB)
instr dot(c: i32[N], a: T[N, 4],
        b: i8[N, 4])
    each T in i8, u8
    needs "avx2"
    assume 0 <= a < 128
    does c[n] += max(a[n, k], -1) * i16(b[n, k])
    emit
        let x: i16[8] = llvm.x86.a.128(a, splat(i16(1), 8), 0.5)
        for m in 0..N
            c[m] += f(addr(b[m]), stride(b, 0), bitcast(x, i32))
chip small(cores = 1, clock = 1.5 GHz)
    target llvm(mcpu = "haswell", mattr = ["+avx2"])
    has "npu"
    memory l1(size = 32 KiB, bandwidth = 8 B / cycle, per = core, from = spad)
    cost dot(latency = 4 cycle, rate = 2 / cycle)
"""
YAML = """# Couche convolutive, à 8 bits
- name: conv
  count: 2
  does:
    - acc[h, o] += x[2 * h + r - 1, c] * f[o, r, c]
    - y[h, o] = i8(max(acc[h, o], 0))
  tensors: &tensors
    x: u8[8, 3]
    f: "const i8[16, 3, 3]"
    acc: i32[4, 16]
    y: i8[4, 16]
  pad: {x: 128}
  range: {x: [0, 255]}
  extents: {r: 3}
"""
READERS = pytest.mark.parametrize(
    ("reader", "text", "level"), [(read, HW, "    "), (hwdesc.load_workloads, YAML, "  ")], ids=["hw", "yaml"]
)
COPY = "instr f(c: i32[4], a: i32[4])\n    does c[n] = "


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "npu.c").touch()

    def saved(content, name="sample.hw"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@READERS
def test_files_as_editors_save_them(saved, reader, text, level):
    clean = reader(saved(text))
    for variant in (
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        "\ufeff" + text,
        text.replace(level, "\t"),
        text.replace(": ", ":\t"),
        text.replace("\n", " \t\n\n"),
        text.rstrip(),
    ):
        assert reader(saved(variant)) == clean, variant


@READERS
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_other_encodings_name_the_cause(saved, reader, text, level, encoding):
    for content in (text, text.replace("à", "a") if encoding != "cp1252" else text):
        with pytest.raises(hwdesc.Error, match=r"sample.hw:1:\d+: error: the file is not UTF-8") as raised:
            reader(saved(content.encode(encoding)))
        assert len(raised.value.diagnostics) == 1


def family(size):
    return f"{COPY}a[n]\n    each N in {', '.join(map(str, range(size)))}\n".replace(", ", ",")


def loops(turns, step="c = a"):
    return f"{COPY}a[n]\n    emit for m in 0..{turns}\n        {step}\n"


@pytest.mark.parametrize(
    ("make", "fits", "too_much", "message"),
    [
        (lambda n: "#" * n, limits.FILE_BYTES, None, "larger than the limit of 1 MiB"),
        (lambda n: "param A =" + "1".rjust(n - 9), limits.LINE_CHARACTERS, None, "longer than 10,000"),
        (lambda n: f"param A = {'(' * n}1{')' * n}", limits.NESTING, None, "brackets nest more than 32"),
        (lambda n: COPY + "a[n]" + " + a[n]" * n, 96, 100, "more than 100 levels deep"),
        (lambda n: COPY + "-" * n + "a[n]", 96, 9000, "more than 100 levels deep"),
        (lambda n: f"param A = {n}", limits.MAGNITUDE, None, r"beyond the limit of 2\^63"),
        (lambda n: f"param A = {'9' * n}", 18, 9000, r"beyond the limit of 2\^63"),
        (lambda n: f"param A = {n}\nparam B = A * A", 1 << 31, 1 << 32, r"beyond the limit of 2\^63"),
        (family, limits.FAMILY, None, "more than 256 instructions"),
        (loops, limits.TURNS, None, "more than 4,096 iterations"),
        (loops, 1, 1 << 62, "more than 4,096 iterations"),
        (lambda n: loops(n, "c = a" + " + a" * 50), 100, 4000, "expand to more than 300,000 characters"),
        (lambda n: f"instr f(c: i8[{n}])\n    does c[n] = 0", limits.OPERAND_ELEMENTS, None, "1,048,576"),
        (lambda n: loops(1, f"c = llvm.x(splat(1, {n}))"), limits.LANES, None, "the limit is 16,384"),
    ],
)
def test_limits_of_a_description(saved, make, fits, too_much, message):
    description = read(saved(make(fits)))
    assert all(hash(instr) and repr(instr) and str(instr.does) for instr in description.instrs.values())
    with pytest.raises(hwdesc.Error, match=message):
        read(saved(make(too_much or fits + 1)))


def test_deep_blocks_are_refused(saved):
    with pytest.raises(hwdesc.Error, match="blocks nest more than 32 deep"):
        read(saved("".join(f"{' ' * depth}for m in 0..1\n" for depth in range(1200))))


def test_use_depth_is_limited_and_diamonds_are_read_once(saved):
    saved("param A = 1", "0.hw")
    paths = [saved(f'use "{n}.hw"\n' * 2, f"{n + 1}.hw") for n in range(limits.USE_DEPTH + 1)]
    assert hwdesc.check(paths[-2]) == ()
    assert "nests more than 32 files deep" in hwdesc.check(paths[-1])[0].message


def test_the_number_of_files_is_limited(saved):
    uses = [f'use "{saved("", f"{n}.hw").name}"' for n in range(limits.FILES)]
    assert hwdesc.check(saved("\n".join(uses[1:]))) == ()
    assert "more than 256 files" in hwdesc.check(saved("\n".join(uses)))[0].message


def test_a_flood_of_mistakes_is_cut_short(saved):
    mistakes = hwdesc.check(saved("nonsense\n" * 5000))
    assert (len(mistakes), mistakes[-1].message) == (102, "stopped after more than 100 mistakes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand to more"),
        ("[" * 100_000, "collections nest more than 32 deep"),
        ("- " * 100_000, "collections nest more than 32 deep"),
        ("#" * (limits.FILE_BYTES + 1), "larger than the limit"),
        ('- name: "\\UFFFFFFFF"', "this is not YAML"),
        (YAML.replace("count: 2", "count: " + "9" * 9000), "beyond the limit"),
        (YAML.replace("u8[8, 3]", f"u8[{'1, ' * 16}1]"), "more than 16 axes"),
        ("- !!python/object/apply:os.getcwd []", "expected a workload"),
    ],
    ids=lambda value: value[:20],
)
def test_limits_of_a_workload_file(saved, text, message):
    with pytest.raises(hwdesc.Error, match=message):
        hwdesc.load_workloads(saved(text))


def calls(function, argument):
    """Work, counted in a way that doesn't depend on the machine."""
    count = 0

    def counter(*_):
        nonlocal count
        count += 1

    sys.setprofile(counter)
    try:
        function(argument)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("reader", "piece"),
    [
        (read, "param P{n} = {n}\nmemory m{n}\ninstr f{n}(c: i32[4])\n    does c[i{n}] = P{n}\n"),
        (hwdesc.load_workloads, "- name: w{n}\n  does: y = x + {n}\n  tensors: {{x: i32, y: i32}}\n"),
    ],
    ids=["hw", "yaml"],
)
def test_ten_times_the_input_is_ten_times_the_work(saved, reader, piece):
    def work(start, stop):
        return calls(reader, saved("".join(piece.format(n=n) for n in range(start, stop))))

    work(0, 1)  # builds the parser
    assert work(100, 300) < 11 * work(300, 320)


def mutated(text, generator):
    tokens = re.findall(r"\w+|\s+|.", text)
    strays = [
        *"()[]{}\"'#@/-*&!:,.\t\n\\\x0c\u00a0\u2028é",
        "0",
        "-1",
        "1e999",
        "9" * 30,
        "1.5",
        "i64",
        "bf16",
    ]
    for _ in range(generator.choice([1, 1, 1, 2, 5])):
        at, other = generator.randrange(len(tokens)), generator.choice(tokens)
        alike = [token for token in tokens if token[0].isalnum() == tokens[at][0].isalnum()]
        choices = [[], [other, tokens[at]], [generator.choice(strays)], *[[generator.choice(alike)]] * 3]
        tokens[at : at + 1] = generator.choice(choices)
    return "".join(tokens)


@READERS
def test_fuzz_gives_a_result_or_a_located_mistake(saved, reader, text, level):
    generator, refused = random.Random(0), 0
    for _ in range(400):
        path = saved(mutated(text, generator))
        try:
            reader(path)
        except hwdesc.Error as error:
            refused += 1
            assert re.match(rf"{re.escape(str(path))}:\d+:\d+: error: ", str(error)), path.read_text()
    assert 200 < refused < 400
