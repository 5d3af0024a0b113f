"""A fleet's training runs: when one starts, who takes part, when it may go on, and its checkpoints."""

import json
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.federated.admission import Member
from rfwarden.federated.messages import RECORD, Reason, RoundRecord
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.federated.settings_validation import validate_settings
from rfwarden.federated.state import RunState
from rfwarden.fleet.protocol import Announcement, sha256
from rfwarden.fleet.server.approvals import contributors, left_out, pending_consent, permitted
from rfwarden.fleet.server.registry import note_refusal, sensors, strike
from rfwarden.fleet.server.state import Fleet, log_event
from rfwarden.privacy.worker import validate_private_config

# An honest sensor meets these through slowness, a restart or the operator, so they count as no strike.
_BLAMELESS = (Reason.EXPIRED, Reason.STALE, Reason.REVOKED, Reason.QUARANTINED, Reason.EXPIRED_CREDENTIAL)


@dataclass(frozen=True)
class Run:
    """A run, as the state holds it."""

    number: int
    announcement: Announcement
    seed: int
    contributors: dict[str, str]
    """The edition of each contributor's offer."""
    rounds_finished: int
    outcome: str | None
    """None while it lasts."""

    @property
    def config(self) -> RunConfig:
        return self.announcement.config


def latest_run(connection: sqlite3.Connection) -> Run | None:
    columns = "number, announcement, seed, contributors, rounds_finished, outcome"
    row = connection.execute(f"SELECT {columns} FROM runs ORDER BY number DESC LIMIT 1").fetchone()
    return row and Run(row[0], Announcement.unverified(row[1]), row[2], json.loads(row[3]), row[4], row[5])


def begin_run(fleet: Fleet, announcement: Announcement, contributors: Mapping[str, str]) -> None:
    with fleet.database.transaction() as connection:
        # The seed is secret, as it hides which changes the filter's sketches would miss.
        values = announcement.seal(fleet.key), secrets.randbits(62), json.dumps(contributors)
        connection.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, NULL, 0, NULL)", values)
        config = announcement.config
        log_event(
            connection, fleet.key, "began", run=announcement.run, labels=[*config.spec.labels], private=config.private
        )


def load_state(fleet: Fleet, run: Run) -> RunState | None:
    """Return the run's last checkpoint."""
    with fleet.database.transaction() as connection:
        (state,) = connection.execute("SELECT state FROM runs WHERE number = ?", (run.number,)).fetchone()
    return state and RunState.from_tensors(safetensors.numpy.load(state))


def commit(fleet: Fleet, run: Run, state: RunState, records: Sequence[RoundRecord]) -> None:
    """Store a checkpoint with the rounds that led to it, in one transaction, so no round is lost or counts twice."""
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
                log_event(connection, fleet.key, "admitted", sensor=name, round=record.round, **details)
            for name, reason in record.refused:
                note_refusal(connection, fleet, name, reason)
                if reason not in _BLAMELESS:
                    strike(connection, fleet, name, run.config.settings.fleet.most_strikes)


def end_run(
    connection: sqlite3.Connection, fleet: Fleet, run: Run, outcome: str, contributors: Mapping[str, str]
) -> None:
    values = outcome, json.dumps(contributors), run.number
    connection.execute("UPDATE runs SET outcome = ?, contributors = ?, state = NULL WHERE number = ?", values)
    log_event(connection, fleet.key, "ended", run=run.announcement.run, outcome=outcome)


def claimed_epsilon(connection: sqlite3.Connection, records: Sequence[RoundRecord]) -> float | None:
    """Return the largest budget among the admitted sensors, or None if any of them has none."""
    admitted = {name for record in records for name in record.admitted}
    budgets = [each.offer.epsilon for name, each in sensors(connection).items() if name in admitted]
    return None if None in budgets else max(filter(None, budgets), default=None)


def _has_rounds(connection: sqlite3.Connection, run: Run) -> bool:
    """Return whether the run has stored a round. The head initialisation counts as one."""
    return connection.execute("SELECT 1 FROM rounds WHERE run = ?", (run.number,)).fetchone() is not None


def run_records(connection: sqlite3.Connection, run: Run) -> list[RoundRecord]:
    rows = connection.execute("SELECT record FROM rounds WHERE run = ? ORDER BY rowid", (run.number,))
    return [RECORD.validate_json(record) for (record,) in rows]


def _participants(connection: sqlite3.Connection, run: Run | None = None) -> dict[str, set[str]]:
    """Return the labels that each sensor may teach in this run, or in a new one. A private run keeps its sensors."""
    excluded: Collection[str] = left_out(connection)
    if run and run.config.private:
        excluded = set(excluded) - run.contributors.keys()
    elif run:
        excluded = {name for name, each in contributors(connection).items() if each.offer.epsilon}
    return {name: labels for name, labels in permitted(connection).items() if name not in excluded}


class Roster(Mapping[str, Member]):
    """A run's members, for admission. Standing is read afresh each time, so that a revocation holds at once."""

    def __init__(self, fleet: Fleet, run: Run) -> None:
        self._fleet = fleet
        self._run = run
        self._labels = run.config.spec.labels
        self._permitted: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> Member:
        with self._fleet.database.transaction() as connection:
            sensor = sensors(connection, name)[name]
        labels = np.array([label in self._permitted.get(name, ()) for label in self._labels])
        return Member(Ed25519PublicKey.from_public_bytes(sensor.key), sensor.barred(time.time(), True), labels)

    def __iter__(self) -> Iterator[str]:
        """Yield the sensors that may teach one of the run's labels."""
        with self._fleet.database.transaction() as connection:
            self._permitted = _participants(connection, self._run)
        return (name for name, labels in self._permitted.items() if labels.intersection(self._labels))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Waiting(Exception):
    """Nothing can be done for now. The message says why."""


def next_run(
    fleet: Fleet, last: Run | None, present: Collection[str], name: str
) -> tuple[Announcement, dict[str, str], set[str]]:
    """Return the next run, the edition of each contributor's offer, and the contributors that are absent.

    Raise `Waiting` if nothing has changed since `last`, or if a run lacks approval, consent or a holder of a label.
    """
    with fleet.database.transaction() as connection:
        offers = {name: each.offer for name, each in contributors(connection).items()}
        allowed, offered, undecided = _participants(connection), editions(connection), pending_consent(connection)
        if not _labels(allowed) and left_out(connection):
            raise Waiting("Every sensor's privacy budget is smaller than `fleet allow-private` allows.")
    labels = _labels(allowed)
    if not labels:
        raise Waiting(
            "Waiting for `fleet approve`."
            if any(each.labels for each in offers.values())
            else "Waiting for sensors that offer labels."
        )
    ready = {name: offer for name, offer in offers.items() if offer.ready and allowed.get(name)}
    private = any(offer.epsilon is not None for offer in ready.values())
    if last and last.outcome != "superseded" and not _differs(fleet, last, labels):
        fresh = any(last.contributors.get(name) != offered[name] for name in ready if name in present)
        if not fresh and last.contributors.keys() <= offers.keys():
            raise Waiting(
                f"Run {last.number} {last.outcome}. New data, sensors, labels or settings will start the next."
            )
    if private and undecided:  # budgets are spent once, and those that are left out could not be added later
        raise Waiting("Waiting for `fleet allow-private`.")
    _require_holders(labels, allowed, ready.keys() & set(present))
    settings = fleet.settings(private)
    validate_settings(settings, len(ready), fleet.setup.validation is not None, private)
    config = RunConfig(
        spec=choose_start(settings.network, labels, private=private).spec, settings=settings, private=private
    )
    if private:
        validate_private_config(config)  # tells the operator what the sensors would refuse
    announcement = Announcement(run=name, config=config, sensors=len(ready))
    return announcement, {name: offered[name] for name in ready}, ready.keys() - set(present)


def editions(connection: sqlite3.Connection) -> dict[str, str]:
    """Return a name for each contributor that changes with its recordings and the labels that it may teach."""
    allowed = permitted(connection)
    names = {}
    for name, each in contributors(connection).items():
        # A private sensor counts its offers, and a new machine under an old name counts from one again.
        edition = each.offer.edition + (each.key.hex() if each.offer.epsilon else "")
        names[name] = sha256(json.dumps([edition, sorted(allowed[name])]).encode())[:32]
    return names


def is_superseded(fleet: Fleet, run: Run) -> bool:
    """Return whether a run should end early, as the labels or settings changed or a sensor is no longer ready.

    A run that has spent privacy goes on for as long as any label is approved.
    """
    with fleet.database.transaction() as connection:
        answered, allowed = _has_rounds(connection, run), _participants(connection)
        if answered and run.config.private:
            return not _labels(permitted(connection))
        labels, ready = _labels(allowed), _ready(connection) & allowed.keys()
    return _differs(fleet, run, labels) or not (answered or run.contributors.keys() <= ready)


def require_quorum(fleet: Fleet, run: Run, reachable: Collection[str], every_label: bool) -> None:
    """Raise `Waiting` unless half of the run's sensors are reachable and, with `every_label`, hold all labels.

    Otherwise, whoever can cut the other sensors off would train alone.
    """
    with fleet.database.transaction() as connection:
        allowed = {name: labels for name, labels in _participants(connection, run).items() if labels}
        ready = _ready(connection)
    there = allowed.keys() & set(reachable)
    expected = run.contributors.keys() & allowed.keys() & (ready | there)
    if not there or 2 * len(there) < len(expected):
        raise Waiting(
            f"Waiting until half of the run's sensors can be reached. Offline: {', '.join(sorted(expected - there))}."
        )
    if every_label:
        _require_holders(set(run.config.spec.labels) & set(_labels(allowed)), allowed, there)


def _ready(connection: sqlite3.Connection) -> set[str]:
    return {name for name, each in contributors(connection).items() if each.offer.ready}


def _labels(allowed: Mapping[str, set[str]]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*allowed.values())))


def _differs(fleet: Fleet, run: Run, labels: tuple[str, ...]) -> bool:
    config = run.config
    # A run keeps its compression unless the operator names another, so a new default neither ends nor repeats it.
    settings = fleet.settings(config.private, config.settings.compression)
    settings = settings.model_copy(update={"fleet": config.settings.fleet})
    return (labels, settings) != (config.spec.labels, config.settings)


def _require_holders(labels: Iterable[str], allowed: Mapping[str, set[str]], sensors: Iterable[str]) -> None:
    if lacking := sorted(set(labels).difference(*(allowed[name] for name in sensors))):
        raise Waiting(f"Waiting for a running sensor with usable recordings of {', '.join(lacking)}.")
