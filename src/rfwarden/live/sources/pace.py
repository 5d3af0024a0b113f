"""Telling a radio, which cannot wait, from a file, which can; and noticing a radio that sends too little."""

import math

# Lets the lead that a radio gains from its start-up backlog, or from a fast crystal, run out.
_LEAK = 1.1
# More than a radio and its pipe hold back: librtlsdr's buffers have 3.9 MB.
_FILE_LEAD_BYTES = 24e6
# A radio has sent for a while, and leads by one transfer at most.
_STEADY_AFTER_S, _STEADY_LEAD_S = 0.25, 1.0

# A crystal errs by 0.01%. The lag is judged by its lowest value in each window, which a late transfer does not raise.
_CLOCK_TOLERANCE, _LAG_WINDOW_S, _MOST_LAG_S = 0.002, 1.0, 0.2


class Pace:
    """How far a stream is ahead of the time that was spent waiting for it.

    Time in which the sender was held back does not count, so a file stays ahead however slowly it is used.
    """

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._lead_s = self._waited_s = 0.0
        self._is_file = False
        self._lag_s = self._window_s = 0.0
        self._least_lag_s = math.inf

    def add(self, stream_s: float, waited_s: float) -> None:
        self._waited_s += waited_s
        self._lead_s = max(self._lead_s + stream_s - _LEAK * waited_s, 0.0)
        self._is_file |= self._lead_s * self._bytes_per_s > _FILE_LEAD_BYTES
        self._lag_s = max(self._lag_s + (1 - _CLOCK_TOLERANCE) * waited_s - stream_s, 0.0)
        self._least_lag_s = min(self._least_lag_s, self._lag_s)
        self._window_s += min(waited_s, _LAG_WINDOW_S / 4)  # a backlog that follows a pause is in the same window

    def take_shortfall_s(self) -> float:
        """Return the time for which a radio has sent no samples and will send none, and forget it."""
        if self._window_s < _LAG_WINDOW_S:
            return 0.0
        shortfall_s = self._least_lag_s if self._least_lag_s > _MOST_LAG_S and self.is_steady else 0.0
        self._lag_s, self._least_lag_s, self._window_s = self._lag_s - shortfall_s, math.inf, 0.0
        return shortfall_s

    def is_ahead(self, by_s: float) -> bool:
        return self._is_file or self._lead_s > by_s

    @property
    def is_steady(self) -> bool:
        return self._waited_s >= _STEADY_AFTER_S and not self.is_ahead(_STEADY_LEAD_S)
