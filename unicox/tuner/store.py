"""Trials in SQLite, keyed by workload, description and machine. Each is committed as soon as it ends.

`spec/files.md` gives the tables, and `schedule.keys` makes the keys. Several processes may share a store.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import hwdesc
from unicox.measure.outcomes import Trial
from unicox.runtime import files
from unicox.schedule import keys
from unicox.schedule.space import VERSION as SPACE
from unicox.schedule.space import BaseSpace

VERSION = 4

_APPLICATION = int.from_bytes(b"UCOX")
_SECONDS_TO_WAIT = 60
_LARGEST_INTEGER = 2**63 - 1
_UPGRADES = {  # by the version they lead to
    1: [
        """CREATE TABLE tasks (
        id INTEGER PRIMARY KEY, workload TEXT NOT NULL, chip TEXT NOT NULL, description TEXT NOT NULL,
        machine TEXT NOT NULL, threads INTEGER NOT NULL, instr TEXT NOT NULL, space INTEGER NOT NULL,
        name TEXT NOT NULL, winner TEXT,
        UNIQUE (workload, chip, description, machine, threads, instr, space))""",
        """CREATE TABLE trials (
        id INTEGER PRIMARY KEY, task INTEGER NOT NULL REFERENCES tasks, schedule TEXT NOT NULL, instr TEXT,
        seconds REAL, error TEXT, wrong INTEGER NOT NULL, predicted REAL,
        UNIQUE (task, schedule))""",
        f"PRAGMA application_id = {_APPLICATION}",
    ],
    2: ["ALTER TABLE trials ADD COLUMN simulated_cycles INTEGER"],
    3: [
        "ALTER TABLE tasks ADD COLUMN facts TEXT",
        "ALTER TABLE trials ADD COLUMN model TEXT",
        """CREATE TABLE layers (
            task INTEGER NOT NULL REFERENCES tasks, name TEXT NOT NULL, count INTEGER NOT NULL,
            UNIQUE (task, name))""",
    ],
    4: [
        """CREATE TABLE networks (
            name TEXT NOT NULL, chip TEXT NOT NULL, machine TEXT NOT NULL, threads INTEGER NOT NULL,
            operators TEXT NOT NULL, UNIQUE (name, chip, machine, threads))"""
    ],
}
_TRIAL = "schedule, instr, seconds, error, wrong, simulated_cycles"  # the columns of a `Trial`'s fields
_KINDS = str, str | None, float | None, str | None, int, int | None
_SAME_BUT_FOR_THE_DESCRIPTION = (
    "workload = ? AND chip = ? AND machine = ? AND threads = ? AND instr = ? AND space = ?"
)


@dataclass(frozen=True)
class TaskKey:
    """What a trial's time depends on. `instr` is the one that was asked for, or empty."""

    workload: str
    chip: str
    machine: str
    threads: int
    instr: str
    space: int
    description: str

    @staticmethod
    def from_space(space: BaseSpace, machine: str) -> "TaskKey":
        workload, description = keys.encode_workload(space.workload), keys.digest_description(space.chip)
        if space.limits:
            workload = json.dumps(json.loads(workload) | space.limits)
        return TaskKey(
            workload, space.chip.name, machine, space.threads, space.instr or "", SPACE, description
        )


class Records:
    """One task's part of a store."""

    def __init__(self, connection: sqlite3.Connection, task: TaskKey, name: str) -> None:
        self._connection, self._task = connection, astuple(task)
        columns = "workload, chip, machine, threads, instr, space, description, name"
        self._run(
            f"INSERT OR IGNORE INTO tasks ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *self._task, name
        )
        [(self._id,)] = self._run(
            f"SELECT id FROM tasks WHERE {_SAME_BUT_FOR_THE_DESCRIPTION} AND description = ?", *self._task
        )

    def trials(self) -> list[Trial]:
        rows = self._run(f"SELECT {_TRIAL} FROM trials WHERE task = ? ORDER BY id", self._id)
        if not all(isinstance(value, kind) for row in rows for value, kind in zip(row, _KINDS, strict=True)):
            raise sqlite3.DataError("it is damaged: a trial has a value of the wrong type")
        return [Trial(*row) for row in rows]

    def stale(self) -> int:
        """How many trials there are of this task under other versions of its description."""
        others = f"SELECT id FROM tasks WHERE {_SAME_BUT_FOR_THE_DESCRIPTION} AND description != ?"
        return self._run(f"SELECT count(*) FROM trials WHERE task IN ({others})", *self._task)[0][0]

    def describe(self, name: str, count: int, facts: str) -> None:
        """Workloads that differ only in name share a task, and each keeps its count."""
        with self._connection:
            self._run("BEGIN IMMEDIATE")
            self._run("UPDATE tasks SET facts = ? WHERE id = ?", facts, self._id)
            self._run(
                "INSERT INTO layers VALUES (?, ?, ?) "
                "ON CONFLICT (task, name) DO UPDATE SET count = excluded.count",
                self._id,
                name,
                min(count, _LARGEST_INTEGER),
            )

    def add(self, trial: Trial, predicted: float, model: str | None = None) -> None:
        """A new trial reopens the question of the winner."""
        with self._connection:
            self._run("BEGIN IMMEDIATE")
            self._run(
                f"INSERT OR REPLACE INTO trials (task, {_TRIAL}, predicted, model) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                self._id,
                *astuple(trial),
                predicted,
                model,
            )
            self._run("UPDATE tasks SET winner = NULL WHERE id = ?", self._id)

    def refute(self, trial: Trial) -> None:
        """A trial that had passed gave a wrong result after all."""
        self._run(
            "UPDATE trials SET seconds = NULL, simulated_cycles = NULL, error = ?, wrong = 1 "
            "WHERE task = ? AND schedule = ?",
            trial.error,
            self._id,
            trial.schedule,
        )

    def forget(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._run("DELETE FROM trials WHERE task = ? AND schedule = ?", self._id, trial.schedule)

    def winner(self) -> str | None:
        return self._run("SELECT winner FROM tasks WHERE id = ?", self._id)[0][0]

    def crown(self, trial: Trial) -> None:
        with self._connection:
            self._run("BEGIN IMMEDIATE")
            self._run(
                "UPDATE trials SET seconds = ? WHERE task = ? AND schedule = ?",
                trial.seconds,
                self._id,
                trial.schedule,
            )
            self._run("UPDATE tasks SET winner = ? WHERE id = ?", trial.schedule, self._id)

    def _run(self, query: str, *values: Any) -> list[tuple]:
        return self._connection.execute(query, values).fetchall()


def locate(path: str | os.PathLike[str] | None) -> Path:
    if not isinstance(path, str | os.PathLike | None):
        raise hwdesc.Error(f"`store` is a path, not a {type(path).__name__}")
    if "\0" in str(path):
        raise hwdesc.Error(f"{str(path)!r} can't be a path")
    if path is None:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "unicox", "store.db")
    return Path(os.path.expanduser(path)).absolute()


@contextmanager
def open_task(path: str | os.PathLike[str] | None, task: TaskKey, name: str) -> Iterator[Records]:
    with _connect_to_write(path) as connection:
        yield Records(connection, task, name)


@contextmanager
def open_scratch() -> Iterator[Records]:
    """Records that last only as long as a run."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        _set_up(connection, Path())
        yield Records(connection, TaskKey("", "", "", 0, "", 0, ""), "")


def find_machine(path: str | os.PathLike[str] | None, task: TaskKey) -> str | None:
    """The machine, of any, on which this task was last timed. It writes nothing."""
    if not os.path.isfile(path := locate(path)):
        return None
    query = (
        "SELECT machine FROM trials JOIN tasks ON task = tasks.id WHERE seconds AND workload = ? "
        "AND chip = ? AND tasks.instr = ? AND space = ? AND description = ? ORDER BY trials.id DESC LIMIT 1"
    )
    with _connect(path, "ro") as connection:
        values = task.workload, task.chip, task.instr, task.space, task.description
        found = connection.execute(query, values).fetchone() if _version(connection, path) else None
    return found and found[0]


def prepare(path: str | os.PathLike[str] | None) -> None:
    """Make or upgrade the store now, so that one that can't be written shows before the work."""
    with _connect_to_write(path) as connection:
        connection.execute(f"PRAGMA user_version = {VERSION}")


def add_network(
    path: str | os.PathLike[str] | None, name: str, chip: str, machine: str, threads: int, operators: str
) -> None:
    """What became of a compiled model's operators, in place of what an earlier compilation said."""
    with _connect_to_write(path) as connection:
        row = name.encode(errors="replace").decode(), chip, machine, threads, operators
        connection.execute("INSERT OR REPLACE INTO networks VALUES (?, ?, ?, ?, ?)", row)


@contextmanager
def _connect_to_write(path: str | os.PathLike[str] | None) -> Iterator[sqlite3.Connection]:
    path = locate(path)
    with files.explain_refusal("make the folder of store", path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _connect(path, "rwc") as connection:
        _set_up(connection, path)
        yield connection


def read_tables(path: Path) -> dict[str, list[dict[str, Any]]]:
    """The rows of each table, oldest first. It writes nothing, so an older store lacks what came later."""
    with _connect(path, "ro") as connection:
        connection.execute("BEGIN")
        version = _version(connection, path)
        connection.row_factory = sqlite3.Row
        return {
            table: list(map(dict, connection.execute(f"SELECT * FROM {table} ORDER BY rowid")))
            if version >= since
            else []
            for table, since in (("tasks", 1), ("trials", 1), ("layers", 3), ("networks", 4))
        }


@contextmanager
def _connect(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        if os.path.isfile(path) and path.stat().st_size == 1:  # which SQLite would take for an empty store
            raise sqlite3.DatabaseError("file is not a database")
        address = f"{path.as_uri()}?mode={mode}"
        connection = sqlite3.connect(address, timeout=_SECONDS_TO_WAIT, isolation_level=None, uri=True)
        with closing(connection):
            yield connection
    except sqlite3.Error as error:
        is_torn = getattr(error, "sqlite_errorname", None) == "SQLITE_READONLY_ROLLBACK"
        cause = "a run was killed while writing to it; the next `tune` repairs that" if is_torn else error
        raise hwdesc.Error(f"can't use store `{path}`: {cause}") from None


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for a file with nothing in it yet."""
    facts = ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    application, version, tables = (connection.execute(fact).fetchone()[0] for fact in facts)
    if not application and not tables:
        return 0
    if application != _APPLICATION:
        raise hwdesc.Error(f"`{path}` is another program's database, not a store")
    if version > VERSION:
        raise hwdesc.Error(
            f"store `{path}` has format {version}, and this unicox reads up to {VERSION}: upgrade it"
        )
    return max(version, 1)


def _set_up(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection, path)
        for newer, statements in _UPGRADES.items():
            if version < newer:
                for statement in *statements, f"PRAGMA user_version = {newer}":
                    connection.execute(statement)
