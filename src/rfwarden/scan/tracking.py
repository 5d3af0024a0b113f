"""Tracking: grouping bursts into emitters by label, size, features, PRI and hop set.

Association is greedy: each burst joins the best track whose gates it passes, or opens one. It goes by the label of the
waveform, a track's `match`, whatever the verdict on the emitter will be. The pieces of a continuous
signal go by their band, until a run of another verdict shows that the band has changed hands. Fragments go to their
host, and also to a tentative track, which gets a number once it shows an emitter of its own. A periodic review
estimates a track's PRI, and de-interleaves two devices of one kind. A burst with an identity goes by that alone, as
`scan.broadcasters` decides.
"""

import math
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import compress, count, groupby, pairwise

from rfwarden.core.labels import Kind
from rfwarden.scan import footprints, impostors
from rfwarden.scan.broadcast_labels import as_broadcast
from rfwarden.scan.broadcasters import Broadcasters
from rfwarden.scan.detection import Detection, changed
from rfwarden.scan.evidence import on_one_clock
from rfwarden.scan.footprints import CLICK, FAINTEST_DB, LONG_S, Footprint
from rfwarden.scan.link_traits import link_traits
from rfwarden.scan.pri import PriSlot, are_commensurate, are_two_devices
from rfwarden.scan.track import CLEARLY_PERIODIC, NEARLY_KNOWN, RECENT, Track
from rfwarden.scan.waveform_evidence import is_faint, speaks_for

_MOST_TRACKS, _MOST_TENTATIVE = 256, 32
_HOSTS = 48  # the last bursts, among which a fragment's host is sought
_YOUNG = 3  # bursts; a track with fewer may itself be made of fragments
_ALIKE = 2.5  # distance of a burst's features from a track's mean
_FIRST_REVIEWS = frozenset((6, 12, 24, 48, 96))  # bursts
_REVIEW_EVERY_S = 2.0
_FEWEST_ON_A_CHANNEL, _FEWEST_IN_A_VISIT = 10, 4  # bursts, for a second device there


class Tracker:
    """Assigns detections to tracks, in the order in which they come."""

    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self._numbers = count(1)
        self._named: dict[str, list[Track]] = {}
        """The named tracks of bursts, by their match."""
        self._impostors: list[Track] = []
        self._beacons: list[Track] = []
        """The harmless tracks that keep a PRI on one channel."""
        self._continuous: list[Track] = []
        self._tentative: deque[Track] = deque(maxlen=_MOST_TENTATIVE)
        self._hosts: deque[tuple[Detection, Track]] = deque(maxlen=_HOSTS)
        self.broadcasters = Broadcasters(self.tracks, self._numbers, self._regroup)

    def add(self, detection: Detection) -> Detection:
        """Return the detection with its track's number. A fragment comes back as `partial`."""
        if detection.identity:
            own = as_broadcast(detection)
            return self._add_burst(self.broadcasters.take(own), detection if detection.verdict.label else own, own)
        detection = _within_bands(detection)
        if detection.kind is Kind.DRONE and (beacon := self.broadcasters.take_undecoded(detection)):
            return self._add_burst(beacon, detection, detection)
        if detection.continuous or detection.burst.duration_s > LONG_S:
            piece = Footprint.of(detection)
            if detection.continuous and (video := self._video_beside(piece)):
                return self._add_fragment(video, detection)
            if whole := next((each for each in self._continuous if each.has_slice(detection, piece)), None):
                whole.add_slice(detection, piece)
                return changed(detection, track=whole.number, partial=True)
            if track := self._match_piece(detection, piece):
                return self._add_piece(self._successor(track, detection, piece) or track, detection, piece)
        label = detection.verdict.label
        if self._beacons and detection.kind is not Kind.HARMLESS and (host := self._beacon_of(detection)):
            return self._add_fragment(host, detection)
        # An unknown burst finds an impostor's slots as it does any track's.
        takers = (
            each for each in self._impostors if (label or each.held_channels) and impostors.takes(each, detection)
        )
        named = next(takers, None) or (self._match_named(detection, label) if label else None)
        namesake = self._namesake(detection) if label and self._continuous else None
        if named and (not namesake or named.steady):
            return self._add_burst(named, detection, detection)
        box = Footprint.of(detection)
        video = self._video_beside(box) if not label or link_traits(label).sideband_reach_hz else None
        holders = (each for each in self._continuous if label in (None, each.match) and each.holds(box))
        host = namesake or video or next(holders, None)
        if namesake and not namesake.holds(box) and box.duration_s < LONG_S:
            namesake.widen(box)
        # A continuous signal touches whatever lies on it, so that is no sign of a collision.
        own = changed(detection, partial=False) if host else detection
        track = None if namesake else self._match(own, self.tracks.values())
        if not (label or host or (track and track.match)) and (owner := self._slot_owner(detection)):
            return self._add_fragment(owner, detection)
        if video and track and not (track.match or track.steady or track.split_from):
            track = None  # it began with sidebands, before the core was heard
        if not (track and (track.own_bursts >= _YOUNG or track.match)):
            host, in_step = (host, False) if host or label else self._burst_host(box)
            if host and host is not track:
                track = None if in_step else self._promoted(own, host)
                if not track:
                    return self._add_fragment(host, detection)
        return self._add_burst(track or self._open(own, box), detection, own)

    def expire(self, is_over: Callable[[Track], bool]) -> list[Track]:
        """Forget and return the tracks that have ended."""
        ended = [track for track in self.tracks.values() if is_over(track)]
        for track in ended:
            del self.tracks[track.number]
        if ended:
            self._index()
            self._hosts = deque((each for each in self._hosts if each[1].number in self.tracks), _HOSTS)
        self._tentative = deque((each for each in self._tentative if not is_over(each)), _MOST_TENTATIVE)
        return ended

    def _heard(self, detection: Detection, track: Track | None) -> None:
        """Take note of a burst of this track, or of a fragment. A subclass gives the verdict."""

    def _regroup(self) -> None:
        self.expire(lambda track: track.joined_to is not None)
        self._index()

    def _index(self) -> None:
        self.broadcasters.index()
        self._continuous, self._named = [each for each in self.tracks.values() if each.continuous], {}
        self._beacons = [
            each for each in self.tracks.values() if each.cleared and each.slots and len(each.channels_hz) == 1
        ]
        self._impostors = [each for each in self.tracks.values() if each.impostor]
        for track in self.tracks.values():
            if track.match and not (track.continuous or track.claims):
                self._named.setdefault(track.match, []).append(track)

    def _add_burst(self, track: Track, detection: Detection, own: Detection) -> Detection:
        numbered, match = changed(detection, track=track.number), track.match
        own = numbered if own is detection else changed(own, track=track.number)
        track.add(own)
        if track.held_channels and impostors.takes(track, own):
            impostors.hold(track, [own])
        self._hosts.append((own, track))
        is_link = track.fit and (track.fit.period_s or track.keeps_a_channel)
        every_s = _REVIEW_EVERY_S / (4 if is_link else 1)  # a second drone matters more
        if track.last_s > track.reviewed_s + every_s or track.own_bursts in _FIRST_REVIEWS:
            track.reviewed_s = track.last_s
            self._review(track)
        self._heard(own, track)
        if track.match != match:
            self._index()
        return numbered

    def _add_fragment(self, host: Track, detection: Detection) -> Detection:
        host.count(detection)
        self._heard(detection, None)
        return changed(detection, track=host.number, partial=True)

    def _video_beside(self, box: Footprint) -> Track | None:
        return next((each for each in self._continuous if each.has_sideband(box)), None)

    def _slot_owner(self, detection: Detection) -> Track | None:
        """Return the link on whose slot a collision begins. That may be its packet, but says nothing of it."""
        if not detection.partial or detection.sliced:
            return None
        start_s = detection.burst.start_s
        for each in self.tracks.values():
            is_on = each.slots and each.suspect and start_s < each.recent[-1].burst.end_s + _REVIEW_EVERY_S
            if is_on and not each.claims and each.is_on_slot(start_s) and each.shares_band(detection):
                return each
        return None

    def _beacon_of(self, detection: Detection) -> Track | None:
        """Return the harmless emitter whose channel, size and slot the burst has, while that emitter is on."""
        start_s = detection.burst.start_s
        for each in self._beacons:
            is_on = each.cleared and start_s < each.recent[-1].burst.end_s + _REVIEW_EVERY_S
            is_there = abs(each.channels_hz[0] - detection.place_hz) < 0.3 * each.bandwidth_hz
            if is_on and is_there and each.is_on_slot(start_s) and each.size_distance(detection) < 0.5:
                return each
        return None

    def _add_piece(self, track: Track, detection: Detection, piece: Footprint) -> Detection:
        detection, was_continuous = changed(detection, track=track.number), track.continuous
        track.add_piece(detection, piece)
        if not was_continuous:
            self._index()
        self._heard(detection, track)
        return detection

    def _successor(self, track: Track, detection: Detection, piece: Footprint) -> Track | None:
        """Return the track that takes over the band, if this piece ends a run that shows a drone coming or going."""
        label, is_suspect = detection.verdict.label, detection.kind not in (None, Kind.HARMLESS)
        run = track.dissent_before(detection) if track.continuous and (is_suspect or track.suspect) else []
        if not run:
            return None
        earlier = (each for each in self._continuous if each.displaced and each.match == label)
        successor = next((each for each in earlier if each.continuity(piece)), None)
        if not successor:
            if not label:  # a link that fades becomes unknown, and is still that link
                return None
            successor = Track(next(self._numbers), run[0])
            self.tracks[successor.number] = successor
        track.give_up(run)
        for each in run:
            successor.add_piece(changed(each, track=successor.number), Footprint.of(each))
        self._index()
        return successor

    def _open(self, first: Detection, box: Footprint) -> Track:
        """Start a track. It takes the place of a lone unknown burst that came just before, and is its fragment."""
        for earlier, lone in self._hosts:
            is_lone = lone.bursts == lone.own_bursts == 1 and not lone.match
            if is_lone and footprints.is_fragment_of_burst(Footprint.of(earlier), box, bool(first.verdict.label)):
                self._hosts.remove((earlier, lone))
                track = Track(lone.number, first)
                track.count(earlier)
                break
        else:
            track = Track(next(self._numbers), first)
        self.tracks[track.number] = track
        return track

    def _match_piece(self, detection: Detection, piece: Footprint) -> Track | None:
        """Return the continuous track for a piece, or for a long burst if it carries on such a track."""
        fitting = (each for each in self._continuous if each.continuity(piece))
        if best := max(fitting, key=lambda t: (not t.displaced, t.continuity(piece), t.bursts), default=None):
            is_pause = piece.start_s > best.last_s - LONG_S and best.continuity(piece) > 0.5
            return best if detection.continuous or is_pause else None
        if not detection.continuous:
            return None
        if beside := next((each for each in self._continuous if each.lacks_core(detection, piece)), None):
            beside.pieces.clear()  # so that the core describes it from here on
            return beside
        # A signal that came on late in a stride began as a burst.
        for first, track in reversed(self._hosts):
            is_start = track.own_bursts < _YOUNG and not track.continuous and first.burst.duration_s > LONG_S / 2
            if is_start and not track.claims and footprints.continuity(piece, Footprint.of(first)):
                return track
        if len(self._continuous) >= _MOST_TRACKS:
            return min(self._continuous, key=lambda each: abs(each.channels_hz[0] - piece.centre_hz))
        return self._open(detection, piece)

    def _namesake(self, detection: Detection) -> Track | None:
        """Return the nearest continuous signal that is on and has the burst's label, if that label alerts."""
        label, start_s = detection.verdict.label, detection.burst.start_s
        same = [each for each in self._continuous if each.match == label and each.suspect and each.is_on(start_s)]
        return min(same, key=lambda each: abs(each.channels_hz[0] - detection.place_hz)) if same else None

    def _burst_host(self, box: Footprint) -> tuple[Track | None, bool]:
        """Return the track of which an unknown burst may be a fragment, and whether it keeps that track's time."""
        for detection, track in reversed(self._hosts):
            if track.match and detection.burst.end_s < box.start_s - box.duration_s:
                continue
            host = Footprint.of(detection)
            if footprints.is_fragment_of_burst(box, host, bool(track.match)):
                return track, footprints.keeps_time_with(box, host)
        return None, False

    def _promoted(self, fragment: Detection, host: Track) -> Track | None:
        """Add a fragment to a tentative track, and return that with a number if it has shown an emitter of its own."""
        is_click = fragment.burst.bandwidth_hz * fragment.burst.duration_s < CLICK
        if fragment.kind is Kind.HARMLESS or (is_click and host.share_on([fragment.place_hz])):
            return None
        label = fragment.verdict.label
        same = (each for each in self._tentative if label and each.match == label and each.size_distance(fragment) < 1)
        track = next(same, None) or self._match(fragment, self._tentative)
        if not track:
            if len(self._tentative) == _MOST_TENTATIVE:
                self._tentative.remove(min(self._tentative, key=lambda each: (each.own_bursts, each.last_s)))
            self._tentative.append(track := Track(0, fragment))
        elif track.own_bursts % CLEARLY_PERIODIC == 0 and _is_due(track) and _stands_out(track, host):
            self._tentative.remove(track)
            track.number, track.split_from, track.reviewed_s = next(self._numbers), host.number, track.last_s
            track.bursts, track.energy = 0, 0.0  # those so far were reported as the host's
            self.tracks[track.number] = track
            self._index()
            return track
        track.add(fragment)
        return None

    def _match_named(self, detection: Detection, label: str) -> Track | None:
        """Return the track for a burst that has a label: one with that match, or one that it is mistaken for."""
        same, known = self._named.get(label, []), detection.known(label)
        if known.kind is not Kind.HARMLESS:
            same = [each for each in same if each.may_reach(detection) and not each.has_other_length(detection)]
            same = [each for each in same if not each.has_other_direction(detection)]
        own: Track | None = same[0] if same else None
        if len(same) > 1:
            own = max(same, key=lambda t: (t.expects(detection), t.size_distance(detection) < 1, t.bursts))
        if known.is_plainly_harmless or known.profile.confusers == {"none"} or (own and own.expects(detection)):
            return own
        sized = [each for each in _sized(detection, self.tracks.values()) if not each.cleared]
        if on_slot := [each for each in sized if each.is_on_slot(detection.burst.start_s)]:
            return max(on_slot, key=lambda each: each.bursts)
        if own and (own.suspect or own in sized):
            return own
        akin = (each for each in sized if speaks_for(detection, each.match) or each.waveform.of(label) > 0)
        return max(akin, key=lambda each: each.bursts, default=None)

    def _match(self, detection: Detection, tracks: Collection[Track]) -> Track | None:
        """Return the track for a burst whose label no track has, or None if it opens a new one."""
        verdict, start_s = detection.verdict, detection.burst.start_s
        sized = _sized(detection, tracks)
        if not verdict.label:
            nearly = verdict.nearest if verdict.novelty < NEARLY_KNOWN else ""
            if named := [
                each
                for each in sized
                if each.match
                and (each.match == nearly or each.is_on_slot(start_s) or speaks_for(detection, each.match))
            ]:
                return max(named, key=lambda track: (track.is_on_slot(start_s), track.bursts))
        else:  # an impostor has taken what is its own, and must not take Bluetooth's bursts
            sized = [each for each in sized if not each.held_channels]
        # A burst that the quick look settled has no features, so nothing shows it to be like a track that has them.
        comparable = (each for each in sized if detection.features is not None or each.features is None)
        unknown = sorted((each for each in comparable if not each.match), key=lambda track: -track.own_bursts)
        on_slot = (each for each in unknown if each.is_on_slot(start_s))
        here = (each for each in unknown if not each.stays_off(detection.place_hz))
        if alike := next(on_slot, None) or next((each for each in here if _is_alike(each, detection)), None):
            return alike
        if len(self.tracks) >= _MOST_TRACKS and not verdict.label:
            others = (each for each in tracks if not each.match and not each.pieces)
            return min(others, key=lambda each: each.size_distance(detection), default=None)
        return None

    def _review(self, track: Track) -> None:
        """Estimate the track's PRI, and split off a second device of the same kind."""
        recent = sorted(on_one_clock(track.recent), key=lambda each: each.burst.start_s)
        track.slots = first = track.slots_among(recent)
        if track.claims:
            return
        if track.match and not track.suspect:  # Wi-Fi and Bluetooth tracks mix many devices anyway
            if impostors.hops_as_a_link(track, recent):
                _expose(track)
            elif track.match == impostors.BLUETOOTH and (members := impostors.on_held_channels(recent)):
                self._part_impostor(track, members)
            self._index()
            return
        members = _second_channel(track) if track.keeps_a_channel else []
        slots, members = ([], members) if members or not first else _second_device(track, recent)
        if other := self._split(track, members):
            other.slots = slots
            track.slots = [slot for slot in first if all(slot is not each for each in slots)]
            self._index()

    def _split(self, track: Track, members: list[Detection]) -> Track | None:
        """Give some of a track's recent bursts a track of their own, unless they are none or all of them."""
        counted = track.counted(members)
        if not 0 < len(counted) < len(track.counted(track.recent)):
            return None
        other = Track(next(self._numbers), members[0])
        self.tracks[other.number] = other
        for each in members:
            other.add(changed(each, track=other.number) if each.track == track.number else each)
        other.bursts, other.energy = len(counted), sum(each.burst.energy for each in counted)
        other.split_from, other.features, other.held_channels = track.number, track.features, dict(track.held_channels)
        other.reviewed_s, other.impostor, other.fit = other.last_s, track.impostor, track.fit
        track.split_s = other.split_s = track.last_s
        track.give_up(members)
        return other

    def _part_impostor(self, track: Track, members: list[Detection]) -> None:
        """Take the channels of these bursts from Bluetooth, for the impostor of their size or else a new one."""
        same = (each for each in self._impostors if each.held_channels and each.size_distance(members[-1]) < 1)
        if not (impostor := next(same, None)):
            impostor = self._split(track, members) or track
            _expose(impostor)
        impostors.hold(impostor, members)


def _expose(track: Track) -> None:
    track.impostor, track.label = True, None
    track.rematch()


def _within_bands(detection: Detection) -> Detection:
    """Return the detection without the labels whose emitters never send at its frequency."""
    verdict, frequency_hz = detection.verdict, detection.absolute_hz
    if frequency_hz is None or not (verdict.label or verdict.evidence):
        return detection
    evidence = verdict.evidence and {
        name: ratio for name, ratio in verdict.evidence.items() if detection.known(name).profile.covers(frequency_hz)
    }
    if verdict.label and not detection.known(verdict.label).profile.covers(frequency_hz):
        return changed(detection, verdict=replace(verdict, label=None, evidence=evidence), kind=None)
    is_whole = len(evidence) == len(verdict.evidence)
    return detection if is_whole else changed(detection, verdict=replace(verdict, evidence=evidence))


def _sized(detection: Detection, tracks: Collection[Track]) -> list[Track]:
    """Return the tracks of bursts of about this one's size. Noise hides the skirts of a faint burst's spectrum."""
    width_hz, length_s = detection.burst.bandwidth_hz, detection.burst.duration_s
    faint_db = 2 * FAINTEST_DB if is_faint(detection) else -math.inf
    return [
        each
        for each in tracks
        if 0.5 < each.duration_s / length_s < 2
        and 1 / (most := 2.5 if each.snr_db < faint_db else 1.5) < each.bandwidth_hz / width_hz < most
        and not (each.pieces or each.claims)
        and each.shares_band(detection)
    ]


def _is_alike(track: Track, detection: Detection) -> bool:
    """Return whether a burst of a track's size has its features. Those of faint bursts are mostly the noise's."""
    return (is_faint(detection) and track.snr_db < FAINTEST_DB) or track.feature_distance(detection) < _ALIKE


def _second_channel(track: Track) -> list[Detection]:
    """Return the bursts of a second device, if a link that keeps its channel is heard on two by turns.

    A sweep hears each for a whole visit, so there one return to a channel is enough. So it is for two radios.
    """
    recent = sorted((each for each in track.recent if track.size_distance(each) < 2), key=lambda e: e.burst.start_s)
    if not recent:
        return []
    # The first comer keeps the track.
    own_hz = min((each.place_hz for each in recent), key=lambda each: abs(each - track.first_hz))
    away = [abs(each.place_hz - own_hz) > track.bandwidth_hz / 2 for each in recent]
    turns = sum(first != second for first, second in pairwise(away))
    whole = ((is_away, each) for is_away, each in zip(away, recent, strict=True) if not (each.cut or is_faint(each)))
    runs = ((is_away, len(list(run))) for (is_away, _), run in groupby(whole, lambda e: (e[0], e[1].reception)))
    visits = [is_away for is_away, bursts in runs if bursts >= _FEWEST_IN_A_VISIT]
    has_returned = sum(first != second for first, second in pairwise(visits)) >= 2
    return list(compress(recent, away)) if has_returned or turns >= 2 * _FEWEST_ON_A_CHANNEL else []


def _second_device(track: Track, recent: list[Detection]) -> tuple[list[PriSlot], list[Detection]]:
    """Return the slots and bursts of a second device among the sorted bursts that gave the track its slots."""
    groups = [(slot, [recent[index] for index in slot.members]) for slot in track.slots]
    rest = [each for each in recent if track.is_off_slot(each.burst.start_s)]
    groups += [(slot, [rest[index] for index in slot.members]) for slot in track.slots_among(rest)]
    link_slots = track.link_slots or 0
    if link_slots > 1 and track.last_s < track.split_s + _REVIEW_EVERY_S:  # it still holds the other's bursts
        return [], []
    apart = [group for group in groups[1:] if are_two_devices(groups[0], group, link_slots == 1)]
    if (
        apart
        and link_slots > 1
        and all(are_commensurate(groups[0][0].period_s, slot.period_s, 2e-3) for slot, _ in apart)
    ):
        # The two ends of such a link may look like two devices, so only the slots that it has too many are taken.
        likeliest = sorted(groups[1:], key=lambda group: group is not apart[0] and are_two_devices(apart[0], group))
        apart = likeliest[: max(min(len(groups) - link_slots, link_slots), 0)]
    else:
        apart = [group for group in apart if group is apart[0] or not are_two_devices(apart[0], group, link_slots == 1)]
    members = sorted((each for _, own in apart for each in own), key=lambda each: each.burst.start_s)
    return [slot for slot, _ in apart], members


def _is_due(track: Track) -> bool:
    """Return whether a tentative track should be judged again, which is often at first and then now and then."""
    return track.own_bursts <= RECENT or track.last_s > track.reviewed_s + _REVIEW_EVERY_S / 4


def _stands_out(track: Track, host: Track) -> bool:
    """Return whether a tentative track has a PRI or a channel that its host does not explain."""
    recent, track.reviewed_s = sorted(track.recent, key=lambda each: each.burst.start_s), track.last_s
    track.slots = track.slots_among(recent)
    second = _second_device(track, recent)[0] if track.steady else []
    periodic = sum(len(slot.members) for slot in {id(each): each for each in (*track.slots, *second)}.values())
    period_s = track.period_s if track.steady and periodic > 0.7 * len(recent) else None
    if period_s and host.period_s:
        return not are_commensurate(period_s, host.period_s, 2e-3)
    is_lasting = host.continuous or host.duration_s > LONG_S
    has_pattern = bool(period_s) or (is_lasting and footprints.are_packets_on_a_channel(recent))
    return has_pattern and not (host.continuous and track.shows_picture_of(host))
