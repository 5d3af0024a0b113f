"""The operator's decisions: which sensor may teach which label, and which privacy budgets runs accept.

One sensor with a budget makes the whole run private, and the smallest budget adds the most noise. So until the operator
decides, runs take only the sensors with the largest budget, where having none counts as the largest.
"""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Mapping

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label, look_alikes, quoted_labels
from rfwarden.datasets.labelled import read_labelled
from rfwarden.federated.robust import FEWEST_FOR_A_MAJORITY
from rfwarden.fleet.server.registry import Sensor, known, sensors
from rfwarden.fleet.server.releases import kinds, present_model, reissue, set_kinds, write_model_file
from rfwarden.fleet.server.state import Fleet, Setup, fact, log_event, set_fact
from rfwarden.privacy.accountant import budget
from rfwarden.workflows.enrolment import judged_kinds

_LEAST_EPSILON = "least epsilon"


def contributors(connection: sqlite3.Connection) -> dict[str, Sensor]:
    """Return the sensors whose role and standing let them contribute."""
    return {name: each for name, each in sensors(connection).items() if not each.barred(time.time(), contributing=True)}


def permitted(connection: sqlite3.Connection) -> dict[str, set[str]]:
    """Return the labels that each contributor may teach: approved ones, and those on which it can be outvoted."""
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


def doubtful_labels(connection: sqlite3.Connection) -> dict[str, str]:
    """Return each new offer that looks like another label, with a line that says what the operator can do.

    One emitter under two labels would be split between two classes that no model can tell apart.
    """
    offered, approved = _offered(connection, None), approved_labels(connection)
    lines = {}
    for group in look_alikes(approved.union(label for label, _ in offered)):
        for label in sorted(set(group) - approved):
            names = ", ".join(name for each, name in offered if each == label)
            lines[label] = (
                f"{label!r}, from {names}, looks like {quoted_labels(each for each in group if each != label)}, so "
                "--all leaves it out. If they are one emitter, use one spelling at every sensor. If not, approve it "
                "by name."
            )
    return lines


def approve(
    fleet: Fleet, labels: Collection[str] | None, sensor: str | None = None, stated: Mapping[str, Kind] | None = None
) -> list[tuple[str, str]]:
    """Approve these labels, or all, for the sensors that offer them now, or for one. Return the new pairs.

    `stated` gives labels their kinds, and approves those that no sensor is approved for yet. The current model is
    sent again if that changes it. A label of `doubtful_labels` is approved only by name.
    """
    stated, wanted = stated or {}, None if labels is None else {clean_label(each, "LABEL") for each in labels}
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
        if wanted is None:
            needed |= {label for label, _ in offered} - doubtful_labels(connection).keys()
        new = []
        for label, name in sorted(pair for pair in offered if pair[0] in needed):
            if connection.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (label, name)).rowcount:
                log_event(connection, fleet.key, "approved", label=label, sensor=name)
                new.append((label, name))
        drones |= hinted_drones(connection).union(present.manifest.drones if present else ())
        set_kinds(connection, fleet, drones, stated)
        reissue(connection, fleet)
    write_model_file(fleet)
    return new


def validation_drones(setup: Setup, labels: Collection[str]) -> set[str]:
    """Return those of `labels` whose validation recordings the bundled model calls a drone link."""
    if not (setup.validation and labels):
        return set()
    return set(judged_kinds(read_labelled(setup.validation, setup.overrides), labels))


def withdraw(fleet: Fleet, label: str, sensor: str | None = None) -> None:
    """Take back a label's approval, from all sensors or from one."""
    label = clean_label(label, "LABEL")
    with fleet.database.transaction() as connection:
        only = sensor and known(connection, sensor).name
        if not connection.execute(
            "DELETE FROM approvals WHERE label = ? AND sensor = coalesce(?, sensor)", (label, only)
        ).rowcount:
            raise InputError(label, f"is not approved for {only or 'any sensor'}", "See `rfwarden fleet status`")
        log_event(connection, fleet.key, "withdrew", label=label, sensor=only)


def _offered(connection: sqlite3.Connection, sensor: str | None) -> list[tuple[str, str]]:
    offers = contributors(connection).items()
    return [(label, name) for name, each in offers if sensor in (None, name) for label in each.offer.labels]


def allow_private(fleet: Fleet, least_epsilon: float | None) -> None:
    """Let sensors with at least this budget into runs, or with None, no sensor that has a budget."""
    if least_epsilon is not None:
        budget(least_epsilon)  # refuses one that no sensor can have
    with fleet.database.transaction() as connection:
        set_fact(connection, _LEAST_EPSILON, str(least_epsilon or math.inf))
        log_event(connection, fleet.key, "set least epsilon", epsilon=least_epsilon)


def left_out(connection: sqlite3.Connection) -> dict[str, float]:
    """Return the budget of each contributor that is kept out of new runs for it."""
    allowed = permitted(connection)
    budgets = {name: each.offer.epsilon or math.inf for name, each in contributors(connection).items() if allowed[name]}
    least = float(fact(connection, _LEAST_EPSILON) or max(budgets.values(), default=math.inf))
    return {name: epsilon for name, epsilon in budgets.items() if epsilon < least}


def pending_consent(connection: sqlite3.Connection) -> str | None:
    """Return what the operator has yet to decide, if anything, and the commands that decide it."""
    budgets = left_out(connection)
    if fact(connection, _LEAST_EPSILON) or not budgets:
        return None
    named = ", ".join(f"{name} (epsilon {epsilon:g})" for name, epsilon in budgets.items())
    return (
        f"These sensors are left out of training, as a smaller privacy budget weakens the fleet's model: {named}. "
        f"`fleet allow-private FLEET_DIR --epsilon {min(budgets.values())}` lets them in. "
        "A larger --epsilon, or --never, keeps them out."
    )
