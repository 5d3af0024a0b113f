"""From a change among the tracks to an alert with its clip."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.folders import make_folder
from rfwarden.live.alerting import Change
from rfwarden.live.clips import BURSTS_IN_A_CLIP, Clip, make_room
from rfwarden.live.events import Alert, Notice, new_id


class Reporter:
    def __init__(self, sensor: str, folder: Path, quota_bytes: float, notify: Callable[[Notice], None]) -> None:
        self._sensor = sensor
        self._folder = folder.absolute()
        self._quota_bytes = quota_bytes
        self._notify = notify
        self._open: dict[int, Alert] = {}
        self._writer = ThreadPoolExecutor(1)  # a slow disk must not hold up sensing
        self._failing = False

    def alert(self, change: Change, now: float, clip: Clip | None) -> Alert:
        track = change.track
        if change.event == "left":
            alert = replace(self._open.pop(track.id), event="left", time=now, track=track, reason=change.reason)
        else:
            name = new_id(self._sensor, now)
            path = str(self._folder / f"{name}.sigmf-meta") if self._quota_bytes and not change.allowed else None
            alert = Alert(name, "appeared", now, self._sensor, track, path, allowed=change.allowed)
            self._open[track.id] = alert
        self._save(alert, clip)
        return alert

    def grown(self, track: int, clip: Clip) -> None:
        """A clip is written with the alert, and again when it is full."""
        if track in self._open and len(clip.pieces) == BURSTS_IN_A_CLIP:
            self._save(self._open[track], clip)

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, alert: Alert, clip: Clip | None) -> None:
        if clip and alert.clip and (alert.event == "appeared" or len(clip.pieces) < BURSTS_IN_A_CLIP):
            self._writer.submit(self._write, alert, clip.copy())

    def _write(self, alert: Alert, clip: Clip) -> None:
        try:
            make_folder(self._folder, "--home", mode=0o700)
            if not make_room(self._folder, self._sensor, sum(piece.nbytes for piece in clip.pieces), self._quota_bytes):
                raise InputError("--clip-quota", "is smaller than this one clip", "Raise it")
            clip.write(self._folder / alert.id, alert.track.label)
        except (InputError, OSError) as error:
            self._failing = True
            self._notify(Notice("clip lost", f"The clip of alert {alert.id} is lost. {error}", True))
        else:
            if self._failing:
                self._failing = False
                self._notify(Notice("clip lost", "Clips are being kept again.", False))
