"""The interface of a sink, and what the network sinks share: addresses, HTTP statuses and keeping secrets."""

import hashlib
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from http.client import responses
from typing import Protocol
from urllib.parse import unquote, urlsplit

from rfwarden.core.errors import InputError
from rfwarden.core.text import host_and_port
from rfwarden.live.events import Report

NETWORK_TIMEOUT_S = 10.0
"""Room for a TLS handshake over a slow mobile link."""
_REFUSALS = (400, 409, 413, 415, 422)  # statuses that blame the event
_TALKATIVE = ("apprise", "httpcore", "httpx", "oauthlib", "requests", "urllib3")  # they log URLs and headers
_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


class RefusedError(Exception):
    """The sink is up, but will not take this event."""


class Sink(Protocol):
    """A destination for events, used by one thread. OSError means that it is down: `close` and a retry follow."""

    name: str
    """Identifies the sink in the outbox, also across restarts. It must hold no password."""

    def deliver(self, report: Report, inherited: bool) -> None:
        """Send one event, or raise `RefusedError`. An `inherited` one is of an earlier run, so it is not current."""

    def keep_alive(self) -> None:
        """Keep the connection alive. It is called about once a second while no event waits."""

    def close(self) -> None:
        """Drop the connection. The next call must connect again."""


class PacedSink(ABC):
    """A `Sink` that limits its rate, and keeps no connection. The events that it holds back stay in the outbox."""

    name: str
    longest_retry_s = 10.0

    def wants(self, report: Report) -> bool:
        """Say whether to queue an event. It is asked once for each, in order, by the thread that senses."""
        return True

    @abstractmethod
    def select(self, waiting: Sequence[Report]) -> Sequence[Report]:
        """Return those of the waiting events that may go now. It is asked about once a second."""

    @abstractmethod
    def deliver_all(self, reports: Sequence[Report]) -> None:
        """Send the events, or raise as `Sink.deliver` does."""

    def deliver(self, report: Report, inherited: bool) -> None:
        self.deliver_all([report])

    def keep_alive(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


def failure_cause(error: Exception) -> str:
    """Return why a delivery failed. An error that no sink has worded gives only its type, as it may quote a secret."""
    if isinstance(error, OSError | RefusedError):
        return getattr(error, "strerror", None) or str(error)
    return type(error).__name__


def check_status(status: int) -> None:
    """Raise unless an HTTP status means success. A wrong address or password is an outage, which loses nothing."""
    if not 200 <= status < 300:
        answer = f"it answered {status} {responses.get(status, '')}".strip()
        raise RefusedError(answer) if status in _REFUSALS else ConnectionError(answer)


def secret_tag(url: str) -> str:
    """Return six hex digits that tell URLs apart. They are too few, and too slow to compute, to give one away.

    A password after the user's name is left out, so that correcting it keeps the sink's outbox.
    """
    kept = re.sub(r"(://[^/?:@]*):[^/?]*@", r"\1@", url, count=1)
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(kept), b"rfwarden sink", 20_000, 3).hex()


@contextmanager
def withheld_logs() -> Iterator[list[str]]:
    """Yield a list that takes what the HTTP libraries and Apprise log in this thread, in place of the log."""
    for name in {*_TALKATIVE, *logging.root.manager.loggerDict.copy()}:
        if name.startswith(_TALKATIVE):
            logging.getLogger(name).addFilter(_withhold)
    said: list[str] = []
    token = _withheld.set(said)
    try:
        yield said
    finally:
        _withheld.reset(token)


def _withhold(record: logging.LogRecord) -> bool:
    if (said := _withheld.get()) is not None:
        said.append(record.getMessage())
    return said is None


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str | None
    password: str | None = field(repr=False)
    path: str
    parameters: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_address(url: str, default_port: int, allowed: Collection[str]) -> Address:
    """Parse a network sink's URL, whose query may have the `allowed` parameters.

    No error quotes the URL, since any part of a mistyped one may be the password.
    """
    scheme, _, rest = url.partition(":")
    scheme = scheme.lower()
    subject = f"the {scheme}:// sink"
    if "#" in rest or re.match(r"//.*[/?].*@", rest):
        remedy = "In a password, prefix or file name, write / as %2F, ? as %3F, # as %23 and @ as %40"
        raise InputError(subject, "has a #, or an @ after a / or ?", remedy)
    host = None
    with suppress(ValueError):  # as a context, its text could show the password
        url.encode()
        parts = urlsplit(url)
        host, port = host_and_port(parts.netloc.rpartition("@")[2], default_port)
    if not host:
        raise InputError(subject, "has no valid host and port", f"Write {scheme}://HOST:PORT, with a port of 1-65535")
    pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
    parameters = {key: unquote(value) for key, _, value in pairs}
    if not (parameters.keys() <= set(allowed) and all(parameters.values())):
        remedy = f"Give values for any of {', '.join(allowed)}" if allowed else "Leave out the ? and what follows it"
        raise InputError(subject, "has an unknown or empty parameter", remedy)
    user, password = (unquote(text) if text else None for text in (parts.username, parts.password))
    return Address(scheme, host, port, user, password, unquote(parts.path).strip("/"), parameters)
