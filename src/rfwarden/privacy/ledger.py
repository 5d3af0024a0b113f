"""The privacy ledger: the cost that each unit has spent, across runs and crashes.

It acts as an individual privacy filter (Feldman and Zrnic 2021): a unit takes part in a release only if spent + cost <=
limit. The charge and the answer are stored in one transaction, before the answer leaves.
"""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Flags, Floats
from rfwarden.core.errors import InputError
from rfwarden.privacy.accountant import Unit
from rfwarden.storage import Database

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE spent (
    recording TEXT, start INTEGER, stop INTEGER, cost REAL NOT NULL, PRIMARY KEY (recording, start, stop)
);
CREATE TABLE answers (run TEXT, sensor TEXT, question TEXT, answer BLOB NOT NULL, UNIQUE (run, sensor, question))
"""
_ANSWERS_KEPT = 8  # a sensor's latest; more than an interrupted run can ask again
_ROUNDING = 1e-12  # of a limit, so that shares that add up to it are not refused for their last digit


class Ledger:
    def __init__(self, folder: Path, create: bool = False) -> None:
        """Open the ledger in `folder`. Where there is none, `create` starts one; it never clears one that exists."""
        path = folder / "ledger.sqlite"
        if not create and not (path.is_file() and path.stat().st_size):  # SQLite takes an empty file for a new one
            raise InputError(
                folder,
                "holds no privacy ledger. A new one takes every recording for unused, so those that an earlier "
                "private run used would spend their budget again, and be less private than the stated epsilon",
                "Give the --home of the earlier runs, or restore its ledger folder. "
                "If no private run has used these recordings, add --new-ledger",
            )
        self._database = Database(path, FORMAT_VERSION, _SCHEMA)

    def spent(self, units: Sequence[Unit]) -> Floats:
        """Return each unit's cost so far. Whatever overlaps it counts, so a new unit length frees nothing."""
        with self._database.transaction() as connection:
            return _spent(connection, units)

    def most_spent(self) -> float:
        """Return the highest cost of any unit."""
        with self._database.transaction() as connection:
            units = [Unit(*row) for row in connection.execute("SELECT recording, start, stop FROM spent")]
            return float(_spent(connection, units).max(initial=0))

    def release(
        self,
        key: tuple[str, str, str],
        units: Sequence[Unit],
        cost: float,
        limit: float,
        make: Callable[[Flags], bytes],
    ) -> bytes:
        """Charge the distinct `units` that stay within `limit`, and only then have `make` work out an answer from them.

        `key` is the run, the sensor and the question. A question that comes again gets the same answer, at no cost.
        """
        with self._database.transaction() as connection:
            query = "SELECT answer FROM answers WHERE run = ? AND sensor = ? AND question = ?"
            if earlier := connection.execute(query, key).fetchone():
                return earlier[0]
            usable = _spent(connection, units) + cost <= limit * (1 + _ROUNDING)
            connection.executemany(
                "INSERT INTO spent VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET cost = cost + excluded.cost",
                [(u.recording, u.start, u.stop, cost) for u, used in zip(units, usable, strict=True) if used],
            )
            # In the same transaction: an answer that a crash cut short has told nobody anything, and costs nothing.
            try:
                answer = make(usable)
            except Exception:
                connection.commit()  # but that it failed may tell something
                raise
            connection.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", (*key, answer))
            connection.execute(
                "DELETE FROM answers WHERE rowid IN"
                " (SELECT rowid FROM answers WHERE run = ? AND sensor = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (*key[:2], _ANSWERS_KEPT),
            )
        return answer

    def unfinished_runs(self) -> set[str]:
        """Return the runs whose answers are still kept."""
        with self._database.transaction() as connection:
            return {run for (run,) in connection.execute("SELECT DISTINCT run FROM answers")}

    def has_begun(self, run: str) -> bool:
        return run in self.unfinished_runs()

    def end(self, run: str) -> None:
        """Drop the run's answers. What they cost stays."""
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM answers WHERE run = ?", (run,))


def _spent(connection: sqlite3.Connection, units: Sequence[Unit]) -> Floats:
    query = "SELECT total(cost) FROM spent WHERE recording = ? AND start < ? AND stop > ?"
    return np.array([connection.execute(query, (u.recording, u.stop, u.start)).fetchone()[0] for u in units], float)
