"""What a fleet's server and its sensors say to each other, besides the content of rounds."""

import base64
import hashlib
import zlib
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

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
    """How a sensor finds its fleet, and knows it."""

    address: str
    authority: bytes
    """The certificate, in DER."""
    signing_key: Key


class Token(Document):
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
    secret: bytes
    key: Key
    node_key: Annotated[bytes, Field(max_length=400)]
    """The key that Flower knows the node by."""
    offer: Offer


class Admission(Document):
    sensor: str
    role: Role


class Hello(Document):
    offer: Offer
    epsilon_spent: Annotated[float, Field(ge=0, le=1e3)] = 0.0
    condition: Condition = Condition()
    prepared: Identifier | None = None
    """The run whose examples it has made."""
    busy_s: Annotated[float, Field(ge=0)] | None = None
    """How long it has been at its present plan."""


class Welcome(Document):
    node_id: int
    announcement: bytes | None
    release: bytes | None
    """Both sealed."""


class Request(Statement):
    """A sensor's seal on one HTTP request."""

    kind = "request 1"
    sensor: str
    """Empty while it applies."""
    fleet: Key
    path: str
    sent_at: float
    sha256: str


class Announcement(Statement):
    kind = "announcement 1"
    run: Identifier
    charter: RunConfig
    sensors: Annotated[int, Field(ge=1)]


class Order(Statement):
    kind = "plan 1"
    plan: Plan


class Release(Statement):
    kind = "release 1"
    sequence: int
    """Rises with every release, rollback and change of kinds."""
    version: int
    """Stays when only the labels' kinds change."""
    rollback: bool
    sha256: str
    """Of the shared model's file."""
    clusters: dict[str, str] = Field(default_factory=dict)
    """The same, for each sensor whose cluster has a model."""
    audit_head: str
    """The log's last hash, so that sensors hold evidence of how long it was."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
