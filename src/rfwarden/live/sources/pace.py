"""Telling a radio, which cannot wait, from a file, which can."""

# Lets the lead that a radio gains from its start-up backlog, or from a fast crystal, run out.
_LEAK = 1.1
# More than a radio and its pipe hold back: librtlsdr's buffers have 3.9 MB.
_FILE_LEAD_BYTES = 24e6
# A radio has sent for a while, and leads by one transfer at most.
_STEADY_AFTER_S, _STEADY_LEAD_S = 0.25, 1.0


class Pace:
    """How far a stream is ahead of the time that was spent waiting for it.

    Time in which the sender was held back does not count, so a file stays ahead however slowly it is used.
    """

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._lead_s = self._waited_s = 0.0
        self._is_file = False

    def add(self, stream_s: float, waited_s: float) -> None:
        self._waited_s += waited_s
        self._lead_s = max(self._lead_s + stream_s - _LEAK * waited_s, 0.0)
        self._is_file |= self._lead_s * self._bytes_per_s > _FILE_LEAD_BYTES

    def is_ahead(self, by_s: float) -> bool:
        return self._is_file or self._lead_s > by_s

    @property
    def is_steady(self) -> bool:
        return self._waited_s >= _STEADY_AFTER_S and not self.is_ahead(_STEADY_LEAD_S)
