"""What the policy's `allowed_serials` cover. A serial is a claim that anyone can send, so it covers little.

An allowed serial covers its own broadcasts while nothing casts doubt on it. While it is heard, it also covers one
control link, one video link and one unreadable beacon, of the labels that its drone has. Nothing shows which link
belongs to which drone, so links are counted, and those that came first are covered.
"""

from rfwarden.identity import DRONE_ID, Concern, Position, Source, range_and_bearing, serial_key
from rfwarden.live.policy import AllowedDrone, Policy
from rfwarden.scan.broadcasters import Broadcasters
from rfwarden.scan.link_traits import OCUSYNC, Direction, link_traits
from rfwarden.scan.track import Track

DJI_LINKS = frozenset((OCUSYNC, DRONE_ID))
_DJI_PREFIX = "1581"  # its manufacturer's code in a CTA-2063-A serial
_FURTHEST_M = 50e3  # DJI's figure for its own fixed receiver, AeroScope
_HANDOVER_S = 2.0

Role = tuple[str | None, Direction | None]
"""A label, and which of its links, if it has two. A drone has at most one emitter in each role."""


def is_link(track: Track) -> bool:
    """Say whether a track cannot name its drone: it has no identity, or is a DroneID beacon that gives no serial."""
    claims = track.claims
    return not claims or not (claims.identity.serial or claims.awaits_serial or claims.concern is Concern.FLOOD)


def roles(track: Track) -> set[Role]:
    """Return what the track stands for. A faint OcuSync track may hold both of a drone's links."""
    if track.claims:
        return {(source.label, None) for source in track.claims.sources}
    if not link_traits(track.label).downlink_from_hz:
        return {(track.label, None)}
    likeliest = Direction.DOWNLINK if track.keeps_a_channel else Direction.UPLINK
    return {(track.label, each) for each in track.directions(track.label) or {likeliest}}


class AllowedSerials:
    """Decides which tracks the allowed serials cover. `position` is the sensor's."""

    def __init__(self, policy: Policy, broadcasters: Broadcasters, position: Position | None = None) -> None:
        self._drones = {each.serials[0]: each for each in policy.allowed_serials}
        self._broadcasters, self._position = broadcasters, position
        broadcasters.aliases = {serial: first for first, each in self._drones.items() for serial in each.serials}
        self._possible_links = {label for each in self._drones.values() for label in _links(each, is_dji=True)}
        self.covered: dict[int, Track] = {}
        """In the order in which they were covered."""
        self.revisit_s = 0.0

    def check_range(self, track: Track) -> None:
        """Raise a concern if the track reports a position from which it could not be heard."""
        claims = track.claims
        if claims and self._position and (place := claims.identity.place):
            is_far = range_and_bearing(self._position, place)[0] > _FURTHEST_M
            claims.concern = claims.concern or (Concern.TOO_FAR if is_far else None)

    def links_of(self, track: Track) -> frozenset[str]:
        """Return the labels that the links of a broadcasting drone may have, whether or not it is allowed."""
        assert track.claims
        serial = serial_key(track.claims.identity.serial or "")
        return _links(self._listed(track), Source.DRONEID in track.claims.sources or serial.startswith(_DJI_PREFIX))

    def covers(self, track: Track, label: str | None) -> bool:
        """Say whether the track is covered under this label."""
        if not self._drones:
            return False
        if not is_link(track):
            return self._is_trusted(track)
        own = roles(track)
        room = sum(self._is_trusted(each) and not own & roles(each) for each in self._owners(label))
        for other in self.covered.values():
            if other is track or room <= 0:
                break
            room -= is_link(other) and bool(own & roles(other)) and not self.has_handed_over(other, track)
        return room > 0

    def claim(self, track: Track, label: str | None) -> bool:
        """Say whether the track is covered, and keep its place if it is."""
        if self.covers(track, label):
            self.covered[track.number] = track
        else:
            self.covered.pop(track.number, None)
        return track.number in self.covered

    def may_cover(self, track: Track) -> bool:
        """Say whether a serial that is yet to be heard could cover the track."""
        if is_link(track):
            return track.label in self._possible_links
        return bool(self._drones and track.claims and track.claims.awaits_serial)

    def lapse(self, track: Track) -> str | None:
        """Return why a track is no longer covered, unless another link has only taken its place."""
        owners = self._owners(track.label) if is_link(track) else [track]
        if not owners:
            return "serial not heard"
        return None if all(map(self._is_trusted, owners)) else "serial in doubt"

    def concern(self, link: Track) -> Concern | None:
        """Return what an alert says of a link that is not covered."""
        if any(map(self._is_trusted, self._owners(link.label))):
            return Concern.FURTHER_LINK
        return Concern.NO_IDENTITY if link.drone and not link.claims else None

    def _owners(self, label: str | None) -> list[Track]:
        """Return the listed drones that are being heard, and may have a link with this label."""
        return [each for each in self._broadcasters.tracks if self._listed(each) and label in self.links_of(each)]

    def _listed(self, track: Track) -> AllowedDrone | None:
        return self._drones.get(self._broadcasters.key(track.claims.identity)) if track.claims else None

    def _is_trusted(self, track: Track) -> bool:
        return bool(track.claims and not track.claims.concern and self._listed(track))

    def has_handed_over(self, earlier: Track, later: Track) -> bool:
        """Say whether one link ended as the other began, as when a link changes its channel or its width."""
        return earlier.last_s < min(later.first_s + _HANDOVER_S, later.last_s - _HANDOVER_S - self.revisit_s)


def _links(drone: AllowedDrone | None, is_dji: bool) -> frozenset[str]:
    if not drone or drone.links is None:
        return DJI_LINKS if is_dji else frozenset()
    stated = frozenset(drone.links)
    return stated | DJI_LINKS if OCUSYNC in stated else stated
