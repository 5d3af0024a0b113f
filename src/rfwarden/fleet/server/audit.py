"""The fleet's log. Each entry is signed, and names the hash of the one before."""

import sqlite3
import time
from collections.abc import Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import JsonValue

from rfwarden.core.errors import InputError
from rfwarden.core.messages import Refusal
from rfwarden.fleet.protocol import sha256
from rfwarden.trust.statements import Statement

_LOST = "lost"  # in place of a head that is missing or forged; no entry has this hash


class Entry(Statement):
    kind = "audit entry 1"
    previous: str
    time: float
    event: str
    details: dict[str, JsonValue]


class Head(Statement):
    """Without it, the last entries could be deleted unseen."""

    kind = "audit head 1"
    sha256: str


def begin_log(connection: sqlite3.Connection, key: Ed25519PrivateKey) -> None:
    _set_head(connection, key, "")


def log(connection: sqlite3.Connection, key: Ed25519PrivateKey, event: str, **details: JsonValue) -> str:
    """In the transaction of the change that it records. Gives the entry's hash."""
    # From the signed head and not the last row, so that a new entry cannot heal a log that was cut short.
    previous = _head(connection, key.public_key().public_bytes_raw())
    sealed = Entry(previous=previous, time=time.time(), event=event, details=details).seal(key)
    connection.execute("INSERT INTO audit (entry) VALUES (?)", (sealed,))
    _set_head(connection, key, sha256(sealed))
    return sha256(sealed)


def verified_entries(connection: sqlite3.Connection, signing_key: bytes) -> Iterator[tuple[str, Entry]]:
    """Each entry with its hash. Raises at the first that was changed, or that follows a gap."""
    previous, remedy = "", "Someone has edited the fleet's state. Compare it with a backup"
    for number, sealed in connection.execute("SELECT number, CAST(entry AS BLOB) FROM audit ORDER BY number"):
        try:
            entry = Entry.unseal(sealed, signing_key)
        except Refusal:
            raise InputError(f"audit entry {number}", "is not as the fleet signed it", remedy) from None
        if entry.previous != previous:
            raise InputError(f"audit entry {number}", "does not follow the one before", remedy)
        previous = sha256(sealed)
        yield previous, entry
    if _head(connection, signing_key) != previous:
        raise InputError("the audit log", "has lost its last entries", remedy)


def _head(connection: sqlite3.Connection, signing_key: bytes) -> str:
    row = connection.execute("SELECT value FROM facts WHERE name = 'head'").fetchone()
    try:
        return Head.unseal(bytes.fromhex(row[0]), signing_key).sha256
    except (Refusal, ValueError, TypeError):
        return _LOST


def _set_head(connection: sqlite3.Connection, key: Ed25519PrivateKey, hashed: str) -> None:
    connection.execute("INSERT OR REPLACE INTO facts VALUES ('head', ?)", (Head(sha256=hashed).seal(key).hex(),))
