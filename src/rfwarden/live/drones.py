"""One alert for one drone: its broadcasts, its control link and its video link share the alert of the first of them.

Tracks are joined only where one drone explains them all. They began to need an alert at about the same time, their
labels fit one make, and no two have the same role. So a second drone alerts as soon as any role is filled twice.
"""

from dataclasses import dataclass, replace

from rfwarden.identity import Concern, range_and_bearing
from rfwarden.live.serials import DJI_LINKS, AllowedSerials, is_link, roles
from rfwarden.scan.claims import Claims
from rfwarden.scan.fields import TrackView
from rfwarden.scan.track import Track

GRACE_S = 4.0
"""How long an alert may wait for a serial. Remote ID sends it every 3 s, and DroneID may hop away for six periods."""
_TOGETHER_S = 10.0  # tuned: a link takes a few seconds to be told from another of its kind
_SAME_PLACE_M = 50.0


@dataclass
class _Drone:
    tracks: list[Track]
    """The first holds the alert."""
    since_s: float
    concern: Concern | None
    """What is said of its links until it has an identity."""
    claims: Claims | None = None
    """Those that the alert shows, which outlast their track."""
    last_s: float = 0.0
    """When the tracks that it has lost were last heard."""

    @property
    def broadcasters(self) -> list[Track]:
        return [each for each in self.tracks if not is_link(each)]


class Drones:
    """The tracks of each open alert."""

    def __init__(self, serials: AllowedSerials) -> None:
        self._serials = serials
        self._drones: dict[int, _Drone] = {}  # by the number of each of its tracks

    def open(self, track: Track, since_s: float) -> None:
        """Take note of a track that has an alert of its own, which it has needed since this time."""
        concern = self._serials.concern(track) if is_link(track) else None
        self._drones[track.number] = _Drone([track], since_s, concern)

    def has_room(self, track: Track) -> bool:
        """Say whether the track could share an alert if it needed one now."""
        return any(self._fits(each, track, track.last_s) for each in self._drones.values())

    def join(self, track: Track, since_s: float) -> bool:
        """Let the track share the alert that it fits best, and say whether there is one."""
        fitting = (each for each in self._drones.values() if self._fits(each, track, since_s))
        if drone := min(fitting, key=lambda each: abs(each.since_s - since_s), default=None):
            drone.tracks.append(track)
            self._drones[track.number] = drone
        return drone is not None

    def holder(self, track: Track) -> Track:
        """Return the track whose alert stands for this one, which may be itself."""
        return drone.tracks[0] if (drone := self._drones.get(track.number)) else track

    def joined_to(self, track: Track) -> list[Track]:
        """Return the other tracks that share the track's own alert."""
        return self._drones[track.number].tracks[1:] if self._is_holder(track) else []

    def has_parted(self, track: Track) -> bool:
        """Say whether a track that shares another's alert has turned out not to be that drone's."""
        if self.holder(track) is track:
            return False
        others = [each for each in self._drones[track.number].broadcasters if each is not track]
        if track.claims and not is_link(track):
            return any(each.claims and each.claims.contradicts(track.claims) for each in others)
        # Of two links that came together, the allowed drone's may have been taken for the other's.
        has_gone = all(each.last_s < track.last_s - GRACE_S - self._serials.revisit_s for each in others)
        return bool(others) and has_gone and self._serials.covers(track, track.label)

    def drop(self, track: Track) -> None:
        """Forget a track, and with the holder of an alert all that share it."""
        for each in self.joined_to(track):
            del self._drones[each.number]
        if drone := self._drones.pop(track.number, None):
            drone.tracks.remove(track)
            drone.last_s = max(drone.last_s, track.last_s)

    def view(self, track: Track) -> TrackView:
        """Return the track, and if it holds an alert, with the identity and the concern of its whole drone."""
        view = track.view()
        if not self._is_holder(track):
            return view
        drone = self._drones[track.number]
        claimed = [each.claims for each in (*drone.broadcasters, *drone.tracks) if each.claims]
        if drone.broadcasters or not drone.claims:
            drone.claims = next((each for each in claimed if each.concern), claimed[0] if claimed else None)
        claims, last_s = drone.claims, max(drone.last_s, *(each.last_s for each in drone.tracks))
        if not claims:
            return replace(view, last_s=last_s, concern=drone.concern)
        is_further = drone.concern is Concern.FURTHER_LINK and not claims.identity.serial
        concern = claims.concern or (drone.concern if is_further else None)
        return replace(view, last_s=last_s, identity=claims.identity, concern=concern)

    def _is_holder(self, track: Track) -> bool:
        return track.number in self._drones and self.holder(track) is track

    def _fits(self, drone: _Drone, track: Track, since_s: float) -> bool:
        broadcasters, links_of = drone.broadcasters, self._serials.links_of
        serial = track.claims and track.claims.identity.serial
        if serial and drone.claims and drone.claims.identity.serial == serial:  # its beacon is back in view
            return True
        if abs(since_s - drone.since_s) > _TOGETHER_S + self._serials.revisit_s:
            return False
        concerns = {each.claims.concern for each in (*drone.tracks, track) if each.claims}
        most = 2 if Concern.TWO_PLACES in concerns and is_link(track) else 1
        rivals = [each for each in drone.tracks if roles(each) & roles(track)]
        if is_link(track):
            rivals = [each for each in rivals if not self._serials.has_handed_over(each, track)]
        if Concern.FLOOD in concerns or len(rivals) >= most:
            return False
        labels = {each.label for each in (*drone.tracks, track) if is_link(each)}
        if is_link(track):
            return labels <= (links_of(broadcasters[0]) if broadcasters else DJI_LINKS)
        if not broadcasters:
            return labels <= links_of(track) and not (drone.claims and drone.claims.identity.serial)
        return all(
            links_of(each) == links_of(track) == DJI_LINKS and _are_together(each, track) for each in broadcasters
        )


def _are_together(one: Track, other: Track) -> bool:
    """Say whether two tracks report one position, as a DJI drone's two broadcasts do under their two serials."""
    here, there = (each.claims and each.claims.identity.place for each in (one, other))
    return bool(here and there and range_and_bearing(here, there)[0] < _SAME_PLACE_M)
