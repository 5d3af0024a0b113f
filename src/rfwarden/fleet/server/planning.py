"""When a fleet has reason to train, and enough sensors to go on."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping

from rfwarden.core.mixes import check_mix
from rfwarden.fleet.protocol import Announcement, sha256
from rfwarden.fleet.server.approvals import contributors, permitted
from rfwarden.fleet.server.consent import left_out, participants, question
from rfwarden.fleet.server.folder import Fleet
from rfwarden.fleet.server.runs import Run, has_rounds
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.inspection import inspect_charter
from rfwarden.rounds.start import choose_start


class Waiting(Exception):
    """Nothing can be done for now. The text says why."""


def next_run(
    fleet: Fleet, last: Run | None, present: Collection[str], name: str
) -> tuple[Announcement, dict[str, str], set[str]]:
    """The run, the edition of each contributor's offer, and those of them that are absent."""
    with fleet.database.transaction() as connection:
        offers = {name: each.offer for name, each in contributors(connection).items()}
        allowed, stakes, undecided = participants(connection), editions(connection), question(connection)
        if not _labels(allowed) and left_out(connection):
            raise Waiting("Every sensor's budget is smaller than `fleet allow-private` allows.")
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
        fresh = any(last.contributors.get(name) != stakes[name] for name in ready if name in present)
        if not fresh and last.contributors.keys() <= offers.keys():
            raise Waiting(
                f"Run {last.number} {last.outcome}. New data, sensors, labels or settings will start the next."
            )
    if private and undecided:  # budgets are spent once, and those that are left out could not be added later
        raise Waiting("Waiting for `fleet allow-private`.")
    _require_holders(labels, allowed, ready.keys() & set(present))
    settings = fleet.settings(private)
    check_mix(settings, len(ready), fleet.setup.validation is not None, private)
    charter = Charter(
        blueprint=choose_start(settings.network, labels, private=private).blueprint, settings=settings, private=private
    )
    if private:
        inspect_charter(charter)  # tells the operator what the sensors would refuse
    announcement = Announcement(run=name, charter=charter, sensors=len(ready))
    return announcement, {name: stakes[name] for name in ready}, ready.keys() - set(present)


def editions(connection: sqlite3.Connection) -> dict[str, str]:
    """For each contributor, a name that changes with its recordings and with the labels that it may teach."""
    allowed = permitted(connection)
    names = {}
    for name, each in contributors(connection).items():
        # A private sensor counts its offers, and a new machine under an old name counts from one again.
        edition = each.offer.edition + (each.key.hex() if each.offer.epsilon else "")
        names[name] = sha256(json.dumps([edition, sorted(allowed[name])]).encode())[:32]
    return names


def is_superseded(fleet: Fleet, run: Run) -> bool:
    """By other labels or settings, or by sensors that have nothing to give. Not once it has spent privacy."""
    with fleet.database.transaction() as connection:
        answered, allowed = has_rounds(connection, run), participants(connection)
        if answered and run.announcement.charter.private:
            return not _labels(permitted(connection))
        labels, ready = _labels(allowed), _ready(connection) & allowed.keys()
    return _differs(fleet, run, labels) or not (answered or run.contributors.keys() <= ready)


def require_quorum(fleet: Fleet, run: Run, reachable: Collection[str], every_label: bool) -> None:
    """Half of the run's sensors, so that whoever can cut the others off does not get to train alone."""
    with fleet.database.transaction() as connection:
        allowed = {name: labels for name, labels in participants(connection, run).items() if labels}
        ready = _ready(connection)
    there = allowed.keys() & set(reachable)
    expected = run.contributors.keys() & allowed.keys() & (ready | there)
    if not there or 2 * len(there) < len(expected):
        raise Waiting(f"Waiting for half of the run's sensors. Out of reach: {', '.join(sorted(expected - there))}.")
    if every_label:
        _require_holders(set(run.announcement.charter.blueprint.labels) & set(_labels(allowed)), allowed, there)


def _ready(connection: sqlite3.Connection) -> set[str]:
    return {name for name, each in contributors(connection).items() if each.offer.ready}


def _labels(allowed: Mapping[str, set[str]]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*allowed.values())))


def _differs(fleet: Fleet, run: Run, labels: tuple[str, ...]) -> bool:
    charter = run.announcement.charter
    settings = fleet.settings(charter.private).model_copy(update={"fleet": charter.settings.fleet})
    return (labels, settings) != (charter.blueprint.labels, charter.settings)


def _require_holders(labels: Iterable[str], allowed: Mapping[str, set[str]], sensors: Iterable[str]) -> None:
    if lacking := sorted(set(labels).difference(*(allowed[name] for name in sensors))):
        raise Waiting(f"Waiting for a running sensor with usable recordings of {', '.join(lacking)}.")
