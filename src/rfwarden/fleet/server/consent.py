"""Which sensors take part in a run, given the privacy budgets that the operator accepts.

One sensor with a budget makes the whole run private, and the smallest budget adds the most noise. So until the operator
decides, runs take only the sensors with the largest budget, where having none counts as the largest.
"""

import math
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.core.privacy import budget
from rfwarden.fleet.server.approvals import contributors, permitted
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet, fact, set_fact
from rfwarden.fleet.server.registry import sensors
from rfwarden.fleet.server.runs import Run
from rfwarden.trust.gate import Member

_LEAST_EPSILON = "least epsilon"


def allow_private(fleet: Fleet, least_epsilon: float | None) -> None:
    """Let sensors with at least this budget into runs, or with None, no sensor that has a budget."""
    if least_epsilon is not None:
        budget(least_epsilon)  # refuses one that no sensor can have
    with fleet.database.transaction() as connection:
        set_fact(connection, _LEAST_EPSILON, str(least_epsilon or math.inf))
        log(connection, fleet.key, "set least epsilon", epsilon=least_epsilon)


def left_out(connection: sqlite3.Connection) -> dict[str, float]:
    """Return the budget of each contributor that is kept out of new runs for it."""
    allowed = permitted(connection)
    budgets = {name: each.offer.epsilon or math.inf for name, each in contributors(connection).items() if allowed[name]}
    least = float(fact(connection, _LEAST_EPSILON) or max(budgets.values(), default=math.inf))
    return {name: epsilon for name, epsilon in budgets.items() if epsilon < least}


def participants(connection: sqlite3.Connection, run: Run | None = None) -> dict[str, set[str]]:
    """Return the labels that each sensor may teach in this run, or in a new one. A private run keeps its sensors."""
    excluded: Collection[str] = left_out(connection)
    if run and run.announcement.charter.private:
        excluded = set(excluded) - run.contributors.keys()
    elif run:
        excluded = {name for name, each in contributors(connection).items() if each.offer.epsilon}
    return {name: labels for name, labels in permitted(connection).items() if name not in excluded}


def question(connection: sqlite3.Connection) -> str | None:
    """Return what the operator has yet to decide, if anything, and the commands that decide it."""
    budgets = left_out(connection)
    if fact(connection, _LEAST_EPSILON) or not budgets:
        return None
    named = ", ".join(f"{name} (epsilon {epsilon:g})" for name, epsilon in budgets.items())
    return (
        f"Left out of runs, as a smaller budget weakens the whole fleet's model: {named}. "
        f"`fleet allow-private FLEET_DIR --epsilon {min(budgets.values())}` consents to that. "
        "A larger --epsilon, or --never, declines."
    )


class Roster(Mapping[str, Member]):
    """The gate's view of a run. Standing is read afresh each time, so that a revocation holds at once."""

    def __init__(self, fleet: Fleet, run: Run) -> None:
        self._fleet = fleet
        self._run = run
        self._labels = run.announcement.charter.blueprint.labels
        self._permitted: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> Member:
        with self._fleet.database.transaction() as connection:
            sensor = sensors(connection, name)[name]
        labels = np.array([label in self._permitted.get(name, ()) for label in self._labels])
        return Member(Ed25519PublicKey.from_public_bytes(sensor.key), sensor.barred(time.time(), True), labels)

    def __iter__(self) -> Iterator[str]:
        """The sensors that have something to contribute."""
        with self._fleet.database.transaction() as connection:
            self._permitted = participants(connection, self._run)
        return (name for name, labels in self._permitted.items() if labels.intersection(self._labels))

    def __len__(self) -> int:
        return sum(1 for _ in self)
