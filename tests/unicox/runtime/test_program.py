"""A program's two blocks of memory, and a run that pauses after each step."""

import random
from itertools import combinations

import numpy as np
import pytest
from onnx_models import Builder

import unicox
from hwdesc.model import DTYPES, Tensor
from unicox.runtime.offsets import count_alive
from unicox.runtime.program import Allocation, Program, Step
from unicox.runtime.running import Runner


def make_tensors(const=(), **sizes):
    return {name: Tensor(name, DTYPES["u8"], (size,), name in const) for name, size in sizes.items()}


def test_runs_share_what_is_prepared_and_the_const_inputs_that_they_read():
    tensors = make_tensors(["w", "bias"], x=9, w=70, bias=5, packed=100, a=200, b=10, c=130, y=7)
    chain = [("x", "packed"), ("a",)], [("a",), ("b",)], [("b", "bias"), ("c",)], [("c",), ("y",)]
    run = tuple(Step("f", *names) for names in chain)
    program = Program(tensors, ("x", "w", "bias"), ("y",), (Step("pack", ("w",), ("packed",)),), run)
    assert program.packed == Allocation({"bias": 0, "packed": 64}, 192)
    assert program.arena == Allocation({"a": 0, "b": 256, "c": 0}, 320)


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_are_needed_together_never_overlap(seed):
    draw, names, run = random.Random(seed), ["x"], []
    for at in range(40):
        writes = tuple(f"t{at}.{number}" for number in range(draw.randint(1, 2)))
        run.append(Step("f", tuple(draw.choices(names[-9:], k=2)), writes))
        names += writes
    tensors = make_tensors(**{name: draw.randint(1, 900) for name in names})
    program = Program(tensors, ("x",), (names[-1],), (), tuple(run), checks={names[3]: ""}, alignment=256)
    offsets = program.arena.offsets
    uses = {name: [at for at, step in enumerate(run) if name in step.parameters] for name in offsets}
    uses[names[3]].append(len(run))
    assert list(offsets) == names[1:-1] and not any(offset % 256 for offset in offsets.values())
    for low, high in combinations(sorted(offsets, key=offsets.get), 2):
        if uses[low][0] <= uses[high][-1] and uses[high][0] <= uses[low][-1]:
            assert offsets[low] + tensors[low].bytes <= offsets[high]
    assert max(offsets[name] + tensors[name].bytes for name in offsets) <= program.arena.size < 40 * 256


@pytest.mark.parametrize("seed", range(10))
def test_the_arena_of_a_chain_is_little_more_than_what_is_alive_at_once(seed):
    """Taking the first gap in the order of time needs up to half as much again."""
    draw, names = random.Random(seed), [f"t{at}" for at in range(31)]
    tensors = make_tensors(**{name: 64 * draw.randint(1, 100) for name in names})
    run = tuple(
        Step("f", (*names[max(at - 1 - (at % 5 == 0), 0) : at],), (names[at],)) for at in range(1, 31)
    )
    program = Program(tensors, (names[0],), (names[-1],), (), run)
    assert program.arena.size <= 1.05 * count_alive(program.lives)


def test_a_runner_shows_each_steps_tensors():
    net = Builder()
    x, first, second = (net.drawn(np.int32, *shape) % 9 for shape in ((3, 16), (16, 8), (8, 4)))
    network = unicox.compile(net.model(net.MatMul(net.MatMul(net.input(x, "x"), first), second)), trials=0)
    runner = Runner(network._code)
    runner.inputs["x"][1][...] = x
    written = [runner.arrays[step.writes[0]].tolist() for step in runner.step_through()]
    assert (x @ first).tolist() in written[:-1] and written[-1] == (x @ first @ second).tolist()
