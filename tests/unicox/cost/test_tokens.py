"""Tokens follow the program, set its quantities against the chip's, and keep the two apart by name."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from kernels import matmul

import hwdesc
import unicox
from unicox.cost import profiles, shortlisting
from unicox.schedule.space import Space
from unicox.summary import summarize

CHIP = hwdesc.load("cascadelake")


def summary_of(workload, chip=CHIP, instr="vpdpbusd", block=(6, 4)):
    space = Space(workload, chip, 1, instr)
    match = next(match for match in space.matches if "=n" in str(match).partition(";")[2])
    return summarize(
        space.usual(next(space.tilings(match, dict(zip(space.blocks(match)[0], block, strict=True)))))
    )


DENSE = summary_of(matmul(96, 128, 256))


def rows(summary, chip=CHIP):
    """Each token's plain quantities by name."""
    tokens = unicox.encode([summary], chip)
    return [dict(zip(tokens.names, 2.0**row - 1, strict=True)) for row in tokens.values[0].astype(float)]


def test_an_instruction_is_spelt_out_where_it_is_called():
    def letter(row):
        kind = next(kind for kind in ("loop", "load", "compute", "store") if row[f"is_{kind}"])
        return kind.upper() if row["hardware.in_instr"] else kind

    found = rows(DENSE)
    wanted = "load load loop compute LOOP LOOP LOAD LOAD COMPUTE STORE compute store"
    assert " ".join(map(letter, found)).endswith(f"loop {wanted}")
    assert [round(row["loop.extent"]) for row in found if letter(row) == "LOOP"] == [16, 4]


def test_each_quantity_stands_beside_its_counterpart():
    found, cost = rows(DENSE), CHIP.cost("vpdpbusd")
    [call] = [row for row in found if row["is_call"]]
    broadcast, panel = (row for row in found if row["is_load"] and not row["hardware.in_instr"])
    first = next(memory for memory in CHIP.memories if memory.name == "l1")
    pairs = [
        (call["hardware.latency_hidden"], 24 / (cost.latency * cost.rate)),
        (call["hardware.cycles"], 96 * 128 * 256 / 64 / cost.rate),
        (call["hardware.registers_used"], (24 + 4 + 1) / 32),
        (broadcast["hardware.tile_used"], 4 / 64),
        (panel["hardware.cache1.used"], 64 * 256 / first.size),
        (
            panel["hardware.cache1.cycles"],
            panel["hardware.cache1.traffic"] / panel["hardware.cache1.bandwidth"],
        ),
        (found[0]["hardware.cores_used"], 1 / CHIP.cores),
    ]
    assert [ours for ours, _ in pairs] == pytest.approx([wanted for _, wanted in pairs], rel=1e-4)
    assert panel["hardware.cache1.traffic"] > 0 == panel["hardware.cache2.traffic"]


def test_only_hardware_columns_depend_on_the_chip_and_unknown_is_nan():
    bare = replace(CHIP, memories=(), costs={}, cores=None)
    known, unknown = unicox.encode([DENSE], CHIP), unicox.encode([DENSE], bare)
    differing = {name for i, name in enumerate(known.names) if (known.values != unknown.values)[..., i].any()}
    assert differing and all(name.startswith("hardware.") for name in differing)
    assert np.isfinite(known.values).all()
    stated = [name for name in known.names if name != "hardware.estimate"]  # which assumes usual figures
    assert np.isfinite(unknown.only(["hardware.estimate"]).values).all()
    known, unknown = known.only(stated), unknown.only(stated)
    assert np.isnan(unknown.values[known.values != unknown.values]).all()


def test_columns_are_picked_by_name_and_short_summaries_are_masked():
    summaries = [DENSE, summary_of(matmul(96, 128, 256, w="i8"))]
    whole, picked = unicox.encode(summaries, CHIP), unicox.encode(summaries, CHIP, ["runs", "is_loop"])
    own = whole.mask & (whole.values[..., whole.names.index("hardware.in_instr")] == 0)
    columns = [whole.names.index(name) for name in picked.names]
    np.testing.assert_array_equal(picked.values[picked.mask], whole.values[own][:, columns])
    assert not picked.mask[0].all() and not picked.values[~picked.mask].any()
    assert unicox.encode([], CHIP).values.shape == (0, 0, len(whole.names))


def test_a_profile_sets_a_kernel_against_its_chip():
    chip = hwdesc.load("systolic16")
    staged = summary_of(matmul(64, 64, 64, x="i8"), chip, "systolic_matmul", (2, 2))
    crowded = summary_of(matmul(96, 128, 4096), block=(12, 2))
    for summary, own, expected in [
        (DENSE, CHIP, {"accumulators": 24, "narrow.rows": 6, "hardware.wide.used": 0.5}),
        (crowded, CHIP, {"hardware.crowding": 12 / 8, "hardware.registers.count": 32}),
        (staged, chip, {"hardware.end.cycles": 1024, "hardware.output.route_balance": 4, "sweeps": 0}),
    ]:
        values = 2.0 ** profiles.encode([summary], own).only(expected).values[0, 0] - 1
        assert values == pytest.approx([*expected.values()], rel=1e-4)


def test_transfers_and_plain_code_have_tokens():
    chip = hwdesc.load("systolic16")
    staged = rows(summary_of(matmul(64, 64, 64, x="i8"), chip, "systolic_matmul", (2, 2)), chip)
    [leaving] = [row for row in staged if row["is_call"] and row["is_store"]]
    assert leaving["hardware.placed_used"] == pytest.approx(2 * 4 * 1024 / (64 << 10), rel=1e-4)
    assert leaving["hardware.cycles"] == pytest.approx(64 * 64 * 4 / 16, rel=1e-4)
    doubles = rows(summary_of(matmul(16, 32, 64, "f64", "const f64", "f64"), chip, None, (2, 2)), chip)
    assert not any(row["is_call"] for row in doubles) and any(row["accumulators"] for row in doubles)


def test_a_model_of_tokens_steers_the_search():
    class MostAccumulators:
        def predict(self, summaries):
            return 1 / unicox.encode(summaries, CHIP, ["accumulators"]).values.max(axis=(1, 2))

    ranked = shortlisting.shortlist(Space(matmul(24, 64, 32), CHIP, 1, "vpdpbusd"), MostAccumulators())
    counts = [entry.candidate.tiling.accumulators for entry in ranked]
    assert counts == sorted(counts, reverse=True) and counts[0] > counts[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([DENSE], CHIP, ["footprints"]), "no column `footprints`"),
        (([DENSE], "haswell"), "calls `vpdpbusd`, which chip `haswell` doesn't have"),
        ((DENSE, CHIP), "a sequence of summaries"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(hwdesc.Error, match=message):
        unicox.encode(*arguments)


def test_the_manual_defines_every_column():
    words = set(re.findall(r"`([\w.]+)`", (Path(__file__).parents[3] / "spec/summaries.md").read_text()))
    names = (
        re.sub(r"^hardware\.(cache1|cache2|last_cache|\w+\.(?=memory_|route_))?", "", name)
        for name in unicox.encode([], CHIP).names
    )
    assert {name for name in names if name not in words} == set()
