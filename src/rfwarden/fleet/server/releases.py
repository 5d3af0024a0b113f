"""Signed releases of models: publishing, holding for consent, and rolling back.

Models are stored by their SHA-256. Each goes out with the present kinds of its labels: drone, harmless or unstated.
"""

import json
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import replace

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.federated.credentials import Document
from rfwarden.fleet.protocol import Release, sha256
from rfwarden.fleet.server.state import Fleet, fact, log_event, set_fact
from rfwarden.model.file import model_bytes, model_from_bytes
from rfwarden.model.model import Model

MODEL_FILE = "model.rfw"
HELD_FILE = "held.rfw"
_HELD = "held"
_KINDS = "kinds"


class Held(Document):
    """A run's model, which is released only if the operator accepts it."""

    run: int
    why: str
    sha256: str
    clusters: dict[str, str]

    @property
    def question(self) -> str:
        return (
            f"Run {self.run}'s model is held, as {self.why}. Compare {HELD_FILE} and {MODEL_FILE} with `evaluate`. "
            "`fleet accept FLEET_DIR` releases it, and `fleet discard FLEET_DIR` drops it."
        )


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
        log_event(connection, fleet.key, "marked", label=label, kind=kind.value, stated=label in stated)


def releases(connection: sqlite3.Connection) -> list[Release]:
    """Return every release, oldest first."""
    return [
        Release.unverified(sealed)
        for (sealed,) in connection.execute("SELECT statement FROM releases ORDER BY sequence")
    ]


def model_content(connection: sqlite3.Connection, hashed: str) -> bytes | None:
    row = connection.execute("SELECT content FROM models WHERE sha256 = ?", (hashed,)).fetchone()
    return row and row[0]


def present_model(connection: sqlite3.Connection) -> Model | None:
    """Return the model of the latest release."""
    history = releases(connection)
    return _model(connection, history[-1].sha256) if history else None


def publish(connection: sqlite3.Connection, fleet: Fleet, model: Model, clusters: Mapping[str, Model]) -> Release:
    """Release a run's model as the next version. It replaces any that an earlier run left held."""
    set_fact(connection, _HELD, "")
    return _issue_next(connection, fleet, *_store_all(connection, model, clusters))


def reason_to_hold(model: Model, present: Model | None, private: bool, approved: Collection[str]) -> str | None:
    """Return why a run's model needs the operator's consent to replace `present`, if it does."""
    if present is None:
        return None
    if lost := sorted(set(present.manifest.labels).intersection(approved).difference(model.manifest.labels)):
        return f"it lacks the current model's {', '.join(lost)}"
    return "it was trained privately, and may be weaker than the current model" if private else None


def hold(connection: sqlite3.Connection, run: int, why: str, model: Model, clusters: Mapping[str, Model]) -> None:
    """Keep a model for the operator to accept, in place of any that was held."""
    hashed, own = _store_all(connection, model, clusters)
    set_fact(connection, _HELD, Held(run=run, why=why, sha256=hashed, clusters=own).model_dump_json())


def held(connection: sqlite3.Connection) -> Held | None:
    return Held.model_validate_json(text) if (text := fact(connection, _HELD)) else None


def accept(fleet: Fleet) -> Release:
    """Release the held model."""
    with fleet.database.transaction() as connection:
        waiting = _take_held(connection, fleet, "accepted")
        release = _issue_next(connection, fleet, waiting.sha256, waiting.clusters)
        _set_outcome(connection, waiting, f"released version {release.version}")
    write_model_file(fleet)
    return release


def discard(fleet: Fleet) -> Held:
    """Drop the held model."""
    with fleet.database.transaction() as connection:
        waiting = _take_held(connection, fleet, "discarded")
        _set_outcome(connection, waiting, "had its model discarded")
    write_model_file(fleet)
    return waiting


def reissue(connection: sqlite3.Connection, fleet: Fleet) -> Release | None:
    """Send the present version out again if its labels' kinds have changed. Nothing is trained."""
    for last in releases(connection)[-1:]:
        if _with_kinds(connection, last.sha256) != last.sha256:
            # It stays a rollback, for a sensor that still has the version that was rolled back.
            return _issue(connection, fleet, "reissued", last.version, last.rollback, last.sha256, last.clusters)
    return None


def rollback(fleet: Fleet, version: int | None = None) -> Release:
    """Release this version again or, by default, the one that the present version replaced."""
    with fleet.database.transaction() as connection:
        history = releases(connection)
        by_version = {each.version: each for each in history}
        if len(by_version) < 2:
            raise InputError(
                fleet.folder, "has released no earlier model", "See its releases with `rfwarden fleet status`"
            )
        first = next(index for index, each in enumerate(history) if each.version == history[-1].version)
        wanted = (history[first - 1].version if first else 0) if version is None else version
        if wanted not in by_version or wanted == history[-1].version:
            others = ", ".join(str(each) for each in sorted(by_version) if each != history[-1].version)
            raise InputError(
                "--to",
                f"cannot be {wanted} while the current version is {history[-1].version}",
                f"Give one of {others}",
            )
        earlier = by_version[wanted]
        release = _issue(connection, fleet, "rolled back", wanted, True, earlier.sha256, earlier.clusters)
    write_model_file(fleet)
    return release


def write_model_file(fleet: Fleet) -> None:
    """Write the operator's copies of the model that is out, and of the one that is held."""
    with fleet.database.transaction() as connection:
        history = releases(connection)
        wanted = {MODEL_FILE: history[-1].sha256} if history else {}
        if waiting := held(connection):
            wanted[HELD_FILE] = waiting.sha256
        else:
            (fleet.folder / HELD_FILE).unlink(missing_ok=True)
        for name, hashed in wanted.items():
            with replacing(fleet.folder / name) as file:
                file.write(model_content(connection, hashed) or b"")


def _take_held(connection: sqlite3.Connection, fleet: Fleet, event: str) -> Held:
    if (waiting := held(connection)) is None:
        raise InputError(fleet.folder, "holds no model that waits for a decision", "See `rfwarden fleet status`")
    set_fact(connection, _HELD, "")
    log_event(connection, fleet.key, event, run=waiting.run, sha256=waiting.sha256)
    return waiting


def _set_outcome(connection: sqlite3.Connection, waiting: Held, outcome: str) -> None:
    connection.execute("UPDATE runs SET outcome = ? WHERE number = ?", (outcome, waiting.run))


def _model(connection: sqlite3.Connection, hashed: str) -> Model:
    return model_from_bytes(model_content(connection, hashed) or b"")


def _store(connection: sqlite3.Connection, model: Model) -> str:
    content = model_bytes(model)
    connection.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (sha256(content), content))
    return sha256(content)


def _marked(model: Model, kinds: Mapping[str, Kind]) -> Model:
    """Return the model with those of these kinds that concern its labels."""
    manifest = model.manifest
    return replace(model, manifest=manifest.with_kinds({k: v for k, v in kinds.items() if k in manifest.labels}))


def _store_all(
    connection: sqlite3.Connection, model: Model, clusters: Mapping[str, Model]
) -> tuple[str, dict[str, str]]:
    wanted = kinds(connection)
    own = {name: _store(connection, _marked(each, wanted)) for name, each in clusters.items()}
    return _store(connection, _marked(model, wanted)), own


def _with_kinds(connection: sqlite3.Connection, hashed: str) -> str:
    """Return the hash of this stored model with the present kinds, which is its own if it has them."""
    if not (wanted := kinds(connection)):
        return hashed
    model = _model(connection, hashed)
    changed = _marked(model, wanted)
    return hashed if changed.manifest == model.manifest else _store(connection, changed)


def _issue_next(connection: sqlite3.Connection, fleet: Fleet, hashed: str, clusters: dict[str, str]) -> Release:
    version = max((each.version for each in releases(connection)), default=0) + 1
    return _issue(connection, fleet, "released", version, False, hashed, clusters)


def _issue(
    connection: sqlite3.Connection,
    fleet: Fleet,
    event: str,
    version: int,
    rollback: bool,
    hashed: str,
    clusters: dict[str, str],
) -> Release:
    """Sign a release. Whichever model it is, it goes out with the present kinds."""
    hashed = _with_kinds(connection, hashed)
    clusters = {name: _with_kinds(connection, each) for name, each in clusters.items()}
    head = log_event(connection, fleet.key, event, version=version, sha256=hashed)
    sequence = len(releases(connection)) + 1
    release = Release(
        sequence=sequence,
        version=version,
        rollback=rollback,
        sha256=hashed,
        clusters=clusters,
        audit_head=head,
    )
    connection.execute("INSERT INTO releases VALUES (?, ?)", (sequence, release.seal(fleet.key)))
    return release
