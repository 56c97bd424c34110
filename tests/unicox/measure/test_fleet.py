"""Tuning through a real RPC tracker and real servers, all on 127.0.0.1."""

import json
import os
import platform
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import traceback
from collections import Counter
from importlib.resources import files

import numpy as np
import pytest
from candidates import DENSE, LARGEST, YAML, accelerator, loser, once
from kernels import chip_of, matmul, run, workload_of
from tvm import rpc
from tvm.rpc.server import PopenRPCServerState
from typer.testing import CliRunner

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.machine import host, targets, toolchain
from unicox.cli import app
from unicox.measure import fleet, qemu

pytest.importorskip("tornado", reason="a tracker needs the package tornado, of the extra `rpc`")
from tvm.rpc.tracker import PopenTrackerServerState

HOST = "127.0.0.1"
PORTS = {"port": 19190, "port_end": 20190, "reuse_addr": False, "silent": True}


class Lab:
    """A tracker and its servers. Each is a fork of this process, which spares it TVM's import."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.address = HOST, self._fork(lambda: PopenTrackerServerState(HOST, **PORTS))
        self.options = {"tracker": f"{HOST}:{self.address[1]}", "key": "board", "store": folder / "store.db"}

    def add(self, count):
        for _ in range(count):
            self._fork(lambda: PopenRPCServerState(HOST, tracker_addr=self.address, key="board", **PORTS))
        assert self.has_free(count)

    def has_free(self, count):
        """A server offers itself again a moment after its client has left."""
        deadline = time.monotonic() + 60
        while (found := self._free()) < count and time.monotonic() < deadline:
            time.sleep(0.02)
        return found >= count

    def _free(self):
        return rpc.connect_tracker(*self.address).summary()["queue_info"].get("board", {}).get("free", 0)

    def rows(self, query):
        return sqlite3.connect(self.options["store"]).execute(query).fetchall()

    def _fork(self, start):
        ours, theirs = os.pipe()
        if not (process := os.fork()):
            try:
                os.setsid()
                sys.modules["tempfile"].tempdir = str(self.folder)
                state = start()
                os.write(theirs, str(state.port).encode())
                state.thread.join()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        self.processes.append(process)
        os.close(theirs)
        with open(ours, "rb", buffering=0) as pipe:
            return int(pipe.read(16))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for process in lab.processes:
        os.killpg(process, signal.SIGKILL)
        os.waitpid(process, 0)


def noting(path):
    """C that notes which server runs each kernel."""
    return f'if (first) {{ FILE *f = fopen("{path}", "a"); fprintf(f, "%d\\n", getpgrp()); fclose(f); }}'


def test_both_devices_work_at_once_and_records_are_theirs(lab, tmp_path):
    lab.add(2)
    # The first kernel waits for a second to start.
    nobody, one = (f'"{tmp_path / name}"' for name in ("nobody", "one"))
    meet = f"if (first && (rename({nobody}, {one}) ? (unlink({one}), 0) : 1)) "
    meet += f"while (!access({one}, F_OK)) usleep(1000);"
    (tmp_path / "nobody").touch()
    chip = accelerator(tmp_path, dot=noting(tmp_path / "servers") + meet)
    kernel = unicox.tune(DENSE, chip, trials=4, **lab.options)
    assert (kernel.instr, kernel.measured) == ("dot", 4) and kernel.seconds > 0
    assert set(map(int, (tmp_path / "servers").read_text().split())) == set(lab.processes[1:])
    assert lab.rows("SELECT error FROM trials") == [(None,)] * 4

    assert unicox.tune(DENSE, chip, trials=4, **lab.options).measured == 0
    assert unicox.tune(DENSE, chip, trials=1, store=lab.options["store"]).measured == 1
    [(remote,), (local,)] = lab.rows("SELECT machine FROM tasks ORDER BY id")
    assert remote.startswith("remote-board-") and local == host.machine()


@pytest.mark.parametrize("mishap", ["SIGKILL", "SIGSTOP"])
def test_a_device_that_dies_or_freezes_in_a_trial_costs_nothing(lab, tmp_path, monkeypatch, caplog, mishap):
    if mishap == "SIGSTOP":
        monkeypatch.setattr(fleet, "_SLOWDOWN", 0.5)
    lab.add(2)
    doom = tmp_path / "doom"
    chip = accelerator(tmp_path, dot=noting(tmp_path / "servers") + once(doom, f"kill(0, {mishap})"))

    def progress(done, *_):
        if done == 2:
            doom.touch()

    kernel = unicox.tune(DENSE, chip, trials=5, progress=progress, **lab.options)
    assert kernel.measured == 5 and lab.rows("SELECT error FROM trials") == [(None,)] * 5
    assert not doom.exists() and "was lost" in caplog.text
    assert len(Counter((tmp_path / "servers").read_text().split()[-8:])) == 1


def test_losing_the_last_device_keeps_the_trials(lab, tmp_path, monkeypatch):
    lab.add(1)

    def progress(done, *_):
        if done == 2:
            monkeypatch.setattr(fleet, "SECONDS_TO_ANSWER", 0.5)
            monkeypatch.setattr(fleet, "SECONDS_TO_WAIT", 0.1)
            os.killpg(lab.processes[1], signal.SIGKILL)

    with pytest.raises(hwdesc.Error, match="no device of key `board` became free"):
        unicox.tune(DENSE, accelerator(tmp_path, dot=""), trials=4, progress=progress, **lab.options)
    assert lab.rows("SELECT error FROM trials") == [(None,)] * 2


@pytest.mark.parametrize("trials", [0, 2])
def test_ctrl_c_lets_a_session_end_since_the_server_would_not_survive_a_reset(lab, tmp_path, trials):
    lab.add(1)
    doom, cut_short = tmp_path / "doom", tmp_path / "cut_short"
    doom.touch(), cut_short.touch()
    interrupt = once(doom, f"kill({os.getpid()}, SIGINT), usleep(500000), is_interrupted = 1")
    second_run = f'if (is_interrupted && calls == 1000) unlink("{cut_short}");'  # a run has 576 calls
    chip = accelerator(tmp_path, dot=f"static int is_interrupted; {interrupt} {second_run}")
    with pytest.raises(KeyboardInterrupt):
        unicox.tune(DENSE, chip, trials=trials, **lab.options)
    assert lab.has_free(1) and not cut_short.exists()
    assert unicox.tune(DENSE, chip, trials=1, **lab.options).instr == "dot"


def test_results_are_checked_on_the_device(lab, tmp_path):
    lab.add(1)
    chip = accelerator(tmp_path, dot=f"c[0] += getpgrp() == {lab.processes[1]};")
    for trials in 0, 1:
        with pytest.raises(hwdesc.Error, match="wrong result"):
            unicox.tune(DENSE, chip, trials=trials, **lab.options)


def test_bf16_threads_and_plain_arrays(lab):
    lab.add(1)
    workload = matmul(8, 32, 16, "bf16", "const bf16", "f32")
    kernel = unicox.tune(workload, "host", trials=1, threads=2, **lab.options)
    inputs = reference.draw_inputs(workload)
    np.testing.assert_array_equal(run(kernel, workload, inputs), reference.evaluate(workload, inputs))


def test_the_command_reads_a_counter_on_the_device(lab, tmp_path, monkeypatch):
    lab.add(1)
    monkeypatch.chdir(tmp_path)
    accelerator(tmp_path, "chip npu\n    target llvm\n    counter cycles\n", dot="extern int64_t now; now++;")
    with open("npu.c", "a") as file:
        file.write("int64_t now; int64_t cycles(void) { return now; }")
    (tmp_path / "dense.yaml").write_text(YAML)
    line = f"tune dense.yaml --hw npu.hw --trials 1 --json --tracker {lab.options['tracker']} --key board"
    [row] = json.loads(CliRunner().invoke(app, line).stdout)["rows"]
    assert (row["simulated"], row["cycles"]) == (True, 12 * 24 * 32 // 16)


def test_devices_that_cannot_run_the_chip_are_spared(lab, tmp_path):
    lab.add(1)
    x86 = platform.machine() == "x86_64"
    lacked = next(
        (f for f in (["amx-int8", "sse4a"] if x86 else ["sve2", "sme"]) if f not in host.report().features),
        None,
    )
    text = f'instr add(c: i32[4], a: i32[4])\n    needs "{lacked}"\n    does c[n] += a[n]\n'
    chip = chip_of(f'{text}chip big\n    target llvm(mattr = "+{lacked}")\n', tmp_path)
    foreign = hwdesc.load("neoverse_n1" if x86 else "haswell")
    unloadable = "no C compiler" if toolchain.missing(foreign.target) else "can't load"
    for refused, words in [(chip, f"they lack .*{lacked}"), (foreign, unloadable)] * 3:
        with pytest.raises(hwdesc.Error, match=words):
            unicox.tune(DENSE, refused, **lab.options)
        assert lab.has_free(1)
    assert unicox.tune(DENSE, "host", trials=1, **lab.options).measured == 1


def test_a_wrong_address_or_key_is_reported(lab):
    lab.add(1)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        for options, words in [
            ({"key": "bord"}, "no device of key `bord`; it has `board`"),
            ({"key": None}, "go together"),
            ({"tracker": HOST}, "HOST:PORT"),
            ({"tracker": f"{HOST}:{closed.getsockname()[1]}"}, "no tracker answers"),
        ]:
            with pytest.raises(hwdesc.Error, match=words):
                unicox.tune(DENSE, "host", **lab.options | options)


def test_a_device_of_another_kind_is_refused(lab):
    lab.add(1)
    devices = fleet.Fleet(hwdesc.load("host"), lab.options["tracker"], "board")
    with pytest.raises(hwdesc.Error, match="have different processors"):
        devices._admit("cores\t: 3\nmodel name\t: another\n")


@pytest.mark.parametrize(
    ("name", "processor", "lacking"),
    [
        ("rvv256", "rv64,v=true,vext_spec=v1.0,vlen=256", []),
        ("rvv256", "rv64,v=true,vext_spec=v1.0,vlen=128", ["scalable vectors of 256 bits"]),
        ("neoverse_v2", "max,sve-default-vector-length=16", []),
        ("neoverse_v2", "max,sve-default-vector-length=32", ["scalable vectors of 128 bits"]),
    ],
)
def test_an_emulated_board_tells_its_vector_length(name, processor, lacking, tmp_path):
    chip = hwdesc.load(name)
    if tool := qemu.missing(chip):
        pytest.skip(f"needs {tool}")
    main = "int main(void) { Any text; __tvm_ffi_cpuinfo(0, 0, 0, &text); puts(text.text); }"
    (tmp_path / "main.c").write_text((files("unicox.measure") / "cpuinfo.c").read_text() + main)
    toolchain.run(chip.target, ["-static", tmp_path / "main.c", "-o", tmp_path / "main"], "can't compile")
    architecture = targets.architecture(chip.target)
    text = subprocess.check_output([f"qemu-{architecture}", "-cpu", processor, tmp_path / "main"], text=True)
    own_lines = text.partition("cores")[0]  # the rest is this machine's
    assert host.find_unreported(host.requirements(chip), architecture, own_lines) == lacking


@pytest.mark.parametrize("trials", [0, 1])
def test_an_emit_that_loses_nan_shows_on_the_device(lab, tmp_path, caplog, trials):
    lab.add(1)
    kernel = unicox.tune(workload_of(LARGEST), loser(tmp_path), trials=trials, **lab.options)
    assert kernel.instr is None and "it is exact only for finite values" in caplog.text
