"""What a running sensor reports of itself: each trouble's start, loss and end, and the heartbeats."""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rfwarden.live.events import HEARTBEAT_S, Health, Notice
from rfwarden.live.health import Troubles
from rfwarden.live.inputs import Input
from rfwarden.live.sinks import Dispatcher

_SHEDDING = "shedding"
_SHEDDING_CALM_S = 5.0


class StatusReporter:
    """Runs in the sensing thread. Other threads put their notices into `notices`. `names` are those of the inputs."""

    def __init__(
        self,
        sensor: str,
        inputs: Sequence[Input],
        names: Sequence[str],
        notices: queue.SimpleQueue[Notice],
        dispatcher: Dispatcher,
        health: Callable[[], Health],
    ) -> None:
        self.troubles = Troubles(sensor)
        self._inputs, self._names, self._notices = inputs, names, notices
        self._dispatcher, self._health = dispatcher, health
        self._heartbeat_at = self._shed_at = 0.0
        self._shed_seen = self._shed_told = 0  # counts of bursts

    def housekeep(self) -> None:
        self.report_shedding(_SHEDDING_CALM_S)
        if time.monotonic() - self._heartbeat_at >= HEARTBEAT_S:
            self.send_heartbeat()

    def send_heartbeat(self, message: str | None = None, down_s: float | None = None) -> None:
        """Send a heartbeat. The journal first gets each open trouble's loss, as its end may never be seen."""
        self._heartbeat_at, now = time.monotonic(), time.time()
        for status in self.troubles.losses(now, self._blind_s):
            self._dispatcher.send(status, journal_only=True)
        self._dispatcher.send(self.troubles.heartbeat(self._health(), now, message, down_s))

    def record(self, notice: Notice) -> None:
        """Send a trouble's start and end to the sinks, each with a heartbeat, and its updates to the journal."""
        was_open = self.troubles.is_open(notice)
        if notice.trouble:
            # The reader may have counted this trouble's first gap already, but no block after that gap has been taken.
            before_s = sum(each.gaps_s + each.masked_s for each in self._concerned(notice.source))
            self._dispatcher.send(self.troubles.begin(notice, time.time(), before_s), journal_only=was_open)
        elif was_open:
            self._dispatcher.send(self.troubles.end(notice, time.time(), self._blind_s(notice.source)))
        if notice.trouble != was_open and not self.troubles.stopped:
            self.send_heartbeat()

    def record_input(self, notice: Notice, one: Input) -> Notice:
        """Record and return an input's notice. Among several it gets a name, and is not fatal while another goes on."""
        if len(self._inputs) > 1:
            name, is_last = self._names[one.number], all(each.ended or each is one for each in self._inputs)
            rest = notice.message.removeprefix(one.source.name)
            message = name + rest if rest != notice.message else f"{name}: {rest}"
            notice = replace(notice, message=message, source=name, fatal=notice.fatal and is_last)
        self.record(notice)
        return notice

    def record_waiting(self) -> Iterator[Notice]:
        for notice in self.take_waiting():
            self.record(notice)
            yield notice

    def take_waiting(self) -> Iterator[Notice]:
        while not self._notices.empty():
            yield self._notices.get()

    def report_shedding(self, calm_s: float) -> None:
        """Start a trouble at the first burst that is shed, and end it after `calm_s` without one."""
        shed = sum(each.inference.shed_bursts for each in self._inputs)
        if shed > self._shed_seen:
            if self._shed_seen == self._shed_told:
                message = "There are too many bursts to keep up with, so the commonest and faintest are skipped."
                self._notices.put(Notice(_SHEDDING, message, True))
            self._shed_seen, self._shed_at = shed, time.monotonic()
        if shed > self._shed_told and time.monotonic() - self._shed_at >= calm_s:
            message = f"The sensor keeps up again. Bursts that were skipped: {shed - self._shed_told:,}."
            self._notices.put(Notice(_SHEDDING, message, False))
            self._shed_told = shed

    def _concerned(self, source: str | None) -> list[Input]:
        return [each for each, name in zip(self._inputs, self._names, strict=True) if source in (None, name)]

    def _blind_s(self, source: str | None) -> float:
        return sum(each.lost_s + each.masked_s for each in self._concerned(source))
