"""The live sensor's main loop, which joins its parts.

Each of its `inputs` searches one source. Each burst that comes back goes to the alerter, the clip collector and the
console, and after each dwell of a sweep the tracks go back to its scheduler. Alerts go to the journal and the sinks,
as do the troubles and heartbeats of `status_reporter`.
"""

import errno
import math
import queue
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.paths import optional_path
from rfwarden.core.text import format_seconds
from rfwarden.live.alerts import Alerter, Change, Renaming
from rfwarden.live.clips import AlertRecorder, Clips, Provenance
from rfwarden.live.console_state import ConsoleState, Installation
from rfwarden.live.events import CRASHED, SOURCE_LOST, STOPPED, Alert, Health, Notice
from rfwarden.live.inputs import Finding, Input, Searched, SensorClock
from rfwarden.live.inputs import Watched as Watched
from rfwarden.live.model_reload import ModelReloader
from rfwarden.live.policy import Policy, load_policy
from rfwarden.live.sinks import Dispatcher, open_sink
from rfwarden.live.sources import Source
from rfwarden.live.sources.playback import Replay
from rfwarden.live.sources.radio import Radio
from rfwarden.live.sources.reader import DwellEnd
from rfwarden.live.status_reporter import StatusReporter
from rfwarden.live.sweep_plan import unheard_links
from rfwarden.live.updates import Updates
from rfwarden.live.waterfall import Coverage, Waterfall, WaterfallRow
from rfwarden.model.calibration import Calibration
from rfwarden.scan.detection import Detection
from rfwarden.scan.warm_up import warm_up
from rfwarden.scan.waveforms import BestBursts
from rfwarden.storage import home_folder, home_path

Event = Detection | Alert | Notice
_POLL_S = 0.01
_HOUSEKEEPING_S = 0.2
_MIN_SHOWN_BURSTS = 3  # of a track, for the console


@dataclass(frozen=True)
class WatchOptions:
    """The options of `rfwarden watch`."""

    model: str = "drones"
    policy: Policy | Path | None = None
    sinks: tuple[str, ...] = field(default=(), repr=False)  # a URL may hold a password
    position: tuple[float, float] | None = None
    name: str | None = None
    """The sensor's name in events. The default is the host name."""
    clip_quota_mb: float = 500
    home: Path | None = None
    waterfall: bool = False
    keep_iq_s: float = 0.0
    """How much raw IQ is kept on each side of an alert."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "home", optional_path(self.home))  # Python callers give strings too
        if isinstance(self.policy, str):
            object.__setattr__(self, "policy", Path(self.policy))


class Watch:
    """A live sensor. It takes one source, or several with their bands.

    Making one does all the checking and compiling that it can, and `events` runs it.

    >>> from tempfile import TemporaryDirectory
    >>> from rfwarden.live.sources import open_source
    >>> from rfwarden.recordings import Overrides
    >>> with TemporaryDirectory() as home:
    ...     watch = Watch(open_source("simulate", Overrides()), WatchOptions(home=Path(home)))
    >>> watch.health.sample_rate_hz, watch.health.bursts
    (4000000.0, 0)
    """

    def __init__(self, source: Source | Sequence[Watched], options: WatchOptions = WatchOptions()) -> None:
        watched = [Watched(source)] if isinstance(source, Source) else source
        self._options = options
        self._notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._clips, self._best, self._updates = Clips(), BestBursts(), Updates()
        with ExitStack() as on_failure:
            for each in watched:
                on_failure.callback(each.source.close)
            self._set_up(watched)
            on_failure.pop_all()
        self._bursts = 0
        self._stop = threading.Event()
        self.began_at: float | None = None
        """The Unix time at which the sources were opened."""
        self._renamings: deque[tuple[Renaming, float]] = deque()  # each with the stream's time at its model's start
        self.console_state = ConsoleState(self.health, self._models, self._installation)
        warm_up(self._models.recogniser)

    def _set_up(self, watched: Sequence[Watched]) -> None:
        options, names = self._options, [each.source.name for each in watched]
        if not watched:
            raise InputError("watch", "has no source", "Give at least one")
        sensor = options.name or socket.gethostname()
        sinks = [open_sink(url, options.position, sensor, home_path(options.home) / "sinks") for url in options.sinks]
        self._models = ModelReloader(options.model, options.home, self._notices.put)
        recogniser, clock = self._models.recogniser, SensorClock() if len(watched) > 1 else None
        first = watched[0].source
        self.recorded_at = first.recording.start_time if isinstance(first, Replay) and not clock else None
        """The Unix time of the first sample, if the source is a dated recording."""
        policy = load_policy(options.policy, recogniser.labels)
        self._models.policy = policy
        self._alerter = Alerter(policy, recogniser.model.manifest.calibration, self._now, position=options.position)
        self._inputs = [Input(each, recogniser, number, self._clips, clock) for number, each in enumerate(watched)]
        self._names = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
        self._alerter.revisit_s = max((each.sweep.longest_revisit_s for each in self._inputs if each.sweep), default=0)
        for each in self._inputs if options.waterfall else ():
            each.waterfall = Waterfall(each.source.sample_rate_hz, each.number, each.sweep.plan if each.sweep else None)
        radios = (
            Coverage(name, each.sweep.plan.bands, each.sweep.longest_revisit_s) if each.sweep else Coverage(name)
            for each, name in zip(self._inputs, self._names, strict=True)
        )
        self._installation = Installation(sensor, options.position, options.home, tuple(radios))
        self._recorder = AlertRecorder(
            sensor, _clip_folder(options.home), options.clip_quota_mb * 1e6, self._notices.put, self._provenance
        )
        if options.keep_iq_s:
            if not options.clip_quota_mb:
                raise InputError("--keep-iq", "has no room, as --clip-quota is 0", "Raise that, or leave this out")
            for each in self._inputs:
                each.raw = self._recorder.raw_buffer(each.source, options.keep_iq_s)
        self._dispatcher = Dispatcher(sinks, options.home, sensor, self._notices.put, position=options.position)
        self._status = StatusReporter(
            sensor, self._inputs, self._names, self._notices, self._dispatcher, lambda: self.health
        )

    @property
    def summary(self) -> list[str]:
        """What to tell the user at the start: the sources' warnings, each band's revisit time and the unheard links."""
        lines: list[str] = []
        for each, name in zip(self._inputs, self._names, strict=True):
            lines += each.source.warnings
            prefix = f"{name}, " * (len(self._inputs) > 1)
            if each.raw and each.raw.reach_s < self._options.keep_iq_s:
                kept = format_seconds(each.raw.reach_s, 2)
                lines.append(f"{prefix}Raw IQ is kept for {kept} on each side of an alert: no more fits at this rate.")
            lines += [prefix + line for line in (each.scheduler.describe() if each.scheduler else ())]
        if any(isinstance(each.source, Radio) for each in self._inputs):
            lines += unheard_links([each.hearing for each in self._inputs], self._models.recogniser.classes)
        return lines

    @property
    def health(self) -> Health:
        first, stream_s = self._inputs[0], max(each.stream_s for each in self._inputs)
        return Health(
            ", ".join(self._names),
            first.source.sample_rate_hz,
            None if first.sweep else first.center_frequency_hz,
            self._models.name,
            stream_s,
            min(sum(self._blind_s(each, stream_s) for each in self._inputs), stream_s),
            self._bursts,
            self._status.troubles.messages,
            ", ".join(band.name for band in first.sweep.plan.bands) if first.sweep else None,
        )

    @staticmethod
    def _blind_s(one: Input, stream_s: float) -> float:
        """Return an input's blind time. One that has failed or hangs is blind for as long as the others go on."""
        return (
            one.lost_s + one.masked_s + (stream_s - one.stream_s) * (isinstance(one.ended, InputError) or one.is_hung)
        )

    def _now(self) -> float:
        """Return the Unix time of an alert."""
        return self.recorded_at + self._inputs[0].taken_s if self.recorded_at else time.time()

    def _provenance(self) -> Provenance:
        origin = self.recorded_at or min(each.began_at for each in self._inputs)
        return Provenance(origin, self._models.name, self._models.recogniser.model)

    def stop(self) -> None:
        """Make `events` end soon, once it has yielded what is left. This is safe in a signal handler."""
        self._stop.set()

    def events(self, on_wait: Callable[[], object] = lambda: None) -> Iterator[Event]:
        """Yield bursts, alerts and notices until every source ends or `stop` is called. Open alerts then close.

        `on_wait` is called before each wait for samples, which is a good time to flush output.
        """
        failure, reason = None, STOPPED
        with self._dispatcher:
            self._status.send_heartbeat(f"Started watching {self.health.source}.", self._dispatcher.down_s)
            try:
                yield from self._run(on_wait)
            except InputError as error:
                failure = error
            except Exception as error:
                reason = CRASHED
                self._notices.put(Notice(CRASHED, f"The sensor failed with {type(error).__name__}.", True))
                raise
            finally:  # also when the caller drops the iterator
                last = self._finish(reason, failure)
        yield from last
        yield from self._status.take_waiting()
        if failure:
            raise failure

    def _finish(self, reason: str, failure: InputError | None) -> list[Event]:
        self._stop.set()
        last: list[Event] = [*self._status.record_waiting()]
        if failure and SOURCE_LOST not in self._status.troubles.kinds:
            self._status.record(Notice(SOURCE_LOST, str(failure), True))
        last += self._announce(self._alerter.close(reason))
        for each in self._inputs:
            if each.raw:
                each.raw.close()
        self._recorder.close()
        last += self._status.record_waiting()
        self._status.troubles.stopped = True
        self._status.send_heartbeat("Stopped.")
        self._dispatcher.finish_deliveries()
        return [*last, *self._status.record_waiting()]

    def _run(self, on_wait: Callable[[], object]) -> Iterator[Event]:
        threading.Thread(target=self._models.follow, args=(self._stop,), daemon=True).start()
        self.began_at = time.time()
        with ExitStack() as stack:
            for each in self._inputs:
                each.start(stack)
            yield from self._listen(on_wait)
            for each in reversed(self._inputs):
                each.stop_reading()
            for each in self._inputs:
                yield from self._take(each, each.finish())
            yield from self._settled_bursts(math.inf)
            self._status.report_shedding(calm_s=0.0)
        for each in self._inputs:
            if isinstance(each.ended, InputError) and self._is_fatal(each):
                raise each.ended

    def _is_fatal(self, failed: Input) -> bool:
        """Say whether a source's failure ends the sensor: if it never gave a sample, or if no other is left."""
        return not failed.stream_s or all(each.ended for each in self._inputs)

    def _listen(self, on_wait: Callable[[], object]) -> Iterator[Event]:
        housekept_at = 0.0
        while not self._stop.is_set() and (running := [each for each in self._inputs if not each.ended]):
            on_wait()
            # A source that can wait is not read ahead of others that can.
            earliest_s = min((each.taken_s for each in running if each.source.pace == "reader"), default=0.0)
            due = [each for each in running if each.source.pace != "reader" or each.taken_s <= earliest_s]
            timeout_s = 0.0 if any(each.has_waiting for each in due) else _POLL_S / len(due)
            for each in due:
                yield from self._take(each, each.step(timeout_s))
                if isinstance(each.ended, InputError) and self._is_fatal(each):
                    return
            if all(each.is_stalled for each in self._inputs):
                yield from self._settled_bursts(math.inf)
            yield from self._status.record_waiting()
            if time.monotonic() - housekept_at > _HOUSEKEEPING_S:
                housekept_at = time.monotonic()
                self._housekeep()

    def _take(self, one: Input, findings: Iterable[Finding]) -> Iterator[Event]:
        for found in findings:
            if isinstance(found, Searched):
                yield from self._rename(found)
                yield from self._track_bursts(one, found)
                yield from self._settled_bursts(found.settled_s)
                yield from self._announce(self._alerter.advance(found.settled_s, found.since_s, found.band_hz))
            elif isinstance(found, DwellEnd):
                one.steer(found, self._alerter.tracker, self._alerter.announced)
            elif isinstance(found, WaterfallRow):
                self.console_state.show_row(found)
            elif isinstance(found, Notice):
                yield self._status.record_input(found, one)

    def _rename(self, searched: Searched) -> Iterator[Alert]:
        """Apply the user's names once the old model's last bursts are tracked, as those would bring back the old."""
        classes = searched.bursts[0][0].classes if searched.bursts else None
        while self._renamings:
            renaming, since_s = self._renamings[0]
            if classes is not renaming.classes and searched.since_s < since_s:
                return
            yield from self._announce(self._alerter.rename(self._renamings.popleft()[0]))

    def _track_bursts(self, one: Input, searched: Searched) -> Iterator[Event]:
        for found, subband in searched.bursts:
            detection, changes = self._alerter.add(found)
            track = self._alerter.tracker.tracks[detection.track or 0]
            # A lone unknown burst is seldom worth a down-conversion.
            wanted = track.suspect or self._alerter.is_wanted(track) or (not track.cleared and track.bursts > 1)
            if wanted and (detection.continuous or not track.continuous) and one.collector.cut(detection):
                self._recorder.grown(track.number, self._clips[track.number])
            self._bursts += 1
            self._best.add(detection, subband)
            self.console_state.show_burst(detection, subband, track.kind)
            alerts = self._announce(changes)
            for alert in alerts:
                if one.raw and alert.event == "appeared":
                    one.raw.keep(alert.id, alert.track.last_s)
            yield from alerts
            self._alerter.tracker.hold(detection)
            yield from self._settled_bursts(detection.burst.start_s)

    def _settled_bursts(self, time_s: float) -> Iterator[Detection]:
        """Yield the bursts that need wait no longer for their emitters' verdicts."""
        return (detection for detection, _ in self._alerter.tracker.release(time_s))

    def _announce(self, changes: Iterable[Change]) -> list[Alert]:
        """Send all the alerts before any is yielded, as the caller may drop the iterator at any one."""
        changes = [replace(each, track=self._best.described(each.track)) for each in changes]
        alerts = [self._recorder.alert(each, self._now(), self._clips.get(each.track.id)) for each in changes]
        self._updates.follow(alerts)
        for alert in alerts:
            self._dispatcher.send(alert)
            self.console_state.show_alert(alert)
        return [alert for alert in alerts if not alert.allowed]

    def _housekeep(self) -> None:
        recogniser, tracks = self._models.recogniser, self._alerter.tracker.tracks
        self._renamings += ((each, max(one.taken_s for one in self._inputs)) for each in self._models.renamings())
        for each in self._inputs:
            each.inference.recogniser = recogniser
        self._alerter.tracker.calibration = recogniser.model.manifest.calibration or Calibration()
        for number in self._clips.keys() - tracks.keys():
            del self._clips[number]
        self.console_state.keep_only(tracks.keys())
        self._best.keep_only(tracks.keys())
        shown = (
            self._alerter.view(number)
            for number, each in tracks.items()
            if each.bursts >= _MIN_SHOWN_BURSTS or each.claims or each.confirmed
        )
        self.console_state.update(self.health, tuple(self._best.described(each, measure=False) for each in shown))
        for update in self._updates.due(
            lambda each: self._best.described(self._alerter.view(each), False), self._now()
        ):
            self._dispatcher.send(update)
        self._status.housekeep()


def _clip_folder(home: Path | None) -> Path:
    """Return the clips' folder. An unusable home is refused, but a full disk does not stop the sensor."""
    try:
        return home_folder(home, "clips")
    except InputError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return home_path(home) / "clips"
