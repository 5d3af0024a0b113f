"""The hop set of a track: its channels, by leader clustering of its bursts' centre frequencies."""

from bisect import bisect_left
from statistics import median

MOST_CHANNELS = 160
_SAME_CHANNEL = 0.3  # of a burst's width


class HopSet:
    """The mean centre of each channel, in order, and how often it was used.

    >>> hops = HopSet()
    >>> for centre_hz in (5e6, 1e6, 5.2e6):
    ...     hops.add(centre_hz, width_hz=1e6)
    >>> hops.channels_hz
    (1000000.0, 5100000.0)
    """

    def __init__(self, *centres_hz: float) -> None:
        self.centres_hz = sorted(centres_hz)
        self._uses = [1] * len(centres_hz)

    @property
    def channels_hz(self) -> tuple[float, ...]:
        """The centres, without those that only a stray burst or two made."""
        return self._used_over(median(self._uses) / 4)

    def busiest_hz(self, share: float) -> tuple[float, ...]:
        """Return the centres that have over this share of the busiest one's uses."""
        return self._used_over(share * max(self._uses, default=0))

    def add(self, centre_hz: float, width_hz: float) -> None:
        """Count a burst for the nearest channel, or for a new one if that is too far for this width."""
        centres_hz = self.centres_hz
        near = place = bisect_left(centres_hz, centre_hz)
        if place and (place == len(centres_hz) or centre_hz - centres_hz[place - 1] <= centres_hz[place] - centre_hz):
            near -= 1
        if centres_hz and (
            abs(centres_hz[near] - centre_hz) < _SAME_CHANNEL * width_hz or len(centres_hz) >= MOST_CHANNELS
        ):
            self._uses[near] += 1
            centres_hz[near] += (centre_hz - centres_hz[near]) / self._uses[near]
        else:
            centres_hz.insert(place, centre_hz)
            self._uses.insert(place, 1)

    def _used_over(self, least: float) -> tuple[float, ...]:
        return tuple(centre for centre, uses in zip(self.centres_hz, self._uses, strict=True) if uses > least)
