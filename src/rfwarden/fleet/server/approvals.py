"""Which sensor may teach which label."""

import sqlite3
import time
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.core.errors import InputError
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet
from rfwarden.fleet.server.registry import Sensor, known, sensors
from rfwarden.trust.gate import Member
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY


def contributors(connection: sqlite3.Connection) -> dict[str, Sensor]:
    return {name: each for name, each in sensors(connection).items() if not each.barred(time.time(), contributing=True)}


def permitted(connection: sqlite3.Connection) -> dict[str, set[str]]:
    """For each contributor, its approved labels, and those that enough approved holders can check it on."""
    offers = {name: set(each.offer.labels) for name, each in contributors(connection).items()}
    approved = {
        pair for pair in connection.execute("SELECT label, sensor FROM approvals") if pair[0] in offers.get(pair[1], ())
    }
    holders = Counter(label for label, _ in approved)
    return {
        name: {label for label in labels if (label, name) in approved or holders[label] >= FEWEST_FOR_A_MAJORITY}
        for name, labels in offers.items()
    }


def approve(fleet: Fleet, labels: Collection[str] | None, sensor: str | None = None) -> list[tuple[str, str]]:
    """Approve these labels, or all, for the sensors that offer them now, or for one. Gives the new pairs."""
    wanted = None if labels is None else {unicodedata.normalize("NFC", label) for label in labels}
    with fleet.database.transaction() as connection:
        only = sensor and known(connection, sensor).name
        offered = [
            (label, name)
            for name, each in contributors(connection).items()
            if only in (None, name)
            for label in each.offer.labels
        ]
        for label in sorted((wanted or set()) - {label for label, _ in offered}):
            raise InputError(
                label, f"is not offered by {only or 'any sensor'}", "See the offers with `rfwarden fleet status`"
            )
        new = []
        for label, name in sorted(pair for pair in offered if wanted is None or pair[0] in wanted):
            if connection.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (label, name)).rowcount:
                log(connection, fleet.key, "approved", label=label, sensor=name)
                new.append((label, name))
    return new


def withdraw(fleet: Fleet, label: str, sensor: str | None = None) -> None:
    """Take back a label's approval, from all sensors or from one."""
    label = unicodedata.normalize("NFC", label)
    with fleet.database.transaction() as connection:
        only = sensor and known(connection, sensor).name
        if not connection.execute(
            "DELETE FROM approvals WHERE label = ? AND sensor = coalesce(?, sensor)", (label, only)
        ).rowcount:
            raise InputError(label, f"is not approved for {only or 'any sensor'}", "See `rfwarden fleet status`")
        log(connection, fleet.key, "withdrew", label=label, sensor=only)


class Roster(Mapping[str, Member]):
    """The gate's view of the fleet. Standing is read afresh each time, so that a revocation holds at once."""

    def __init__(self, fleet: Fleet, labels: Sequence[str]) -> None:
        self._fleet = fleet
        self._labels = labels
        self._permitted: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> Member:
        with self._fleet.database.transaction() as connection:
            sensor = sensors(connection, name)[name]
        labels = np.array([label in self._permitted.get(name, ()) for label in self._labels])
        return Member(Ed25519PublicKey.from_public_bytes(sensor.key), sensor.barred(time.time(), True), labels)

    def __iter__(self) -> Iterator[str]:
        """The sensors that have something to contribute."""
        with self._fleet.database.transaction() as connection:
            self._permitted = permitted(connection)
        return (name for name, labels in self._permitted.items() if labels.intersection(self._labels))

    def __len__(self) -> int:
        return sum(1 for _ in self)
