"""Candidates go to a folder, its script runs them, and the results come back. The GPU is the emulation.

unicox takes no result of an emulation. So `pretend` rewrites them as a made-up GPU's, in a test's own store.
"""

import os
import re
import shutil
import sqlite3
import subprocess
from dataclasses import replace
from pathlib import Path

import cuda
import cuda_emulation
import pytest
import yaml
from kernels import workload_of

import hwdesc
import unicox
from unicox.learn.dataset import load_dataset
from unicox.measure import worker
from unicox.measure.gpu import exam, results, site
from unicox.measure.gpu.folder import Folder, Source
from unicox.tuner import gpu

LAYER = {
    "name": "test",
    "does": "y[m, n] += x[m, k] * w[n, k]",
    "tensors": {"x": "f16[5, 96]", "w": "const f16[44, 96]", "y": "f16[5, 44]"},  # `w` outgrows its pool
}
WORKLOAD, CHIP = workload_of(LAYER), hwdesc.load("a100")
EMULATION, PRETENDED = "emulation;0.0;0", "Pretended GPU;8.0;108"
INSTR = "mma_16x8x16_f16"


@pytest.fixture(scope="module", autouse=True)
def emulated_nvcc(tmp_path_factory):
    """The search for the instruction in PTX needs the real one, and has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", cuda_emulation.install_nvcc(tmp_path_factory.mktemp("bin")))
        patch.setenv("ASAN_OPTIONS", "detect_leaks=0:detect_stack_use_after_return=0")
        patch.setattr(gpu, "compile_and_search", None)
        yield
    worker._stop_idle()  # they have that PATH


def tune(folder, trials=2, chip=CHIP):
    return unicox.tune(
        WORKLOAD, chip, trials, instr=INSTR, store=folder.parent / "store.db", candidates=folder
    )


def run(folder, **variables):
    done = subprocess.run(
        ["sh", folder / "run.sh"], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def pretend(folder):
    """Each line is faster than the one before."""
    lines = [line.split("\t") for line in (folder / "results.txt").read_text().splitlines()]
    rows = ([one[0], PRETENDED, one[2], one[3] and f"{9 - at}e-6", *one[4:]] for at, one in enumerate(lines))
    (folder / "results.txt").write_text("".join("\t".join(row) + "\n" for row in rows))


def read_trials(folder):
    query = "SELECT machine, seconds, error FROM trials JOIN tasks ON task = tasks.id ORDER BY seconds"
    path = folder.parent / "store.db"
    return sqlite3.connect(path).execute(query).fetchall() if path.exists() else []


@pytest.fixture(scope="module")
def first_round(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "candidates"
    assert tune(folder).seconds is None and read_trials(folder) == []
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 400_000
    assert run(folder).count("exact") == 2
    return folder


@pytest.fixture
def folder(first_round, tmp_path):
    return Path(shutil.copytree(first_round, tmp_path / "candidates"))


def test_results_come_back_and_lead_to_the_next_round(folder, caplog):
    pretend(folder)
    kernel = tune(folder, trials=3)
    assert (kernel.seconds, kernel.measured) == (8e-6, 2)
    assert read_trials(folder) == [("cuda-108-Pretended GPU", time, None) for time in (8e-6, 9e-6)]
    assert str(kernel._code.schedule) in next(folder.glob("*/0001.cu")).read_text()
    assert "1 candidate for `test`" in caplog.text and "no result of its code" not in caplog.text
    assert tune(folder, trials=3).measured == 0 and len(list(folder.glob("*/0*.cu"))) == 3
    later = unicox.tune(WORKLOAD, CHIP, instr=INSTR, store=folder.parent / "store.db")
    assert (later._code.schedule.parameters, later.seconds) == (kernel._code.schedule.parameters, 8e-6)


def test_the_commands_take_results_into_a_store_and_a_report(folder, program):
    pretend(folder)
    Path("layers.yaml").write_text(yaml.safe_dump([LAYER], sort_keys=False))
    command = f"tune layers.yaml --hw a100 --instr {INSTR} --trials 2 --store store.db --json"
    [row] = program(f"{command} --candidates {folder}").rows
    assert (row["seconds"], row["measured"], row["simulated"]) == (8e-6, 2, False)
    assert program("report --store store.db -o page.html").status == 0
    assert "Pretended GPU" in Path("page.html").read_text()


def test_results_go_into_a_dataset(folder, program):
    Path("layers.yaml").write_text(yaml.safe_dump([LAYER], sort_keys=False))
    command = f"collect layers.yaml --hw a100 -o data --candidates {folder} --promising 0 --uniform"
    assert program(f"{command} 0").status == 2 and not list(Path().glob("data/*"))
    pretend(folder)
    assert program(f"{command} 0").status == 0
    [task] = load_dataset("data")
    assert (task.source.machine, task.source.simulated) == ("cuda-108-Pretended GPU", False)
    assert sorted(task.times) == [8e-6, 9e-6] and task.source.chip.instrs == CHIP.instrs
    assert task.tokens.values.shape[0] == 2
    assert "wait" in program(f"{command} 1 --seed 1").err and len(load_dataset("data")) == 1


@pytest.mark.parametrize(
    ("device", "complaint"),
    [
        (EMULATION, "results.txt:1:1: error: this result comes from an emulation"),
        ("emulation;8.0;108", "comes from an emulation"),
        ("Newer GPU;9.0;132", "compute capability 9.0, and the chip has 8.0"),
    ],
)
def test_emulated_and_foreign_results_are_refused(folder, device, complaint):
    path = folder / "results.txt"
    path.write_text(path.read_text().replace(EMULATION, device))
    with pytest.raises(hwdesc.Error, match=complaint):
        tune(folder)
    assert read_trials(folder) == []


def test_results_of_two_gpus_are_refused(folder):
    pretend(folder)
    path = folder / "results.txt"
    path.write_text(path.read_text().replace("Pretended", "Other", 1))
    with pytest.raises(hwdesc.Error, match="those above are of Other GPU"):
        tune(folder)


def test_results_of_another_description_are_stale(folder, caplog):
    pretend(folder)
    changed = replace(CHIP, costs={name: cost for name, cost in CHIP.costs.items() if name != "dp4a"})
    assert tune(folder, chip=changed).seconds is None and read_trials(folder) == []
    assert "results of `test` are stale" in caplog.text


def test_a_sample_that_differs_from_the_reference_is_wrong_whatever_the_driver_says(folder):
    pretend(folder)
    path = folder / "results.txt"
    path.write_text(re.sub(r"\t\t[0-9a-f]{4}", "\t\tff7b", path.read_text()))
    with pytest.raises(hwdesc.Error, match=r"y\[0, 0\] should be"):
        tune(folder)
    meanwhile = unicox.tune(WORKLOAD, CHIP, 3, store=folder.parent / "store.db", candidates=folder)
    assert meanwhile.seconds is None and meanwhile.instr != INSTR


FAULTS = {
    "abort();": "crashed",
    "for (;;) sleep(1);": "took longer than 3 s",
    "not C++": "didn't compile",
    "plain_call(arrays); ((uint16_t *)arrays[2])[77] = 0x7bff; return 0;": r"y\[1, 33\] ",
    "((char *)arrays[2])[-1] = 0; return plain_call(arrays);": "wrote outside `y`",
}
FAULTY = """#include <unistd.h>
extern "C" const size_t candidate_bytes[2] = {1 << 16, 1 << 16};
extern "C" int plain_start(void **), plain_call(void **);
extern "C" int candidate_start(void **arrays) { return plain_start(arrays); }
extern "C" int candidate_call(void **arrays) { %s }
"""


def test_a_faulty_candidate_loses_only_itself_and_a_run_resumes(folder):
    path, own = folder / "results.txt", Folder(folder, CHIP)
    first, second = path.read_text().splitlines()
    path.write_text(f"{first}\n{second[:70]}")  # as an interruption may leave it
    pretended = Folder(folder.parent / "other", CHIP)
    pretended.prepare()
    digests = pretended.add(
        WORKLOAD, [Source("faulty", str(at), FAULTY % one) for at, one in enumerate(FAULTS)]
    )
    for source in pretended.path.glob("*/0*.cu"):
        shutil.copy(source, folder / source.parent.name / f"1{source.name}")
    assert "6 candidates wait" in run(folder, LIMIT="3")
    path.write_text(path.read_text().replace(EMULATION, PRETENDED))
    found = own.read_results().by_digest
    assert found.keys() == {first[:20], second[:20], *digests} and not found[second[:20]].fault
    for digest, complaint in zip(digests, FAULTS.values(), strict=True):
        result = found[digest]
        assert re.search(
            complaint, result.error or exam.Exam.draw(WORKLOAD).judge(result.sample, result.fault).reason
        )


def test_a_gpu_in_this_machine_is_measured_at_once(first_round, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(first_round / "build", Path(site._make_scratch(str(CHIP.target)).name, "build"))
    shutil.copy(first_round / "run.sh", site._make_scratch(str(CHIP.target)).name)
    assert not gpu.site(CHIP).times and "comes from an emulation" in caplog.text
    monkeypatch.setattr(results.Device, "parse", lambda *_: results.Device("Pretended GPU", "8.0", 108))
    kernel = unicox.tune(WORKLOAD, CHIP, trials=1, instr=INSTR, store=tmp_path / "store.db")
    assert kernel.measured == 1 and read_trials(tmp_path / "any") == [
        ("cuda-108-Pretended GPU", kernel.seconds, None)
    ]


def test_the_benchmark_reports_our_time_without_its_peer(folder, capsys):
    """The emulation has no cuDNN."""
    layer = cuda.Layer("i8", 1, 3, 16, 8, 3)
    (folder / "results.txt").unlink()
    shutil.rmtree(next(folder.glob("test-*")))
    assert cuda.advance(layer, "a100", folder, trials=1).ours is None
    run(folder)
    pretend(folder)
    row = cuda.advance(layer, "a100", folder, trials=1)
    assert (row.ours, row.peer) == (8e-6, None) and "the peer didn't compile" in row.note
    assert (
        cuda.report([row], Folder(folder, CHIP)) and "1 trials, of which 0 failed" in capsys.readouterr().out
    )


def test_only_a_folder_of_its_own_is_written(folder, tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    for chip, path, complaint in [
        ("a100", tmp_path, "is not a folder of candidates"),
        ("h100", folder, "another `arch`"),
        ("mi250x", tmp_path / "new", "serves a `cuda` target"),
    ]:
        with pytest.raises(hwdesc.Error, match=complaint):
            unicox.tune(WORKLOAD, chip, candidates=path)
    assert (tmp_path / "run.sh").read_text() == "mine" and not (tmp_path / "new").exists()
