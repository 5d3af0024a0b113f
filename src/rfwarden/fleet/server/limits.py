"""How often one sender may ask."""

_BURST_S = 10  # a sender may use this many seconds' worth at once
_MOST_SENDERS = 50_000


class RateLimit:
    def __init__(self, per_s: float) -> None:
        self._step_s = 1 / per_s
        self._paid_until: dict[str, float] = {}

    def allows(self, sender: str, now: float) -> bool:
        due = max(self._paid_until.pop(sender, now), now)
        allowed = due < now + _BURST_S
        self._paid_until[sender] = due + self._step_s * allowed
        if len(self._paid_until) > _MOST_SENDERS:
            del self._paid_until[next(iter(self._paid_until))]
        return allowed
