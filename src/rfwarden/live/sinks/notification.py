"""Messages to people, through Apprise: ntfy, Telegram, Slack, e-mail and its other services.

The rate is limited by exponential back-off, for each subject apart. After n messages on a subject within four hours,
the next waits until

    min(30 s x 2^(n - 1), longest hold)

after the last. So the first news of a subject goes at once. Every message also sums up all that was being held.
"""

import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from pydantic import BaseModel

from rfwarden.core.atomic import make_folder, replacing
from rfwarden.core.errors import InputError
from rfwarden.live.events import STOPPED, Alert, Report
from rfwarden.live.journal import sink_key
from rfwarden.live.sinks.messages import Gravity, compose, is_blinding
from rfwarden.live.sinks.sink import NETWORK_TIMEOUT_S, PacedSink, check_status, secret_tag, withheld_logs

_FIRST_HOLD_S, _LONGEST_HOLD_S, _LONGEST_DRONE_HOLD_S = 30.0, 900.0, 120.0
_MEMORY_S = 4 * 3600.0
_DRONE = "drone"
_TYPES = {
    Gravity.ROUTINE: NotifyType.INFO,
    Gravity.WARNING: NotifyType.WARNING,
    Gravity.PAST_DRONE: NotifyType.WARNING,
    Gravity.NOT_WATCHING: NotifyType.FAILURE,
    Gravity.DRONE: NotifyType.FAILURE,
}


class _Sent(BaseModel):
    format: Literal[1] = 1
    messages: list[tuple[float, list[str]]] = []
    """The Unix time and the subjects of each."""


class Holds:
    """The recent messages. They are kept in a file, or a sensor that keeps restarting would ring all night."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._sent = path, _Sent()
        with suppress(OSError, ValueError):  # forgetting costs a message too many, and never one too few
            self._sent = _Sent.model_validate_json(path.read_bytes()) if path else self._sent

    def is_due(self, subject: str, now: float) -> bool:
        recent = self._recent(now)
        times = [sent_at for sent_at, subjects in recent if subject in subjects]
        # Whoever last heard from a running sensor must hear that it has stopped.
        if not times or (subject == STOPPED and STOPPED not in recent[-1][1]):
            return True
        longest_s = _LONGEST_DRONE_HOLD_S if subject.startswith(_DRONE) else _LONGEST_HOLD_S
        return now - times[-1] >= min(_FIRST_HOLD_S * 2 ** min(len(times) - 1, 32), longest_s)

    def count(self, subjects: Collection[str], now: float) -> None:
        self._sent.messages = [*self._recent(now), (now, sorted(subjects))]
        if self._path:
            with suppress(InputError):  # the journal reports a disk that fails
                make_folder(self._path.parent, "--home", mode=0o700)
                with replacing(self._path) as file:
                    file.write(self._sent.model_dump_json().encode())

    def _recent(self, now: float) -> list[tuple[float, list[str]]]:
        return [each for each in self._sent.messages if 0 <= now - each[0] < _MEMORY_S]


class NotificationSink(PacedSink):
    """Sends to one recipient. `folder` is where it keeps the times of its recent messages."""

    longest_retry_s = 60.0  # public services ban a client that keeps failing

    def __init__(self, url: str, folder: Path | None = None, clock: Callable[[], float] = time.time) -> None:
        self._service = _service(url)
        self.name = f"{self._service.service_name} ({secret_tag(url)})"
        self._holds = Holds(folder and folder / f"{sink_key(self.name)}.json")
        self._clock = clock
        self._claimed: dict[str, set[str]] = {}
        """For each open alert, the parts of its identity that have been passed on."""
        self._open_drones: set[str] = set()

    def wants(self, report: Report) -> bool:
        """Take a run's first and last heartbeat, and only those updates that bring a name or more of an identity."""
        if not isinstance(report, Alert):
            return report.event != "heartbeat" or report.message is not None
        is_open_drone = report.track.drone and report.event != "left"
        (self._open_drones.add if is_open_drone else self._open_drones.discard)(report.id)
        told = self._claimed.pop(report.id, set())
        parts = ("serial", "latitude", "operator_latitude")
        claimed = {part for part in parts if getattr(report.track.identity, part, None) is not None}
        if report.event == "left":
            return report.reason != "joined"  # the drone is still there, under another alert
        self._claimed[report.id] = told | claimed
        return report.event != "updated" or report.reason is not None or not claimed <= told

    def select(self, waiting: Sequence[Report]) -> Sequence[Report]:
        now = self._clock()
        # The alerts that a stop closes wait for its last heartbeat, and go in that message.
        subjects = {_subject(each) for each in waiting if each.reason != STOPPED}
        return waiting if any(self._holds.is_due(each, now) for each in subjects) else ()

    def deliver_all(self, reports: Sequence[Report]) -> None:
        message = compose(reports, self._clock(), len(self._open_drones))
        # The service is called directly. Apprise.notify would send from a thread that holds up the process's exit,
        # retry on its own, and count a failure as a success if the URL says optional=yes.
        with withheld_logs() as said:
            try:
                is_sent = self._service.notify(
                    body=message.body,
                    title=message.title,
                    notify_type=_TYPES[message.gravity],
                    body_format=NotifyFormat.TEXT,
                )
            except Exception as error:  # its text may hold the URL
                raise ConnectionError(f"Apprise failed with {type(error).__name__}") from None
        if not is_sent:
            if status := re.search(r"error=([345]\d\d)", " ".join(said)):
                check_status(int(status[1]))
            raise ConnectionError("no connection, or the service did not take the message")
        self._holds.count(set(map(_subject, reports)), self._clock())


def _subject(report: Report) -> str:
    """Return the subject whose rate the event counts towards. Nothing that comes from the air makes a new one."""
    if isinstance(report, Alert):
        if report.event == "left":
            return "left" if report.track.drone else "other"
        return f"{_DRONE if report.track.drone else 'emitter'} {report.event} {report.track.label}"
    if report.event == "heartbeat":
        return STOPPED if report.state == "stopped" else "started"
    if report.event == "trouble" and is_blinding(report):
        return f"trouble {report.kind}"
    return "recovered" if is_blinding(report) else "other"


def _service(url: str) -> NotifyBase:
    """Return Apprise's service for a URL. Nothing is sent, and no error quotes the URL."""
    asset = AppriseAsset(
        app_id="rfwarden",
        app_desc="rfwarden",
        app_url="",
        image_url_mask="",  # or each phone would fetch Apprise's icon from GitHub
        image_url_logo="",
        image_path_mask=False,
        http_redirects=False,  # a redirected POST becomes a GET, which succeeds and delivers nothing
    )
    with withheld_logs():
        service = Apprise.instantiate(url, asset)
    subject = f"the {url.partition(':')[0].lower()}:// sink"
    if service is None:
        remedy = "Give a path, an https://, mqtt:// or cot+udp:// address, or a URL as Apprise's manual writes it"
        raise InputError(subject, "is not an address that rfwarden or Apprise can send to", remedy)
    service.retry = 0  # the length counts retries
    if len(service) > 1:
        remedy = "Give a sink for each, so that one that fails does not make the others get each message again"
        raise InputError(subject, f"has {len(service)} recipients", remedy)
    for timeout in ("socket_connect_timeout", "socket_read_timeout"):
        if timeout not in vars(service):  # the URL does not set it
            setattr(service, timeout, max(getattr(service, timeout), NETWORK_TIMEOUT_S))
    return service
