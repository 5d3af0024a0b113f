"""The `updated` events of open alerts, which show whether an emitter is closing in.

An alert is updated when its level or its reported position has moved, and now and then while its emitter is heard. The
intervals are in stream time, so a silent emitter gets no update, and a fast replay no more than a live radio would.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from rfwarden.identity import Identity, range_and_bearing
from rfwarden.live.events import HEARTBEAT_S, Alert, TrackView

SHORTEST_INTERVAL_S = 5.0
"""A drone at 20 m/s covers 100 m."""
LEVEL_STEP_DB = 3.0
"""In free space, 30% of the distance."""
POSITION_STEP_M, POSITION_INTERVAL_S = 5.0, 1.0
"""The step is more than a hovering drone's position wanders."""
_NAME = ("label", "kind", "drone", "description", "mode", "confirmed")


def named_as(announced: TrackView, track: TrackView) -> TrackView:
    """Return the track under the name that it was announced with, so that a subscriber to that name gets it."""
    return replace(track, **{field: getattr(announced, field) for field in _NAME})


class Updates:
    """Remembers what was last said of each open alert."""

    def __init__(self) -> None:
        self._told: dict[int, Alert] = {}

    def follow(self, alerts: Iterable[Alert]) -> None:
        """Take note of arrivals, new names and departures."""
        for alert in alerts:
            if alert.event == "left":
                del self._told[alert.track.id]
            else:
                self._told[alert.track.id] = alert

    def due(self, view: Callable[[int], TrackView], now: float) -> list[Alert]:
        """Return the updates to send at this Unix time. `view` gives the track that has a number."""
        updates = [
            replace(told, event="updated", time=now, reason=None, track=named_as(told.track, track))
            for number, told in self._told.items()
            if _is_news(track := view(number), told.track)
        ]
        self.follow(updates)
        return updates


def _is_news(track: TrackView, told: TrackView) -> bool:
    if _moved_m(track.identity, told.identity) >= POSITION_STEP_M:
        return track.last_s - told.last_s >= POSITION_INTERVAL_S
    has_moved = abs(_level_db(track) - _level_db(told)) >= LEVEL_STEP_DB
    return track.last_s - told.last_s >= (SHORTEST_INTERVAL_S if has_moved else HEARTBEAT_S)


def _moved_m(identity: Identity | None, told: Identity | None) -> float:
    """Return how far the drone or its operator has moved. A first position is infinitely far."""
    if not (identity and told):
        return 0.0
    pairs = (identity.place, told.place), (identity.operator_place, told.operator_place)
    return max((range_and_bearing(old, new)[0] if old else math.inf for new, old in pairs if new), default=0.0)


def _level_db(track: TrackView) -> float:
    return track.snr_db if track.power_dbfs is None else track.power_dbfs
