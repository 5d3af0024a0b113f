"""The `updated` events of open alerts, which show whether an emitter is closing in.

An alert is updated when its level has moved, and now and then while its emitter is heard. The intervals are in stream
time, so a silent emitter gets no update, and a fast replay no more than a live radio would.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from rfwarden.live.events import HEARTBEAT_S, Alert, TrackView

SHORTEST_INTERVAL_S = 5.0
"""A drone at 20 m/s covers 100 m."""
LEVEL_STEP_DB = 3.0
"""In free space, 30% of the distance."""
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
    has_moved = abs(_level_db(track) - _level_db(told)) >= LEVEL_STEP_DB
    return track.last_s - told.last_s >= (SHORTEST_INTERVAL_S if has_moved else HEARTBEAT_S)


def _level_db(track: TrackView) -> float:
    return track.snr_db if track.power_dbfs is None else track.power_dbfs
