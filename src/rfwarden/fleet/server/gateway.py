"""The only process that listens on the network. It authenticates requests, and passes on a node's calls."""

import asyncio
import base64
import logging
import socket
import ssl
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import httpx
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from google.protobuf.message import DecodeError
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from rfwarden.core.errors import InputError
from rfwarden.federated.credentials import load_key, new_key, save_key, server_certificate
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.settings import FleetSettings
from rfwarden.fleet import protocol
from rfwarden.fleet.flower import NODE_PATHS, check_node_request
from rfwarden.fleet.processes import run_as_child
from rfwarden.fleet.protocol import Application, Hello, Request, Welcome, sha256
from rfwarden.fleet.server import registry
from rfwarden.fleet.server.registry import DAY_S, UNKNOWN, Sensor
from rfwarden.fleet.server.releases import model_content
from rfwarden.fleet.server.state import AUTHORITY_KEY, Fleet, fact, split_address
from rfwarden.fleet.server.superlink import PRESENT, Presence

_log = logging.getLogger(__package__)  # `__name__` is "__main__" in this module's own process
_BURST_S = 10  # a sender may use this many seconds' worth at once
_MOST_SENDERS = 50_000
_PATHS = {*NODE_PATHS, protocol.ENROL, protocol.HELLO, protocol.MODEL}
_SMALL_BODY_BYTES = 256 << 10
_FASTEST_CLOCK_S, _SLOWEST_CLOCK_S = 5, 300  # Flower's own limits
_BODY_WAIT_S = 600
_STRANGERS_PER_S = 2.0
_LOGGED_EVERY_S = 10  # like refusals are counted in between, so that a flood cannot fill the disk
_NEW_CERTIFICATE_S = 7 * DAY_S
_STATUS = {Reason.TOO_LARGE: 413, Reason.TOO_MANY: 429, Reason.NO_SUCH_CALL: 404, Reason.MALFORMED: 400}


class RateLimit:
    """A token bucket for each sender, kept as the time until which it has paid (generic cell rate algorithm).

    >>> limit = RateLimit(per_s=2)
    >>> sum(limit.allows("north", now=0) for _ in range(100))
    20
    """

    def __init__(self, per_s: float) -> None:
        self._step_s = 1 / per_s
        self._paid_until: dict[str, float] = {}

    def allows(self, sender: str, now: float) -> bool:
        due = max(self._paid_until.pop(sender, now), now)
        allowed = due < now + _BURST_S
        self._paid_until[sender] = due + self._step_s * allowed
        if len(self._paid_until) > _MOST_SENDERS:
            del self._paid_until[next(iter(self._paid_until))]
        return allowed


class Gateway:
    """An ASGI application that checks each request's path, signature, rate, standing, time and size."""

    def __init__(self, fleet: Fleet, superlink: httpx.AsyncClient) -> None:
        self._fleet = fleet
        self._superlink = superlink
        with fleet.database.transaction() as connection:
            self._limits = FleetSettings.model_validate_json(fact(connection, "limits") or "{}")
        self._sensors, self._strangers = RateLimit(self._limits.requests_per_s), RateLimit(_STRANGERS_PER_S)
        self._refused = Counter[tuple[str, Reason]]()
        self._logged: set[tuple[str, Reason]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, name = HttpRequest(scope, receive), UNKNOWN
        try:
            seal, sensor = await self._identify(request)
            name = sensor.name if sensor else UNKNOWN
            if sensor and not self._sensors.allows(name, time.monotonic()):
                raise Refusal(Reason.TOO_MANY)
            response = await self._answer(request, seal, sensor)
        except Refusal as refusal:
            self._refused[name, refusal.reason] += 1
            if (name, refusal.reason) not in self._logged:
                await self.log_refusals()
            content = {"reason": refusal.reason.value, "time": time.time()}
            response = JSONResponse(content, _STATUS.get(refusal.reason, 403), {"connection": "close"})
        except (httpx.HTTPError, ClientDisconnect, TimeoutError, InputError):  # such as a SuperLink that is starting
            response = Response(status_code=503)
        await response(scope, receive, send)

    async def log_refusals(self, afresh: bool = False) -> None:
        """Store the counted refusals. With `afresh`, a kind that was absent this time is next stored at once."""

        def write() -> None:
            with self._fleet.database.transaction() as connection:
                for (name, reason), count in refused.items():
                    registry.note_refusal(connection, self._fleet, name, reason, count)

        refused, self._refused = self._refused, Counter()
        self._logged = set(refused) if afresh else self._logged | set(refused)
        await run_in_threadpool(write)

    async def _identify(self, request: HttpRequest) -> tuple[Request, Sensor | None]:
        """Return the request's signed header, and its sensor unless it asks to enrol.

        Only headers are read, so that an unknown sender cannot make the gateway read a long body.
        """
        try:
            # Not `request.url.path`, which ends at an escaped ? or #, while all of the path would be passed on.
            if request.method != "POST" or request.scope["path"] not in _PATHS:
                raise Refusal(Reason.NO_SUCH_CALL)
            try:
                sealed = base64.b64decode(request.headers[protocol.SEAL_HEADER], validate=True)
            except (KeyError, ValueError):
                raise Refusal(Reason.UNKNOWN_SENSOR) from None
            seal = Request.unverified(sealed)
            if (seal.fleet, seal.path) != (self._fleet.setup.pins.signing_key, request.scope["path"]):
                raise Refusal(Reason.BAD_SIGNATURE)
            if seal.path != protocol.ENROL:
                sensor = await run_in_threadpool(self._find, seal.sensor)
                return Request.unseal(sealed, sensor.key), sensor
        except Refusal:
            self._admit_stranger(request)
            raise
        self._admit_stranger(request)
        return seal, None

    def _admit_stranger(self, request: HttpRequest) -> None:
        if not self._strangers.allows(request.client.host if request.client else "", time.monotonic()):
            raise Refusal(Reason.TOO_MANY)

    def _find(self, name: str) -> Sensor:
        with self._fleet.database.transaction() as connection:
            for sensor in registry.sensors(connection, name).values():
                return sensor
        raise Refusal(Reason.UNKNOWN_SENSOR)

    async def _answer(self, request: HttpRequest, seal: Request, sensor: Sensor | None) -> Response:
        if sensor and (reason := sensor.barred(time.time(), contributing=seal.path in NODE_PATHS)):
            raise Refusal(reason)
        if not -_FASTEST_CLOCK_S < time.time() - seal.sent_at < _SLOWEST_CLOCK_S:
            raise Refusal(Reason.WRONG_CLOCK)
        largest = self._limits.largest_update_mb * 1e6 if seal.path.endswith("/push-object") else _SMALL_BODY_BYTES
        body = await asyncio.wait_for(_read(request, largest), _BODY_WAIT_S if sensor else _FASTEST_CLOCK_S)
        if sha256(body) != seal.sha256:
            raise Refusal(Reason.ALTERED)
        try:
            if sensor is None:
                return await self._enrol(request, body)
            if seal.path == protocol.HELLO:
                return await self._welcome(sensor, Hello.model_validate_json(body))
            if seal.path == protocol.MODEL:
                return await run_in_threadpool(self._model, body.decode(errors="replace"))
            return await self._pass_on(request, sensor, body)
        except (ValidationError, DecodeError):
            raise Refusal(Reason.MALFORMED) from None

    async def _enrol(self, request: HttpRequest, body: bytes) -> Response:
        application = Application.model_validate_json(body)
        Request.unseal(base64.b64decode(request.headers[protocol.SEAL_HEADER]), application.key)
        admission = await run_in_threadpool(
            registry.enrol, self._fleet, application, self._limits.credential_days * DAY_S
        )
        _log.info("Enrolled %s, which offers %s.", admission.sensor, ", ".join(application.offer.labels) or "no labels")
        return Response(admission.model_dump_json())

    async def _welcome(self, sensor: Sensor, hello: Hello) -> Response:
        def latest() -> list[bytes | None]:
            registry.greet(self._fleet, sensor, hello, self._limits.credential_days * DAY_S)
            queries = (
                "SELECT announcement FROM runs WHERE outcome IS NULL",
                "SELECT statement FROM releases ORDER BY sequence DESC LIMIT 1",
            )
            with self._fleet.database.transaction() as connection:
                return [(connection.execute(query).fetchone() or [None])[0] for query in queries]

        announcement, release = await run_in_threadpool(latest)
        if sensor.barred(time.time(), contributing=True):
            return Response(Welcome(node_id=0, announcement=None, release=release).model_dump_json())
        presence = Presence(sensor=sensor.name, node_key=sensor.node_key, hello=hello, seen_at=time.time())
        node_id = (await self._superlink.post(PRESENT, content=presence.model_dump_json())).raise_for_status().json()
        return Response(Welcome(node_id=node_id, announcement=announcement, release=release).model_dump_json())

    def _model(self, hashed: str) -> Response:
        with self._fleet.database.transaction() as connection:
            if content := model_content(connection, hashed):
                return Response(content)
        raise Refusal(Reason.NO_SUCH_CALL)

    async def _pass_on(self, request: HttpRequest, sensor: Sensor, body: bytes) -> Response:
        path = request.scope["path"]
        check_node_request(path, request.headers, body, sensor.node_key)
        headers = [(key, value) for key, value in request.headers.raw if key.startswith((b"flwr-", b"content-type"))]
        answer = await self._superlink.post(path, content=body, headers=headers)
        return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))


async def _read(request: HttpRequest, largest: float) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest:
            raise Refusal(Reason.TOO_LARGE)
    return bytes(body)


async def _serve(fleet: Fleet, listener: socket.socket, superlink_socket: str) -> None:
    """Serve over TLS 1.3, and replace the key and certificate every week."""
    path, host = fleet.folder / "gateway.key", split_address(fleet.setup.pins.address, "--address")[0]

    def certify() -> None:
        key, authority = new_key(), load_key(fleet.folder / AUTHORITY_KEY, ec.EllipticCurvePrivateKey)
        save_key(key, path, server_certificate(key, host, authority, datetime.now(UTC)).public_bytes(Encoding.PEM))

    certify()
    transport = httpx.AsyncHTTPTransport(uds=superlink_socket)
    gateway = Gateway(
        fleet, httpx.AsyncClient(transport=transport, base_url="http://superlink", timeout=60, trust_env=False)
    )
    config = uvicorn.Config(
        gateway,
        ssl_certfile=path,
        lifespan="off",
        ws="none",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=30,
    )
    config.load()
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    serving, certified_at = asyncio.create_task(uvicorn.Server(config).serve([listener])), time.time()
    while not (await asyncio.wait([serving], timeout=_LOGGED_EVERY_S))[0]:
        await gateway.log_refusals(afresh=True)
        if time.time() - certified_at > _NEW_CERTIFICATE_S:
            certify()
            config.ssl.load_cert_chain(path)
            certified_at = time.time()


def _main(folder: Path, superlink_socket: str, listen: str) -> None:
    host, port = split_address(listen, "--listen")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        remedy = "Free that port, or give the address to listen on with --listen"
        raise InputError(listen, f"cannot be listened on ({error.strerror})", remedy) from error
    # asyncio does not set this on a socket that it is handed, and each answer would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _log.info("Listening on %s.", listen)
    asyncio.run(_serve(Fleet(folder), listener, superlink_socket))


if __name__ == "__main__":
    run_as_child(_main)
