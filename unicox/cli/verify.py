"""`unicox verify`: each instruction's `emit` against its `does`. It compiles and runs a file's C."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unicox.cli import arguments, output

if TYPE_CHECKING:
    from unicox.measure.verification import Result

_REQUIRE_RUN = typer.Option("--require-run", help="Fail unless every instruction was run, not just compiled.")
_TIMEOUT = typer.Option(
    metavar="SECONDS", min=1, max=3600, help="How long an instruction may run before it counts as hung."
)


def verify(
    chips: arguments.Chips,
    require_run: Annotated[bool, _REQUIRE_RUN] = False,
    timeout: Annotated[float, _TIMEOUT] = 20,
    as_json: arguments.Json = False,
) -> None:
    """Test that each instruction's `emit` computes what its `does` says.

    This compiles and runs the description's C files.
    """
    from unicox.measure import verification

    with output.report_errors(as_json, rows=[]):
        loaded = [arguments.load_chip(chip) for chip in dict.fromkeys(chips)]
        results = []
        for result in verification.verify(loaded, timeout):
            for mistake in result.mistakes:
                print(*map(output.escape, str(mistake).splitlines()), sep="\n", file=sys.stderr)
            results.append(result)
    if as_json:
        output.print_json(rows=list(map(_row, results)))
    else:
        rows = ([result.chip, result.instr, result.status, result.note or ""] for result in results)
        output.print_table(["chip", "instr", "status", "note"], rows)
    empty = [chip for chip in loaded if all(result.chip != chip.name for result in results)]
    for chip in empty:
        reason = f": its target lacks what {', '.join(chip.lacking)} would need" if chip.lacking else ""
        output.say(f"`{chip.name}` has no instruction to verify{reason}")
    unrun = [result.instr for result in results if not result.was_run and result.status != "failed"]
    if not as_json:
        print(f"\n{len(unrun)} of {len(results)} instructions {'was' if len(unrun) == 1 else 'were'} not run")
    if require_run and unrun:
        print(f"error: --require-run was given, but these were not run: {', '.join(unrun)}", file=sys.stderr)
    if any(result.status == "failed" for result in results) or (require_run and (unrun or empty)):
        raise typer.Exit(output.FINDING)


def _row(result: "Result") -> dict[str, Any]:
    fields = {name: getattr(result, name) for name in ("chip", "instr", "status", "note")}
    return fields | {"errors": list(map(output.as_row, result.mistakes))}
