"""Workloads in YAML: what good ones mean, and each bad one beside its messages. `»` marks each caret."""

import math

import pytest
from marked_text import assert_mistakes, unmarked

import hwdesc
from hwdesc.language.workload_file import parse_workloads
from hwdesc.model.dtypes import DTYPES, Interval
from hwdesc.model.tensors import Affine, Tensor

XY = 'x: "i8[8]", y: "i32[8]"'
XTY = XY + ', t: "i32[8]"'


def entry(does="y[i] = x[i]", tensors=XY, more="", name="w"):
    steps = "".join(f"\n    - {step}" for step in does) if isinstance(does, list) else does
    return f"- name: {name}\n  does: {steps}\n  tensors: {{{tensors}}}\n  {more}\n"


def test_every_key():
    (workload,) = parse_workloads("""
- name: conv
  count: 3
  does:
    - acc[h, o] += x[2 * h + r - 1, c] * f[o, r, c]
    - y[h, o] max= acc[h + p, o]
  tensors:
    x: u8[8, 3]
    f: const i8[16, 3, 3]
    acc: i32[4, 16]
    y: i32[4, 16]
  pad: {x: 128, acc: -5}
  range: {f: [-64, 0x3f]}
  extents: {p: 2, r: 3}
""").values()
    assert (workload.name, workload.count, workload.output.name) == ("conv", 3, "y")
    assert workload.tensors["f"] == Tensor("f", DTYPES["i8"], (16, 3, 3), const=True, range=Interval(-64, 63))
    assert [tensor.pad for tensor in workload.tensors.values()] == [128, None, -5, None]
    assert [list(statement.extents.items()) for statement in workload.statements] == [
        [("h", 4), ("o", 16), ("r", 3), ("c", 3)],
        [("h", 4), ("o", 16), ("p", 2)],
    ]


@pytest.mark.parametrize(
    ("subscript", "affine"),
    [
        ("2 * (i + r) - 1", Affine((("i", 2), ("r", 2)), -1)),
        ("7 - i - r * 3", Affine((("i", -1), ("r", -3)), 7)),
        ("-(r - 1) + i - i", Affine((("r", -1),), 1)),
        ("r + r + 0 * i", Affine((("r", 2),))),
    ],
)
def test_affine_subscripts(subscript, affine):
    text = entry(f"y[i] += x[{subscript}]", more="pad: {x: 0}\n  extents: {r: 2}")
    assert parse_workloads(text)["w"].operation.reads[0].subscripts == (affine,)


def test_words_that_yaml_takes_for_booleans_stay_names():
    text = entry(
        "y[off] = n[off] + on[off] + no[off]",
        ", ".join(f'{n}: "i8[4]"' for n in ("y", "n", "on", "no")),
        name="null",
    )
    assert [tensor.name for tensor in parse_workloads(text)["null"].inputs] == ["n", "on", "no"]


def test_scalars_and_infinite_pads():
    text = entry(
        "s[] max= x[i + 1] * g[i] * t", 'x: "f32[8]", g: "f32[8]", s: "f32[]", t: f32', "pad: {x: -.inf}"
    )
    workload = parse_workloads(text)["w"]
    assert (workload.output.shape, workload.operation.reduction) == ((), ("i",))
    assert workload.tensors["x"].pad == -math.inf


def test_aliases_and_statements_over_several_lines():
    text = (
        entry().replace("tensors:", "tensors: &t")
        + "- name: v\n  tensors: *t\n  does: >\n    y[i] =\n    x[i]\n"
    )
    first, second = parse_workloads(text).values()
    assert (first.statements, first.tensors) == (second.statements, second.tensors)


CASES = [
    ("»# nothing", "the file has no workloads"),
    ("»name: w", "expected a list of workloads"),
    ("- »words", "expected a workload"),
    ("- »name: w\n  does: y[i] = x[i]", "this workload has no `tensors`"),
    (entry() + "---\n»" + entry(), "a second YAML document"),
    (entry(tensors="x: u8»[4, 8]"), 'needs quotes, as in `{x: "u8[4, 8]"}`'),
    (entry(more="pad: »*nowhere"), "needs an anchor `&nowhere`"),
    (entry(more="pad: &self {x: »*self}"), "`&self` whose value ends before it"),
    (entry(more="»\x07"), "does not allow the character U+0007"),
    ("- name:\u00a0w\n  does»: y = x", "line 1 has a no-break space"),
    (entry(name='»"a\\nb"'), "a name is one line"),
    (entry(more="»hw: dot"), "unknown key `hw`"),
    (entry("y[i] = x[i + 1]", more="»pads: {x: 0}"), "did you mean `pad`?"),
    (entry().replace("does", "»dose"), "did you mean `does`?"),
    (entry(more="»name: v"), "`name` is given twice"),
    (entry() + entry(name="»w"), "workload `w` is defined twice"),
    (entry(name="»[a]"), "expected a name, found a list"),
    (entry(more="count: »0"), "`count` must be a whole number from 1"),
    (entry(more="count: »many"), "expected a number, found 'many'"),
    (entry(tensors=XY + ', »x: "i8[8]"'), "`x` is given twice"),
    (entry(tensors=XY + ', »"a b": i8'), "can't be the name of a tensor"),
    (entry(tensors='x: "»int8[8]", y: "i32[8]"'), "did you mean `i8`?"),
    (entry(tensors='x: "i8[»N]", y: "i32[8]"'), "`N`"),
    (entry(tensors='x: "i8[8»", y: "i32[8]"'), "found the end of the line"),
    (entry(tensors='x: "»i8[65536, 32768]", y: "i32[8]"'), "the limit is 2,147,483,647"),
    (entry(tensors=XY + ', »t: "i8[8]"'), "no statement uses tensor `t`"),
    (entry("»[]"), "`does` has no statements"),
    (entry("y[i] = »z[i]"), "unknown tensor `z`"),
    (entry('"y[i] = »z[i]"'), "unknown tensor `z`"),
    (entry("y[i] = x[i] »x[i]"), "found `x`"),
    (entry("y[i »+ 1] = x[i]"), "a written subscript must be a plain index"),
    (entry("y[i] += x[i »* j]"), "can't multiply two indices"),
    (entry("y[i] = x[»x[i]]"), "`x[i]` runs from -128 to 127, outside `x`"),
    (entry("y[i] = x[i »+ 1]"), "`i + 1` runs from 1 to 8, outside `x`"),
    (entry("y[i] = x[»-1]"), "runs from -1 to -1"),
    (entry("y[i] = x[2000000000 »* i]", more="pad: {x: 0}"), "must stay below 2^31"),
    (entry("y[i] += x[i »+ r]"), "index `r` is never a whole subscript"),
    (entry("y[i] = x[»i]", 'x: "i8[9]", y: "i32[8]"'), "index `i` has extent 9 in `x`, but 8 in `y`"),
    (entry(more="extents: {»i: 4}"), "index `i` is given extent 4, but has 8 in `y`"),
    (entry(more="extents: {»r: 4}"), "no statement uses index `r`"),
    (entry("y[i] += x[i + r]", more="extents: {r: »2.5}"), "an extent must be a whole number"),
    (entry(["y[i] = x[i]", "»y[i] += x[i]"]), "`y` is written twice"),
    (entry("y[i] = x[i] + »y[i]"), "`y` is read by the statement that writes it"),
    (entry(["t[i] = x[i] + »y[i]", "y[i] = t[i]"], XTY), "`y` is read before it is written"),
    (entry(["»t[i] = x[i]", "y[i] = x[i]"], XTY), "nothing reads `t`"),
    (entry("»y[i] = x[i]", XY.replace("i32", "const i32")), "`y` is `const`"),
    (entry("y[i] = x[i + 1]", more="pad: {x: »128}"), "128 is outside `i8`"),
    (entry(more="pad: {x: »0.5}"), "not a whole number"),
    (entry(more="pad: {x: ».inf}"), "inf is outside `i8`"),
    (entry(more="pad: {»z: 0}"), "unknown tensor `z`"),
    (entry("y[i] = x[i + 1]", more="pad: »0"), "expected a mapping, such as `{x: 0}`"),
    (entry(more="range: {x: [0, »255]}"), "255 is outside `i8`"),
    (entry(more="range: {x: »[5, 4]}"), "the range [5, 4] is empty"),
    (entry(more="range: {x: »5}"), "a list of two numbers"),
    (entry(more="range: {»y: [0, 1]}"), "`range` is a promise about an input"),
    (entry("y[i] = »a[i]") + entry("y[i] = »b[i]", name="v"), "unknown tensor `a`", "unknown tensor `b`"),
    (entry(["t[i] = »a[i]", "y[i] = t[i] +»"], XTY), "unknown tensor `a`", "expected an expression"),
]


@pytest.mark.parametrize("case", CASES, ids=[case[1] for case in CASES])
def test_mistake(case):
    text, places = unmarked(case[0])
    with pytest.raises(hwdesc.Error) as raised:
        parse_workloads(text, "suite.yaml")
    assert_mistakes(raised.value.diagnostics, places, case[1:])
    assert str(raised.value).startswith("suite.yaml:")
