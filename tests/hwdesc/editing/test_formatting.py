"""The formatter: its style by example, and that it keeps comments and meaning and settles at once."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwdesc
from hwdesc.editing import format_file
from hwdesc.language import LIBRARY, limits, survey

ROOT = LIBRARY.parent
SHIPPED = sorted(
    path
    for folder in ("intrinsics", "examples", "dataset", "unicox")
    for path in (ROOT / folder).rglob("*.hw")
)
DEVICES = sorted((ROOT / "tests/support/devices").glob("*.hw"))
TOKEN = re.compile(r'#.*|"[^"\n]*"|\d[\w.]*e[-+]\d+|m(?:ax|in)=|[\w.]+|[-+<>=!]=|<<|>>|\S')


def reformat(text):
    return format_file(Path("unit.hw"), text.encode())


def list_comments(text):
    return [token.rstrip() for token in TOKEN.findall(text) if token.startswith("#")]


def read_meaning(path, text):
    description, mistakes = survey(path, {str(path): text.encode()})
    return description, [mistake.message for mistake in mistakes]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("", ""),
        ("\n\n# only  this   \n\n\n", "# only  this\n"),
        (
            "\ufeff  param A=- 1\r\n  param B=-(A- -2)*max (A,3,)",
            "param A = -1\nparam B = -(A - -2) * max(A, 3)\n",
        ),
        ('use"a#b.hw"with A=1,max=2#c', 'use "a#b.hw" with A = 1, max = 2  #c\n'),
        (
            "memory m ( size=32KiB,bandwidth=(4)B/cycle )",
            "memory m(size = 32 KiB, bandwidth = (4) B / cycle)\n",
        ),
        (
            "instr f(c:i8[4]@m aligned(4)B,a:i8 encoded (g,2 B))\n\tassume-1<=a\n\n\tdoes c [n]max=-a",
            "instr f(c: i8[4] @ m aligned (4) B, a: i8 encoded(g, 2 B))\n"
            "    assume -1 <= a\n\n    does   c[n] max= -a\n",
        ),
        (
            "param A = 1\n# f\ninstr f()\n\n emit for i in(0) .. -A\n  g (i)\n wait\n"
            '  let x=asm ("")\nparam B = 1',
            "param A = 1\n\n# f\ninstr f()\n    emit for i in (0)..-A\n            g(i)\n"
            '    wait\n        let x = asm("")\n\nparam B = 1\n',
        ),
        (
            'chip c\n target  llvm(mattr=["+m"])\n compiler "cc"\n runner "r"\n cost  f(rate=1/cycle)',
            'chip c\n    target llvm(mattr = ["+m"])\n    compiler "cc"\n    runner   "r"\n'
            "    cost f(rate = 1 / cycle)\n",
        ),
        (
            "memory m(size = max(1,\n2) B, # first\n  # second\nper = core)",
            "memory m(size = max(1,\n                    2) B,  # first\n         # second\n"
            "         per = core)\n",
        ),
        (
            "instr f(\nc: i8,\n  )\n does c = g(\n1)",
            "instr f(\n        c: i8,\n)\n    does c = g(\n        1)\n",
        ),
        (
            "param A = 1 # one\n            # more\nparam LONG = 2\nparam B = 3      # two\n",
            "param A = 1     # one\n                # more\nparam LONG = 2\nparam B = 3     # two\n",
        ),
        (
            "instr f()\n# a\n  emit\n     g()\n      # b\n  # c\n# d\n",
            "instr f()\n    # a\n    emit\n        g()\n        # b\n    # c\n\n# d\n",
        ),
        (
            "instr f()\n assume a < 1\ninstr g()\n does   c = 1\ninstr h()\n does    c = 1",
            "instr f()\n    assume a < 1\n\ninstr g()\n    does   c = 1\n\ninstr h()\n    does c = 1\n",
        ),
    ],
)
def test_the_style(written, expected):
    assert reformat(written) == expected
    assert reformat(expected) == expected


def test_shipped_files_and_the_example_of_the_style_are_in_it():
    assert [path for path in SHIPPED if format_file(path) != path.read_text(encoding="utf-8")] == []
    example = re.search(r"## Style.*?```hw\n(.*?)```", (ROOT / "spec/language.md").read_text(), re.DOTALL)[1]
    assert reformat(example) == example


def perturb(text, random):
    """The same code with other spaces and line breaks, and with more comments and blank lines."""
    unit, rate, depth, rows = random.choice([" ", "  ", "\t"]), random.choice([0.02, 0.3]), 0, []

    def draw_comment():
        return " " * random.randrange(14) + random.choice(["#", '# "(', "#é\u2028 ]  ", f"# {len(rows)}"])

    for row in text.splitlines():
        rows += [random.choice(["", " \t", draw_comment()]) for _ in range(3) if random.random() < rate]
        new, end = unit * (len(row) - len(row.lstrip())), len(row) - len(row.lstrip())
        for token in TOKEN.finditer(row):
            if depth and token.start() > end and random.random() < rate / 2:
                new += draw_comment() * random.randrange(2) + "\n" + " " * random.randrange(20)
            elif new.strip():
                is_needed = re.fullmatch(r"\w\w", new[-1] + token[0][0])
                new += random.choice([" ", "   ", "\t", " " if is_needed else ""])
            new, end = new + token[0], token.end()
            depth += (token[0] in "([") - (token[0] in ")]")
        rows.append(new + draw_comment() * (random.random() < rate))
    return random.choice(["\n", "\r\n"]).join(rows)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(SHIPPED + DEVICES), st.randoms(use_true_random=True))
def test_comments_and_meaning_stay_and_a_second_time_changes_nothing(path, random):
    original = path.read_text(encoding="utf-8")
    perturbed = perturb(original, random)
    formatted = reformat(perturbed)
    assert list_comments(formatted) == list_comments(perturbed)
    assert read_meaning(path, formatted) == read_meaning(path, original)
    assert reformat(formatted) == formatted


def test_only_a_syntax_error_is_refused():
    assert reformat('use  "absent.hw"\nparam A=B') == 'use "absent.hw"\nparam A = B\n'
    with pytest.raises(hwdesc.Error) as raised:
        reformat("param A = (1\nparam B = 2\nparm C = 3")
    assert [mistake.location.line for mistake in raised.value.diagnostics] == [1, 3]


def test_a_statement_that_its_spaces_would_take_past_the_limit_is_refused():
    with pytest.raises(hwdesc.Error, match="would not read the same"):
        reformat(f"param A = f({'1,' * (limits.LINE_CHARACTERS // 2 - 10)}1)")
