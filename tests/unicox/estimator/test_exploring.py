"""Grids of designs, their front and their page."""

import itertools

import pytest
from kernels import matmul
from tflite_models import Net

import hwdesc
import unicox
from unicox.estimator.designs import Design, mark_front
from unicox.tools.report.designs import draw_designs

LAYER = matmul(64, 64, 128, "i8", count=3)


def test_each_combination_has_the_estimate_of_its_own_chip():
    seen = []
    vary = {"DIM": [8, 16], "BUS_BYTES": [2, 32]}
    designs = unicox.explore(LAYER, "systolic16", vary, progress=lambda *counts: seen.append(counts))
    assert [[*one.params.values()] for one in designs] == [[8, 2], [8, 32], [16, 2], [16, 32]]
    for design in designs:
        [row] = unicox.estimate(LAYER, hwdesc.load("systolic16", design.params))
        assert (design.cycles, design.unit_cycles) == (3 * row.cycles, 3 * row.unit_cycles)
        assert (design.peak, design.coverage) == (design.params["DIM"] ** 2, 1)
    assert [(one.pareto, one.bound) for one in designs] == [(False, "transfers"), (True, "issue")] * 2
    assert seen[:5] == [(done, 4) for done in range(5)]


def test_a_design_that_does_not_fit_has_its_reason():
    cramped, broken, sound, _ = unicox.explore(
        LAYER, "systolic16", {"DIM": [32, 8], "ACCUMULATOR_KIB": [1, 0]}
    )
    assert "needs 4096 B of `accumulator`, which holds 1024 B" in cramped.reason
    assert "systolic.hw:16: `size` must be above 0" in broken.reason
    assert [(one.cycles, one.pareto) for one in (cramped, broken)] == [(None, False)] * 2
    assert sound.pareto and sound.reason is None


def test_only_the_front_is_measured():
    slow, fast = unicox.explore(LAYER, "systolic16", {"BUS_BYTES": [2, 32]}, measure=True)
    assert slow.measured_cycles is None
    assert fast.measured_cycles == pytest.approx(fast.unit_cycles, rel=0.12)


def test_a_whole_model_is_measured_on_the_front(tmp_path):
    net = Net()
    path = net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.dense(net.input((1, 256)), 64), 10)))
    slow, fast = unicox.explore(path, "systolic16", {"BUS_BYTES": [2, 32]}, measure=True)
    assert (slow.measured_cycles, fast.reason, fast.coverage) == (None, None, 1)
    assert fast.measured_cycles == pytest.approx(fast.unit_cycles, rel=0.15)


def test_the_front_weighs_area_and_energy_in_place_of_peak_and_memory():
    def list_front(*figures):
        return [one.pareto for one in mark_front([Design({}, **own) for own in figures])]

    fast, small = {"cycles": 1, "peak": 9, "memory_bytes": 9}, {"cycles": 2, "peak": 9, "memory_bytes": 1}
    assert list_front(fast, small, small | {"cycles": 3}, fast, {}) == [True, True, False, True, False]
    assert list_front(fast | {"area": 1}, small | {"area": 1}) == [True, False]
    assert list_front(fast | {"area": 1, "joules": 2}, small | {"area": 1, "joules": 1}) == [True, True]


@pytest.mark.parametrize(
    ("chip", "vary", "words"),
    [
        ("systolic16", {"DIMM": [8]}, "did you mean `DIM`"),
        ("systolic16", {"DIM": []}, "no value"),
        ("systolic16", {"DIM": [1.5]}, "whole numbers"),
        ("systolic16", {"DIM": 8}, "a list of values"),
        ("systolic16", {"DIM": [1 << 70]}, "below 2\\^63"),
        ("systolic16", {"DIM": itertools.count(1)}, "limit of 4,096"),
        ("systolic16", {"DIM": range(1, 100), "BUS_BYTES": range(1, 100)}, "9,801 designs"),
        ("host", {"DIM": [8]}, "only a .hw file"),
    ],
)
def test_a_bad_grid_is_refused(chip, vary, words):
    with pytest.raises(hwdesc.Error, match=words):
        unicox.explore(LAYER, chip, vary)


def test_measuring_needs_a_counter():
    with pytest.raises(hwdesc.Error, match="no `counter`"):
        unicox.explore(LAYER, "zen4", {}, measure=True)


def test_the_page_draws_each_design_and_keeps_text_as_text():
    layer = matmul(64, 64, 128, "i8", name="<script>")
    designs = unicox.explore(layer, "systolic16", {"DIM": [8, 16, 256]})
    page = draw_designs("<b>&", "systolic16", designs)
    assert page.count("<circle") == 2 * 2 and page.count("bar stacked") == 2
    assert "&lt;script&gt;" in page and "&lt;b&gt;&amp;" in page and "<script" not in page
    assert "DIM = 256" in draw_designs("none fits", "systolic16", designs[2:])
