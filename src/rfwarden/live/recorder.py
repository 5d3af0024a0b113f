"""Recording a live source as SigMF, with a capture for each gap, retune and change of gain."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.live.events import Notice
from rfwarden.live.inputs import Watched, scheduler_for
from rfwarden.live.raw_iq import StreamWriter
from rfwarden.live.sources import Source
from rfwarden.live.sources.playback import Replay
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.live.sources.source import POLL_S
from rfwarden.model.recogniser import bundled_recogniser

_FIRST_SAMPLE_S = 10.0  # after which a source that has sent nothing is given up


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
    with closing(source), closing(StreamWriter(source, name, overwrite)) as writer:
        if watched.bands and (scheduler := scheduler_for(watched, bundled_recogniser())):
            scheduler.plan.radio.schedule = scheduler.plan.survey().__next__ if scheduler.plan.is_swept else None
            for line in scheduler.describe(follows=False):
                session.on_notice(line)
        with SampleReader(source) as reader:
            end = round(session.duration_s * source.sample_rate_hz)
            try:
                for block in _blocks(source, reader, session):
                    began_at = _began_at(source, reader)
                    writer.add(block.first_sample, block.chunk, began_at, end - block.first_sample)
            except InputError as error:
                failure = error
            blind_s = reader.blind_s
    if not writer.samples:
        raise failure or InputError(source.name, "gave no samples, so nothing was written", "Record for longer")
    return Recorded(writer.metadata_path, writer.samples / source.sample_rate_hz, blind_s, writer.captures, failure)


def _began_at(source: Source, reader: SampleReader) -> float | None:
    """Return the Unix time of the first sample. A file's samples were taken at another time, which it may state."""
    if isinstance(source, Replay):
        return source.recording.start_time
    return None if source.pace == "reader" else reader.began_at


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
