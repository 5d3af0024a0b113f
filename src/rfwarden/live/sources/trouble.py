"""Notices about a trouble that may come and go many times a second."""

import math

from rfwarden.core.units import format_seconds
from rfwarden.live.events import Notice

_REMINDER_S, _BETWEEN_ENDS_S = 60.0, 10.0


class Trouble:
    """Said when it starts, once a minute while it lasts, and when it ends, but not ended twice in 10 s."""

    def __init__(self, topic: str, over: str) -> None:
        self.lost_s = 0.0
        """Since the last notice of an end."""
        self._topic, self._over = topic, over
        self._said_at: float | None = None
        self._may_end_at = -math.inf

    def seen(self, now: float, message: str, calm_s: float = 0.0, pending_s: float = 0.0) -> list[Notice]:
        """It ends no sooner than `calm_s` from now. `pending_s` is lost, but not yet in `lost_s`."""
        self._may_end_at = max(self._may_end_at, now + calm_s)
        if self._said_at is not None:
            if now - self._said_at < _REMINDER_S:
                return []
            if self.lost_s + pending_s:
                message += f"; {format_seconds(self.lost_s + pending_s, 3)} lost so far"
        self._said_at = now
        return [Notice(self._topic, message, True)]

    def absent(self, now: float) -> list[Notice]:
        if now < self._may_end_at or self._said_at is None:
            return []
        self._may_end_at = now + _BETWEEN_ENDS_S
        return self.end(self._over)

    def end(self, message: str) -> list[Notice]:
        if self._said_at is None:
            return []
        lost = format_seconds(self.lost_s, 3) if self.lost_s else "nothing"
        self._said_at, self.lost_s = None, 0.0
        return [Notice(self._topic, f"{message}; {lost} was lost", False)]
