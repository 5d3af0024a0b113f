"""What the coordinator and a sensor say to each other in a round, and the record that the round leaves."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from enum import StrEnum

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import TypeAdapter

_HEADER = TypeAdapter(tuple[str, int, str, str, str])


class Task(StrEnum):
    """What a plan asks for."""

    TRAIN = "train"
    STATISTICS = "statistics"
    """Each class's mean, and the scatter around the means."""
    SPREADS = "spreads"
    """How far each class's examples lie from its mean."""
    SCORES = "scores"
    """Histograms of the novelty of held-out examples."""


@dataclass(frozen=True)
class Plan:
    """One request to one sensor. It can be answered once."""

    run: str
    round: int
    sensor: str
    task: Task
    base_model: str
    """The digest of the tensors that come with the plan."""
    expires_at: float
    nonce: str
    with_held_out: bool = False
    """Whether statistics and spreads include the recordings that training leaves out."""


@dataclass(frozen=True)
class SignedUpdate:
    """A sensor's answer to a plan. The Ed25519 signature binds the payload to that plan."""

    sensor: str
    run: str
    round: int
    base_model: str
    nonce: str
    payload: bytes
    signature: bytes = b""

    def signed_bytes(self) -> bytes:
        content = hashlib.sha256(self.payload).hexdigest()
        fields = ["rfwarden update 1", self.sensor, self.run, self.round, self.base_model, self.nonce, content]
        return json.dumps(fields).encode()

    def to_bytes(self) -> bytes:
        header = self.run, self.round, self.base_model, self.nonce, self.signature.hex()
        return json.dumps(header).encode() + b"\n" + self.payload

    @classmethod
    def from_bytes(cls, sensor: str, content: bytes) -> "SignedUpdate":
        """Parse what this sensor's node sent. Malformed bytes give an unsigned update, which the gate refuses."""
        header, _, payload = content.partition(b"\n")
        try:
            run, number, base_model, nonce, signature = _HEADER.validate_json(header)
            return cls(sensor, run, number, base_model, nonce, payload, bytes.fromhex(signature))
        except ValueError:
            return cls(sensor, "", 0, "", "", content)


@dataclass(frozen=True)
class Condition:
    """What a sensor says of its resources. It cannot be checked."""

    cpu_load: float = 0.0
    """The share of its cores that other work takes."""
    free_memory_bytes: float = 4e9
    battery: float = 1.0
    """The share that is left; one on mains power."""
    link_bytes_per_s: float = 1e6


class Reason(StrEnum):
    """Why something is refused, as logs and users see it."""

    UNKNOWN_SENSOR = "unknown sensor"
    BAD_SIGNATURE = "bad signature"
    NO_OPEN_PLAN = "no open plan"
    REPLAY = "replay"
    EXPIRED = "expired plan"
    WITHDRAWN = "withdrawn plan"
    WRONG_BASE = "wrong base model"
    STALE = "too stale"
    MALFORMED = "malformed content"
    WRONG_SHAPE = "wrong shape"
    NOT_FINITE = "not finite"
    OUT_OF_BOUNDS = "values out of bounds"
    BAD_COUNT = "example count out of bounds"
    REVOKED = "revoked"
    QUARANTINED = "quarantined"
    EXPIRED_CREDENTIAL = "expired credential"
    WRONG_ROLE = "wrong role"
    UNKNOWN_TOKEN = "unknown token"
    USED_TOKEN = "token already used"
    EXPIRED_TOKEN = "expired token"
    KEY_IN_USE = "its key is enrolled under another name"
    ALTERED = "altered content"
    WRONG_CLOCK = "wrong clock"
    TOO_LARGE = "oversize body"
    TOO_MANY = "too many requests"
    NO_SUCH_CALL = "no such call"
    OLDER_MODEL = "older model"


class Refusal(Exception):
    """An update, a request or a statement that is not accepted."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


def sign_update(key: Ed25519PrivateKey, plan: Plan, payload: bytes) -> SignedUpdate:
    """Return `payload` as the signed answer to `plan`."""
    update = SignedUpdate(plan.sensor, plan.run, plan.round, plan.base_model, plan.nonce, payload)
    return replace(update, signature=key.sign(update.signed_bytes()))


@dataclass(frozen=True)
class RoundRecord:
    """What happened in a round: one line of `rounds.jsonl`."""

    round: int
    task: Task
    asked: tuple[str, ...]
    """The sensors with an open plan, including those still at work on an earlier round's."""
    admitted: tuple[str, ...]
    refused: tuple[tuple[str, Reason], ...]
    missing: tuple[str, ...]
    """The sensors whose plans expired unanswered, or that went out of reach."""
    upload_bytes: dict[str, int]
    staleness: dict[str, int]
    """How many rounds old the base model of each admitted update was."""
    duration_s: float
    """Simulated time, where the sensors run in one process."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The sensors whose updates were admitted but not used, each with the reason."""
    alike: list[list[str]] = field(default_factory=list)
    """The groups of sensors whose updates were so alike that each group had one vote."""
    edge_bytes: int = 0
    """The bytes sent from the edges to the cloud."""
    loss: float | None = None
    """The median training loss that the sensors claim."""
    claimed_accuracy: float | None = None
    """The median accuracy that the sensors claim for the network alone, on their training examples."""
    accuracy: float | None = None
    """The accuracy of the network alone on the coordinator's own recordings, after the round."""


RECORD = TypeAdapter(RoundRecord)
"""Converts a record to and from JSON."""
