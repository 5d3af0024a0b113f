"""A sensor's requests to its gateway: over TLS under the fleet's own authority, and each one signed."""

import base64
import ssl
import time
from collections.abc import Generator

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.messages import Reason, Refusal
from rfwarden.fleet.protocol import SEAL_HEADER, Pins, Request, sha256

_LARGEST_ANSWER_BYTES = 64 << 20
_WAIT_S = 20  # for any one read or write


class WrongClock(Refusal):
    def __init__(self, ahead_s: float) -> None:
        super().__init__(Reason.WRONG_CLOCK)
        self.args = (
            f"this machine's clock is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} the server's",
        )


class _Seal(httpx.Auth):
    def __init__(self, pins: Pins, sensor: str, key: Ed25519PrivateKey) -> None:
        self._pins, self._sensor, self._key = pins, sensor, key

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        seal = Request(
            sensor=self._sensor,
            fleet=self._pins.signing_key,
            path=request.url.path,
            sent_at=time.time(),
            sha256=sha256(request.content),
        )
        request.headers[SEAL_HEADER] = base64.b64encode(seal.seal(self._key)).decode()
        yield request


def connect(pins: Pins, sensor: str, key: Ed25519PrivateKey) -> httpx.Client:
    """Its calls raise `Refusal` with the gateway's reason, or `httpx.HTTPError`.

    It follows no redirect and uses no proxy, so it reaches no address but the fleet's.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=pins.authority)
    return httpx.Client(
        base_url=f"https://{pins.address}",
        verify=context,
        auth=_Seal(pins, sensor, key),
        timeout=_WAIT_S,
        trust_env=False,
        event_hooks={"response": [_check]},
    )


def explain(error: Exception) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "it does not have this fleet's certificate"
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered with status {error.response.status_code}"
    return str(error) or type(error).__name__


def _check(response: httpx.Response) -> None:
    length, coded = (
        response.headers.get("content-length", ""),
        {"content-encoding", "transfer-encoding"} & set(response.headers),
    )
    if coded or not length.isdecimal() or int(length) > _LARGEST_ANSWER_BYTES:
        raise httpx.DecodingError("its answer is too long, or of unknown length")
    if response.is_client_error:
        response.read()
        try:
            reason, ahead_s = Reason(response.json()["reason"]), time.time() - response.json()["time"]
        except (ValueError, KeyError, TypeError):
            pass  # the SuperLink's, not the gateway's
        else:
            raise WrongClock(ahead_s) if reason is Reason.WRONG_CLOCK else Refusal(reason)
    response.raise_for_status()
