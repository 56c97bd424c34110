"""The tables in `docs/library.md`. As a script, it names the instructions that they lack.

    python tests/support/library_table.py --update [INSTR...]

proves those and the named instructions on this machine, and writes the tables. The other instructions keep
their proof, which may have taken another machine.
"""

import argparse
import re
from contextlib import closing

import library_walk as walk
from manual import DOCS, fill, format_table, split_page

import hwdesc
from hwdesc.machine.loader import library_chips

PAGE = DOCS / "library.md"
ADVICE = "docs/library.md is out of date: run `python tests/support/library_table.py --update`"


def proofs():
    """The proof that the page claims for each of the library's instructions."""
    rows = [
        line.strip("| ").split(" | ") for line in split_page(PAGE.read_text(), "instructions")[1].splitlines()
    ]
    claimed = {name: row[-1] for row in rows for name in re.findall(r"`(\w+)`", row[-2])}
    return {name: proof for name, proof in claimed.items() if name in walk.INSTRS}


def quote(names):
    return ", ".join(f"`{name}`" for name in names)


def list_instr_rows(proved):
    groups = {}
    for name in filter(proved.__contains__, walk.INSTRS):
        groups.setdefault((walk.family(name), proved[name]), []).append(name)
    for (file, proof), names in groups.items():
        needs = dict.fromkeys(feature for name in names for feature in walk.INSTRS[name].needs)
        yield file, ", ".join(needs), quote(names), proof


def list_chip_rows():
    groups = {}
    for chip in map(hwdesc.load, library_chips()):
        triple = chip.target.options.get("mtriple", "").partition("-")[0]
        kind = "Simulated unit" if chip.counter and not chip.tools else triple or chip.target.kind
        groups.setdefault(kind, []).append(chip.name)
    return [(kind, quote(names)) for kind, names in sorted(groups.items())]


def page(proved):
    return fill(
        PAGE.read_text(),
        chips=format_table(["Target", "Chips"], list_chip_rows()),
        instructions=format_table(["File", "Features", "Instructions", "Tested"], list_instr_rows(proved)),
    )


def prove(name, verifier):
    result = verifier(name)
    assert result.was_run or result.status == "compiled", result
    if name in walk.COMPUTING:
        operation = walk.matmul if walk.is_product(walk.INSTRS[name]) else walk.own_statements
        walk.prove_kernel(name, operation, result.status)
    return result.status


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--update", nargs="*", metavar="INSTR")
    named, proved = parser.parse_args().update, proofs()
    if unknown := set(named or ()).difference(walk.INSTRS):
        parser.error(f"the library has no {', '.join(sorted(unknown))}")
    with closing(walk.Verifier()) as verifier:
        for name in walk.INSTRS:
            if name not in proved or name in (named or ()):
                proved[name] = "unproved" if named is None else prove(name, verifier)
                print(name, proved[name], flush=True)
    if named is not None:
        PAGE.write_text(page(proved))


if __name__ == "__main__":
    main()
