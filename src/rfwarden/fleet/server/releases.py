"""Publishing models, and going back to an earlier one."""

import sqlite3
from collections.abc import Mapping

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.fleet.protocol import Release, sha256
from rfwarden.fleet.server.audit import log
from rfwarden.fleet.server.folder import Fleet
from rfwarden.model.file import model_bytes
from rfwarden.model.model import Model

MODEL_FILE = "model.rfw"


def releases(connection: sqlite3.Connection) -> list[Release]:
    return [
        Release.unverified(sealed)
        for (sealed,) in connection.execute("SELECT statement FROM releases ORDER BY sequence")
    ]


def model_content(connection: sqlite3.Connection, hashed: str) -> bytes | None:
    row = connection.execute("SELECT content FROM models WHERE sha256 = ?", (hashed,)).fetchone()
    return row and row[0]


def publish(connection: sqlite3.Connection, fleet: Fleet, model: Model, clusters: Mapping[str, Model]) -> Release:
    def store(each: Model) -> str:
        content = model_bytes(each)
        connection.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (sha256(content), content))
        return sha256(content)

    version = max((each.version for each in releases(connection)), default=0) + 1
    return _issue(
        connection, fleet, version, False, store(model), {name: store(each) for name, each in clusters.items()}
    )


def rollback(fleet: Fleet, version: int | None = None) -> Release:
    """To that version, or to the one that the present one replaced."""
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
                "--to", f"cannot be {wanted} while version {history[-1].version} is out", f"Give one of {others}"
            )
        release = _issue(connection, fleet, wanted, True, by_version[wanted].sha256, by_version[wanted].clusters)
    write_model_file(fleet)
    return release


def write_model_file(fleet: Fleet) -> None:
    """The operator's copy of what is out."""
    with fleet.database.transaction() as connection:
        for release in releases(connection)[-1:]:
            with replacing(fleet.folder / MODEL_FILE) as file:
                file.write(model_content(connection, release.sha256) or b"")


def _issue(
    connection: sqlite3.Connection, fleet: Fleet, version: int, rollback: bool, hashed: str, clusters: dict[str, str]
) -> Release:
    head = log(connection, fleet.key, "rolled back" if rollback else "released", version=version, sha256=hashed)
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
