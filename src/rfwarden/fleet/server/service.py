"""Running a fleet's server, and reporting its status."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rfwarden.core.labels import Kind
from rfwarden.federated.messages import Reason, RoundRecord
from rfwarden.fleet.processes import exclusive_lock, is_running, supervise
from rfwarden.fleet.server.approvals import doubtful_labels, label_kinds, left_out, pending_consent, permitted
from rfwarden.fleet.server.registry import sensors
from rfwarden.fleet.server.releases import held, releases
from rfwarden.fleet.server.runs import latest_run, run_records
from rfwarden.fleet.server.state import Fleet, fact, set_fact, split_address

_PARTS = tuple(f"rfwarden.fleet.server.{name}" for name in ("superlink", "gateway", "coordinator"))


def serve(fleet: Fleet, listen: str | None = None) -> bool:
    """Run the server's processes until SIGINT or SIGTERM. Return False if one could not start."""
    listen = listen or fleet.setup.pins.address
    split_address(listen, "--listen")
    limits = fleet.settings().fleet
    # A socket's path may be only about 100 bytes long, so it cannot lie in the fleet's folder.
    with exclusive_lock(fleet.folder, "fleet serve"), tempfile.TemporaryDirectory(prefix="rfwarden-") as private:
        with fleet.database.transaction() as connection:  # for a gateway that restarts while the file has a mistake
            set_fact(connection, "limits", limits.model_dump_json())
        return supervise(_PARTS, fleet.folder, str(Path(private, "superlink")), listen)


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
    online: bool
    """Whether the server runs, and has just heard from it."""

    @property
    def state(self) -> str:
        """What the operator needs to know of it first. Good standing says nothing of whether it runs."""
        if self.standing in ("revoked", "expired"):
            return self.standing
        link = "online" if self.online else "offline" if self.seen_at else "not started"
        return link if self.standing == "good" else f"{link}, {self.standing}"


@dataclass(frozen=True)
class Refusals:
    sensor: str
    reason: str
    count: int
    last_at: float


@dataclass(frozen=True)
class Status:
    """What `fleet status --json` prints."""

    address: str
    serving: bool
    activity: str | None
    rounds_finished: int
    """Training rounds, over all runs."""
    run: int | None
    outcome: str | None
    version: int | None
    """The version of the current model."""
    versions: list[int]
    sensors: list[SensorStatus]
    refusals: list[Refusals]
    rounds: list[RoundRecord]
    """The rounds of the latest run."""
    kinds: dict[str, Kind]
    awaiting_consent: list[str]
    """What waits for the operator, each with the commands that settle it."""
    look_alikes: list[str]
    """A line for each offered label that `approve --all` leaves out, as it looks like another."""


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
                serving and each.is_online(time.time()) and not each.barred(time.time(), False),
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
            [each for each in (pending_consent(connection), waiting and waiting.question) if each],
            list(doubtful_labels(connection).values()),
        )
