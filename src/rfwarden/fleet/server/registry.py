"""Who is in the fleet: invitations, enrolment, standing and refusals."""

import re
import secrets
import sqlite3
import time
import unicodedata
from dataclasses import dataclass
from typing import Literal

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.protocol import HELLO_EVERY_S, Admission, Application, Hello, Offer, Role, Token, sha256
from rfwarden.fleet.server.state import Fleet, log_event

DAY_S = 86_400
UNKNOWN = "(unknown)"
"""Stands for every sender that proved no identity. It cannot be a sensor's name."""
_NAME = re.compile(r"\w[\w .-]{0,63}")
_SEEN_STEP_S = 10  # a hello without news is stored only this often
_OFFLINE_AFTER_S = _SEEN_STEP_S + 4 * HELLO_EVERY_S


@dataclass(frozen=True)
class Sensor:
    """An enrolled sensor, as the state holds it."""

    name: str
    key: bytes
    node_key: bytes
    role: Role
    standing: Literal["good", "quarantined", "revoked"]
    expires_at: float
    offer: Offer
    epsilon_spent: float
    seen_at: float | None
    strikes: int
    """Its refused updates since the last that was admitted."""

    def is_online(self, now: float) -> bool:
        return self.seen_at is not None and now - self.seen_at < _OFFLINE_AFTER_S

    def barred(self, now: float, contributing: bool) -> Reason | None:
        """Return why the sensor is refused, if it is. Contributing needs more standing than receiving does."""
        if self.standing == "revoked":
            return Reason.REVOKED
        if now > self.expires_at:
            return Reason.EXPIRED_CREDENTIAL
        if contributing and self.role != "contribute":
            return Reason.WRONG_ROLE
        return Reason.QUARANTINED if contributing and self.standing == "quarantined" else None


def sensors(connection: sqlite3.Connection, name: str | None = None) -> dict[str, Sensor]:
    """Return every sensor by name, or only the one with this name."""
    where, values = ("", ()) if name is None else ("WHERE name = ?", (name,))
    cursor = connection.execute(f"SELECT * FROM sensors {where} ORDER BY name", values)
    rows = (dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor)
    return {row["name"]: Sensor(offer=Offer.model_validate_json(row.pop("offer")), **row) for row in rows}


def known(connection: sqlite3.Connection, name: str) -> Sensor:
    """Return the sensor with this name, or raise `InputError`."""
    for sensor in sensors(connection, unicodedata.normalize("NFC", name)).values():
        return sensor
    raise InputError(name, "is not a sensor of this fleet", "See the names with `rfwarden fleet status`")


def invite(fleet: Fleet, name: str, role: Role = "contribute", lifetime_s: float = DAY_S) -> Token:
    """Return a token for one sensor. An earlier, unused token for the name stops working."""
    name, secret = unicodedata.normalize("NFC", name.strip()), secrets.token_bytes(32)
    if not _NAME.fullmatch(name):
        raise InputError(name, "cannot be a sensor's name", "Use up to 64 letters, digits, spaces, dots and hyphens")
    with fleet.database.transaction() as connection:
        if (earlier := sensors(connection, name).get(name)) and not earlier.barred(time.time(), contributing=False):
            raise InputError(name, "is enrolled already", "Give another name, or revoke that sensor first")
        _cancel_tokens(connection, name)
        row = sha256(secret), name, role, time.time() + lifetime_s
        connection.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, NULL)", row)
        log_event(connection, fleet.key, "invited", sensor=name, role=role)
    return Token(pins=fleet.setup.pins, role=role, secret=secret)


def enrol(fleet: Fleet, application: Application, credential_s: float) -> Admission:
    """Enrol a sensor, or raise `Refusal`. The key that used a token may ask again, as answers can be lost."""
    now, hashed = time.time(), sha256(application.secret)
    with fleet.database.transaction() as connection:
        row = connection.execute(
            "SELECT sensor, role, expires_at, used_by FROM tokens WHERE sha256 = ?", (hashed,)
        ).fetchone()
        if row is None:
            raise Refusal(Reason.UNKNOWN_TOKEN)
        name, role, expires_at, used_by = row
        if used_by not in (None, application.key):
            raise Refusal(Reason.USED_TOKEN)
        if now > expires_at:
            raise Refusal(Reason.EXPIRED_TOKEN)
        if used_by is None:
            query = "SELECT 1 FROM sensors WHERE node_key = ? AND name != ? AND standing != 'revoked'"
            if connection.execute(query, (application.node_key, name)).fetchone():
                raise Refusal(Reason.KEY_IN_USE)  # it would get that sensor's messages
            connection.execute("UPDATE tokens SET used_by = ? WHERE sha256 = ?", (application.key, hashed))
            values = (
                name,
                application.key,
                application.node_key,
                role,
                now + credential_s,
                application.offer.model_dump_json(),
            )
            connection.execute("INSERT OR REPLACE INTO sensors VALUES (?, ?, ?, ?, 'good', ?, ?, 0, NULL, 0)", values)
            log_event(connection, fleet.key, "enrolled", sensor=name, role=role, public_key=application.key.hex())
        elif (sensor := known(connection, name)).key != application.key:
            raise Refusal(Reason.USED_TOKEN)
        elif reason := sensor.barred(now, contributing=False):
            raise Refusal(reason)
    return Admission(sensor=name, role=role)


def greet(fleet: Fleet, sensor: Sensor, hello: Hello, credential_s: float) -> None:
    """Note what the sensor says, and renew its credential once a thirtieth of that has run out."""
    now = time.time()
    if not (hello.offer.ready or hello.offer.labels):  # it cannot read its recordings just now, and has lost no label
        hello = hello.model_copy(update={"offer": sensor.offer.model_copy(update={"ready": False})})
    renewed = sensor.expires_at - now < credential_s * 29 / 30
    same = (hello.offer, hello.epsilon_spent) == (sensor.offer, sensor.epsilon_spent)
    if same and not renewed and now - (sensor.seen_at or 0) < _SEEN_STEP_S:
        return
    with fleet.database.transaction() as connection:
        values = (
            hello.offer.model_dump_json(),
            hello.epsilon_spent,
            now,
            now + credential_s if renewed else sensor.expires_at,
        )
        query = (
            "UPDATE sensors SET offer = ?, epsilon_spent = ?, seen_at = ?, expires_at = ? WHERE name = ? AND key = ?"
        )
        connection.execute(query, (*values, sensor.name, sensor.key))
        if renewed:
            log_event(connection, fleet.key, "renewed", sensor=sensor.name)


def revoke(fleet: Fleet, name: str) -> None:
    """Shut a sensor out, and delete its approvals and any open invitation."""
    name = unicodedata.normalize("NFC", name)
    with fleet.database.transaction() as connection:
        if not _cancel_tokens(connection, name):
            known(connection, name)
        connection.execute("UPDATE sensors SET standing = 'revoked' WHERE name = ?", (name,))
        connection.execute("DELETE FROM approvals WHERE sensor = ?", (name,))
        log_event(connection, fleet.key, "revoked", sensor=name)


def reinstate(fleet: Fleet, name: str) -> None:
    """End a sensor's quarantine."""
    with fleet.database.transaction() as connection:
        sensor = known(connection, name)
        if sensor.standing != "quarantined":
            raise InputError(name, "is not in quarantine", "If it was revoked, invite it again with `fleet invite`")
        connection.execute("UPDATE sensors SET standing = 'good', strikes = 0 WHERE name = ?", (sensor.name,))
        log_event(connection, fleet.key, "reinstated", sensor=sensor.name)


def note_refusal(connection: sqlite3.Connection, fleet: Fleet, name: str, reason: Reason, count: int = 1) -> None:
    query = "INSERT INTO refusals VALUES (?, ?, ?3, ?4) ON CONFLICT DO UPDATE SET count = count + ?3, last_at = ?4"
    connection.execute(query, (name, reason.value, count, time.time()))
    log_event(connection, fleet.key, "refused", sensor=name, reason=reason.value, count=count)


def strike(connection: sqlite3.Connection, fleet: Fleet, name: str, most_strikes: int) -> None:
    """Count a refused update, and put the sensor in quarantine at `most_strikes` in a row."""
    connection.execute("UPDATE sensors SET strikes = strikes + 1 WHERE name = ?", (name,))
    query = "UPDATE sensors SET standing = 'quarantined' WHERE name = ? AND standing = 'good' AND strikes >= ?"
    if connection.execute(query, (name, most_strikes)).rowcount:
        log_event(connection, fleet.key, "quarantined", sensor=name)


def _cancel_tokens(connection: sqlite3.Connection, name: str) -> int:
    return connection.execute("DELETE FROM tokens WHERE sensor = ? AND used_by IS NULL", (name,)).rowcount
