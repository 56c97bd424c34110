"""`unicox match`: where each instruction applies, or why it doesn't."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated

import typer

import hwdesc
from unicox import suites
from unicox.cli import arguments, output

_Judged = tuple[str, "Sequence[hwdesc.Verdict]", str | None]  # and the reason for a model's unserved operator


def match(
    workloads: Annotated[
        str,
        typer.Argument(
            metavar="WORKLOADS",
            help=f"A YAML file, an ONNX or TFLite model, or a suite: {', '.join(suites.names())}.",
        ),
    ],
    hw: arguments.Chip = "host",
    only: arguments.Only = None,
    dims: arguments.Dims = None,
    as_json: arguments.Json = False,
) -> None:
    """Show where each instruction applies, or why not."""
    with output.report_errors(as_json, rows=[]):
        if workloads.lower().endswith((".onnx", ".tflite")):
            chip = arguments.load_chip(hw)
            judged = _judge_model(workloads, chip, arguments.parse_dims(dims or []), only)
        elif dims:
            raise output.BadCall("--dim needs a model")
        else:
            loaded, chip = arguments.load_workloads(workloads, only), arguments.load_chip(hw)
            judged = [(workload.name, hwdesc.detect(workload, chip), None) for workload in loaded]
    if as_json:
        output.print_json(rows=[row for each in judged for row in _list_rows(*each)])
        return
    output.print_table(
        ["workload", "instr", "verdict", "utilization", "fix-ups or reason"],
        *(_list_lines(*each) for each in judged),
        numbers=["utilization"],
    )
    lacking = {v.instr: None for _, verdicts, _ in judged for v in verdicts if v.code == "target"}
    if lacking:
        print(output.escape(f"{chip.name} lacks the features for {', '.join(lacking)}."))


def _judge_model(
    path: str, chip: "hwdesc.Chip", dims: dict[str, int], only: Sequence[str] | None
) -> Sequence[_Judged]:
    from unicox.network import compiling, verdicts
    from unicox.runtime.operators import shorten_name

    if not os.path.isfile(path):
        raise output.BadCall(f"there is no file `{path}`")
    judged = verdicts.judge_operators(compiling.read(path, dims), chip)
    names = [(shorten_name(one.name), one.name) for one in judged]
    for name in only or ():
        arguments.require(name, dict.fromkeys(chain.from_iterable(names)), f"`{path}` has no kernel")
    return [one for one, own in zip(judged, names, strict=True) if not only or set(own) & set(only)]


def _list_rows(
    workload: str, verdicts: "Sequence[hwdesc.Verdict]", reason: str | None
) -> list[dict[str, object]]:
    keys = "instr", "applies", "fixups", "utilization", "code", "reason"
    rows = [[getattr(verdict, key) for key in keys] for verdict in verdicts]
    rows += [[None, False, (), 0.0, None, reason]] if reason else []
    return [{"workload": workload, **dict(zip(keys, row, strict=True))} for row in rows]


def _list_lines(
    workload: str, verdicts: "Sequence[hwdesc.Verdict]", reason: str | None
) -> Iterator[list[str]]:
    """The instructions that apply come first. Those that the target lacks are listed once, at the end."""
    from unicox.runtime.operators import shorten_name

    workload = shorten_name(workload)
    if reason:
        yield [workload, "(none)", "", "", reason]
        return
    shown = [verdict for verdict in verdicts if verdict.code != "target"] or verdicts
    for verdict in sorted(shown, key=lambda verdict: (not verdict.applies, not verdict.serves)):
        if verdict.applies:
            fixups = ", ".join(verdict.fixups)
            yield [workload, verdict.instr, "applies", f"{verdict.utilization:.0%}", fixups]
        else:
            word = "serves" if verdict.serves else verdict.code
            yield [workload, verdict.instr, word or "", "", verdict.reason or ""]
