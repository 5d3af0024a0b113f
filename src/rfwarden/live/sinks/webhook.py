"""Events posted to a URL, one JSON object a request. A token bucket limits the rate, and drones go first."""

import re
import time
from collections.abc import Callable, Sequence

import httpx

from rfwarden.core.errors import InputError
from rfwarden.live.events import Alert, Report, Status, report_json
from rfwarden.live.sinks.sink import (
    NETWORK_TIMEOUT_S,
    PacedSink,
    check_status,
    parse_address,
    secret_tag,
    withheld_logs,
)
from rfwarden.live.sinks.tls import TLS_PARAMETERS, tls_context

_BURST, _PER_SECOND = 60, 1.0
_FIRST_AGAIN_S = 120.0  # after this long without one, a label's next drone is a first again


class WebhookSink(PacedSink):
    """The path and the query are the server's, so the sink's own parameters follow a `#`."""

    def __init__(self, url: str, clock: Callable[[], float] = time.monotonic) -> None:
        url, _, parameters = url.partition("#")
        parts = re.fullmatch(r"(\w+):(/*[^/?]*)(.*)", url, re.DOTALL)
        assert parts
        scheme, authority, target = parts[1].lower(), parts[2], parts[3]
        if ":" in authority and "@" not in authority and "@" in target + parameters:
            remedy = "In a password, write / as %2F, ? as %3F and # as %23. Anywhere else, write @ as %40"
            raise InputError(f"the {scheme}:// sink", "has an @ after its port", remedy)
        is_secure = scheme == "https"
        allowed = ("token", *TLS_PARAMETERS) if is_secure else ("token",)
        address = parse_address(f"{scheme}:{authority}?{parameters}", 443 if is_secure else 80, allowed)
        self.name = f"{address} ({secret_tag(target or '/')})"
        token = address.parameters.get("token", "")
        if not (target.isprintable() and " " not in target and re.fullmatch(r"[!-~]*", token)):
            raise InputError(self.name, "has a space or a character that cannot be sent", "Copy the address again")
        if token and (address.user or address.password):
            raise InputError(self.name, "has both a user and a token", "Give the one that the server asks for")
        self._url = f"{address}{target}"
        self._login = (address.user or "", address.password or "") if address.user or address.password else None
        self._headers = {"Content-Type": "application/json", "User-Agent": "rfwarden"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls_context(address) if is_secure else None
        self._clock = clock
        self._tokens, self._counted_at = float(_BURST), clock()
        self._drones_at: dict[str | None, float] = {}

    def select(self, waiting: Sequence[Report]) -> Sequence[Report]:
        """Return one event. A label's first drone and the sensor's stop need no token."""
        now = self._clock()
        self._tokens, self._counted_at = min(self._tokens + (now - self._counted_at) * _PER_SECOND, _BURST), now
        drones = [each for each in waiting if isinstance(each, Alert) and each.track.drone]
        self._drones_at = {label: at for label, at in self._drones_at.items() if now - at < _FIRST_AGAIN_S}
        firsts = [each for each in drones if each.event == "appeared" and each.track.label not in self._drones_at]
        if firsts or self._tokens >= 1:
            return (firsts or [each for each in drones if each.event != "updated"] or waiting)[:1]
        return [each for each in waiting if isinstance(each, Status) and each.state == "stopped"][-1:]

    def deliver_all(self, reports: Sequence[Report]) -> None:
        for report in reports:
            status = self._post(report_json(report))
            self._tokens = max(self._tokens - 1, 0)
            check_status(status)
            if isinstance(report, Alert) and report.track.drone and report.event == "appeared":
                self._drones_at[report.track.label] = self._clock()

    def _post(self, text: str) -> int:
        """Return the answer's status. Its body is not read, and a redirect is not followed."""
        try:
            with (
                withheld_logs(),
                httpx.stream(
                    "POST",
                    self._url,
                    content=text,
                    headers=self._headers,
                    auth=self._login,
                    verify=self._tls or False,  # plain HTTP has no certificate to check
                    timeout=NETWORK_TIMEOUT_S,
                ) as answer,
            ):
                return answer.status_code
        except httpx.HTTPError as error:
            raise ConnectionError(_cause(error)) from None


def _cause(error: BaseException) -> str:
    """Return the system's words for a failure. httpx's own may quote the answer, and that the URL."""
    inner: BaseException | None = error
    while inner and not isinstance(inner, OSError):
        inner = inner.__cause__ or inner.__context__
    if isinstance(error, httpx.TimeoutException):
        return "it did not answer in time"
    return getattr(inner, "strerror", None) or "it gave no HTTP answer"
