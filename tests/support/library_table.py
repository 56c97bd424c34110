"""The table in `docs/library.md`. As a script, it shows the rows that are out of date.

    python tests/support/library_table.py --update [INSTR...]

proves those and the named instructions on this machine, and writes the table. The other rows keep their
proof, which may have taken another machine.
"""

import argparse
import re
from contextlib import closing
from pathlib import Path

import library_walk as walk

PAGE = Path(__file__).parents[2] / "docs" / "library.md"
ADVICE = "docs/library.md is out of date: run `python tests/support/library_table.py --update`"

_HEAD = "| Instruction | File | Operands | Does | Needs | Proof |\n| --- | --- | --- | --- | --- | --- |\n"
_ROW = re.compile(r"^(\| `(\w+)` \|.*\|) (\w+) \|$", re.MULTILINE)


def described(name):
    """An instruction's row, but for its proof."""
    instr = walk.INSTRS[name]
    operands = (f"{operand.name}: {operand}" for operand in instr.operands)
    assumed = (f", for {o.name} in {o.assumed.low}..{o.assumed.high}" for o in instr.operands if o.assumed)
    sums = ", for bounded partial sums" * bool(instr.sums)
    cells = [
        f"`{name}`",
        walk.family(name),
        f"`{', '.join(operands)}`" + ", or smaller" * bool(instr.sizes),
        f"`{'; '.join(map(str, instr.statements))}`{''.join(assumed)}{sums}",
        ", ".join(instr.needs),
    ]
    return f"| {' | '.join(cells)} |"


def _parts():
    before, after = PAGE.read_text().split(_HEAD)
    table, _, rest = after.partition("\n\n")
    return before, table, rest


def proofs():
    """The proof in each row that is current."""
    rows = _ROW.findall(_parts()[1])
    return {name: proof for row, name, proof in rows if name in walk.INSTRS and row == described(name)}


def page(proved):
    before, _, rest = _parts()
    rows = "".join(f"{described(name)} {proved[name]} |\n" for name in walk.INSTRS if name in proved)
    return f"{before}{_HEAD}{rows}\n{rest}"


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
                print(described(name), proved[name], "|", flush=True)
                if named is not None:
                    PAGE.write_text(page(proved))


if __name__ == "__main__":
    main()
