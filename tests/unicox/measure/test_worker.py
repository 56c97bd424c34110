"""Workers survive what their calls do, and leave neither files nor processes."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from candidates import has_ended

import hwdesc
from unicox.measure import worker
from unicox.measure.worker import Failure


@pytest.fixture
def one():
    with worker.borrow(1) as (borrowed,):
        yield borrowed


def test_errors_come_back_and_cost_no_restart(one):
    process = one.call(os.getpid, limit=60)
    with pytest.raises(Failure, match="failed: invalid literal"):
        one.call(int, "x", limit=60)
    with pytest.raises(hwdesc.Error, match="a chip is a library name"):
        one.call(hwdesc.load, 3, limit=60)
    assert one.call(os.getpid, limit=60) == process


def test_an_exit_is_quoted_and_leaves_no_files(one):
    left = one.call(tempfile.mkdtemp, limit=60)
    with pytest.raises(Failure, match="exited with status 3: last words"):
        one.call(exec, "import os; os.write(2, b'last words'); os._exit(3)", limit=60)
    assert not Path(left).parent.exists()
    assert one.call(abs, -1, limit=60) == 1


def test_a_traceback_is_quoted_by_its_cause(one):
    with pytest.raises(Failure, match=r"exited with status 3: KeyError: 'gone'$"):
        failing = "import os, traceback\ntry: {}['gone']\nexcept KeyError: traceback.print_exc(); os._exit(3)"
        one.call(exec, failing, limit=60)


def test_a_hang_ends_with_its_child_processes_and_files(one, tmp_path):
    left, noted = one.call(tempfile.mkdtemp, limit=60), tmp_path / "child"
    one.call(os.system, f"sleep 600 & echo $! > {noted}", limit=60)
    with pytest.raises(Failure, match="took longer"):
        one.call(subprocess.run, ["sleep", "600"], limit=0.1)
    assert not Path(left).parent.exists() and has_ended(int(noted.read_text()))


def test_an_error_in_one_job_ends_the_others():
    outcomes = []

    def job(own, seconds):
        if not seconds:
            raise hwdesc.Error("enough")
        outcomes.append(own.call(time.sleep, seconds, limit=600))

    with worker.borrow(2) as workers:
        with pytest.raises(hwdesc.Error, match="enough"):
            list(worker.each(workers, [30, 0, 30], job))
        assert not outcomes
        assert sorted(worker.each(workers, [-1, -2], lambda own, n: own.call(abs, n, limit=60))) == [1, 2]


def test_a_new_worker_has_the_callers_present_folder_and_environment(one, tmp_path, monkeypatch):
    one.call(abs, -1, limit=60)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET_LATER", "yes")
    one.stop()
    assert one.call(os.getcwd, limit=60) == str(tmp_path)
    assert one.call(os.getenv, "SET_LATER", limit=60) == "yes"
    one.stop()


def test_workers_outlive_the_process_that_forks_them_and_get_a_new_one(one):
    keeper = one.call(os.getppid, limit=60)
    nursery = int(Path(f"/proc/{keeper}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(nursery, signal.SIGKILL)
    assert has_ended(nursery) and one.call(abs, -1, limit=60) == 1
    with pytest.raises(Failure, match="Aborted"):
        one.call(os.abort, limit=60)
    assert one.call(abs, -2, limit=60) == 2
