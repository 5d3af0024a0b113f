"""A source's own samples as SigMF: the writer of `record`, and the buffer that keeps the IQ around each alert."""

import json
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_utc
from rfwarden.live.sources.playback import Replay
from rfwarden.live.sources.source import Chunk, Source
from rfwarden.recordings.annotations import EXTENSION
from rfwarden.recordings.recording import GENERATOR
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import MAX_ANNOTATIONS, SIGMF_DATA, SIGMF_META, SIGMF_VERSION, Document

MOST_BYTES = 256_000_000
"""Of the IQ around one alert: 3 s on each side at 20 MS/s in 8 bits."""
_HELD_SHARE = 1.5  # of that, as an alert comes some time after its burst
_CAPTURE_BYTES = 200  # of metadata
_CLOSING = b"\n]}\n"  # of the list of captures, which is the metadata's last entry


class _Held(NamedTuple):
    start_s: float
    """On the sensor's clock."""
    first_sample: int
    chunk: Chunk


@dataclass(frozen=True)
class Excerpt:
    """The samples around one alert, and around any others that followed within them."""

    source: Source
    alerts: Sequence[str]
    held: Sequence[_Held]

    @property
    def size(self) -> int:
        """In bytes, with the metadata of a sweep."""
        return sum(len(each.chunk.raw) + _CAPTURE_BYTES for each in self.held)

    def write(self, folder: Path, origin: float, facts: Document) -> None:
        """Write a SigMF pair for each alert, all but the first as hard links. `origin` is the Unix time of time 0."""
        first = self.held[0]
        began_at = origin + first.start_s - first.first_sample / self.source.sample_rate_hz
        with closing(StreamWriter(self.source, folder / self.alerts[0], False, facts)) as writer:
            for each in self.held:
                writer.add(each.first_sample, each.chunk, began_at)
        for alert in self.alerts[1:]:
            for suffix in (SIGMF_DATA, SIGMF_META):
                (folder / f"{alert}{suffix}").hardlink_to(folder / f"{self.alerts[0]}{suffix}")


class RawBuffer:
    """Holds a source's latest chunks, and hands those around each alert to `save`, one excerpt at a time."""

    def __init__(
        self, source: Source, wanted_s: float, most_bytes: float, save: Callable[[Excerpt], Future[None]]
    ) -> None:
        _check_type(source)
        self._source, self._save = source, save
        self._most_bytes = min(most_bytes, MOST_BYTES)
        block_bytes = source.block_samples * source.sample_type.sample_bytes
        most_blocks = self._most_bytes // (block_bytes + _CAPTURE_BYTES) - 1
        self.reach_s = min(wanted_s, max(most_blocks, 0) * source.block_samples / source.sample_rate_hz / 2)
        """The time that is kept on each side of an alert, as far as `most_bytes` allows."""
        self._held: deque[_Held] = deque()
        self._held_bytes = 0
        self._pending: deque[tuple[float, list[str]]] = deque()
        self._saving: Future[None] | None = None

    def hear(self, start_s: float, first_sample: int, chunk: Chunk, settled_s: float) -> None:
        """Take a chunk. No alert that is still to come has a burst before `settled_s`."""
        self._held.append(_Held(start_s, first_sample, chunk))
        self._held_bytes += len(chunk.raw)
        is_idle = not self._saving or self._saving.done()
        if self._pending and start_s >= self._pending[0][0] + self.reach_s and is_idle:
            self._hand_over()
        needed_s = min([settled_s, *(time_s for time_s, _ in self._pending)]) - self.reach_s
        while self._held and (self._held[0].start_s < needed_s or self._held_bytes > _HELD_SHARE * self._most_bytes):
            self._held_bytes -= len(self._held.popleft().chunk.raw)

    def keep(self, alert: str, time_s: float) -> None:
        """Ask for the samples around the burst that raised an alert."""
        if self._pending and abs(time_s - self._pending[-1][0]) < self.reach_s / 2:
            self._pending[-1][1].append(alert)
        else:
            self._pending.append((time_s, [alert]))

    def close(self) -> None:
        """Hand over what there is of each excerpt that is not complete."""
        while self._pending:
            self._hand_over()

    def _hand_over(self) -> None:
        time_s, alerts = self._pending.popleft()
        held = [each for each in self._held if -self.reach_s <= each.start_s - time_s < self.reach_s]
        self._saving = self._save(Excerpt(self._source, alerts, held))


class StreamWriter:
    """Appends to a SigMF pair. A capture is written before its samples, so that none has an earlier one's tuning."""

    def __init__(self, source: Source, name: Path, overwrite: bool, facts: Document | None = None) -> None:
        stem = name.with_suffix("") if name.suffix.lower() in (SIGMF_META, SIGMF_DATA, ".sigmf") else name
        self._source, self._overwrite, self._facts = source, overwrite, facts or {}
        self.metadata_path, self._data_path = Path(f"{stem}{SIGMF_META}"), Path(f"{stem}{SIGMF_DATA}")
        _check_type(source)
        if name.is_dir() or not os.access(name.parent, os.W_OK):
            raise InputError(name, "cannot be a recording's name", "Give a file's name, in a folder that you can write")
        for path in filter(os.path.lexists, (self.metadata_path, self._data_path)):
            if isinstance(source, Replay) and path.exists() and path.samefile(source.recording.data_path):
                raise InputError(path, "is the recording that is being read", "Give another --out")
            if not overwrite:
                raise InputError(path, "exists already", "Give another --out, or add --overwrite")
        self.samples = self.captures = 0
        self._files = ExitStack()
        self._began_at: float | None = None
        self._continuation: tuple[int, float | None, float | None] | None = None
        self._captures_end = 0  # in the metadata, in bytes

    def add(self, first_sample: int, chunk: Chunk, began_at: float | None, most: int | None = None) -> None:
        """Append up to `most` of a chunk's samples. `began_at` is the Unix time of the stream's start, if known."""
        stored = self._source.sample_type
        raw = chunk.raw if most is None else chunk.raw[: most * stored.sample_bytes]
        if stored.swapped:
            raw = np.ascontiguousarray(raw.reshape(-1, 2, stored.sample_bytes // 2)[:, ::-1]).reshape(-1)
        try:
            if self._continuation is None:
                self._create(began_at)
            is_new = self._continuation != (first_sample, chunk.center_frequency_hz, chunk.gain_db)
            self._append(self._capture(first_sample, chunk) if is_new else None, raw)
        except OSError as error:
            remedy = "Check that the disk has room and can be written"
            raise InputError(self._data_path, f"cannot be written ({error.strerror})", remedy) from error
        count = len(raw) // stored.sample_bytes
        self.samples, self.captures = self.samples + count, self.captures + is_new
        self._continuation = first_sample + count, chunk.center_frequency_hz, chunk.gain_db

    def close(self) -> None:
        """Close the files, and remove them if they hold no sample."""
        self._files.close()

    def _create(self, began_at: float | None) -> None:
        self._began_at = began_at
        self._data, self._metadata = self._new_file(self._data_path), self._new_file(self.metadata_path)
        stated = {
            "core:datatype": self._source.sample_type.name,
            "core:sample_rate": self._source.sample_rate_hz,
            "core:version": SIGMF_VERSION,
            "core:recorder": GENERATOR,
            "core:hw": self._source.name,
            "core:extensions": [EXTENSION],
            **self._facts,
        }
        opening = f'{{"global": {json.dumps(stated, indent=2)},\n"annotations": [],\n"captures": ['.encode()
        _write_all(self._metadata, opening)
        self._captures_end = len(opening)

    def _new_file(self, path: Path) -> FileIO:
        if self._overwrite:
            path.unlink(missing_ok=True)
        file = FileIO(path, "x")
        self._files.callback(lambda: None if self.samples else path.unlink())
        return self._files.enter_context(file)

    def _capture(self, first_sample: int, chunk: Chunk) -> Document:
        if self.captures == MAX_ANNOTATIONS:
            cause = f"has reached the limit of {MAX_ANNOTATIONS:,} captures"
            raise InputError(self.metadata_path, cause, "Go on in another recording")
        source = self._source
        capture: Document = {"core:sample_start": self.samples, "core:global_index": first_sample}
        if chunk.center_frequency_hz is not None:
            capture["core:frequency"] = chunk.center_frequency_hz + source.offset_hz
        if self._began_at is not None:
            capture["core:datetime"] = format_utc(self._began_at + first_sample / source.sample_rate_hz)
        if chunk.gain_db is not None:
            capture["rfwarden:gain_db"] = chunk.gain_db
        return capture

    def _append(self, capture: Document | None, raw: NDArray[np.uint8]) -> None:
        """Write both, or else leave the files as they were, which takes no new room on the disk."""
        entry = f"{',' * bool(self.captures)}\n  {json.dumps(capture)}".encode() if capture else b""
        try:
            if entry:
                self._end_captures(entry)
            _write_all(self._data, raw.data)
        except OSError:
            with suppress(OSError):
                self._data.truncate(self.samples * self._source.sample_type.sample_bytes)
                self._end_captures(b"")
            raise
        self._captures_end += len(entry)

    def _end_captures(self, entry: bytes) -> None:
        self._metadata.seek(self._captures_end)
        _write_all(self._metadata, entry + _CLOSING)
        self._metadata.truncate()


def _check_type(source: Source) -> None:
    if source.sample_type.name not in SIGMF_TYPES:
        cause = f"sends {source.sample_type.name} samples, for which SigMF has no type"
        raise InputError(source.name, cause, "Have it send ci16")


def _write_all(file: FileIO, content: bytes | memoryview) -> None:
    while content:
        content = content[file.write(content) :]
