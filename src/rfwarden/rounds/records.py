"""What happened in a round."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from rfwarden.core.messages import Reason, Task


@dataclass(frozen=True)
class RoundRecord:
    round: int
    task: Task
    asked: tuple[str, ...]
    """With those still at work on an earlier round's plan."""
    admitted: tuple[str, ...]
    refused: tuple[tuple[str, Reason], ...]
    missing: tuple[str, ...]
    """Their plans expired unanswered, or they went out of reach."""
    upload_bytes: dict[str, int]
    staleness: dict[str, int]
    """How many rounds old the base model of each admitted update was."""
    duration_s: float
    """Simulated, for sensors in one process."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Admitted but not used, and why."""
    edge_bytes: int = 0
    """From the edge tier to the cloud."""
    loss: float | None = None
    """The median of what the sensors claim."""
    claimed_accuracy: float | None = None
    """The same, of the network alone on their training examples."""
    accuracy: float | None = None
    """Of the network alone on the coordinator's own recordings, after the round."""


RECORD = TypeAdapter(RoundRecord)
"""To and from JSON."""
