"""A fleet at a glance."""

import time
from dataclasses import dataclass

from rfwarden.core.labels import Kind
from rfwarden.core.messages import Reason
from rfwarden.fleet.processes import is_running
from rfwarden.fleet.server.approvals import label_kinds, permitted
from rfwarden.fleet.server.consent import left_out, question
from rfwarden.fleet.server.folder import Fleet, fact
from rfwarden.fleet.server.registry import sensors
from rfwarden.fleet.server.releases import held, releases
from rfwarden.fleet.server.runs import latest_run, run_records
from rfwarden.rounds.records import RoundRecord


@dataclass(frozen=True)
class SensorStatus:
    name: str
    role: str
    standing: str
    labels: list[str]
    awaiting_approval: list[str]
    epsilon: float | None
    epsilon_spent: float | None
    """The most that any of its recordings has spent, as the sensor says."""
    seen_at: float | None
    expires_at: float
    left_out: bool
    """Whether its budget is smaller than the operator has consented to."""
    ready: bool
    """Whether it has recordings for a new run."""


@dataclass(frozen=True)
class Refusals:
    sensor: str
    reason: str
    count: int
    last_at: float


@dataclass(frozen=True)
class Status:
    address: str
    serving: bool
    activity: str | None
    rounds_finished: int
    """Training rounds, over all runs."""
    run: int | None
    outcome: str | None
    version: int | None
    """Of the model that is out."""
    versions: list[int]
    sensors: list[SensorStatus]
    refusals: list[Refusals]
    rounds: list[RoundRecord]
    """Of the latest run."""
    kinds: dict[str, Kind]
    awaiting_consent: list[str]
    """What waits for the operator, each with the commands that settle it."""


def status(fleet: Fleet) -> Status:
    serving = is_running(fleet.folder)
    with fleet.database.transaction() as connection:
        run, history, allowed = latest_run(connection), releases(connection), permitted(connection)
        excluded, waiting = left_out(connection), held(connection)
        members = [
            SensorStatus(
                name,
                each.role,
                "expired" if each.barred(time.time(), False) is Reason.EXPIRED_CREDENTIAL else each.standing,
                sorted(allowed.get(name, ())),
                sorted(set(each.offer.labels) - allowed[name]) if name in allowed else [],
                each.offer.epsilon,
                each.offer.epsilon and each.epsilon_spent,
                each.seen_at,
                each.expires_at,
                name in excluded,
                each.offer.ready,
            )
            for name, each in sensors(connection).items()
        ]
        return Status(
            fleet.setup.pins.address,
            serving,
            fact(connection, "activity") if serving else None,
            int(connection.execute("SELECT total(rounds_finished) FROM runs").fetchone()[0]),
            run.number if run else None,
            run.outcome if run else None,
            history[-1].version if history else None,
            sorted({each.version for each in history}),
            members,
            [Refusals(*row) for row in connection.execute("SELECT * FROM refusals ORDER BY sensor, reason")],
            run_records(connection, run) if run else [],
            label_kinds(connection),
            [each for each in (question(connection), waiting and waiting.question) if each],
        )
