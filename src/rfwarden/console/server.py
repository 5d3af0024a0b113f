"""The console's HTTP server, which runs in a thread beside the sensor. A bearer token guards its API."""

import asyncio
import hmac
import ipaddress
import json
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import resources
from pathlib import PurePath

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from rfwarden.console.encoding import encode
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label
from rfwarden.core.text import host_and_port
from rfwarden.live.console_state import ConsoleState
from rfwarden.workflows.enrolment import KindChangeError

_MAX_BODY_BYTES = 4096
"""The longest label takes 2,400 bytes when every character is escaped."""
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_OPTION = "--console-address"
_MAX_CONNECTIONS = 64
"""A browser opens up to six."""
_STOP_WAIT_S = 2.0


class _Seen(BaseModel):
    """What the page has already."""

    rows: NonNegativeInt = 0
    marks: NonNegativeInt = 0
    alerts: str | None = None


class _NameRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    track: NonNegativeInt
    label: str
    kind: Kind
    change_kind: bool = False


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def serving(state: ConsoleState, address: str = "127.0.0.1:8765") -> Iterator[str]:
    """Serve the console, and yield the page's URL, which holds the token. Port 0 picks a free port."""
    token = secrets.token_urlsafe(24)
    enroller = ThreadPoolExecutor(1, "enrolment")
    config = uvicorn.Config(
        _application(state, token, enroller),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=_MAX_CONNECTIONS,
    )
    server = uvicorn.Server(config)
    with _listen(address) as listener:
        url = f"http://{_authority(listener)}/#{token}"
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join(_STOP_WAIT_S)
            enroller.shutdown(wait=False, cancel_futures=True)


def _application(state: ConsoleState, token: str, enroller: Executor) -> FastAPI:
    """Return the routes. `enroller` runs the slow calls to `name_track`."""
    app = FastAPI(openapi_url=None)
    files = {
        file.name: (file.read_bytes(), _MEDIA_TYPES[suffix])
        for file in (resources.files("rfwarden.console") / "static").iterdir()
        if (suffix := PurePath(file.name).suffix) in _MEDIA_TYPES
    }

    def check_token(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            raise _HttpError(401, "The token is missing or wrong. Open the whole address that the sensor printed.")

    @app.exception_handler(_HttpError)
    async def refuse(request: Request, error: _HttpError) -> Response:
        return _json({"error": str(error)}, error.status)

    @app.get("/api/state")
    async def poll(request: Request) -> Response:
        check_token(request)
        try:
            seen = _Seen.model_validate(dict(request.query_params))
        except ValidationError:
            raise _HttpError(400, "Give rows and marks as counts.") from None
        return _json(encode(*state.snapshot(seen.rows, seen.marks), seen.alerts))

    @app.post("/api/name")
    async def name(request: Request) -> Response:
        check_token(request)
        try:
            asked = _NameRequest.model_validate_json(await _bounded_body(request))
            label = clean_label(asked.label, "Label")
            await asyncio.wrap_future(
                enroller.submit(state.name_track, asked.track, label, asked.kind, asked.change_kind)
            )
        except KindChangeError as error:
            raise _HttpError(409, f"{error.subject} {error.cause}.") from None
        except InputError as error:
            raise _HttpError(422, str(error)) from None
        except ValidationError:
            raise _HttpError(400, "Send a JSON object with track, label and kind.") from None
        return _json({})

    @app.get("/{name:path}")
    async def page(name: str) -> Response:
        found = files.get(name or "index.html")
        if found is None:
            raise _HttpError(404, "There is no such page.")
        return Response(found[0], media_type=found[1], headers=_HEADERS)

    return app


async def _bounded_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise _HttpError(413, f"The request is over {_MAX_BODY_BYTES} bytes.")
    return body


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, _HEADERS, "application/json")


def _listen(address: str) -> socket.socket:
    try:
        host, port = host_and_port(address, lowest_port=0)
    except ValueError as error:
        raise InputError(_OPTION, f"{address!r} is not an address", "Give HOST:PORT, such as 127.0.0.1:8765") from error
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        remedy = "Give an address of this machine and a free port, or port 0 for any"
        raise InputError(_OPTION, f"cannot listen on {address} ({reason})", remedy) from error


def _authority(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    everywhere = ipaddress.ip_address(host).is_unspecified
    if listener.family == socket.AF_INET6:
        return f"[{'::1' if everywhere else host}]:{port}"
    return f"{'127.0.0.1' if everywhere else host}:{port}"
