"""Clips: the SigMF recording of a few bursts that is kept with each alert.

`ClipCollector` down-converts bursts while their samples are still buffered. `AlertRecorder` gives each alert its id,
and writes its clip and any raw IQ within a disk quota. `recordings.clips` has what a reader needs to know.
"""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.core.text import format_utc
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.downconversion import decimated
from rfwarden.identity import Identity
from rfwarden.live.alerts import Change
from rfwarden.live.events import Alert, Notice, iso_time, new_id, sensor_tag
from rfwarden.live.raw_iq import Excerpt, RawBuffer
from rfwarden.live.sources.source import Source
from rfwarden.model.file import model_bytes
from rfwarden.model.model import Model
from rfwarden.recordings import GENERATOR, Annotation, open_recording, write_sigmf
from rfwarden.recordings.clips import (
    CLIP_VERSION,
    CLIP_VERSION_KEY,
    MARGIN_SAMPLES,
    Piece,
    burst_comment,
    without_overlaps,
)
from rfwarden.recordings.sigmf import SHIFT_KEY, SIGMF_DATA, SIGMF_META, Document
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.verdicts import is_clear

RAW_FOLDER = "iq"
"""In the home folder, beside that of the clips."""
_BURSTS_IN_A_CLIP = 16  # on fewer, a hopper that is seldom in the band shows no period
_OVERSAMPLING = 8  # clip rate over burst bandwidth: the middle half is alias-free, and the detector needs noise
_MAX_BURST_SAMPLES = 1 << 17  # with its margins, after decimation
_MAX_CLIP_SAMPLES = 6 * _MAX_BURST_SAMPLES
_MAX_HELD_SAMPLES = 1 << 22  # of all tracks' clips: 32 MB
_LOOKBACK_SAMPLES = 1 << 18  # kept for the noise before a burst
_SAMPLE_BYTES, _METADATA_BYTES = 8, 16_384
_RAW_SHARE = 0.5  # of the quota, so that raw IQ cannot push out all the clips
_PICTURE_SIZE = (480, 160)  # pixels
_TIME_AND_TOKEN = f"{'[0-9]' * 8}T{'[0-9]' * 6}Z-{'[0-9a-f]' * 8}"  # how an event's id begins


@dataclass(frozen=True)
class _Cut:
    """One burst with the noise around it, mixed down to 0 Hz."""

    piece: Piece
    samples: Samples
    burst: Burst
    shift_hz: float
    """The offset from the radio's centre that is now at 0 Hz."""
    tuning_hz: float | None


@dataclass
class Clip:
    """Bursts of one track from one source."""

    source: Source
    decimation: int
    cuts: list[_Cut] = field(default_factory=list)
    is_full: bool = False

    @property
    def sample_rate_hz(self) -> float:
        return self.source.sample_rate_hz / self.decimation

    @property
    def sample_count(self) -> int:
        return sum(len(cut.samples) for cut in self.cuts)

    def copy(self) -> "Clip":
        """Return a copy that another thread can write while this one grows."""
        return replace(self, cuts=list(self.cuts))

    def write(self, stem: Path, label: str | None, origin: float, facts: Document) -> Path:
        """Write the clip as SigMF, with a capture for each burst. `origin` is the Unix time of the stream's start.

        Its annotations are marked as guesses, so training takes its folder's label.
        """
        cuts = sorted(self.cuts, key=lambda cut: cut.burst.start_s)
        parts, captures, annotations, place = [], [], [], 0
        for cut, piece in zip(cuts, without_overlaps([cut.piece for cut in cuts]), strict=True):
            parts.append(cut.samples[piece.first - cut.piece.first : piece.end - cut.piece.first])
            captures.append(self._capture(cut, place, piece.first, origin))
            start, end = max(piece.burst_start, piece.first), min(piece.burst_end, piece.end)
            edges_hz = cut.burst.low_hz - cut.shift_hz, cut.burst.high_hz - cut.shift_hz
            comment = burst_comment(cut.burst.start_s, cut.burst.offset_hz)
            annotations.append(
                Annotation(place + start - piece.first, max(end - start, 0), *edges_hz, label, GENERATOR, comment)
            )
            place += len(parts[-1])
        samples = np.concatenate(parts).astype("<c8")
        own = {
            "core:recorder": GENERATOR,
            "core:hw": self.source.name,
            "core:sha512": hashlib.sha512(samples.data).hexdigest(),
            CLIP_VERSION_KEY: CLIP_VERSION,
            "rfwarden:source_rate_hz": self.source.sample_rate_hz,
        }
        return write_sigmf(stem, samples, self.sample_rate_hz, None, annotations, facts=own | facts, captures=captures)

    def _capture(self, cut: _Cut, place: int, first: int, origin: float) -> Document:
        capture: Document = {
            "core:sample_start": place,
            "core:global_index": first,
            "core:datetime": format_utc(origin + first / self.sample_rate_hz),
        }
        if not cut.tuning_hz:
            return capture | {SHIFT_KEY: cut.shift_hz}
        return capture | {"core:frequency": cut.tuning_hz + cut.shift_hz, "rfwarden:tuning_hz": cut.tuning_hz}


Clips = OrderedDict[int, Clip]
"""Each track's clip, the least recently grown first."""


class ClipCollector:
    """Buffers a stream, and holds a clip for each track. The streams of one sensor share their `clips`."""

    def __init__(self, source: Source, clips: Clips | None = None) -> None:
        self._source, self._rate_hz = source, source.sample_rate_hz
        self._runs: deque[SampleBuffer] = deque()  # the samples between gaps and retunes
        self._tuning_hz: float | None = None
        self.clips = Clips() if clips is None else clips

    def hear(self, first_sample: int, block: Samples, tuning_hz: float | None, settled_s: float) -> None:
        """Buffer a block, and drop the samples well before `settled_s`, up to which all bursts are known."""
        runs, settled = self._runs, round(settled_s * self._rate_hz)
        if not runs or (first_sample, tuning_hz) != (runs[-1].end, self._tuning_hz):
            self._tuning_hz = tuning_hz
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
            clip = Clip(self._source, decimation)
        # Another radio has another clock.
        if clip.is_full or clip.source is not self._source or (clip.cuts and not is_clear(detection)):
            return False
        if (cut := self._cut(clip, detection)) is None:
            return False
        clip.cuts.append(cut)
        is_long_enough = clip.sample_count >= _MAX_CLIP_SAMPLES
        clip.is_full = is_long_enough or (len(clip.cuts) == _BURSTS_IN_A_CLIP and not detection.continuous)
        self.clips[number] = clip
        self.clips.move_to_end(number)
        while sum(each.sample_count for each in self.clips.values()) > _MAX_HELD_SAMPLES:
            self.clips.popitem(last=False)
        return True

    def _cut(self, clip: Clip, detection: Detection) -> _Cut | None:
        burst, step = detection.burst, clip.decimation
        start = round(burst.start_s * self._rate_hz)
        run = next((each for each in reversed(self._runs) if each.first <= start), None)
        if run is None or (piece := _piece(clip, detection, run)) is None:
            return None
        tuning_hz = None if detection.frequency_hz is None else round(detection.frequency_hz - burst.offset_hz, 3)
        # Bursts on one channel share a centre and a phase, so that their pieces join into one run where they touch.
        shifts_hz = (cut.shift_hz for cut in clip.cuts if cut.tuning_hz == tuning_hz)
        near = (each for each in shifts_hz if abs(each - burst.offset_hz) < burst.bandwidth_hz / 4)
        shift_hz = next(near, float(round(burst.offset_hz)))
        turns = (shift_hz - self._source.offset_hz) / self._rate_hz
        wide = run[piece.first * step - run.first : piece.end * step - run.first]
        samples = decimated(wide, complex(wide[:4096].mean()), turns, step)
        samples *= np.complex64(np.exp(-2j * np.pi * (turns * piece.first * step % 1)))
        return _Cut(piece, samples, burst, shift_hz, tuning_hz)


def _piece(clip: Clip, detection: Detection, run: SampleBuffer) -> Piece | None:
    """Return where to cut a burst, or None if too little of it is in the run, or the clip has that time already."""
    burst, step = detection.burst, clip.decimation
    start, count = round(burst.start_s * clip.sample_rate_hz), round(burst.duration_s * clip.sample_rate_hz)
    if detection.continuous:  # its pieces must touch, or they would pass for bursts
        count, margin = min(count, _MAX_CLIP_SAMPLES - clip.sample_count), MARGIN_SAMPLES
    else:
        count = min(count, _MAX_BURST_SAMPLES // 3)
        margin = max(count, MARGIN_SAMPLES)
    first, end = max(start - margin, -(-run.first // step)), min(start + count + margin, run.end // step)
    shared = (min(cut.piece.burst_end, start + count) - max(cut.piece.burst_start, start) for cut in clip.cuts)
    if end - start < max(count // 2, 16) or max(shared, default=0) > count / 10:
        return None
    return Piece(first, start, min(start + count, end), end)


def _is_personal(identity: Identity | None) -> bool:
    """Return whether a broadcast's samples may hold what the decoders drop: user IDs, addresses and free text."""
    return identity is not None and identity.readable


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


def make_room(folders: Sequence[Path], sensor: str, needed_bytes: int, quota_bytes: float) -> bool:
    """Delete this sensor's oldest files until that much more fits. Return False, and delete none, if it never would."""
    if needed_bytes > quota_bytes:
        return False
    pattern, used = f"{_TIME_AND_TOKEN}-{sensor_tag(sensor)}{SIGMF_DATA}", needed_bytes
    counted = set[int]()  # alerts that came together share their raw IQ
    found = (path for folder in folders for path in folder.glob(pattern))
    for data in sorted(found, key=lambda path: path.name, reverse=True):
        with suppress(FileNotFoundError):
            facts, metadata = data.stat(), data.with_suffix(SIGMF_META)
            if facts.st_ino not in counted:
                counted.add(facts.st_ino)
                used += facts.st_size + (metadata.stat().st_size if metadata.exists() else 0)
            if used > quota_bytes:
                metadata.unlink(missing_ok=True)
                data.unlink()
    return True


@dataclass(frozen=True)
class Provenance:
    """How the sensor stood when it raised an alert."""

    origin: float
    """The Unix time of the stream's start."""
    model_name: str
    model: Model


class AlertRecorder:
    """Turns each `Change` into an `Alert`, and writes its clip and its raw IQ in a thread.

    The raw IQ goes into a folder beside the clips', as `train` takes that one whole.
    """

    def __init__(
        self,
        sensor: str,
        folder: Path,
        quota_bytes: float,
        notify: Callable[[Notice], None],
        provenance: Callable[[], Provenance],
    ) -> None:
        self._sensor, self._notify, self._provenance = sensor, notify, provenance
        self._folder, self._raw_folder = folder.absolute(), folder.absolute().with_name(RAW_FOLDER)
        self._quota_bytes = quota_bytes
        self._open: dict[int, tuple[Alert, Provenance]] = {}
        self._writer = ThreadPoolExecutor(1)  # a slow disk must not hold up sensing
        self._lost: str | None = None  # the last file that could not be written

    def alert(self, change: Change, now: float, clip: Clip | None) -> Alert:
        """Return the alert for a change. An update and a departure share the id and the clip of the arrival."""
        track = change.track
        if change.event == "updated":
            return replace(self._open[track.id][0], event="updated", time=now, track=track, reason=change.reason)
        if change.event == "left":
            opened, provenance = self._open.pop(track.id)
            alert = replace(opened, event="left", time=now, track=track, reason=change.reason)
        else:
            name, provenance = new_id(self._sensor, now), self._provenance()
            # A link has its drone's identity, and a clip of its own.
            has_clip = self._quota_bytes and not change.allowed and (clip or not _is_personal(track.identity))
            path = str(self._folder / f"{name}{SIGMF_META}") if has_clip else None
            alert = Alert(name, "appeared", now, self._sensor, track, path, allowed=change.allowed)
            self._open[track.id] = alert, provenance
        if clip and (alert.event == "appeared" or not clip.is_full):
            self._save_clip(alert, provenance, clip)
        return alert

    def grown(self, track: int, clip: Clip) -> None:
        """Take note that a track's clip has gained a burst."""
        if track in self._open and clip.is_full:
            self._save_clip(*self._open[track], clip)

    def raw_buffer(self, source: Source, reach_s: float) -> RawBuffer:
        """Return a buffer that keeps a source's samples for this long on each side of the alerts that it is told."""
        return RawBuffer(source, reach_s, _RAW_SHARE * self._quota_bytes, self._save_raw)

    def close(self) -> None:
        self._writer.shutdown()

    def _save_clip(self, alert: Alert, provenance: Provenance, growing: Clip) -> None:
        clip = growing.copy()

        def write() -> None:
            self._make_room(self._folder, clip.sample_count * _SAMPLE_BYTES + _METADATA_BYTES)
            facts = self._facts(provenance) | {"rfwarden:alert": alert.id, "rfwarden:alert_time": iso_time(alert.time)}
            clip.write(self._folder / alert.id, alert.track.label, provenance.origin, facts)

        if alert.clip:
            self._writer.submit(self._attempt, f"The clip of alert {alert.id}", write)

    def _save_raw(self, excerpt: Excerpt) -> Future[None]:
        provenance = self._provenance()

        def write() -> None:
            if not excerpt.held:
                raise InputError("--keep-iq", "could not hold the samples long enough", "Lower it, or the rate")
            make_room([self._raw_folder], self._sensor, excerpt.size, _RAW_SHARE * self._quota_bytes)
            self._make_room(self._raw_folder, excerpt.size)
            excerpt.write(self._raw_folder, provenance.origin, self._facts(provenance))

        return self._writer.submit(self._attempt, f"The raw IQ of alert {excerpt.alerts[0]}", write)

    def _facts(self, provenance: Provenance) -> Document:
        return {
            "rfwarden:sensor": self._sensor,
            "rfwarden:model": provenance.model_name,
            "rfwarden:model_sha256": hashlib.sha256(model_bytes(provenance.model)).hexdigest(),
        }

    def _make_room(self, folder: Path, needed_bytes: int) -> None:
        make_folder(folder, "--home", mode=0o700)
        if not make_room([self._folder, self._raw_folder], self._sensor, needed_bytes, self._quota_bytes):
            raise InputError("--clip-quota", "is smaller than this one clip", "Raise it")

    def _attempt(self, what: str, write: Callable[[], None]) -> None:
        try:
            write()
        except (InputError, OSError) as error:
            if what != self._lost:  # a clip is written again as it grows
                self._notify(Notice("clip lost", f"{what} is lost. {error}", True))
            self._lost = what
        else:
            if self._lost:
                self._lost = None
                self._notify(Notice("clip lost", "Clips are being kept again.", False))
