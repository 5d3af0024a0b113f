"""Who may answer what. No I/O and no clock: the caller gives the time."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.core.arrays import Flags
from rfwarden.core.messages import Plan, Reason, Refusal, SignedUpdate

_REMEMBERED = 64  # closed plans a sensor, only so that a refusal can say why


@dataclass(frozen=True)
class Member:
    key: Ed25519PublicKey
    barred: Reason | None = None
    labels: Flags | bool = True
    """Those that it may teach."""


class Gate:
    """Lets through only an update that a member in good standing signed in answer to its own open plan."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        """`members` may change at any time."""
        self._members = members
        self._open: dict[tuple[str, str], Plan] = {}
        self._closed: defaultdict[str, deque[tuple[str, Reason]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    @property
    def sensors(self) -> list[str]:
        return sorted(self._members)

    def member(self, sensor: str) -> Member:
        """Raises `Refusal` unless the sensor may contribute now."""
        if (member := self._members.get(sensor)) is None:
            raise Refusal(Reason.UNKNOWN_SENSOR)
        if member.barred:
            raise Refusal(member.barred)
        return member

    def open(self, plan: Plan) -> None:
        self._open[plan.sensor, plan.nonce] = plan

    def close(self, plan: Plan, reason: Reason = Reason.EXPIRED) -> None:
        """A later answer to the plan is refused with `reason`."""
        if self._open.pop((plan.sensor, plan.nonce), None):
            self._closed[plan.sensor].append((plan.nonce, reason))

    def answer(self, update: SignedUpdate, now: float) -> Plan:
        """Close and return the plan that `update` answers. A refused update leaves the plan open."""
        try:
            self.member(update.sensor).key.verify(update.signature, update.signed_bytes())
        except InvalidSignature:
            raise Refusal(Reason.BAD_SIGNATURE) from None
        plan = self._open.get((update.sensor, update.nonce))
        if plan is None or (plan.run, plan.round) != (update.run, update.round):
            raise Refusal(dict(self._closed[update.sensor]).get(update.nonce, Reason.NO_OPEN_PLAN))
        if now > plan.expires_at:
            raise Refusal(Reason.EXPIRED)
        if update.base_model != plan.base_model:
            raise Refusal(Reason.WRONG_BASE)
        self.close(plan, Reason.REPLAY)
        return plan
