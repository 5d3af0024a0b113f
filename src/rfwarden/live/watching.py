"""A live sensor: from a source to bursts, alerts and notices."""

import queue
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.live.alerting import Alerter, Change, view
from rfwarden.live.board import Mark
from rfwarden.live.clips import Clipper
from rfwarden.live.display import Display
from rfwarden.live.events import Alert, Health, Notice
from rfwarden.live.input_health import InputHealth
from rfwarden.live.intake import Block, Intake
from rfwarden.live.models import ModelKeeper
from rfwarden.live.policy import Policy, read_policy
from rfwarden.live.reporting import Reporter
from rfwarden.live.sinks import Dispatcher, open_sink
from rfwarden.live.sources import Source
from rfwarden.live.waterfall import Waterfall
from rfwarden.model.calibration import Calibration
from rfwarden.scan.engine import Described, Engine
from rfwarden.scan.pipeline import Detection, detections
from rfwarden.store.home import home_folder

Event = Detection | Alert | Notice
_POLL_S = 0.01
_UPKEEP_S = 0.2
_STALLED_S = 1.5  # without a sample; what the detector still holds is then searched, so that it raises its alerts
_FEWEST_SHOWN = 3  # bursts


@dataclass(frozen=True)
class WatchOptions:
    model: str = "drones"
    policy: Path | None = None
    sinks: tuple[str, ...] = ()
    position: tuple[float, float] | None = None
    name: str | None = None
    """The sensor's, if not this machine's."""
    clip_quota_mb: float = 500
    home: Path | None = None
    waterfall: bool = False


class Watch:
    def __init__(self, source: Source, options: WatchOptions = WatchOptions()) -> None:
        """Checks all that can be checked before the first sample."""
        self._source, self._options = source, options
        self._notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._sinks = [open_sink(url, options.position) for url in options.sinks]
        self._models = ModelKeeper(options.model, options.home, self._notices.put)
        manifest = self._models.recogniser.model.manifest
        self._alerter = Alerter(
            read_policy(options.policy, manifest.labels) if options.policy else Policy(), manifest.calibration
        )
        self._clipper = Clipper(source.sample_rate_hz, source.offset_hz)
        self._reporter = Reporter(
            options.name or socket.gethostname(),
            home_folder(options.home, "clips"),
            options.clip_quota_mb * 1e6,
            self._notices.put,
        )
        self._troubles: dict[str, str] = {}
        self._tunings: list[tuple[float, float | None]] = []
        self._next_sample, self._bursts, self._blind_s = 0, 0, 0.0
        self._stop = threading.Event()
        self.began_at: float | None = None
        """The Unix time at which the source was opened."""
        self.board = Display(self.health, self._name_track)

    @property
    def health(self) -> Health:
        source, centre_hz = self._source, self._tunings[-1][1] if self._tunings else self._source.center_frequency_hz
        stream_s, troubles = self._next_sample / source.sample_rate_hz, tuple(self._troubles.values())
        return Health(
            source.name,
            source.sample_rate_hz,
            centre_hz,
            self._models.name,
            stream_s,
            self._blind_s,
            self._bursts,
            troubles,
        )

    def stop(self) -> None:
        """`events` ends soon, once it has given what is left. Safe in a signal handler."""
        self._stop.set()

    def events(self) -> Iterator[Event]:
        """Until the source ends or `stop` is called. Whoever is still there then gets a leaving alert."""
        failure = None
        try:
            with Dispatcher(self._sinks, home_folder(self._options.home, "spool"), self._notices.put) as dispatcher:
                for event in self._run():
                    if isinstance(event, Alert):
                        dispatcher.send(event)
                        self.board.show(event)
                    yield event
        except InputError as error:
            failure = error
        finally:
            self._stop.set()
            self._reporter.close()
        yield from self._waiting_notices()
        if failure:
            raise failure

    def _run(self) -> Iterator[Event]:
        source, failure = self._source, None
        threading.Thread(target=self._models.follow, args=(self._stop,), daemon=True).start()
        with Engine(source.sample_rate_hz, source.offset_hz, self._models.recogniser) as engine:
            engine.start_assistant().result()
            self.began_at = time.time()
            try:
                with suppress(EOFError), Intake(source) as intake:
                    yield from self._listen(intake, engine)
            except InputError as error:
                failure = error
            yield from self._digest(engine.finish())
            yield from self._announce(self._alerter.advance(engine.settled_s, everything=True))
        if failure:
            raise failure

    def _listen(self, intake: Intake, engine: Engine) -> Iterator[Event]:
        rate_hz, input_health, waterfall = (
            self._source.sample_rate_hz,
            InputHealth(self._source.sample_rate_hz),
            Waterfall(self._source.sample_rate_hz),
        )
        heard_at, kept_up_at = None, 0.0
        while not self._stop.is_set():
            try:
                item = intake.get(_POLL_S)
            finally:
                self._blind_s = intake.blind_s
            if isinstance(item, Notice):
                self._notices.put(item)
            elif item:
                yield from self._take(item, engine)
                for notice in input_health.check(item.samples):
                    self._notices.put(notice)
                if self._options.waterfall and (row := waterfall.row(item.first_sample, item.samples)):
                    self.board.show(row)
                heard_at = time.monotonic()
            elif heard_at and time.monotonic() - heard_at > _STALLED_S and "source" in self._troubles:
                heard_at = None
                yield from self._digest(engine.finish(self._next_sample / rate_hz))
            yield from self._digest(engine.poll())
            yield from self._waiting_notices()
            if time.monotonic() - kept_up_at > _UPKEEP_S:
                kept_up_at = time.monotonic()
                self._keep_up(engine)

    def _take(self, block: Block, engine: Engine) -> Iterator[Event]:
        rate_hz = self._source.sample_rate_hz
        if block.first_sample != self._next_sample:
            self._alerter.blind(self._next_sample / rate_hz, block.first_sample / rate_hz)
            yield from self._digest(engine.finish(block.first_sample / rate_hz))
        if not self._tunings or self._tunings[-1][1] != block.center_frequency_hz:
            self._tunings = [*self._tunings[-1000:], (block.first_sample / rate_hz, block.center_frequency_hz)]
        self._next_sample = block.first_sample + len(block.samples)
        self._clipper.hear(block.first_sample, block.samples, engine.settled_s)
        yield from self._digest(engine.feed(block.samples))
        yield from self._announce(self._alerter.advance(engine.settled_s))

    def _digest(self, batches: Iterable[Described]) -> Iterator[Event]:
        for found in (each for batch in batches for each in detections(batch)):
            centre_hz = next(
                (hz for from_s, hz in reversed(self._tunings) if from_s <= found.burst.start_s + 1e-9), None
            )
            detection, changes = self._alerter.add(
                found if centre_hz is None else replace(found, frequency_hz=centre_hz + found.burst.offset_hz)
            )
            track = self._alerter.tracker.tracks[detection.track or 0]
            # A lone unknown burst is seldom worth the cutting.
            if (track.drone or (not track.label and track.bursts > 1)) and self._clipper.cut(detection):
                self._reporter.grown(track.number, self._clipper.clips[track.number])
            self._bursts += 1
            self.board.show(Mark(detection.burst, track.number, track.label, track.drone))
            yield from self._announce(changes)
            yield detection

    def _announce(self, changes: Iterable[Change]) -> Iterator[Alert]:
        for change in changes:
            yield self._reporter.alert(change, time.time(), self._clipper.clips.get(change[1].id))

    def _keep_up(self, engine: Engine) -> None:
        engine.recogniser, tracks = self._models.recogniser, self._alerter.tracker.tracks
        self._alerter.calibration = engine.recogniser.model.manifest.calibration or Calibration()
        for number in self._clipper.clips.keys() - tracks.keys():
            del self._clipper.clips[number]
        self.board.update(self.health, tuple(view(each) for each in tracks.values() if each.bursts >= _FEWEST_SHOWN))

    def _waiting_notices(self) -> Iterator[Notice]:
        while not self._notices.empty():
            notice = self._notices.get()
            self._troubles.pop(notice.topic, None)
            if notice.trouble:
                self._troubles[notice.topic] = notice.message
            yield notice

    def _name_track(self, track: int, label: str, drone: bool) -> None:
        if (clip := self._clipper.clips.get(track)) is None:
            raise InputError(
                f"track {track}", "has ended, or has no clear burst to learn from", "Try when it sends again"
            )
        self._models.enrol(clip.copy(), label, drone)
