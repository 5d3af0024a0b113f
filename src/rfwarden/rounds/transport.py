"""How plans reach sensors and updates come back."""

from collections.abc import Mapping
from typing import Protocol

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Condition, Plan, SignedUpdate


class Transport(Protocol):
    """Nothing that it gives is trusted."""

    def now(self) -> float:
        """In seconds, on the clock by which plans expire."""

    def conditions(self) -> Mapping[str, Condition]:
        """Of the sensors that can be reached."""

    def send(self, plan: Plan, tensors: Tensors) -> None: ...

    def awaited(self, plan: Plan) -> bool:
        """False once no answer to the plan can come."""

    def receive(self, until: float) -> SignedUpdate | None:
        """The next update, or None by `until` at the latest."""
