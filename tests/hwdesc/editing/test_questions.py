"""What an editor is told: completions, definitions, references, hovers and the outline. `»` is the cursor."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwdesc
from hwdesc import editing
from hwdesc.editing import VOCABULARY, Role, Workspace
from hwdesc.editing.vocabulary import explain_word
from hwdesc.language import LIBRARY

UNIT = """\
use "unit.c"
param DIM = 4
memory spad(size = DIM KiB)
instr dot(c: i32[N] @ spad, a: T[N, DIM], k: T[N, DIM] @ near)
    each T in i8, u8
    any  1 <= N <= 2 * DIM
    does c[n] += a[n, k] * k[n, k]
    emit let id: i32 = unit_dot(slot(c), addr(a), slot(k), N)
    wait unit_wait(id)
"""
BOARD = """\
use "unit.hw" with DIM = 8
chip board(cores = 2, clock = 1 GHz)
    target llvm()
    memory near(size = 1 KiB, from = spad)
    cost dot(rate = 4 / N / cycle)
    cost dot_u8(latency = DIM cycle)
"""
C = """\
static int helper(void) { return 0; }
int unit_dot(int c, void *a,
             int k, int n) {}
void unit_wait(int id) {}
"""
HEAD = 'use "unit.hw"\ninstr f(y: i32[8], x: i8[8, 4])\n'


@pytest.fixture
def ask(tmp_path):
    """Asks a question about an unsaved text, which lies beside the three files above."""
    for name, text in {"unit.hw": UNIT, "board.hw": BOARD, "unit.c": C}.items():
        (tmp_path / name).write_text(text)

    def ask(question, text, *more, name="new.hw"):
        workspace = Workspace({str(tmp_path / name): text.replace("»", "").encode()})
        return question(workspace, workspace.open(tmp_path / name), text.index("»"), *more)

    return ask


def point(name, word):
    """The saved file's text with the cursor put in."""
    text = {"unit.hw": UNIT, "board.hw": BOARD}[name]
    return text.replace(word.replace("»", ""), word, 1)


def list_places(spans):
    return " ".join(f"{Path(start.file).name}:{start.line}:{start.column}" for start, _ in spans)


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ("»", "use param instr chip", "does target"),
        (HEAD + "    do»", "does emit assume threads", "param cost"),
        ("chip c(\n    target llvm()\n    »", "cost runner memory", "does"),
        ("instr f(a: »", "i8 bf16 f8e4m3", "a does"),
        ("instr f(a: »[4])\n    each T in i8\n    any 1 <= N <= 2", "T i8", "N"),
        ("instr f(a: i8[4] »", "aligned encoded", "i8"),
        ("instr f(a: i8[4] aligned 32 »", "B KiB", "cycle"),
        ('use "unit.hw"\ninstr f(a: i8[4] @»', "spad", "near DIM"),
        ('use "unit.hw"\ninstr f(a: i8[»', "DIM", "a spad"),
        ("memory m(size = 1 KiB, »", "bandwidth from section", "size rate"),
        ("memory m(size = 1 K»", "KiB MiB B", "GHz"),
        ("memory m(bandwidth = 1 B / »", "cycle", "B"),
        ("memory m(per = »", "core chip", "unit"),
        ("chip c(clock = 1 »)", "MHz GHz", "KiB"),
        ("chip c\n    target cuda(»", "arch", "mtriple"),
        ('use "unit.hw"\nchip c\n    cost »', "dot dot_u8", "spad"),
        ('use "unit.hw"\nchip c\n    cost dot_i8(rate = 1 / »', "cycle N DIM", "T a"),
        ('use "unit.hw"\ncounter »', "unit_dot", "helper abs"),
        ('use "»', "x86.hw gemmini.hw unit.hw unit.c", "new.hw"),
        ('use "unit.hw" with »', "DIM", "spad"),
        ('use "unit.c" for »', "model device", "core"),
        (HEAD + "    does y[n] += »", "x y DIM saturate i16", "addr n"),
        (HEAD + "    does y[n] += x[»", "n DIM", "addr"),
        (HEAD + "    assume »", "x DIM sum", "abs"),
        (HEAD + "    assume 0 <= sum(»\n    does y[n] += x[n, k]", "k", "abs"),
        (
            HEAD + "    emit\n        let a = x\n        g(»\n        let b = x",
            "a x stride unit_wait",
            "b round",
        ),
        (HEAD + "    emit\n        for i in 0..2\n            g()\n        »", "let for y", "i"),
        (HEAD + "    wait g(»)\n    enter let b = 1", "x pending", "b inside"),
        (HEAD + "    enter g(»", "DIM", "x"),
    ],
)
def test_completion(text, offered, withheld, ask):
    labels = {suggestion.label for suggestion in ask(editing.complete, text)[1]}
    assert labels >= {*offered.split()} and labels.isdisjoint(withheld.split())


@pytest.mark.parametrize("text", ["# us»", "param »", "instr f(»", "param A = 1»", HEAD + '  needs "»'])
def test_nothing_is_offered_in_a_comment_a_string_a_number_or_a_new_name(text, ask):
    assert ask(editing.complete, text)[1] == []


@pytest.mark.parametrize("text", ["use »", 'use "x8»', 'use "x»6.hw"', 'use "»"'])
def test_a_file_is_completed_with_its_quotes(text, ask):
    (start, end), suggestions = ask(editing.complete, text)
    [chosen], old = [one.text for one in suggestions if one.label == "x86.hw"], text.replace("»", "")
    assert old[: start.column - 1] + chosen + old[end.column - 1 :] == 'use "x86.hw"'


@pytest.mark.parametrize(
    ("name", "word", "places"),
    [
        ("board.hw", '"un»it.hw"', "unit.hw:1:1"),
        ("board.hw", "with »DIM", "unit.hw:2:7"),
        ("board.hw", "from = spad»", "unit.hw:3:8"),
        ("board.hw", "cost d»ot_u8", "unit.hw:4:7"),
        ("board.hw", "4 / »N", "unit.hw:6:15"),
        ("board.hw", "/ »cycle", ""),
        ("unit.hw", "@ »near", "board.hw:4:12"),
        ("unit.hw", "a: »T", "unit.hw:5:10"),
        ("unit.hw", "* »k", "unit.hw:4:43"),
        ("unit.hw", "k[n, »k]", "unit.hw:7:23"),
        ("unit.hw", "(»id)", "unit.hw:8:14"),
        ("unit.hw", "»unit_dot", "unit.c:2:5"),
    ],
)
def test_definitions(name, word, places, ask):
    assert list_places(ask(editing.find_definitions, point(name, word), name=name)) == places


@pytest.mark.parametrize(
    ("name", "word", "places"),
    [
        ("unit.hw", "memory »spad", "unit.hw:4:23 board.hw:4:38"),
        ("unit.hw", "instr »dot", "board.hw:5:10 board.hw:6:10"),
        ("unit.hw", "»k: T", "unit.hw:7:28 unit.hw:8:56"),
        ("unit.hw", "»N <= 2", "unit.hw:4:18 unit.hw:4:34 unit.hw:4:48 unit.hw:8:60 board.hw:5:25"),
        ("board.hw", "memory »near", "unit.hw:4:58"),
        (
            "board.hw",
            "= »DIM cycle",
            "board.hw:1:20 board.hw:6:27 unit.hw:3:20 unit.hw:4:37 unit.hw:4:51 unit.hw:6:24",
        ),
    ],
)
def test_references(name, word, places, ask):
    text = point(name, word)
    assert list_places(ask(editing.find_references, text, False, name=name)) == places
    definition = list_places(ask(editing.find_definitions, text, name=name))
    assert list_places(ask(editing.find_references, text, True, name=name)) == f"{definition} {places}"


def test_a_hover_tells_what_was_inferred_though_another_line_is_broken(ask):
    text = (
        "instr »dot(c: i32[8], a: u8[8, 4], b: i8[8, 4])\n    does c[n] += a[n, k] * b[n, k]\ninstr broken(\n"
        "chip c(cores = 2, clock = 1.5 GHz)\n    target llvm()\n    cost dot(rate = 2 / cycle)"
    )
    assert ask(editing.describe, text)[1] == (
        "```hw\ninstr dot(c: i32[8], a: u8[8, 4], b: i8[8, 4])\n```\n\n"
        "- `c[n] += a[n, k] * b[n, k]` is computed in `i32`. Extents: `n < 8` parallel, `k < 4` reduction.\n"
        "- Forms: as written; `dot.broadcast_a`, which does `c[n] += a[k] * b[n, k]`; "
        "`dot.broadcast_b`, which does `c[n] += a[n, k] * b[k]`.\n"
        "- It has no `emit`, so plain loops emulate it.\n"
        "- Peak on `c`: 128 operations a cycle on a core, and 384 GOP/s on 2 cores."
    )


@pytest.mark.parametrize(
    ("name", "word", "facts"),
    [
        (
            "unit.hw",
            "»instr",
            ["dot_i8(c: i32[8]", "dot_u8(", "`N = 8`", "`board`: 64 operations", "unknown"],
        ),
        ("board.hw", "cost »dot_u8", ["a: u8[16, 8]", "Peak: unknown"]),
        ("board.hw", "= »DIM cycle", ["param DIM = 4", "Here `DIM` is 8"]),
        ("unit.hw", "does »c", ["c: i32[8] @ spad", "Read and written as `c[n]`", "32 bytes"]),
        ("unit.hw", "a[n, »k", ["reduction index of extent 4"]),
        ("unit.hw", "»wait", ["Waits for"]),
        ("unit.hw", "»i32", ["32-bit signed"]),
    ],
)
def test_hovers(name, word, facts, ask):
    _, text = ask(editing.describe, point(name, word), name=name)
    assert [fact for fact in facts if fact not in text] == []


def test_the_peak_is_that_of_the_features():
    workspace = Workspace({})
    document = workspace.open(LIBRARY / "chips/ne16.hw")
    _, text = editing.describe(workspace, document, document.text.content.index("ne16_3x3_relu"))
    table = hwdesc.features("ne16", schema=1)
    peak = table.rows["ne16_3x3_relu"][table.names.index("cost.operations_per_cycle")]
    assert float(re.search(r"`ne16`: ([\d.]+) operations", text)[1]) == pytest.approx(peak, rel=1e-5)


def test_every_keyword_attribute_and_function_is_explained():
    roles = Role.KEYWORD, Role.MARK, Role.ATTRIBUTE, Role.FUNCTION, Role.TYPE
    assert [word for role in roles for word in VOCABULARY[role] if not explain_word(role, word)] == []


def test_the_outline_of_a_half_typed_file(ask):
    text = "param A =\ninstr f(c: i8[, a:\n    does c[\nchip c(\n    memory l1(size\n    cost f»"
    entries = ask(lambda workspace, document, offset: document.list_entries(), text)
    outline = [(one.name, one.whole.end.line, [child.name for child in one.children]) for one in entries]
    assert outline == [("A", 1, []), ("f", 3, ["c"]), ("c", 6, ["l1", "f"])]


SCRAPS = [
    *'()[]",:=@#/-.\n\t 0x\0\ufeff\u2028😀',
    "\n    ",
    " for ",
    *(f"\n{word} " for word in VOCABULARY[Role.KEYWORD]),
]


def damage(text, random):
    """The text cut short or edited, and the place of the last change."""
    at = random.randrange(len(text) + 1)
    if random.random() < 0.3:
        return text[:at], at
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(text) + 1)
        scrap = random.choice([*SCRAPS, text[random.randrange(len(text) + 1) :][:30]])
        text = text[:at] + scrap + text[at + random.choice([0, 0, 1, 5, 40]) :]
    return text, at


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(LIBRARY.rglob("*.hw"))), st.randoms(use_true_random=True))
def test_no_damage_to_a_library_file_stops_an_answer(path, random):
    text, edited = damage(path.read_text(encoding="utf-8"), random)
    workspace = Workspace({str(path): text.encode()})
    document = workspace.open(path)
    mistakes = editing.find_mistakes(workspace, document)
    spans = [mistake.span for mistake in mistakes] + [entry.whole for entry in document.list_entries()]
    for offset in edited, random.choice([edited, *(word.start for word in document.words)]):
        spans.append(editing.complete(workspace, document, offset)[0])
        editing.describe(workspace, document, offset)
        definitions = editing.find_definitions(workspace, document, offset)
        assert editing.find_references(workspace, document, offset, True)[: len(definitions)] == definitions
    assert all((start.line, start.column) <= (end.line, end.column) for start, end in spans)
    try:
        formatted = editing.format_file(path, text.encode())
        assert editing.format_file(path, formatted.encode()) == formatted
    except hwdesc.Error as error:
        assert mistakes and "would not read the same" not in str(error)
