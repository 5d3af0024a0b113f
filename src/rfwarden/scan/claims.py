"""What one drone claims in its broadcasts: its messages joined into one identity, and checked against one another.

| Evidence | Concern |
|---|---|
| Two positions further apart than v (dt + 1 s), with v = 100 m/s | It moves impossibly fast |
| The same, from two senders or off the beacon's clock, or there and back | Two places |
| Two senders that take turns on one transport, in one band | Two places |
| DroneID bursts that take turns on two clocks | Two places |
"""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rfwarden.identity import Concern, Identity, Position, Source, range_and_bearing
from rfwarden.scan.detection import Detection

_FASTEST_M_S = 100.0  # about the record for a multirotor
_OLDEST_FIX_S = 1.0  # ASTM F3411 allows a position to be this old when it is sent
_FIXES_KEPT, _FIX_INTERVAL_S = 16, 0.25
_SENDERS_KEPT = 8
_RETURNS = 2  # of one sender after another's packet; a change of address may give one
_BAND_SPLIT_HZ = 4e9  # an access point has an address in each band

_PERIODS_S = np.arange(0.575, 0.645, 1e-4)[:, None]  # DroneID's, as it is reported
_CLOCK_TOLERANCE_S = 5e-3
_STARTS_KEPT, _CLOCK_MEMORY_S = 12, 45.0  # over that time, the grid of periods stays within the tolerance
_FEWEST_ON_A_CLOCK = 3
_LONE_START_S = 4.0  # one burst says little of the next after more than six periods
_EVEN_SHARE = 0.7


class BeaconClock:
    """The times at which one radio has heard a DroneID beacon."""

    def __init__(self, starts_s: Sequence[float] = ()) -> None:
        self.starts_s = deque(starts_s, _STARTS_KEPT)

    def add(self, start_s: float) -> None:
        if not self.starts_s or abs(start_s - self.starts_s[-1]) >= _CLOCK_TOLERANCE_S:
            self.starts_s.append(start_s)
        while self.starts_s[0] < start_s - _CLOCK_MEMORY_S:
            self.starts_s.popleft()

    def expects(self, start_s: float) -> bool:
        """Return whether a burst at this time lies a whole number of periods after its own."""
        count = len(self.starts_s)
        if not count or start_s - self.starts_s[-1] > (_CLOCK_MEMORY_S / 2 if count > 1 else _LONE_START_S):
            return False
        return int(_in_step(np.array(self.starts_s), start_s).sum()) >= min(count, _FEWEST_ON_A_CLOCK)

    def second_beacon(self) -> list[float]:
        """Return the starts that are in step with the last, if they take turns with a series on another clock."""
        if len(self.starts_s) < 2 * _FEWEST_ON_A_CLOCK:
            return []
        starts_s = np.array(self.starts_s)
        is_own, gaps_s = _in_step(starts_s, starts_s[-1]), np.diff(starts_s)
        is_one_faster_beacon = np.mean(np.abs(gaps_s - np.median(gaps_s)) < _CLOCK_TOLERANCE_S) > _EVEN_SHARE
        if is_own.all() or is_one_faster_beacon:
            return []
        own_s, rest_s = starts_s[is_own], starts_s[~is_own]
        other_s = rest_s[_in_step(rest_s, rest_s[-1])]
        # After lost samples there are two series too, but one follows the other.
        take_turns = min(len(own_s), len(other_s)) >= _FEWEST_ON_A_CLOCK and other_s[-1] > own_s[0]
        return own_s.tolist() if take_turns else []


def _in_step(starts_s: NDArray[np.float64], anchor_s: float) -> NDArray[np.bool_]:
    """Return which starts lie whole periods from the anchor, for the period at which most do."""
    gaps_s = starts_s - anchor_s
    fits = np.abs(gaps_s - np.rint(gaps_s / _PERIODS_S) * _PERIODS_S) < _CLOCK_TOLERANCE_S
    best: NDArray[np.bool_] = fits[fits.sum(axis=1).argmax()]
    return best


class _Fix(NamedTuple):
    time_s: float
    place: Position
    sender: Hashable

    def contradicts(self, other: "_Fix") -> bool:
        reach_m = _FASTEST_M_S * (abs(self.time_s - other.time_s) + _OLDEST_FIX_S)
        return range_and_bearing(self.place, other.place)[0] > reach_m


def sender_key(identity: Identity) -> Hashable:
    """Return what all packets of one transmitter share."""
    return identity.source, identity.sender


class Claims:
    """All that has been broadcast under one serial, or by one sender whose serial is not known."""

    def __init__(self, source: Source, readable: bool = True) -> None:
        self.identity = Identity(source, readable=readable)
        """The first source and serial, and the latest of the rest."""
        self.concern: Concern | None = None
        """Once raised, it stays."""
        self.sources = {source}
        self.senders: dict[Hashable, int] = {}
        """How often each has come back after another's packet. The latest is last."""
        self.clocks: dict[int, BeaconClock] = {}
        """Of its DroneID beacon, for each radio."""
        self._fixes: deque[_Fix] = deque(maxlen=_FIXES_KEPT)
        self._last_senders: dict[Hashable, bytes | None] = {}

    @property
    def awaits_serial(self) -> bool:
        """Whether a later packet may still give its serial."""
        return not (self.identity.serial or self.concern is Concern.FLOOD or self.identity.source is Source.DRONEID)

    def clock(self, detection: Detection) -> BeaconClock:
        """Return its beacon's clock at the radio that heard this burst."""
        return self.clocks.setdefault(detection.radio, BeaconClock())

    def add(self, detection: Detection) -> None:
        """Take a burst of its own. One that was not decoded only shows the beacon's clock."""
        said, start_s = detection.identity, detection.burst.start_s
        is_on_clock = True
        if not said or said.source is Source.DRONEID:
            clock = self.clock(detection)
            is_on_clock = not clock.starts_s or clock.expects(start_s)
            clock.add(start_s)
            if self.identity.serial and clock.second_beacon():
                self.concern = Concern.TWO_PLACES
        if not said:
            return
        if said.source is not Source.DRONEID:
            self._note_sender(said, detection.absolute_hz)
        if said.place:
            self._note_fix(_Fix(start_s, said.place, sender_key(said)), is_on_clock)
        self.sources.add(said.source)
        self.identity = _joined(self.identity, said)

    def absorb(self, other: "Claims") -> None:
        """Take the claims of a sender that has turned out to have the same serial."""
        is_later = bool(other._fixes) and (not self._fixes or other._fixes[-1].time_s > self._fixes[-1].time_s)
        earlier, later = (self, other) if is_later else (other, self)
        self.identity = replace(_joined(earlier.identity, later.identity), source=self.identity.source)
        self.concern = self.concern or other.concern
        self.sources |= other.sources
        self.senders = dict([*other.senders.items(), *self.senders.items()][-_SENDERS_KEPT:])
        self.clocks = other.clocks | self.clocks
        for fix in other._fixes:
            self._note_fix(fix)

    def contradicts(self, other: "Claims") -> bool:
        """Return whether one drone cannot have been at the last positions of both."""
        return bool(self._fixes and other._fixes) and self._fixes[-1].contradicts(other._fixes[-1])

    def _note_sender(self, said: Identity, frequency_hz: float | None) -> None:
        key, way = sender_key(said), (said.source, said.transport, (frequency_hz or 0) > _BAND_SPLIT_HZ)
        has_returned = key in self.senders and self._last_senders.get(way, said.sender) != said.sender
        self.senders[key] = self.senders.pop(key, 0) + has_returned
        self._last_senders[way] = said.sender
        if self.senders[key] >= _RETURNS:
            self.concern = Concern.TWO_PLACES
        if len(self.senders) > _SENDERS_KEPT:
            del self.senders[next(iter(self.senders))]

    def _note_fix(self, fix: _Fix, is_on_clock: bool = True) -> None:
        fixes = self._fixes
        if contradicted := [each for each in fixes if fix.contradicts(each)]:
            is_back = fixes[-1] in contradicted and any(
                each.contradicts(fixes[-1]) for each in fixes if each not in contradicted
            )
            is_two = is_back or not is_on_clock or any(each.sender != fix.sender for each in contradicted)
            self.concern = Concern.TWO_PLACES if is_two else self.concern or Concern.TOO_FAST
        if contradicted or not fixes or abs(fix.time_s - fixes[-1].time_s) >= _FIX_INTERVAL_S:
            fixes.append(fix)


def _joined(known: Identity, said: Identity) -> Identity:
    drone, operator = said if said.place else known, said if said.operator_place else known
    return replace(
        known,
        serial=known.serial or said.serial,
        model=said.model or known.model,
        latitude=drone.latitude,
        longitude=drone.longitude,
        height_m=known.height_m if said.height_m is None else said.height_m,
        operator_latitude=operator.operator_latitude,
        operator_longitude=operator.operator_longitude,
    )
