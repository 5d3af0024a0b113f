"""Recording a live source as SigMF, with a capture for each gap, retune and change of gain."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.live.events import Notice
from rfwarden.live.inputs import Watched, scheduler_for
from rfwarden.live.sources import Source
from rfwarden.live.sources.playback import Replay
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.live.sources.source import POLL_S
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.recordings.annotations import EXTENSION
from rfwarden.recordings.recording import GENERATOR
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import MAX_ANNOTATIONS, SIGMF_DATA, SIGMF_META, SIGMF_VERSION, Document

_FIRST_SAMPLE_S = 10.0  # after which a source that has sent nothing is given up
_CLOSING = b"\n]}\n"  # of the list of captures, which is the metadata's last entry


@dataclass(frozen=True)
class Session:
    """How long a source is listened to, and who hears of it meanwhile."""

    duration_s: float
    """In stream time, which includes gaps."""
    stop: Event
    """Ends it early. What has been received by then is kept."""
    on_notice: Callable[[str], None] = lambda _: None
    progress: Progress = silent

    def __post_init__(self) -> None:
        if not 0 < self.duration_s < math.inf:
            raise InputError("--duration", f"cannot be {self.duration_s:g} s", "Give a length such as 60 or 5min")

    def timer(self, stage: str, source: Source, stream_s: Callable[[], float]) -> Callable[[], bool]:
        """Return a function that reports the progress, and says whether the session is over."""
        began, steps = time.monotonic(), math.ceil(self.duration_s)

        def is_over() -> bool:
            now_s = stream_s()
            if not now_s and time.monotonic() - began > _FIRST_SAMPLE_S:
                raise InputError(source.name, f"sent no samples in {_FIRST_SAMPLE_S:g} s", "Check that it is running")
            self.progress(stage, min(int(now_s), steps), steps)
            return self.stop.is_set() or now_s >= self.duration_s

        return is_over

    def tell(self, notice: Notice) -> None:
        if not notice.fatal:  # else the error that follows says it
            self.on_notice(notice.message)


@dataclass(frozen=True)
class Recorded:
    """The result of `record`."""

    path: Path
    """Of the metadata."""
    duration_s: float
    """Of the stored samples."""
    blind_s: float
    captures: int
    failure: InputError | None
    """What ended it early, such as a full disk. The recording is whole up to there."""


def record(watched: Watched, name: Path, session: Session, overwrite: bool = False) -> Recorded:
    """Write a source's samples, in their own type, to NAME.sigmf-data and NAME.sigmf-meta. Its bands are swept.

    The pair is valid after every block, so it outlasts a full disk or a kill. Without a sample nothing is written.
    """
    source, failure = watched.source, None
    with closing(source), closing(_Writer(source, name, overwrite)) as writer:
        if watched.bands and (scheduler := scheduler_for(watched, bundled_recogniser())):
            scheduler.plan.radio.schedule = scheduler.plan.survey().__next__ if scheduler.plan.is_swept else None
            for line in scheduler.describe(follows=False):
                session.on_notice(line)
        with SampleReader(source) as reader:
            end = round(session.duration_s * source.sample_rate_hz)
            try:
                for block in _blocks(source, reader, session):
                    writer.add(block, end - block.first_sample, time.time() - reader.stream_s)
            except InputError as error:
                failure = error
            blind_s = reader.blind_s
    if not writer.samples:
        raise failure or InputError(source.name, "gave no samples, so nothing was written", "Record for longer")
    return Recorded(writer.metadata_path, writer.samples / source.sample_rate_hz, blind_s, writer.captures, failure)


def _blocks(source: Source, reader: SampleReader, session: Session) -> Iterator[Block]:
    """Yield the blocks that begin before the session is over, including those that are still queued then."""
    is_over, end_s = session.timer("Recording", source, lambda: reader.stream_s), session.duration_s
    with suppress(EOFError):
        while True:
            if is_ending := is_over():
                end_s = min(end_s, reader.stream_s)
            item = reader.get(POLL_S)
            if isinstance(item, Notice):
                session.tell(item)
            elif isinstance(item, Block) and item.first_sample < round(end_s * source.sample_rate_hz):
                yield item
            elif item or is_ending:
                return


class _Writer:
    """Appends to a SigMF pair. A capture is written before its samples, so that none has an earlier one's tuning."""

    def __init__(self, source: Source, name: Path, overwrite: bool) -> None:
        stem = name.with_suffix("") if name.suffix.lower() in (SIGMF_META, SIGMF_DATA, ".sigmf") else name
        self._source, self._overwrite = source, overwrite
        self.metadata_path, self._data_path = Path(f"{stem}{SIGMF_META}"), Path(f"{stem}{SIGMF_DATA}")
        if source.sample_type.name not in SIGMF_TYPES:
            cause = f"sends {source.sample_type.name} samples, for which SigMF has no type"
            raise InputError(source.name, cause, "Have it send ci16")
        if name.is_dir() or not os.access(name.parent, os.W_OK):
            raise InputError(name, "cannot be a recording's name", "Give a file's name, in a folder that you can write")
        for path in filter(os.path.lexists, (self.metadata_path, self._data_path)):
            if isinstance(source, Replay) and path.exists() and path.samefile(source.recording.data_path):
                raise InputError(path, "is the recording that is being read", "Give another --out")
            if not overwrite:
                raise InputError(path, "exists already", "Give another --out, or add --overwrite")
        self.samples = self.captures = 0
        self._files = ExitStack()
        self._began_at = 0.0
        self._continuation: tuple[int, float | None, float | None] | None = None
        self._captures_end = 0  # in the metadata, in bytes

    def add(self, block: Block, most: int, began_at: float) -> None:
        """Append up to `most` of a block's samples. `began_at` is the Unix time of the stream's start."""
        stored, chunk = self._source.sample_type, block.chunk
        raw = chunk.raw[: most * stored.sample_bytes]
        if stored.swapped:
            raw = np.ascontiguousarray(raw.reshape(-1, 2, stored.sample_bytes // 2)[:, ::-1]).reshape(-1)
        try:
            if self._continuation is None:
                self._create(began_at)
            is_new = self._continuation != (block.first_sample, chunk.center_frequency_hz, chunk.gain_db)
            self._append(self._capture(block) if is_new else None, raw)
        except OSError as error:
            remedy = "Check that the disk has room and can be written"
            raise InputError(self._data_path, f"cannot be written ({error.strerror})", remedy) from error
        count = len(raw) // stored.sample_bytes
        self.samples, self.captures = self.samples + count, self.captures + is_new
        self._continuation = block.first_sample + count, chunk.center_frequency_hz, chunk.gain_db

    def close(self) -> None:
        """Close the files, and remove them if they hold no sample."""
        self._files.close()

    def _create(self, began_at: float) -> None:
        self._began_at = began_at
        self._data, self._metadata = self._new_file(self._data_path), self._new_file(self.metadata_path)
        stated = {
            "core:datatype": self._source.sample_type.name,
            "core:sample_rate": self._source.sample_rate_hz,
            "core:version": SIGMF_VERSION,
            "core:recorder": GENERATOR,
            "core:hw": self._source.name,
            "core:extensions": [EXTENSION],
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

    def _capture(self, block: Block) -> Document:
        if self.captures == MAX_ANNOTATIONS:
            cause = f"has reached the limit of {MAX_ANNOTATIONS:,} captures"
            raise InputError(self.metadata_path, cause, "Go on in another recording")
        source, chunk = self._source, block.chunk
        capture: Document = {"core:sample_start": self.samples, "core:global_index": block.first_sample}
        if chunk.center_frequency_hz is not None:
            capture["core:frequency"] = chunk.center_frequency_hz + source.offset_hz
        if source.pace != "reader" and not isinstance(source, Replay):  # a file's samples were taken at another time
            moment = datetime.fromtimestamp(self._began_at + block.first_sample / source.sample_rate_hz, UTC)
            capture["core:datetime"] = moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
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


def _write_all(file: FileIO, content: bytes | memoryview) -> None:
    while content:
        content = content[file.write(content) :]
