"""The tracks of drones that broadcast an identity: one for each drone, whatever its waveform looks like.

| A burst | Goes to |
|---|---|
| Has a serial | That serial's track, which absorbs the track of a sender that had not yet given it |
| Is Remote ID with no serial | Its sender's track |
| Is DroneID with no serial, as an encrypted one is | Such a track, which is split when it shows two clocks |
| Was not decoded | The DroneID track whose clock it keeps, if it has that waveform. Otherwise it is tracked as usual |

Anyone can invent senders. So a token bucket limits the opening of tracks, and what it refuses shares one track.
"""

from collections.abc import Callable, Iterator, Mapping

from rfwarden.identity import DRONE_ID, Concern, Identity, Source, serial_key
from rfwarden.scan.claims import BeaconClock, Claims, sender_key
from rfwarden.scan.detection import Detection
from rfwarden.scan.track import Track

MOST_BROADCASTERS = 100
_MOST_TOKENS, _TOKENS_PER_S = 50.0, 0.1
_SERIAL_INTERVAL_S = 3.0  # the longest that ASTM F3411 allows


class Broadcasters:
    """Keeps those of a tracker's `tracks` that have claims. It calls `on_change` when it has added or joined any."""

    def __init__(self, tracks: dict[int, Track], numbers: Iterator[int], on_change: Callable[[], object]) -> None:
        self.aliases: Mapping[str, str] = {}
        """For each serial of a drone that has several, the first of them. All are as `serial_key` gives them."""
        self.tracks: list[Track] = []
        self._all, self._numbers, self._on_change = tracks, numbers, on_change
        self._serials: dict[str, Track] = {}
        self._beacons: list[Track] = []
        self._crowd: Track | None = None
        self._tokens, self._filled_s = _MOST_TOKENS, 0.0

    def index(self) -> None:
        """Take note of a change in the tracker's tracks."""
        claimed = [(each, each.claims) for each in self._all.values() if each.claims]
        self.tracks = [each for each, _ in claimed]
        self._serials = {self.key(claims.identity): each for each, claims in claimed if claims.identity.serial}
        self._beacons = [each for each, claims in claimed if Source.DRONEID in claims.sources]
        self._crowd = next((each for each, claims in claimed if claims.concern is Concern.FLOOD), None)

    def key(self, identity: Identity) -> str:
        """Return what stands for the drone that has this serial."""
        key = serial_key(identity.serial or "")
        return self.aliases.get(key, key)

    def take(self, detection: Detection) -> Track:
        """Return the track for a burst that `as_broadcast` has given, with its claims added."""
        assert detection.identity
        track = self._known(detection, detection.identity) or self._open(detection, detection.identity)
        claims = _claims(track)
        if track is self._crowd:
            return track
        before = claims.identity.serial, len(claims.sources)
        claims.add(detection)
        if before != (claims.identity.serial, len(claims.sources)):
            self.index()
        if not claims.identity.serial and claims.clocks and (starts_s := claims.clock(detection).second_beacon()):
            return self._split(track, detection, starts_s)
        return track

    def take_undecoded(self, detection: Detection) -> Track | None:
        """Return the track whose clock a burst of DroneID's waveform keeps, if any."""
        label, start_s = detection.verdict.label, detection.burst.start_s
        for track in self._beacons:
            if label in (DRONE_ID, track.label) and _claims(track).clock(detection).expects(start_s):
                _claims(track).add(detection)
                return track
        return None

    def may_join_an_older(self, track: Track) -> bool:
        """Return whether a serial that one of them has yet to send may show that it is an older track's drone."""
        if not track.claims:
            return False
        for older in (each for each in self.tracks if each.number < track.number):
            is_new = track.first_s < older.first_s + _SERIAL_INTERVAL_S
            if (is_new and _claims(older).awaits_serial) or (
                track.claims.awaits_serial and _claims(older).identity.serial
            ):
                return True
        return False

    def _known(self, detection: Detection, said: Identity) -> Track | None:
        named = self._serials.get(self.key(said)) if said.serial else None
        if said.source is Source.DRONEID:
            if said.serial:
                return named
            anonymous = [each for each in self._beacons if not (_claims(each).identity.serial or each is self._crowd)]
            start_s = detection.burst.start_s
            return max(anonymous, key=lambda each: _claims(each).clock(detection).expects(start_s), default=None)
        key = sender_key(said)
        own = max((each for each in self.tracks if key in _claims(each).senders), key=_last_s, default=None)
        if not said.serial:
            return own if said.sender or (own and _claims(own).awaits_serial) else None
        if not (own and said.sender and _claims(own).awaits_serial):
            return named
        return self._join(own, named) if named else own

    def _open(self, detection: Detection, said: Identity) -> Track:
        start_s = detection.burst.start_s
        self._tokens = min(self._tokens + max(start_s - self._filled_s, 0) * _TOKENS_PER_S, _MOST_TOKENS)
        self._filled_s = max(start_s, self._filled_s)
        if self._tokens >= 1 and len(self.tracks) < MOST_BROADCASTERS:
            self._tokens -= 1
            earlier = self._undecoded(detection) if said.source is Source.DRONEID else None
            return self._claim(
                earlier or Track(next(self._numbers), detection), detection, Claims(said.source, said.readable)
            )
        if not self._crowd:
            claims = Claims(said.source)
            claims.concern = Concern.FLOOD
            return self._claim(Track(next(self._numbers), detection), detection, claims)
        return self._crowd

    def _undecoded(self, detection: Detection) -> Track | None:
        """Return the track that this beacon has had while it was too faint to decode."""
        for track in self._all.values():
            if track.match == detection.verdict.label and not (track.claims or track.continuous):
                clock = BeaconClock([each.burst.start_s for each in track.recent])
                if clock.expects(detection.burst.start_s):
                    return track
        return None

    def _claim(self, track: Track, detection: Detection, claims: Claims) -> Track:
        assert detection.classes
        track.claims, track.label, track.confirmed = claims, detection.verdict.label, True
        track.classes |= detection.classes
        self._all[track.number] = track
        self._on_change()
        return track

    def _join(self, one: Track, other: Track) -> Track:
        """Return the older of two tracks of one drone, which takes the place of both."""
        kept, absorbed = sorted((one, other), key=lambda each: each.number)
        _claims(kept).absorb(_claims(absorbed))
        kept.bursts, kept.energy = kept.bursts + absorbed.bursts, kept.energy + absorbed.energy
        absorbed.joined_to = kept
        self._on_change()
        return kept

    def _split(self, track: Track, detection: Detection, starts_s: list[float]) -> Track:
        """Return a new track for the second of two beacons that cannot be read, given its starts."""
        assert detection.identity
        clock = _claims(track).clock(detection)
        for start_s in starts_s:
            clock.starts_s.remove(start_s)
        other = self._open(detection, detection.identity)
        _claims(other).clock(detection).starts_s.extend(starts_s)
        return other


def _claims(track: Track) -> Claims:
    assert track.claims
    return track.claims


def _last_s(track: Track) -> float:
    return track.last_s
