"""Which sensor may teach which label, and what kind of label it is."""

import sqlite3
import time
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet
from rfwarden.fleet.server.kinds import kinds, set_kinds, validation_drones
from rfwarden.fleet.server.registry import Sensor, known, sensors
from rfwarden.fleet.server.releases import present_model, reissue, write_model_file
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


def approved_labels(connection: sqlite3.Connection) -> set[str]:
    return {label for (label,) in connection.execute("SELECT label FROM approvals")}


def hinted_drones(connection: sqlite3.Connection) -> set[str]:
    """Return the labels that a sensor which may teach them takes for drone links."""
    allowed = permitted(connection)
    return {label for name, each in contributors(connection).items() for label in allowed[name] & {*each.offer.drones}}


def label_kinds(connection: sqlite3.Connection) -> dict[str, Kind]:
    """Return the kind of each label that is approved, or was marked."""
    return dict(sorted((dict.fromkeys(approved_labels(connection), Kind.UNSTATED) | kinds(connection)).items()))


def approve(
    fleet: Fleet, labels: Collection[str] | None, sensor: str | None = None, stated: Mapping[str, Kind] | None = None
) -> list[tuple[str, str]]:
    """Approve these labels, or all, for the sensors that offer them now, or for one. Return the new pairs.

    `stated` gives labels their kinds, and approves those that no sensor is approved for yet. The model that is out is
    sent again if that changes it.
    """
    stated, wanted = stated or {}, None if labels is None else {unicodedata.normalize("NFC", each) for each in labels}
    with fleet.database.transaction() as connection:
        unjudged = {label for label, _ in _offered(connection, None)} - kinds(connection).keys() - stated.keys()
    drones = validation_drones(fleet.setup, unjudged if wanted is None else unjudged & wanted)  # slow, so not locked
    with fleet.database.transaction() as connection:
        only = sensor and known(connection, sensor).name
        offered, present = _offered(connection, only), present_model(connection)
        in_use = approved_labels(connection).union(present.manifest.labels if present else ())
        needed = (wanted or set()) | (stated.keys() - in_use)
        for label in sorted(needed - {label for label, _ in offered}):
            raise InputError(
                label, f"is not offered by {only or 'any sensor'}", "See the offers with `rfwarden fleet status`"
            )
        new = []
        for label, name in sorted(pair for pair in offered if wanted is None or pair[0] in needed):
            if connection.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (label, name)).rowcount:
                log(connection, fleet.key, "approved", label=label, sensor=name)
                new.append((label, name))
        drones |= hinted_drones(connection).union(present.manifest.drones if present else ())
        set_kinds(connection, fleet, drones, stated)
        reissue(connection, fleet)
    write_model_file(fleet)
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


def _offered(connection: sqlite3.Connection, sensor: str | None) -> list[tuple[str, str]]:
    offers = contributors(connection).items()
    return [(label, name) for name, each in offers if sensor in (None, name) for label in each.offer.labels]
