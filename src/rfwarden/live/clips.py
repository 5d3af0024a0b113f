"""Clips: the SigMF recording of a few bursts that is kept with each alert.

`ClipCollector` down-converts bursts while their samples are still buffered. `AlertRecorder` gives each alert its id
and writes its clip, within a disk quota.
"""

from collections import OrderedDict, deque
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
from rfwarden.identity import Identity, Source
from rfwarden.live.alerts import Change
from rfwarden.live.events import Alert, Notice, new_id, sensor_tag
from rfwarden.recordings import GENERATOR, Annotation, open_recording, write_sigmf
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.verdicts import is_clear

_BURSTS_IN_A_CLIP = 6
_OVERSAMPLING = 8  # clip rate over burst bandwidth: the middle half is alias-free, and the detector needs noise
_MARGIN_SAMPLES = 2048
_MAX_BURST_SAMPLES = 1 << 17  # with its margins, after decimation
_MAX_HELD_SAMPLES = 1 << 22  # of all tracks' clips: 32 MB
_LOOKBACK_SAMPLES = 1 << 18  # kept for the noise before a burst
_METADATA_BYTES = 4096
_PICTURE_SIZE = (480, 160)  # pixels
_TIME_AND_TOKEN = f"{'[0-9]' * 8}T{'[0-9]' * 6}Z-{'[0-9a-f]' * 8}"  # how an event's id begins


@dataclass
class Clip:
    """Bursts of one track, down-converted to 0 Hz and joined, each with noise before and after."""

    decimation: int
    sample_rate_hz: float
    center_frequency_hz: float | None
    """The first burst's absolute frequency."""
    pieces: list[Samples] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)

    def copy(self) -> "Clip":
        """Return a copy that another thread can write while this one grows."""
        return replace(self, pieces=list(self.pieces), annotations=list(self.annotations))

    def write(self, stem: Path, label: str | None) -> Path:
        """Write the clip as SigMF. Its annotations are marked as guesses, so training takes its folder's label."""
        annotations = [replace(note, label=label) for note in self.annotations]
        return write_sigmf(
            stem, np.concatenate(self.pieces), self.sample_rate_hz, self.center_frequency_hz, annotations
        )


Clips = OrderedDict[int, Clip]
"""Each track's clip, the least recently grown first."""


class ClipCollector:
    """Buffers a stream, and holds a clip for each track. The streams of one sensor share their `clips`."""

    def __init__(self, sample_rate_hz: float, offset_hz: float, clips: Clips | None = None) -> None:
        self._rate_hz = sample_rate_hz
        self._offset_hz = offset_hz
        self._runs: deque[SampleBuffer] = deque()  # the samples between gaps
        self.clips = Clips() if clips is None else clips

    def hear(self, first_sample: int, block: Samples, settled_s: float) -> None:
        """Buffer a block, and drop the samples well before `settled_s`, up to which all bursts are known."""
        runs, settled = self._runs, round(settled_s * self._rate_hz)
        if not runs or first_sample != runs[-1].end:
            runs.append(SampleBuffer(first=first_sample))
        runs[-1].append(block)
        while len(runs) > 1 and runs[0].end <= settled:
            runs.popleft()
        runs[0].drop(settled - _LOOKBACK_SAMPLES - runs[0].first)

    def cut(self, detection: Detection) -> bool:
        """Add the burst to its track's clip, if that has room. An unclear burst is taken only for want of any."""
        burst, number = detection.burst, detection.track or 0
        if _is_personal(detection.identity):
            return False
        if (clip := self.clips.get(number)) is None:
            decimation = max(int(self._rate_hz / (_OVERSAMPLING * burst.bandwidth_hz)), 1)
            clip = Clip(decimation, self._rate_hz / decimation, detection.frequency_hz)
        has_room = len(clip.pieces) < (_BURSTS_IN_A_CLIP if is_clear(detection) else 1)
        is_same_rate = clip.sample_rate_hz == self._rate_hz / clip.decimation  # another radio may have begun it
        if not (has_room and is_same_rate) or not self._add(clip, burst):
            return False
        self.clips[number] = clip
        self.clips.move_to_end(number)
        while sum(len(piece) for each in self.clips.values() for piece in each.pieces) > _MAX_HELD_SAMPLES:
            self.clips.popitem(last=False)
        return True

    def _add(self, clip: Clip, burst: Burst) -> bool:
        start = round(burst.start_s * self._rate_hz)
        if (run := next((each for each in reversed(self._runs) if each.first <= start), None)) is None:
            return False
        start -= run.first
        count = min(round(burst.duration_s * self._rate_hz), _MAX_BURST_SAMPLES // 3 * clip.decimation)
        margin = max(count, _MARGIN_SAMPLES * clip.decimation)
        first, last = max(start - margin, 0), min(start + count + margin, len(run))
        if last - start < max(count // 2, 16 * clip.decimation):
            return False
        centre_hz, samples = burst.offset_hz - self._offset_hz, run[first:last]
        piece = decimated(samples, complex(samples[:4096].mean()), centre_hz / self._rate_hz, clip.decimation)
        place = sum(map(len, clip.pieces)) + (start - first) // clip.decimation
        comment = f"at {burst.start_s:.6f} s and {burst.offset_hz:+.0f} Hz in the stream"
        length = min(count, last - start) // clip.decimation
        clip.annotations.append(
            Annotation(place, length, -burst.bandwidth_hz / 2, burst.bandwidth_hz / 2, None, GENERATOR, comment)
        )
        clip.pieces.append(piece.astype(np.complex64))
        return True


def _is_personal(identity: Identity | None) -> bool:
    """Return whether it came by Remote ID, whose samples hold the device's address and the operator's registration."""
    return identity is not None and identity.source is not Source.DRONEID


def clip_picture(path: Path) -> bytes:
    """Return a PNG of the clip with this metadata file: its spectrogram, with time to the right and frequency upward.

    It raises `InputError` if the clip is gone or damaged.
    """
    from rfwarden.workflows.report.spectrogram import Spectrogram, View  # matplotlib is slow to load

    recording = open_recording(path)
    rate_hz = recording.sample_rate_hz
    picture = Spectrogram(View(0, recording.duration_s, -rate_hz / 2, rate_hz / 2), rate_hz)
    for block in recording.blocks():
        picture.feed(block)
    return picture.png(_PICTURE_SIZE)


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


class AlertRecorder:
    """Turns each `Change` into an `Alert`, and writes its clip in a thread."""

    def __init__(self, sensor: str, folder: Path, quota_bytes: float, notify: Callable[[Notice], None]) -> None:
        self._sensor = sensor
        self._folder = folder.absolute()
        self._quota_bytes = quota_bytes
        self._notify = notify
        self._open: dict[int, Alert] = {}
        self._writer = ThreadPoolExecutor(1)  # a slow disk must not hold up sensing
        self._failing = False

    def alert(self, change: Change, now: float, clip: Clip | None) -> Alert:
        """Return the alert for a change. An update and a departure share the id and the clip of the arrival."""
        track = change.track
        if change.event == "updated":
            return replace(self._open[track.id], event="updated", time=now, track=track, reason=change.reason)
        if change.event == "left":
            alert = replace(self._open.pop(track.id), event="left", time=now, track=track, reason=change.reason)
        else:
            name = new_id(self._sensor, now)
            has_clip = self._quota_bytes and not (change.allowed or _is_personal(track.identity))
            path = str(self._folder / f"{name}.sigmf-meta") if has_clip else None
            alert = Alert(name, "appeared", now, self._sensor, track, path, allowed=change.allowed)
            self._open[track.id] = alert
        self._save(alert, clip)
        return alert

    def grown(self, track: int, clip: Clip) -> None:
        """Take note that a track's clip has gained a burst."""
        if track in self._open and len(clip.pieces) == _BURSTS_IN_A_CLIP:
            self._save(self._open[track], clip)

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, alert: Alert, clip: Clip | None) -> None:
        if clip and alert.clip and (alert.event == "appeared" or len(clip.pieces) < _BURSTS_IN_A_CLIP):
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
