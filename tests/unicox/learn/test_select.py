"""`unicox select` on made-up chips, whose best tile follows their cache and not their cores or clock."""

import csv
import json
import re
import shlex
from itertools import product
from math import log2
from pathlib import Path

import pytest
import variants
from typer.testing import CliRunner

import hwdesc
from unicox.cli import app
from unicox.learn.selection import devices, sheet, strategies
from unicox.learn.selection.table import tabulate

CHIPS = {  # KiB of cache, cores, GHz
    "small1": (16, 4, 2), "small2": (16, 64, 3), "small3": (16, 16, 1), "small4": (16, 8, 4),
    "large1": (256, 8, 3), "large2": (256, 32, 1), "large3": (256, 4, 4), "new": (240, 64, 2),
}  # fmt: skip
SOURCES = [name for name in CHIPS if name != "new"]
TILES = [2**power for power in range(1, 11)]
SPACE = list(product(TILES, [1, 2, 4, 8], ["rows", "columns"]))
HEADER = "chip", "tile", "unroll", "order", "time"


def time(best_tile, tile, unroll, order, best_unroll=4):
    misses = 0.3 * abs(log2(tile / best_tile)) + 0.1 * abs(log2(unroll / best_unroll))
    return (1 + misses) * (1.2 if order == "columns" else 1)


def timings(names=SOURCES):
    return [(n, *v, time(CHIPS[n][0], *v) / CHIPS[n][1]) for n in names for v in SPACE]


def write(rows, header=HEADER, name="table.csv"):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def run(options="--for new.hw", table="table.csv"):
    return CliRunner().invoke(app, ["select", table, *shlex.split(options)], catch_exceptions=False)


def answer(options="--for new.hw", table="table.csv"):
    result = run(f"{options} --json", table)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def chosen(options="--for new.hw"):
    return [tuple(row.values()) for row in answer(options)["rows"]]


@pytest.fixture(autouse=True)
def chips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (cache, cores, clock) in CHIPS.items():
        Path(f"{name}.hw").write_text(
            f'chip {name}(cores = {cores}, clock = {clock} GHz)\n    target cuda(arch = "sm_80")\n'
            f"    memory dram(bandwidth = 8 B / cycle)\n    memory l1(size = {cache} KiB, from = dram)\n"
        )


@pytest.mark.parametrize("strategy", strategies.STRATEGIES)
def test_device_features_overrule_the_majority(strategy):
    write(timings())
    found = answer(f"--for new.hw --strategy {strategy}")
    assert found["rows"] == [{"tile": 16 if strategy == "none" else 256, "unroll": 4, "order": "rows"}]
    assert sum(found["weights"].values()) == pytest.approx(1) and found["measured"] == 0
    assert ("cache1.size" in found["features"]) == (strategy != "none")
    if strategy in ("correlated", "forward"):
        assert not {"cores", "clock"} & set(found["features"])


def test_one_source_gives_its_own_ranking():
    write(timings(["small1"]))
    times = [time(16, *variant) for variant in chosen("--for new.hw --top 1000")]
    assert times == pytest.approx(sorted(time(16, *variant) for variant in SPACE))


def test_a_source_with_the_targets_features_decides():
    Path("copy.hw").write_text(Path("large1.hw").read_text().replace("large1", "copy"))
    write(timings(["small1", "small2", "large1"]))
    assert chosen("--for copy.hw") == [(256, 4, "rows")]


def test_measuring_finds_a_best_that_no_source_has():
    rows, measured = timings(), []
    for _ in range(4):
        write(rows)
        proposed = chosen("--for new.hw --top 5")
        assert len({*proposed} - {*measured}) == 5
        measured += proposed
        rows += [("new", *variant, time(64, *variant, best_unroll=2)) for variant in proposed]
    write(rows)
    found = answer()
    assert found["rows"] == found["best"] == [{"tile": 64, "unroll": 2, "order": "rows"}]
    assert found["measured"] == 20 and "new" not in found["weights"]


def test_many_measurements_leave_just_the_rest_to_propose():
    cases = list(product(range(1, 21), repeat=2))
    rows = [(chip, a, b, 1 + abs(a - 7) + abs(b - 9)) for chip in ("small1", "new") for a, b in cases]
    write(rows[:700], ["chip", "a", "b", "time"])
    assert sorted(chosen("--for new.hw --top 200")) == cases[300:]
    assert chosen() == [(7, 9)]


def test_a_table_of_the_target_alone_leaves_nothing_to_measure():
    write(timings(["new"]))
    found = answer("--for new.hw --top 3")
    assert (found["rows"], found["best"]) == ([], [{"tile": 256, "unroll": 4, "order": "rows"}])
    result = run("--for new.hw --top 3")
    assert "nothing is left to measure" in result.stderr and "256" in result.stdout


def test_failures():
    rows = [("small1", 1, ""), ("small2", 1, ""), ("small1", 2, 1), ("small2", 2, ""), ("small1", 3, 1.2)]
    rows += [("small2", 3, 1.2), ("small1", 4, 3), ("small2", 4, 3)]
    write(rows, ["chip", "tile", "time"])
    assert chosen("--for new.hw --top 9 --strategy none") == [(3,), (2,), (4,)]
    write([*rows, ("new", 3, ""), ("new", 2, "")], ["chip", "tile", "time"])
    assert chosen() == chosen("--for new.hw --top 9") == [(4,)]
    write([*rows, *(("new", tile, "") for tile in (2, 3, 4))], ["chip", "tile", "time"])
    assert chosen() == [] and "every variant failed" in run().stderr


def test_repeated_rows_give_the_median_of_those_that_ran():
    rows = [("small1", "a", t) for t in (2, 2, 90, "")] + [("./small1.hw", "b", t) for t in (0.1, 3, 3)]
    write(rows, ["chip", "kernel", "time"])
    assert chosen() == [("a",)] and len(answer()["weights"]) == 1


def test_neither_the_order_of_rows_nor_a_chips_unit_matters():
    rows = timings()
    write(rows)
    before = chosen("--for new.hw --top 6")
    write([(*row[:-1], row[-1] * (1024 if row[0] == "large1" else 1)) for row in reversed(rows)])
    assert chosen("--for new.hw --top 6") == before


def test_a_chip_that_tried_only_slow_variants_doesnt_promote_them():
    write(timings(["small1"]) + [row for row in timings(["small2"]) if row[1] >= 256])
    assert chosen("--for small2.hw") == chosen() == [(16, 4, "rows")]


def by_size(names):
    costs = {"serial": lambda n: n, "parallel": lambda n: 1000 + n / 8, "broken": lambda n: ""}
    sizes = [2**power for power in range(4, 18, 2)]
    write(
        [(c, k, n, costs[k](n)) for c in names for k in costs for n in sizes], ["chip", "kernel", "n", "time"]
    )
    return sizes


@pytest.mark.parametrize("names", [["small1", "large1"], ["new"]])
def test_it_chooses_per_input_and_for_inputs_never_seen(names):
    sizes = by_size(names)
    assert chosen("--for new.hw --input n") == [(n, "serial" if n < 1143 else "parallel") for n in sizes]
    assert chosen("--for new.hw --input n=40 --input n=30000 --top 3") == [
        (40, "serial"), (40, "parallel"), (30000, "parallel"), (30000, "serial"),
    ]  # fmt: skip


def test_measurements_on_one_input_tell_of_another():
    rows = [
        (chip, n, kernel, n * (1 if (kernel == "wide") == (chip == "large1") else 3))
        for chip, n, kernel in product(["small1", "large1", "new"], range(1, 5), ["narrow", "wide"])
    ]
    header = ["chip", "n", "kernel", "time"]
    write([row for row in rows if row[0] != "new"], header)
    assert chosen("--for new.hw --input n=4") == [(4, "wide")]
    write(rows[:-2], header)
    assert chosen("--for new.hw --input n=4") == [(4, "narrow")]


def test_a_chips_file_is_looked_for_beside_the_table():
    Path("runs").mkdir()
    Path("large1.hw").rename("runs/board.hw")
    write([("board.hw", 8, 1), ("board.hw", 4, 2), ("t4", 8, 1)], ["chip", "tile", "time"], "runs/t.csv")
    assert set(answer(table="runs/t.csv")["weights"]) == {"board.hw", "t4"}
    assert answer("--for runs/board.hw", "runs/t.csv")["measured"] == 2


def test_cells_are_printed_as_text():
    write([("small1", "[bold]x\x1b[2J", 1), ("small1", "007", 2)], ["chip", "[/red]", "time"])
    header, _, *rows = run("--for new.hw --top 2").stdout.splitlines()
    assert (header, rows) == ("[/red]", ["[bold]x\\x1b[2J", "007"])


def test_a_column_of_row_numbers_gets_a_warning():
    rows = timings(["small1", "small2"])
    write(rows)
    assert "warning" not in run().stderr
    write([(number, *row) for number, row in enumerate(rows)], ["id", *HEADER])
    assert "no two chips share a variant" in run().stderr


@pytest.mark.parametrize(
    ("row", "options", "status", "words"),
    [
        ("a10,2,x,1", "", 1, "table.csv:3:1: error: unknown chip `a10`"),
        (",2,x,1", "", 1, "table.csv:3:1: error: this row's chip is empty"),
        ("gone.hw,2,x,1", "", 1, "gone.hw"),
        ("bad.hw,2,x,1", "", 1, "table.csv:3:1: error: can't use the chip `bad.hw`\nbad.hw:1:"),
        ("small1,2,x,", "", 1, "no variant ran"),
        ("small1,2,x,1", "--for a10", 2, "unknown chip `a10`"),
        ("small1,2,x,1", "--input size", 2, "no parameter `size`"),
        ("small1,2,x,1", "--input n=big", 2, "can't use `big` as a value of `n`"),
        ("small1,2,x,1", "--input kind=y", 2, "no row has `y`"),
        ("small1,2,x,1", "--input n --input kind", 2, "no column is left"),
        ("small1,2,x,1", "--strategy best", 2, "no strategy `best`"),
    ],
)
def test_mistakes(row, options, status, words):
    Path("bad.hw").write_text("chip bad(cores = 0)\n")
    Path("table.csv").write_text(f"chip,n,kind,time\nsmall1,1,x,\n{row}\n")
    result = run(f"--for new.hw --json {options}")
    assert result.exit_code == status and words in result.stderr
    assert json.loads(result.stdout)["rows"] == []


def test_a_missing_table_is_a_bad_call():
    result = run()
    assert result.exit_code == 2 and "table.csv" in result.stderr


def test_the_benchmark_hides_the_target():
    write(timings(["small1", "small2", "large1"]))
    folds = list(variants.folds(tabulate(sheet.read(Path("table.csv"))), 0, by_vendor=False))
    assert len(folds) == 3 and not any(fold.target in fold.sources.chips for fold in folds)
    large = next(fold for fold in folds if fold.target.name == "large1")
    assert dict(variants.choice(large))["best on average"] == pytest.approx(1 / time(256, 16, 4, "rows"))
    assert large.searched(variants.NOTHING, 5) > large.score(large.by_average[:20])


def test_the_manual():
    page = (Path(__file__).parents[3] / "docs" / "cost-models.md").read_text()
    Path("timings.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    options, shown = re.search(r"\$ unicox select timings.csv (.*?)\n(.*?)```", page, re.DOTALL).groups()
    assert run(options, "timings.csv").output == shown
    page = (Path(__file__).parents[3] / "spec" / "files.md").read_text()
    assert all(f"`{name}`" in page for name in (*strategies.STRATEGIES, *devices.features(hwdesc.load("t4"))))
