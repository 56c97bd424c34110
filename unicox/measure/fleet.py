"""The `Site` that a TVM RPC tracker lends: kernels are built here, and run on all its devices at once.

Each trial takes a device and gives it back, so others can share the fleet. `measure.device` does the talking.
"""

import hashlib
import logging
import re
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import hwdesc
from hwdesc.machine import host, targets, toolchain
from hwdesc.model import Chip, Workload
from unicox.codegen.cpu.build import Built
from unicox.measure import device, trial, worker
from unicox.measure.device import Library
from unicox.measure.outcomes import Outcome
from unicox.measure.sites import SECONDS_TO_BUILD, Site
from unicox.measure.trial import Job
from unicox.measure.worker import Failure, Worker
from unicox.schedule.candidates import Candidate

SECONDS_TO_ANSWER = 20.0  # for the tracker, or for a device that it has just named
SECONDS_TO_WAIT = 300.0  # for any device to be free, or to come back

_MOST_WORKERS = 32
_SLOWDOWN = 4  # how much longer than this machine a device may take
_BYTES_PER_SECOND = 5e5
_LASTING = re.compile(r"^(?:cores|model|cpu family|CPU (?:impl|part)|flags|Features|isa|uarch).*\n", re.M)

_log = logging.getLogger("unicox")


class Fleet(Site):
    """The devices of one key, which must all be the same kind of `machine`."""

    times = True

    def __init__(self, chip: Chip, tracker: str, key: str) -> None:
        self.chip, self._key, self._tracker = chip, key, parse_address(tracker)
        self._cpuinfo, self.machine = _build_cpuinfo(chip), ""
        with worker.borrow(1) as (one,):
            try:
                census = one.call(device.count_devices, self._tracker, limit=SECONDS_TO_ANSWER)
            except Failure as failure:
                raise hwdesc.Error(f"no tracker answers at `{tracker}`: the call {failure}") from None
            if not census[key]:
                others = ", ".join(f"`{other}`" for other in census) or "none at all"
                raise hwdesc.Error(
                    f"the tracker at `{tracker}` has no device of key `{key}`; it has {others}"
                )
            self._devices = census[key]
            _run_in_thread(one, lambda: self._use(one, SECONDS_TO_ANSWER, device.give_back))

    def count_workers(self) -> int:
        return min(max(self._devices, super().count_workers()), _MOST_WORKERS)

    def build(self, one: Worker, task: str, candidate: Candidate) -> Library:
        return one.call(device.link, candidate, self.chip, limit=SECONDS_TO_BUILD)

    def run(self, one: Worker, job: Job) -> Outcome:
        """A kernel that crashes looks like a device that drops out, and ends TVM's Python server for good.

        So only a kernel whose instruction has worked before gets a second device.
        """
        moved = sum(tensor.bytes for tensor in job.workload.tensors.values())
        limit = (
            _SLOWDOWN * job.seconds_allowed + job.exam.count_checks(job.workload) * moved / _BYTES_PER_SECOND
        )
        try:
            one.call(trial.stock, job.task, job.workload, limit=SECONDS_TO_BUILD)
            return self._use(one, limit, device.measure, job)
        except Failure as failure:
            if not job.is_proven:
                raise Failure(f"crashed, hung or lost its device: it {failure}") from None
            cause = str(failure).splitlines()[0]
            _log.warning(f"a device of key `{self._key}` was lost, so its trial goes to another: it {cause}")
        return self.run(one, replace(job, is_proven=False))

    def check(self, code: Built, workload: Workload) -> Outcome:
        job = Job(uuid.uuid4().hex, workload, Library.from_built(code), trial.FINAL, is_proven=True)
        with worker.borrow(1) as (one,):
            try:
                return _run_in_thread(one, lambda: self.run(one, job))
            except Failure as failure:
                raise hwdesc.Error(f"the last check of `{workload.name}` {failure}") from None

    def _use(self, one: Worker, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Wait for a device, and call a function of `device` that gives it back.

        A connection that breaks off ends TVM's server, so the worker is shielded while it may have one.
        """
        deadline, warned = time.monotonic() + SECONDS_TO_WAIT, False
        while time.monotonic() < deadline:
            asked = time.monotonic()
            with one.shield:
                if self._take(one, seconds):
                    return one.call(function, *arguments, limit=seconds)
            if time.monotonic() - asked >= SECONDS_TO_ANSWER and not warned:
                warned = True
                _log.warning(f"waiting for a device of key `{self._key}`")
            time.sleep(0.2)
        raise hwdesc.Error(
            f"no device of key `{self._key}` became free within {SECONDS_TO_WAIT:.0f} s; "
            "finished trials are stored"
        )

    def _take(self, one: Worker, seconds: float) -> bool:
        """Whether the worker now holds a device."""
        try:
            arguments = self._tracker, self._key, self._cpuinfo, seconds
            self._admit(one.call(device.take, *arguments, limit=SECONDS_TO_ANSWER))
        except hwdesc.Error:
            one.call(device.give_back, limit=SECONDS_TO_ANSWER)
            raise
        except Failure:
            return False
        return True

    def _admit(self, cpuinfo: str) -> None:
        """Code that a device can't run would take its server down."""
        architecture = str(targets.architecture(self.chip.target))
        if lacking := host.find_unreported(host.requirements(self.chip), architecture, cpuinfo):
            raise hwdesc.Error(
                f"devices of key `{self._key}` can't run `{self.chip.name}`: they lack {', '.join(lacking)}"
            )
        lasting = _LASTING.findall(cpuinfo)
        digest = hashlib.sha256("".join(sorted(set(lasting))).encode()).hexdigest()
        machine = f"remote-{self._key}-{architecture}-{digest[:12]}"
        if self.machine not in ("", machine):
            raise hwdesc.Error(
                f"the devices of key `{self._key}` have different processors: give each kind a key of its own"
            )
        self.machine = machine


def _run_in_thread(one: Worker, calls: Callable[[], Any]) -> Any:
    """Ctrl-C interrupts the main thread wherever it is, so a device is never held from there."""
    [result] = worker.each([one], [calls], lambda _, function: function())
    return result


def parse_address(tracker: str) -> device.Address:
    found = re.fullmatch(r"\[?([\w.:%-]+)\]?:([0-9]{1,5})", tracker) if isinstance(tracker, str) else None
    if not found or int(found[2]) > 65535:
        raise hwdesc.Error(f"a tracker is given as HOST:PORT, not {tracker!r}")
    return found[1], int(found[2])


def _build_cpuinfo(chip: Chip) -> bytes:
    if chip.target.kind != "llvm":
        raise hwdesc.Error(f"a tracker's devices can run `llvm` targets only, not `{chip.target.kind}`")
    with tempfile.TemporaryDirectory() as folder, as_file(files(__package__) / "cpuinfo.c") as source:
        path = Path(folder, "cpuinfo.so")
        arguments = *toolchain.COMPILE, *toolchain.LINK, source, "-o", path
        toolchain.run(chip.target, arguments, f"can't build for the devices of `{chip.name}`")
        return path.read_bytes()
