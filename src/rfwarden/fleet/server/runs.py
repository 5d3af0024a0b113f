"""A fleet's training runs, as its state holds them."""

import json
import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import safetensors.numpy

from rfwarden.core.messages import Reason
from rfwarden.fleet.protocol import Announcement
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet
from rfwarden.fleet.server.registry import note_refusal, sensors, strike
from rfwarden.rounds.records import RECORD, RoundRecord
from rfwarden.rounds.state import RunState

# What slowness, a restart or the operator brings on an honest sensor.
_BLAMELESS = (Reason.EXPIRED, Reason.STALE, Reason.REVOKED, Reason.QUARANTINED, Reason.EXPIRED_CREDENTIAL)


@dataclass(frozen=True)
class Run:
    number: int
    announcement: Announcement
    seed: int
    contributors: dict[str, str]
    """The edition of each one's offer."""
    rounds_finished: int
    outcome: str | None
    """None while it lasts."""


def latest_run(connection: sqlite3.Connection) -> Run | None:
    columns = "number, announcement, seed, contributors, rounds_finished, outcome"
    row = connection.execute(f"SELECT {columns} FROM runs ORDER BY number DESC LIMIT 1").fetchone()
    return row and Run(row[0], Announcement.unverified(row[1]), row[2], json.loads(row[3]), row[4], row[5])


def begin_run(fleet: Fleet, announcement: Announcement, contributors: Mapping[str, str]) -> None:
    with fleet.database.transaction() as connection:
        # The seed is secret, as it hides which changes the filter's sketches would miss.
        values = announcement.seal(fleet.key), secrets.randbits(62), json.dumps(contributors)
        connection.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, NULL, 0, NULL)", values)
        labels = list(announcement.charter.blueprint.labels)
        log(
            connection, fleet.key, "began", run=announcement.run, labels=[*labels], private=announcement.charter.private
        )


def load_state(fleet: Fleet, run: Run) -> RunState | None:
    with fleet.database.transaction() as connection:
        (state,) = connection.execute("SELECT state FROM runs WHERE number = ?", (run.number,)).fetchone()
    return state and RunState.from_tensors(safetensors.numpy.load(state))


def commit(fleet: Fleet, run: Run, state: RunState, records: Sequence[RoundRecord]) -> None:
    """The state with the rounds that led to it, all or nothing: no finished round is lost, or counts twice."""
    content = safetensors.numpy.save({name: value.copy("C") for name, value in state.to_tensors().items()})
    with fleet.database.transaction() as connection:
        values = content, state.progression.rounds_finished, run.number
        connection.execute("UPDATE runs SET state = ?, rounds_finished = ? WHERE number = ?", values)
        for record in records:
            connection.execute("INSERT INTO rounds VALUES (?, ?)", (run.number, RECORD.dump_json(record).decode()))
            for name in record.admitted:
                connection.execute("UPDATE sensors SET strikes = 0 WHERE name = ?", (name,))
                details = {
                    "run": run.announcement.run,
                    "task": record.task.value,
                    "left_out": record.left_out.get(name),
                }
                log(connection, fleet.key, "admitted", sensor=name, round=record.round, **details)
            for name, reason in record.refused:
                note_refusal(connection, fleet, name, reason)
                if reason not in _BLAMELESS:
                    strike(connection, fleet, name, run.announcement.charter.settings.fleet.most_strikes)


def end_run(
    connection: sqlite3.Connection, fleet: Fleet, run: Run, outcome: str, contributors: Mapping[str, str]
) -> None:
    values = outcome, json.dumps(contributors), run.number
    connection.execute("UPDATE runs SET outcome = ?, contributors = ?, state = NULL WHERE number = ?", values)
    log(connection, fleet.key, "ended", run=run.announcement.run, outcome=outcome)


def claimed_epsilon(connection: sqlite3.Connection, records: Sequence[RoundRecord]) -> float | None:
    """The largest budget among the sensors that were admitted; None if any of them has none."""
    admitted = {name for record in records for name in record.admitted}
    budgets = [each.offer.epsilon for name, each in sensors(connection).items() if name in admitted]
    return None if None in budgets else max(filter(None, budgets), default=None)


def has_rounds(connection: sqlite3.Connection, run: Run) -> bool:
    """Its opening counts."""
    return connection.execute("SELECT 1 FROM rounds WHERE run = ?", (run.number,)).fetchone() is not None


def run_records(connection: sqlite3.Connection, run: Run) -> list[RoundRecord]:
    rows = connection.execute("SELECT record FROM rounds WHERE run = ? ORDER BY rowid", (run.number,))
    return [RECORD.validate_json(record) for (record,) in rows]
