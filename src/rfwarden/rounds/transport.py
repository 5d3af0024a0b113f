"""How plans reach sensors and updates come back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Plan, SignedUpdate
from rfwarden.rounds.participant import Participant


class Transport(Protocol):
    def exchange(self, plans: Sequence[Plan], tensors: Tensors) -> Iterable[SignedUpdate]:
        """Deliver each plan with the tensors, and give whatever comes back. Nothing in it is trusted."""


class InProcess:
    """Sensors that live in this process, and answer one after another."""

    def __init__(self, participants: Mapping[str, Participant]) -> None:
        self._participants = participants

    def exchange(self, plans: Sequence[Plan], tensors: Tensors) -> Iterator[SignedUpdate]:
        for plan in plans:
            yield self._participants[plan.sensor].answer(plan, tensors)
