"""One input of a live sensor: a source with its reader, its sweep, its health checks and its scan engine.

Each input has its own threads and its own stream time. An offset in samples puts that on the sensor's clock, which
starts at the first sample of any input. The sensor's thread takes what they have found, and never waits for a radio.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.live.alerts import Alerter
from rfwarden.live.bands import Band
from rfwarden.live.clips import ClipCollector, Clips
from rfwarden.live.events import SOURCE_LOST, Notice
from rfwarden.live.health import InputHealth
from rfwarden.live.policy import Policy
from rfwarden.live.raw_iq import RawBuffer
from rfwarden.live.scheduler import Scheduler, find_leads
from rfwarden.live.sources.radio import Radio
from rfwarden.live.sources.reader import Block, DwellEnd, SampleReader
from rfwarden.live.sources.source import POLL_S, Source
from rfwarden.live.sweep_plan import Hearing, plan_sweep
from rfwarden.live.waterfall import Waterfall, WaterfallRow
from rfwarden.model.profiles import Range
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.detection import Detection, Recognised
from rfwarden.scan.engine import KEPT_TUNINGS, Engine, Found, Pool
from rfwarden.scan.inference import Inference
from rfwarden.scan.verdicts import ScoredTracker

_STALLED_S = 1.5  # without a sample; what the detector still holds is then searched, so that it raises its alerts
_HUNG_S = 5.0  # without a sample or an outage; a radio whose driver returns reports one within half of that
_RECENTRED_TUNINGS = 32  # whose detectors are kept, besides those of the plan
# Two crystals drift apart by seconds a day. Arrival times are judged by their earliest, which a late transfer leaves.
_DRIFT_WINDOW_S, _MOST_DRIFT_S = 10.0, 0.1


@dataclass(frozen=True)
class Watched:
    """A source, and the bands that it sweeps. Without any, it stays where it is tuned."""

    source: Source
    bands: Sequence[Band] = ()


@dataclass(frozen=True)
class Searched:
    """The bursts of one stride, and the listening that they complete."""

    bursts: Sequence[Recognised]
    since_s: float
    settled_s: float
    """The input has listened between these times, and has given every burst that began by then."""
    band_hz: Range | None
    """What it listened to, or None if its centre is not known."""


Finding = Searched | DwellEnd | Notice | WaterfallRow
"""A `DwellEnd` comes once all the bursts before it have."""


class SensorClock:
    """The time that several inputs share. It keeps to `time.monotonic`, from the first sample of any."""

    def __init__(self) -> None:
        self._origin: float | None = None

    def time_s(self, arrived_at: float, stream_s: float) -> float:
        """Return the sensor's time at the arrival of a block that ends at `stream_s` of its own stream."""
        if self._origin is None:
            self._origin = arrived_at - stream_s
        return arrived_at - self._origin


class Input:
    """Runs one source. `clock` is given if the sensor has others. Times are the sensor's."""

    def __init__(
        self,
        watched: Watched,
        recogniser: Recogniser,
        number: int = 0,
        clips: Clips | None = None,
        clock: SensorClock | None = None,
    ) -> None:
        self.source = source = watched.source
        self.number, self._rate_hz = number, source.sample_rate_hz
        self.scheduler = scheduler_for(watched, recogniser)
        self.sweep = self.scheduler if self.scheduler and self.scheduler.plan.is_swept else None
        """The scheduler, if it has more than one tuning."""
        self.inference = Inference(recogniser, source.offset_hz, number)
        self.collector = ClipCollector(source, clips)
        self.raw: RawBuffer | None = None
        self.waterfall: Waterfall | None = None
        self.center_frequency_hz = source.center_frequency_hz
        self.stream_s = self.lost_s = 0.0
        """As the reader thread counts them, with an outage that is going on."""
        self.gaps_s = self.masked_s = 0.0
        """Among the blocks taken so far: missing, and jammed or dead."""
        self.ended: Exception | None = None
        """EOFError or an InputError, once the source has ended."""
        self.is_stalled = self.is_hung = self._is_lost = False
        self._still_s, self._stepped_at = 0.0, time.monotonic()
        self._clock = None if source.pace == "reader" else clock
        self._health = InputHealth(self._rate_hz, self.sweep.longest_revisit_s if self.sweep else None)
        self._offset = 0  # samples
        self._drift_s, self._drift_since_s = math.inf, -math.inf
        self._next_sample: int | None = None  # of the run that is going on
        self._heard_at: float | None = None
        self.taken_s = self._settled_s = 0.0
        """The end of the last block, and the time up to which bursts have been given."""
        self._masked: deque[Range] = deque()
        self._dwell_ends: deque[tuple[float, DwellEnd]] = deque()

    @property
    def hearing(self) -> Hearing:
        source, centre_hz = self.source, self.source.center_frequency_hz
        ranges_hz = source.ranges_hz if isinstance(source, Radio) else None
        if self.scheduler:
            return Hearing(self._rate_hz, self.scheduler.plan.passbands_hz, ranges_hz)
        return Hearing(self._rate_hz, [band_hz] if (band_hz := self._band_hz(centre_hz)) else None, ranges_hz)

    def start(self, stack: ExitStack) -> None:
        """Start the threads, which end when the stack is closed."""
        kept = 2 * len(self.sweep.plan.tunings) + _RECENTRED_TUNINGS if self.sweep else KEPT_TUNINGS
        self._engine = stack.enter_context(Engine(self._rate_hz, self._infer, kept))
        self._reader = reader = SampleReader(self.source)
        if sweep := self.sweep:
            reader.follow(sweep.next_dwell, lambda: self._offset / self._rate_hz)
        self.inference.pressure = lambda done_s: reader.pressure(done_s - self._offset / self._rate_hz)
        self._reading = stack.enter_context(ExitStack())
        self._reading.enter_context(reader)

    def stop_reading(self) -> None:
        self._reading.close()

    def step(self, timeout_s: float) -> Iterator[Finding]:
        """Take the source's next item if it comes in time, and yield whatever is ready."""
        try:
            item = self._reader.get(timeout_s)
        except (EOFError, InputError) as error:
            self.ended, item = error, None
        before_s, offset_s = self.stream_s, self._offset / self._rate_hz
        self.lost_s, self.stream_s = self._reader.blind_s, self._reader.stream_s + offset_s
        if isinstance(self.source, Radio) and self.source.pace == "sender" and self.stream_s and not self.ended:
            yield from self._check_hang(item, self.stream_s == before_s)
        if isinstance(item, Block):
            yield from self._take(item)
            self._heard_at, self.is_stalled = time.monotonic(), False
        elif isinstance(item, DwellEnd):
            self._end_run()
            self._dwell_ends.append((self.taken_s, item))
        elif item:
            self._is_lost = item.trouble if item.topic == SOURCE_LOST else self._is_lost
            yield item
        elif self.ended or (self._heard_at and time.monotonic() - self._heard_at > _STALLED_S and self._is_lost):
            self._heard_at, self.is_stalled = None, True
            yield from self.finish()
        yield from self._findings(self._engine.poll())

    @property
    def began_at(self) -> float:
        """The Unix time at which the sensor's time was zero, by this source's samples."""
        return self._reader.began_at - self._offset / self._rate_hz

    @property
    def has_waiting(self) -> bool:
        """Whether `step` has an item to take at once."""
        return self._reader.has_waiting

    def steer(self, ended: DwellEnd, tracker: ScoredTracker, announced: Collection[int]) -> None:
        """Give the sweep its leads, once the tracker has all the bursts of a dwell."""
        assert self.sweep
        tracks, residents = tracker.tracks.values(), tracker.calibration.residents
        self.sweep.report(ended.time_s, find_leads(tracks, announced, residents, self.sweep.plan, self.number))

    def finish(self) -> Iterator[Finding]:
        """Yield all that the samples so far hold."""
        self._end_run()
        return self._findings(self._engine.drain())

    def _check_hang(self, item: Block | DwellEnd | Notice | None, is_still: bool) -> Iterator[Notice]:
        """Give notice of a driver's call that does not return, as the thread that is stuck in it cannot."""
        stepped_at, self._stepped_at = self._stepped_at, time.monotonic()
        # A pause of this process is no fault of the driver.
        self._still_s = self._still_s + min(self._stepped_at - stepped_at, POLL_S) if is_still and not item else 0.0
        if self._still_s >= _HUNG_S:
            if not (self.is_hung or self._is_lost):
                yield Notice(SOURCE_LOST, f"{self.source.name}: its driver does not answer", True)
            self.is_hung = True
        elif self.is_hung and item:
            # A notice of the reader's own takes the trouble over, and the reader ends that.
            if not (self._is_lost or (isinstance(item, Notice) and item.topic == SOURCE_LOST)):
                yield Notice(SOURCE_LOST, f"{self.source.name}: its driver answers again", False)
            self.is_hung = False

    def _take(self, block: Block) -> Iterator[Finding]:
        self._keep_time(block)
        first, centre_hz = block.first_sample + self._offset, block.center_frequency_hz
        start_s, end_s = first / self._rate_hz, (first + len(block.samples)) / self._rate_hz
        if (first, centre_hz) != (self._next_sample, self.center_frequency_hz):
            self._engine.restart(start_s, centre_hz)
        self._next_sample, self.taken_s = first + len(block.samples), end_s
        self.center_frequency_hz, self.gaps_s = centre_hz, block.lost_s
        backoff_db = block.chunk.backoff_db
        yield from self._health.check(block.samples, centre_hz, backoff_db)
        if self._health.blind:
            self.masked_s += end_s - start_s
            self._masked.append((start_s, end_s))
        # A track's power must not step with the gain.
        samples = block.samples * np.float32(10 ** (backoff_db / 20)) if backoff_db else block.samples
        self.collector.hear(first, samples, centre_hz, self._settled_s)
        if self.raw:
            self.raw.hear(start_s, block.first_sample, block.chunk, self._settled_s)
        yield from self._findings(self._engine.feed(samples))
        if self.waterfall:
            yield from self.waterfall.rows(first, samples, (centre_hz or 0.0) + self.source.offset_hz)

    def _keep_time(self, block: Block) -> None:
        """Set the offset at the first block, and again whenever the radio's crystal has drifted too far."""
        if not self._clock:
            return
        end_s = (block.first_sample + len(block.samples)) / self._rate_hz
        late_s = self._clock.time_s(block.arrived_at, end_s) - end_s - self._offset / self._rate_hz
        self._drift_s = min(self._drift_s, late_s)
        if end_s - self._drift_since_s >= _DRIFT_WINDOW_S:
            if abs(self._drift_s) > _MOST_DRIFT_S or math.isinf(self._drift_since_s):
                self._offset += round(self._drift_s * self._rate_hz)
            self._drift_s, self._drift_since_s = math.inf, end_s

    def _end_run(self) -> None:
        """Let the engine search the last samples now, and not only once the next have come."""
        self._engine.restart(self.taken_s, self.center_frequency_hz)
        self._next_sample = None

    def _infer(self, found: Found, pool: Pool) -> list[tuple[Found, Sequence[Recognised]]]:
        return [(replace(found, segments=[]), self.inference.detections(found, pool))]

    def _findings(self, results: Iterable[tuple[Found, Sequence[Recognised]]]) -> Iterator[Finding]:
        yield from self._ended_dwells()
        for found, bursts in results:
            since_s, self._settled_s = max(found.origin_s, self._settled_s), found.settled_s
            while self._masked and self._masked[0][0] < found.settled_s:
                start_s, end_s = self._masked.popleft()
                since_s += end_s - start_s
            yield Searched(bursts, since_s, found.settled_s, self._band_hz(found.center_frequency_hz))
            yield from self._ended_dwells()

    def _ended_dwells(self) -> Iterator[DwellEnd]:
        while self._dwell_ends and self._dwell_ends[0][0] <= self._settled_s + 0.5 / self._rate_hz:
            yield self._dwell_ends.popleft()[1]

    def _band_hz(self, centre_hz: float | None) -> Range | None:
        if not centre_hz:
            return None
        middle_hz = centre_hz + self.source.offset_hz
        return middle_hz - self._rate_hz / 2, middle_hz + self._rate_hz / 2


def heard_bursts(one: Input, is_over: Callable[[], bool]) -> Iterator[Detection | Notice]:
    """Yield an input's notices and untracked bursts until `is_over`. It follows emitters as `watch` does."""
    alerter = Alerter(Policy(), None)
    alerter.revisit_s = one.sweep.longest_revisit_s if one.sweep else 0.0
    with ExitStack() as stack:
        one.start(stack)
        is_last = False
        while not is_last:
            is_last = bool(one.ended) or is_over()
            for found in one.finish() if is_last else one.step(POLL_S):
                if isinstance(found, Searched):
                    for detection, _ in found.bursts:
                        alerter.add(detection)
                        yield detection
                    list(alerter.advance(found.settled_s, found.since_s, found.band_hz))
                elif isinstance(found, DwellEnd):
                    one.steer(found, alerter.tracker, alerter.announced)
                elif isinstance(found, Notice):
                    yield found
    if isinstance(one.ended, InputError):
        raise one.ended


def scheduler_for(watched: Watched, recogniser: Recogniser) -> Scheduler | None:
    """Plan the source's bands if it has any, and set a radio that needs only one tuning to that."""
    source = watched.source
    if not isinstance(source, Radio):
        if watched.bands:
            remedy = "Leave out its bands, or use soapy:driver=NAME, rtl_tcp://HOST or simulate"
            raise InputError(source.name, "cannot be tuned, so it cannot sweep", remedy)
        return None
    if not watched.bands:
        source.require_center()
        return None
    plan = plan_sweep(source, watched.bands, recogniser.classes)
    source.center_frequency_hz = plan.tunings[0].center_frequency_hz
    return Scheduler(plan)
