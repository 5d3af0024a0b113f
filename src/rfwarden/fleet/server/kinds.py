"""Which of a fleet's labels are drones, and which are harmless. Only the operator can make a label harmless."""

import json
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import replace

from rfwarden.core.labels import Kind
from rfwarden.datasets.labelled import read_labelled
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet, Setup, fact, set_fact
from rfwarden.model.model import Model
from rfwarden.workflows.kinds import judged_kinds

_KINDS = "kinds"


def kinds(connection: sqlite3.Connection) -> dict[str, Kind]:
    """Return the kind of each label that has one. All others are unstated."""
    return {label: Kind(kind) for label, kind in json.loads(fact(connection, _KINDS) or "{}").items()}


def set_kinds(
    connection: sqlite3.Connection, fleet: Fleet, drones: Collection[str], stated: Mapping[str, Kind]
) -> None:
    """Record the operator's `stated` kinds. Those of `drones` that have no kind yet become drones."""
    before = kinds(connection)
    after = dict.fromkeys(drones, Kind.DRONE) | before | dict(stated)
    set_fact(connection, _KINDS, json.dumps(after))
    for label, kind in sorted(after.items() - before.items()):
        log(connection, fleet.key, "marked", label=label, kind=kind.value, stated=label in stated)


def validation_drones(setup: Setup, labels: Collection[str]) -> set[str]:
    """Return those of `labels` whose validation recordings the bundled model calls a drone link."""
    if not (setup.validation and labels):
        return set()
    return set(judged_kinds(read_labelled(setup.validation, setup.overrides), labels))


def marked(model: Model, kinds: Mapping[str, Kind]) -> Model:
    """Return the model with those of these kinds that concern its labels."""
    manifest = model.manifest
    return replace(model, manifest=manifest.with_kinds({k: v for k, v in kinds.items() if k in manifest.labels}))
