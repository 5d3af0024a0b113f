"""How plans reach sensors and updates come back: the interface, and its simulation in one process."""

import heapq
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import Protocol

from rfwarden.core.arrays import Tensors
from rfwarden.federated.messages import Condition, Plan, SignedUpdate
from rfwarden.federated.participant import Participant

_EXAMPLES_PER_S = 500  # LSNet's training on one idle core


class Transport(Protocol):
    """The coordinator's link to its sensors. Nothing that it returns is trusted."""

    def now(self) -> float:
        """Return the time in seconds, on the clock by which plans expire."""

    def conditions(self) -> Mapping[str, Condition]:
        """Return the condition of each sensor that can be reached."""

    def send(self, plan: Plan, tensors: Tensors) -> None:
        """Send a plan to its sensor, with the tensors to work on."""

    def awaited(self, plan: Plan) -> bool:
        """Return whether an answer to the plan can still come."""

    def receive(self, until: float) -> SignedUpdate | None:
        """Return the next update, or None by the time `until` at the latest."""


class InProcess:
    """Sensors in this process. They work one after another, and a simulated clock runs them side by side."""

    def __init__(self, participants: Mapping[str, Participant], conditions: Mapping[str, Condition]) -> None:
        """A sensor with no entry in `conditions` is idle."""
        self._participants = participants
        self._conditions = {name: conditions.get(name, Condition()) for name in participants}
        self._now = 0.0
        self._under_way: list[tuple[float, int, SignedUpdate]] = []
        self._order = count()
        self.listener: Callable[[Plan, Tensors, SignedUpdate], None] = lambda *_: None
        """Sees what a curious coordinator would."""
        self.sensors_s = 0.0
        """The real time that the sensors have taken."""

    def now(self) -> float:
        return self._now

    def conditions(self) -> Mapping[str, Condition]:
        return self._conditions

    def send(self, plan: Plan, tensors: Tensors) -> None:
        participant, condition = self._participants[plan.sensor], self._conditions[plan.sensor]
        began = time.perf_counter()
        update = participant.answer(plan, tensors)
        self.sensors_s += time.perf_counter() - began
        self.listener(plan, tensors, update)
        work_s = participant.effort(plan.task) / _EXAMPLES_PER_S / (1 - condition.cpu_load)
        arrival = self._now + work_s + len(update.payload) / condition.link_bytes_per_s
        heapq.heappush(self._under_way, (arrival, next(self._order), update))

    def awaited(self, plan: Plan) -> bool:
        return True

    def receive(self, until: float) -> SignedUpdate | None:
        if not self._under_way or self._under_way[0][0] > until:
            self._now = max(self._now, until)
            return None
        arrival, _, update = heapq.heappop(self._under_way)
        self._now = max(self._now, arrival)
        return update
