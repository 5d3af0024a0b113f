"""Short recordings of a track's bursts, cut from the stream before it has passed."""
# MERGED live.reporting: From a change among the tracks to an alert with its clip.

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.downconversion import decimated
from rfwarden.live.alerts import Change
from rfwarden.live.events import Alert, Notice, new_id, sensor_tag
from rfwarden.recordings import GENERATOR, Annotation, write_sigmf
from rfwarden.scan.pipeline import Detection

BURSTS_IN_A_CLIP = 6
_WIDTHS = 8  # of the burst, in a clip's band: the middle half is clean, and the detector needs noise to compare with
_MARGIN_SAMPLES = 2048
_MOST_SAMPLES = 1 << 17  # for one burst
_MOST_HELD = 1 << 22
_METADATA_BYTES = 4096
_TIME_AND_TOKEN = f"{'[0-9]' * 8}T{'[0-9]' * 6}Z-{'[0-9a-f]' * 8}"  # how an event's id begins


@dataclass
class Clip:
    """Its bursts are moved to the centre and joined, each with noise before and after."""

    factor: int
    sample_rate_hz: float
    center_frequency_hz: float | None
    """Of the first burst."""
    pieces: list[Samples] = field(default_factory=list)
    notes: list[Annotation] = field(default_factory=list)

    def copy(self) -> "Clip":
        """For another thread, as this one may grow."""
        return replace(self, pieces=list(self.pieces), notes=list(self.notes))

    def write(self, stem: Path, label: str | None) -> Path:
        """Its annotations are marked as guesses, so training takes its label from its folder."""
        notes = [replace(note, label=label) for note in self.notes]
        return write_sigmf(stem, np.concatenate(self.pieces), self.sample_rate_hz, self.center_frequency_hz, notes)


class ClipCollector:
    def __init__(self, sample_rate_hz: float, offset_hz: float) -> None:
        self._rate_hz = sample_rate_hz
        self._offset_hz = offset_hz
        self._samples = SampleBuffer()
        self.clips: OrderedDict[int, Clip] = OrderedDict()

    def hear(self, first_sample: int, block: Samples, settled_s: float) -> None:
        """Keep the block, and drop what no burst that is still to come can need."""
        if first_sample != self._samples.end:
            self._samples = SampleBuffer(first=first_sample)
        self._samples.append(block)
        self._samples.drop(int(settled_s * self._rate_hz) - (1 << 18) - self._samples.first)

    def cut(self, detection: Detection) -> bool:
        """Add the burst to its track's clip, if that has room. A partial burst is taken only for want of any."""
        burst, number = detection.burst, detection.track or 0
        if (clip := self.clips.get(number)) is None:
            factor = max(int(self._rate_hz / (_WIDTHS * burst.bandwidth_hz)), 1)
            clip = Clip(factor, self._rate_hz / factor, detection.frequency_hz)
        if len(clip.pieces) >= BURSTS_IN_A_CLIP or (detection.partial and clip.pieces) or not self._add(clip, burst):
            return False
        self.clips[number] = clip
        self.clips.move_to_end(number)
        while sum(len(piece) for each in self.clips.values() for piece in each.pieces) > _MOST_HELD:
            self.clips.popitem(last=False)
        return True

    def _add(self, clip: Clip, burst: Burst) -> bool:
        start, count = (
            round(burst.start_s * self._rate_hz) - self._samples.first,
            round(burst.duration_s * self._rate_hz),
        )
        count = min(count, _MOST_SAMPLES // 3 * clip.factor)
        margin = max(count, _MARGIN_SAMPLES * clip.factor)
        first, last = max(start - margin, 0), min(start + count + margin, len(self._samples))
        if start < 0 or last - start < max(count // 2, 16 * clip.factor):
            return False
        centre_hz, samples = burst.offset_hz - self._offset_hz, self._samples[first:last]
        piece = decimated(samples, complex(samples[:4096].mean()), centre_hz / self._rate_hz, clip.factor)
        place = sum(map(len, clip.pieces)) + (start - first) // clip.factor
        comment = f"at {burst.start_s:.6f} s and {burst.offset_hz:+.0f} Hz in the stream"
        length = min(count, last - start) // clip.factor
        clip.notes.append(
            Annotation(place, length, -burst.bandwidth_hz / 2, burst.bandwidth_hz / 2, None, GENERATOR, comment)
        )
        clip.pieces.append(piece.astype(np.complex64))
        return True


def make_room(folder: Path, sensor: str, needed_bytes: int, quota_bytes: float) -> bool:
    """Delete this sensor's oldest clips until that much more fits. Return False, and delete none, if it never would."""
    if needed_bytes > quota_bytes:
        return False
    used = needed_bytes
    for data in sorted(folder.glob(f"{_TIME_AND_TOKEN}-{sensor_tag(sensor)}.sigmf-data"), reverse=True):
        with suppress(FileNotFoundError):
            used += data.stat().st_size + _METADATA_BYTES
            if used > quota_bytes:
                data.with_suffix(".sigmf-meta").unlink(missing_ok=True)
                data.unlink()
    return True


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
