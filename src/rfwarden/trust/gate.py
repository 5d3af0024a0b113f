"""Who may answer what. No I/O and no clock: the caller gives the time."""

from collections import defaultdict, deque
from collections.abc import Mapping

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.core.messages import Plan, Reason, Refusal, SignedUpdate

_REMEMBERED = 64  # closed plans a sensor, only so that a refusal can say why


class Gate:
    """Lets through only an update that a known sensor signed in answer to its own open plan."""

    def __init__(self, keys: Mapping[str, Ed25519PublicKey]) -> None:
        self._keys = dict(keys)
        self._open: dict[tuple[str, str], Plan] = {}
        self._closed: defaultdict[str, deque[tuple[str, Reason]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    @property
    def sensors(self) -> list[str]:
        return sorted(self._keys)

    def open(self, plan: Plan) -> None:
        self._open[plan.sensor, plan.nonce] = plan

    def close(self, plan: Plan, reason: Reason = Reason.EXPIRED) -> None:
        """A later answer to the plan is refused with `reason`."""
        if self._open.pop((plan.sensor, plan.nonce), None):
            self._closed[plan.sensor].append((plan.nonce, reason))

    def answer(self, update: SignedUpdate, now: float) -> Plan:
        """Close and return the plan that `update` answers. A refused update leaves the plan open."""
        if update.sensor not in self._keys:
            raise Refusal(Reason.UNKNOWN_SENSOR)
        try:
            self._keys[update.sensor].verify(update.signature, update.signed_bytes())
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
