"""The messages between a fleet's server and its sensors, other than the content of rounds.

A sensor enrols once, with a `Token` and an `Application`. It then sends a `Hello` every few seconds, and the `Welcome`
brings the present run's `Announcement` and the latest `Release`. A `Statement` is signed with Ed25519: each `Request`
by its sensor, and the others by the fleet. Signatures cover the field names, so those cannot change within a format.
"""

import base64
import hashlib
import zlib
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label
from rfwarden.federated.credentials import Document, Statement
from rfwarden.federated.messages import Condition, Plan
from rfwarden.federated.run_config import RunConfig

ENROL, HELLO, MODEL = (f"/v1/rfwarden/{name}" for name in ("enrol", "hello", "model"))
SEAL_HEADER = "rfwarden-request"
HELLO_EVERY_S = 4.0
MOST_LABELS = 256
_TOKEN_PREFIX = "rfw1"


def _printable(label: str) -> str:
    try:
        return clean_label(label, "")
    except InputError as error:
        raise ValueError(error.cause) from None


Role = Literal["contribute", "receive"]
Identifier = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Labels = Annotated[tuple[Annotated[str, AfterValidator(_printable)], ...], Field(max_length=MOST_LABELS)]
Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class Pins(Document):
    """The fleet's address, and the certificate and public key by which a sensor authenticates it."""

    address: str
    authority: bytes
    """The certificate of the fleet's own authority, in DER."""
    signing_key: Key


class Token(Document):
    """An invitation for one sensor, as text that survives being pasted.

    >>> pins = Pins(address="192.0.2.7:8443", authority=b"", signing_key=bytes(32))
    >>> token = Token(pins=pins, role="receive", secret=b"secret")
    >>> Token.parse(f"  {str(token).upper()} ") == token
    True
    """

    pins: Pins
    role: Role
    secret: bytes

    def __str__(self) -> str:
        # Letters and digits only, so that a double click selects it whole. zlib's checksum catches a bad copy.
        return _TOKEN_PREFIX + base64.b32encode(zlib.compress(self.model_dump_json().encode())).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        code = "".join(text.lstrip("\ufeff").split()).lower().removeprefix(_TOKEN_PREFIX)
        try:
            return cls.model_validate_json(zlib.decompress(base64.b32decode(code + "=" * (-len(code) % 8), True)))
        except (ValueError, zlib.error):
            raise InputError("TOKEN", "is cut off or mistyped", "Copy all that `fleet invite` printed") from None


class Offer(Document):
    """What a sensor can contribute. It holds no name, hash or count of a recording."""

    labels: Labels = ()
    edition: Identifier = "0" * 32
    """Changes with the recordings or, where there is a budget, only when the owner makes a new offer."""
    epsilon: Annotated[float, Field(gt=0, le=100)] | None = None
    ready: bool = False
    """False while its recordings cannot be read or, where there is a budget, once a run has used the offer."""
    drones: Labels = Field(default=(), exclude_if=lambda value: not value)
    """The labels whose recordings the bundled model calls drone links. A sensor with a budget names none."""


class Application(Document):
    """A sensor's request to enrol: the token's secret, its public keys and its offer."""

    secret: bytes
    key: Key
    node_key: Annotated[bytes, Field(max_length=400)]
    """The key that Flower knows the node by."""
    offer: Offer


class Admission(Document):
    """The answer to an `Application`."""

    sensor: str
    role: Role


class Hello(Document):
    """A sensor's heartbeat."""

    offer: Offer
    epsilon_spent: Annotated[float, Field(ge=0, le=1e3)] = 0.0
    condition: Condition = Condition()
    prepared: Identifier | None = None
    """The run for which the sensor has made its examples."""
    busy_s: Annotated[float, Field(ge=0)] | None = None
    """How long the sensor has been working on its present plan."""


class Welcome(Document):
    """The answer to a `Hello`."""

    node_id: int
    """The sensor's Flower node, or 0 if it may not contribute."""
    announcement: bytes | None
    release: bytes | None
    """The signed `Announcement` and `Release`, where there is one."""


class Request(Statement):
    """The signed header of one HTTP request, which binds it to a fleet, a path, a time and a body."""

    kind = "request 1"
    sensor: str
    """The sender's name. It is empty in a request to enrol."""
    fleet: Key
    path: str
    sent_at: float
    sha256: str


class Announcement(Statement):
    """A run's configuration, from which each sensor makes its examples."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind = "announcement 1"
    run: Identifier
    config: RunConfig = Field(validation_alias="charter", serialization_alias="charter")
    sensors: Annotated[int, Field(ge=1)]


class SignedPlan(Statement):
    """The work that one sensor is asked to do in one round."""

    kind = "plan 1"
    plan: Plan


class Release(Statement):
    """The model that sensors should install."""

    kind = "release 1"
    sequence: int
    """Rises with every release, rollback and change of kinds."""
    version: int
    """Stays when only the labels' kinds change."""
    rollback: bool
    sha256: str
    """The hash of the shared model's file."""
    clusters: dict[str, str] = Field(default_factory=dict)
    """The hash of its cluster's model, for each sensor that has one."""
    audit_head: str
    """The log's last hash, so that sensors hold evidence of how long it was."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
