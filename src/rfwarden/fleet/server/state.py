"""A fleet's folder: its keys, its settings, and a SQLite database with an audit log of every change.

The log is a hash chain. Each entry is signed and holds the SHA-256 of the one before, and a signed head names the last.
"""

import ipaddress
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import JsonValue

from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.core.text import host_and_port
from rfwarden.datasets.labelled import read_labelled
from rfwarden.federated.credentials import Document, Statement, authority_certificate, load_key, new_key, save_key
from rfwarden.federated.messages import Refusal
from rfwarden.federated.settings import CompressionSettings, Settings, SimulationSettings, recipe_settings
from rfwarden.federated.settings_validation import read_settings, validate_settings
from rfwarden.fleet.protocol import Pins, sha256
from rfwarden.recordings import Overrides
from rfwarden.storage import Database

FORMAT_VERSION = 2
"""Format 2 has the tables of format 1. Its facts add the kinds, the consent to private runs and the held model."""
_STATE, _SETTINGS, _SIGNING_KEY, AUTHORITY_KEY = "fleet.sqlite", "settings.toml", "signing.key", "authority.key"
_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY, sensor TEXT NOT NULL, role TEXT NOT NULL, expires_at REAL NOT NULL, used_by BLOB
);
CREATE TABLE sensors (
    name TEXT PRIMARY KEY, key BLOB NOT NULL, node_key BLOB NOT NULL, role TEXT NOT NULL, standing TEXT NOT NULL,
    expires_at REAL NOT NULL, offer TEXT NOT NULL, epsilon_spent REAL NOT NULL, seen_at REAL, strikes INTEGER NOT NULL
);
CREATE TABLE approvals (label TEXT, sensor TEXT, PRIMARY KEY (label, sensor));
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, announcement BLOB NOT NULL, seed INTEGER NOT NULL, contributors TEXT NOT NULL,
    state BLOB, rounds_finished INTEGER NOT NULL, outcome TEXT
);
CREATE TABLE rounds (run INTEGER NOT NULL, record TEXT NOT NULL);
CREATE TABLE refusals (
    sensor TEXT, reason TEXT, count INTEGER NOT NULL, last_at REAL NOT NULL, PRIMARY KEY (sensor, reason)
);
CREATE TABLE models (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE releases (sequence INTEGER PRIMARY KEY, statement BLOB NOT NULL);
CREATE TABLE audit (number INTEGER PRIMARY KEY, entry BLOB NOT NULL)
"""
_TEMPLATE = "# Any key of docs/settings.md. A change starts a new run. Those under [fleet] need a restart.\n"
_PLAN_LIFETIME_S = 600
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
_LOST = "lost"  # in place of a head that is missing or forged; no entry has this hash


class Setup(Document):
    """What the operator chose at `fleet init`."""

    pins: Pins
    validation: Path | None
    overrides: Overrides


class Fleet:
    """An existing fleet's folder. Opening it migrates a state of format 1."""

    def __init__(self, folder: Path) -> None:
        if not (folder / _STATE).is_file():
            raise InputError(folder, "is not a fleet's folder, or not yours", "Make one with `rfwarden fleet init`")
        self.folder = folder
        self.database = Database(folder / _STATE, FORMAT_VERSION, _SCHEMA)
        with self.database.transaction() as connection:
            self.setup = Setup.model_validate_json(fact(connection, "setup") or "")
            # A reader of format 1 would pass over those facts, and so must refuse the state from here on.
            if connection.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        return load_key(self.folder / _SIGNING_KEY, Ed25519PrivateKey)

    def settings(self, private: bool = False, compression: CompressionSettings | None = None) -> Settings:
        """Return the settings of the next run, read afresh from settings.toml.

        `compression` takes the place of the recipe's, for the keys that the file does not set.
        """
        return _checked_settings(self.folder / _SETTINGS, self.setup.validation is not None, private, compression)


def create_fleet(
    folder: Path,
    address: str,
    validation: Path | None = None,
    config: Path | None = None,
    overrides: Overrides | None = None,
) -> Fleet:
    """Make a fleet in a new or empty folder, which only its owner can open.

    >>> with tempfile.TemporaryDirectory() as scratch:
    ...     create_fleet(Path(scratch, "site"), "192.0.2.7:8443").setup.pins.address
    '192.0.2.7:8443'
    """
    host, port = split_address(address, "--address")
    if host in ("0.0.0.0", "::"):
        raise InputError(
            "--address", f"{host} is no address that a sensor can reach", "Give this machine's own name or address"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(folder, "exists and is not an empty folder", "Give a new one")
    overrides = overrides or Overrides()
    if validation:
        read_labelled(validation, overrides)
    if config:
        _checked_settings(config, validation is not None, private=False)
    key, authority = Ed25519PrivateKey.generate(), new_key()
    pins = Pins(
        address=f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
        authority=authority_certificate(authority, datetime.now(UTC)).public_bytes(Encoding.DER),
        signing_key=key.public_key().public_bytes_raw(),
    )
    setup = Setup(pins=pins, validation=validation and validation.resolve(), overrides=overrides)
    make_folder(folder, "FLEET_DIR").chmod(0o700)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch)
        save_key(key, draft / _SIGNING_KEY)
        save_key(authority, draft / AUTHORITY_KEY)
        (draft / _SETTINGS).write_bytes(config.read_bytes() if config else _TEMPLATE.encode())
        with Database(draft / _STATE, FORMAT_VERSION, _SCHEMA).transaction() as connection:
            set_fact(connection, "setup", setup.model_dump_json())
            _set_head(connection, key, "")
            log_event(connection, key, "created", address=pins.address)
        for name in (_SIGNING_KEY, AUTHORITY_KEY, _SETTINGS, _STATE):
            (draft / name).rename(folder / name)
    return Fleet(folder)


def split_address(address: str, option: str) -> tuple[str, int]:
    """Return the host and port of HOST:PORT. Raise `InputError` unless a certificate can name the host."""
    try:
        host, port = host_and_port(address.strip())
        if ":" in host:
            host = str(ipaddress.IPv6Address(host))
        elif not _HOST_NAME.fullmatch(host):
            raise ValueError
    except ValueError:
        raise InputError(
            option, f"{address!r} is not HOST:PORT", "Write it as 192.0.2.7:8443 or [2001:db8::7]:8443"
        ) from None
    return host, port


def fact(connection: sqlite3.Connection, name: str) -> str | None:
    """Return a value from the state's key-value table."""
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row and row[0]


def set_fact(connection: sqlite3.Connection, name: str, value: str) -> None:
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def _checked_settings(
    path: Path, validated: bool, private: bool, compression: CompressionSettings | None = None
) -> Settings:
    defaults = recipe_settings("default", federated=True, private=private)
    defaults = defaults.model_copy(update={"compression": compression or defaults.compression})
    settings = read_settings(path, defaults.changed(federation={"plan_lifetime_s": _PLAN_LIFETIME_S}))
    if settings.simulation != SimulationSettings():
        raise InputError(path, "has [simulation] settings, which are for `train` only", "Remove them")
    if settings.privacy.unit_s:
        raise InputError(
            path, "sets privacy.unit_s, which is for each sensor's owner to choose", "Use `fleet join --unit`"
        )
    validate_settings(settings, None, validated, private)
    return settings


class Entry(Statement):
    """One event in the audit log."""

    kind = "audit entry 1"
    previous: str
    time: float
    event: str
    details: dict[str, JsonValue]


class Head(Statement):
    """The hash of the log's last entry. Without it, the last entries could be deleted unseen."""

    kind = "audit head 1"
    sha256: str


def log_event(connection: sqlite3.Connection, key: Ed25519PrivateKey, event: str, **details: JsonValue) -> str:
    """Append an entry to the audit log, in the transaction of the change that it records. Return its hash."""
    # From the signed head and not the last row, so that a new entry cannot heal a log that was cut short.
    previous = _head(connection, key.public_key().public_bytes_raw())
    sealed = Entry(previous=previous, time=time.time(), event=event, details=details).seal(key)
    connection.execute("INSERT INTO audit (entry) VALUES (?)", (sealed,))
    _set_head(connection, key, sha256(sealed))
    return sha256(sealed)


def verified_entries(connection: sqlite3.Connection, signing_key: bytes) -> Iterator[tuple[str, Entry]]:
    """Yield each entry with its hash. Raise `InputError` at the first that was changed or follows a gap."""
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
    try:
        return Head.unseal(bytes.fromhex(fact(connection, "head") or ""), signing_key).sha256
    except (Refusal, ValueError, TypeError):
        return _LOST


def _set_head(connection: sqlite3.Connection, key: Ed25519PrivateKey, hashed: str) -> None:
    set_fact(connection, "head", Head(sha256=hashed).seal(key).hex())
