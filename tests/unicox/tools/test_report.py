"""The report: right figures from the store alone, users' text as text, and a store left as it was."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import pytest
from kernels import chip_of, matmul, workload_of
from typer.testing import CliRunner

import hwdesc
import unicox
from unicox.cli import app
from unicox.measure.here import Here
from unicox.measure.outcomes import Trial, Wrong
from unicox.schedule.space import Space
from unicox.tools.report.plot import Axis, Plot
from unicox.tuner import store as stores
from unicox.tuner.facts import Choice, Facts, Peak, StatedLevel
from unicox.tuner.store import TaskKey

GOLDEN = Path(__file__).parents[2] / "support" / "store-version-1.db"
DOT = "instr dot(c: i32[4], a: u8[4], b: i8[4, 4])\n    does c[n] += a[k] * b[n, k]\n"
PEAK = Peak("dot", 50.0, 2)  # 100 GOP/s at the clock below
FACTS = Facts(1.0, 10**6, 10**4, 1e9, (PEAK,), (StatedLevel("dram", 4.0),), Choice("0", "issue", 1.0))
TASK = TaskKey("", "npu", "machine", 2, "", 1, "description")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.text, self.tags = source, "", []
        self.feed(source[: source.index("<style>")] + source[source.index("</style>") :])

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name, kind=""):
        return [said for tag, said in self.tags if tag == name and kind in said.get("class", "")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(name, *outcomes, facts=FACTS, count=1, model="AnalyticalModel", instr="dot", **task):
    """An outcome is seconds, cycles or an error. Each is predicted to take 10 microseconds."""
    with stores.open_task("store.db", replace(TASK, **{"workload": name} | task), name) as records:
        records.describe(name, count, facts.text)
        for number, outcome in enumerate(outcomes):
            field = {float: "seconds", int: "cycles", str: "error"}[type(outcome)]
            records.add(Trial(str(number), instr, **{field: outcome}), 1e-5, model)


def call(*arguments):
    return CliRunner().invoke(app, ["report", *arguments], catch_exceptions=False)


def report(store="store.db"):
    before = Path(store).read_bytes(), {*Path().iterdir(), Path("page.html")}
    answer = call("--store", store, "-o", "page.html", "--json")
    assert answer.exit_code == 0, answer.stderr
    assert (Path(store).read_bytes(), set(Path().iterdir())) == before
    return json.loads(answer.stdout)["rows"], Page(Path("page.html").read_text(encoding="utf-8"))


def execute(statement):
    with closing(sqlite3.connect("store.db", isolation_level=None)) as connection:
        connection.execute(statement)


def test_a_tuned_store_needs_no_other_file_and_agrees_with_tune(tmp_path):
    dense = matmul(12, 24, 32, name="dense", count=3)
    emulated = unicox.tune(dense, chip_of(DOT, tmp_path), trials=2, store="store.db")
    (tmp_path / "test.hw").unlink()
    square = matmul(32, 32, 32, "i8", name="square")
    simulated = unicox.tune(square, "systolic16", trials=1, threads=2, store="store.db")
    (first, second), page = report()
    expected = {"workload": "dense", "count": 3, "instr": "dot", "emulated": True, "share": None, "trials": 2}
    assert first.items() >= (expected | {"seconds": emulated.seconds, "bound": emulated.bound}).items()
    assert (first["operations"], first["bytes"]) == (2 * 12 * 24 * 32, 12 * 32 + 24 * 32 + 4 * 12 * 24)
    assert (second["cycles"], second["seconds"]) == (simulated.cycles, simulated.seconds)
    assert second["share"] == pytest.approx(
        32**3 / 16**2 / simulated.cycles
    )  # one array, whatever the threads
    assert (second["simulated"], second["peak_source"]) == (True, "chip")
    for words in (
        "dotemulated",
        "predicted, simulated cycles",
        "y[m, n] += x[m, k] * w[n, k]",
        "x: u8[12, 32]",
    ):
        assert words in page.text


def test_a_kernel_that_fails_its_last_check_is_unfinished(tmp_path, monkeypatch):
    monkeypatch.setattr(Here, "check", lambda *_: Wrong("off by one"))
    with pytest.raises(hwdesc.Error, match="off by one"):
        unicox.tune(matmul(4, 4, 4), chip_of(DOT, tmp_path), trials=1, store="store.db")
    [row], page = report()
    assert row["bound"] is None and "failed its final check" in page.text


def test_the_host_says_whose_rates_it_borrows_and_a_chip_file_borrows_none():
    floats = matmul(64, 64, 64, "f32", "const f32", "f32")
    borrowed = [
        peak for peak in Facts.from_space(Space(floats, hwdesc.load("host"), 1), 1).peaks if peak.operations
    ]
    assert borrowed
    for peak in borrowed:
        lender = hwdesc.load(peak.borrowed)
        assert peak.operations == 2 * lender.instrs[peak.instr].does.points * lender.cost(peak.instr).rate
        assert peak.generic == peak.borrowed.startswith("generic")
    facts = Facts.from_space(Space(floats, hwdesc.load("zen5"), 8, "vfmadd"), cores=4)
    assert facts.peaks == (Peak("vfmadd", 64, 4),)
    assert [level.name for level in facts.levels] == ["l1", "l2", "dram"]  # nothing is guessed for l3
    assert Facts.parse(facts.text) == facts


def test_skipped_borders_earn_no_share():
    does = "y[h, w, o] += x[h + r - 1, w + s - 1, c] * f[o, r, s, c]"
    tensors = {"x": "u8[7, 7, 64]", "f": "const i8[64, 3, 3, 64]", "y": "i32[7, 7, 64]"}
    space = Space(workload_of({"does": does, "tensors": tensors, "pad": {"x": 0}}), hwdesc.load("zen5"), 1)
    match = space.contenders()[0]
    tilings = (tiling for block in space.blocks(match) for tiling in space.tilings(match, block))
    busy = space.usual(next(tiling for tiling in tilings if len(tiling.skipped) == 2)).busy
    facts = replace(FACTS, choice=Choice("0", "issue", busy))
    stored("conv", 1e-5, facts=facts)
    [row], page = report()
    assert row["share"] == pytest.approx((19 / 21) ** 2) and "border" in page.text


def test_shares_totals_and_the_winner():
    stored("half", 2e-5, 1.9e-5, "it crashed", count=3)  # the first won when they were timed again
    stored("alias", workload="half", count=1)
    stored("quarter", 4e-5)
    stored("hopeless", "it hung", "it hung")
    rows, page = report()
    assert [(r["names"], r["count"], r["failed"]) for r in rows] == [
        (["half", "alias"], 4, 1),
        (["quarter"], 1, 0),
        (["hopeless"], 1, 2),
    ]
    assert [row["share"] for row in rows] == pytest.approx([0.5, 0.25, None])
    for words in (
        "120 µs2 of 3 layers",
        "41.7 GOP/s",
        "no kernel",
        "2 trials with dotit hung",
        "dram: 8.00 GB/s",
    ):
        assert words in page.text
    assert "took 2.00 times" in page.text and "the chip file's" in page.text


def test_a_wrong_result_rules_out_its_instruction():
    stored("layer", 1e-4, "it gave a wrong result")
    execute("UPDATE trials SET wrong = 1 WHERE error NOT NULL")
    [row], _ = report()
    assert (row["instr"], row["seconds"], row["bound"]) == (None, None, None)


def test_points_lie_where_the_axes_say():
    stored("at the peak", 1e-5)
    stored("a tenth", 1e-4, facts=replace(FACTS, bytes=10**5))
    stored("a hundredth", 1e-3, facts=replace(FACTS, bytes=10**6))
    _, page = report()
    (x0, y0), (x1, y1), (x2, y2) = ((float(c["cx"]), float(c["cy"])) for c in page.all("circle")[:3])
    assert x0 > x1 and y0 < y1 and (x1, y1) == pytest.approx(((x0 + x2) / 2, (y0 + y2) / 2), abs=0.2)
    [roof] = (line for line in page.all("polyline") if line["class"] == "roof")
    assert roof["points"].endswith(f",{y0}")


def test_the_curve_is_the_least_so_far():
    stored("layer", 4e-5, 5e-5, "it crashed", 3e-5, 3.5e-5)
    _, page = report()
    heights = [circle["cy"] for circle in page.all("circle")[1:5]]
    [curve] = page.all("polyline", "curve")
    assert [point.split(",")[1] for point in curve["points"].split()] == [heights[0]] * 4 + [heights[2]] * 4


def test_a_peak_that_was_beaten_is_raised_and_explained():
    facts = replace(FACTS, peaks=(replace(PEAK, borrowed="generic_x", generic=True),))
    stored("fast", 1e-5 / 1.4, facts=facts)
    stored("slow", 1e-5 / 0.7, facts=facts)
    rows, page = report()
    assert [row["share"] for row in rows] == pytest.approx([1, 0.5])
    assert all(row["peak_raised"] and row["peak_source"] == "generic" for row in rows)
    for words in "≤ 100%", "≤ 50%", "an assumption from generic_x", "as 100 GOP/s", "kernel's 140 GOP/s":
        assert words in page.text


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        (replace(FACTS, clock=None), "doesn't give a clock"),
        (replace(FACTS, peaks=(replace(PEAK, operations=None),)), "doesn't give its rate"),
        (replace(FACTS, peaks=(replace(PEAK, emulated=True),)), "has no emit"),
    ],
)
def test_an_unknown_peak_is_not_guessed(facts, words):
    stored("layer", 1e-4, facts=facts)
    [row], page = report()
    assert row["share"] is None and words in page.text


def test_only_the_analytical_model_is_taken_to_predict_seconds():
    stored("layer", 1e-4, 2e-4, 3e-4, model="Mine")
    execute("UPDATE trials SET predicted = -1 WHERE schedule = '2'")
    _, page = report()
    assert "predicted, relative" in page.text and "predicted, µs" not in page.text


def test_settings_get_sections_and_the_latest_description_is_current():
    stored("a", 1e-4, facts=replace(FACTS, tuned=3.0))  # tuned again, once an edit was undone
    stored("a", 1e-4, facts=replace(FACTS, tuned=2.0), description="edited")
    for other in {"threads": 1}, {"machine": "other", "description": "edited"}, {"chip": "other"}:
        stored("a", 1e-4, **other)
    stored("b", 20_000)
    rows, page = report()
    assert len(page.all("section")) == 6 and [row["stale"] for row in rows] == [False] * 5 + [True]
    assert (rows[4]["simulated"], rows[4]["seconds"], rows[4]["share"]) == (True, 2e-5, 0.5)


def test_users_text_stays_text():
    def tags(text):
        peak, choice = replace(PEAK, instr=text, borrowed=text), Choice("0", text, 1.0)
        facts = replace(FACTS, peaks=(peak,), levels=(StatedLevel(text, 4.0),), choice=choice)
        workload = json.dumps({"does": [[text]], "tensors": {text: [text]}})
        for other in text, "other":
            names = {"chip": text, "machine": other, "description": text, "workload": workload}
            stored(text, 1e-4, 2e-4, text, facts=facts, instr=text, **names)
        _, page = report(str(Path("store.db").rename(text.replace("/", "").replace("\0", ""))))
        return page, [(name, sorted(attributes)) for name, attributes in page.tags]

    hostile = "\"'></title></svg></pre><script>alert(1)</script><img src=x onerror=y> &lt; ?#%41{0}\u202e\0é"
    page, found = tags(hostile)
    assert found == tags("harmless")[1]
    assert hostile.replace("\u202e\0", r"\u202e\x00") in page.text and "\u202e" not in page.source
    assert all(said["href"].startswith("#") for _, said in page.tags if "href" in said)
    assert not any(word in page.source for word in ("://", "url(", "@import", "<script"))


def test_an_old_store_says_what_is_unknown_and_is_not_upgraded():
    shutil.copy(GOLDEN, "store.db")
    [row], page = report()
    assert (row["seconds"], row["instr"], row["failed"]) == (0.5, "dot", 1)
    assert [row[key] for key in ("count", "operations", "share", "bound", "emulated")] == [None] * 5
    assert "those are unknown" in page.text and "Roofline" not in page.text and "Best so far" in page.text


def test_tuning_again_completes_an_old_store_without_measuring(tmp_path):
    dense, chip = matmul(4, 4, 4, count=2), chip_of(DOT, tmp_path)
    unicox.tune(dense, chip, trials=1, store="store.db")
    [before], _ = report()
    for step in "ALTER TABLE tasks DROP facts", "ALTER TABLE trials DROP model", "DROP TABLE layers":
        execute(step)
    execute("DROP TABLE networks")
    execute("PRAGMA user_version = 2")
    assert report()[0][0]["bound"] is None
    assert unicox.tune(dense, chip, trials=1, store="store.db").measured == 0
    assert report()[0] == [before]


def test_a_read_only_store_and_an_empty_one():
    stored("layer", 1e-4)
    with open("store.db", "r+b") as file:  # the version to write, which stops even root
        file.seek(18)
        file.write(b"\x09")
    Path("store.db").chmod(0o444)
    assert len(report()[0]) == 1
    Path("empty.db").touch()
    rows, page = report("empty.db")
    assert rows == [] and "The store is empty" in page.text


def test_a_store_torn_by_a_killed_run_is_left_for_tune():
    stored("layer", 1e-4)
    with closing(sqlite3.connect("store.db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE trials SET error = zeroblob(1000000)")
        for suffix in "", "-journal":
            shutil.copy(f"store.db{suffix}", f"torn.db{suffix}")
    answer = call("--store", "torn.db", "--json")
    assert answer.exit_code == 1 and "the next `tune` repairs" in answer.stderr
    assert Path("torn.db-journal").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--store new/none.db -o page.html", "there is no store"),
        ("--store . -o page.html", "there is no store"),
        ("--store store.db -o store.db", "should end in .html"),
        ("--store store.db -o link.html", "is the store itself"),
        ("--store store.db -o new/page.html", "can't write"),
    ],
)
def test_a_bad_call_creates_nothing(arguments, words):
    stored("layer", 1e-4)
    Path("link.html").symlink_to("store.db")
    answer = call(*arguments.split(), "--json")
    assert answer.exit_code == 2 and words in json.loads(answer.stdout)["errors"][0]["message"]
    assert sorted(path.name for path in Path().iterdir()) == ["link.html", "store.db"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE trials SET seconds = 'soon'",
        "UPDATE trials SET seconds = NULL",
        "UPDATE trials SET seconds = 1e999",
        "UPDATE tasks SET facts = '{'",
        "UPDATE tasks SET facts = json_set(facts, '$.bytes', 0)",
        "UPDATE tasks SET facts = json_set(facts, '$.peaks', 3)",
        "UPDATE layers SET count = -1",
        "DROP TABLE layers",
        "PRAGMA user_version = 99",
    ],
)
def test_a_damaged_store_is_named_and_the_old_page_kept(damage):
    stored("layer", 1e-4)
    execute(damage)
    Path("page.html").write_text("old")
    answer = call("--store", "store.db", "-o", "page.html")
    assert answer.exit_code == 1 and "store.db" in answer.stderr and Path("page.html").read_text() == "old"


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0.99, 1.01), (1.1, 3.4), (21, 70), (450, 460), (1e-3, 1e9)])
def test_an_axis_has_ticks_at_any_range(low, high, log):
    ticks = Axis("", low, high, log).ticks(6)
    assert 2 <= len(ticks) <= 7 and low <= min(ticks) and max(ticks) <= high


def test_the_labels_of_24_close_layers_do_not_collide():
    plot = Plot(Axis("", 0, 1), Axis("", 0, 1), 800, 400)
    spots = plot.place_labels([(400 + 3 * (n % 6), 60 + 2 * (n // 6)) for n in range(24)])
    assert min(math.dist(*pair) for pair in combinations(spots, 2)) >= 14
