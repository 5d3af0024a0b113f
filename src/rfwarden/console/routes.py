"""What the console answers over HTTP."""

import asyncio
import hmac
import json
from concurrent.futures import Executor
from importlib import resources
from pathlib import PurePath

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from rfwarden.console.encoding import encode
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label
from rfwarden.live.board import Board
from rfwarden.workflows.enrolment import KindChangeError

LARGEST_BODY = 4096
"""Bytes. The longest label takes 2,400 when every character is escaped."""
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Seen(BaseModel):
    """What the page has already."""

    rows: NonNegativeInt = 0
    marks: NonNegativeInt = 0
    alerts: str | None = None


class Naming(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    track: NonNegativeInt
    label: str
    kind: Kind
    change_kind: bool = False


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def application(board: Board, token: str, namer: Executor) -> FastAPI:
    """`namer` runs the slow calls to `name_track`."""
    app = FastAPI(openapi_url=None)
    files = {
        file.name: (file.read_bytes(), MEDIA_TYPES[suffix])
        for file in (resources.files("rfwarden.console") / "static").iterdir()
        if (suffix := PurePath(file.name).suffix) in MEDIA_TYPES
    }

    def check_token(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            raise RefusalError(401, "The token is missing or wrong. Open the whole address that the sensor printed.")

    @app.exception_handler(RefusalError)
    async def refuse(request: Request, error: RefusalError) -> Response:
        return _json({"error": str(error)}, error.status)

    @app.get("/api/state")
    async def state(request: Request) -> Response:
        check_token(request)
        try:
            seen = Seen.model_validate(dict(request.query_params))
        except ValidationError:
            raise RefusalError(400, "Give rows and marks as counts.") from None
        return _json(encode(*board.snapshot(seen.rows, seen.marks), seen.alerts))

    @app.post("/api/name")
    async def name(request: Request) -> Response:
        check_token(request)
        try:
            naming = Naming.model_validate_json(await _bounded_body(request))
            label = clean_label(naming.label, "Label")
            await asyncio.wrap_future(
                namer.submit(board.name_track, naming.track, label, naming.kind, naming.change_kind)
            )
        except KindChangeError as error:
            raise RefusalError(409, f"{error.subject} {error.cause}.") from None
        except InputError as error:
            raise RefusalError(422, str(error)) from None
        except ValidationError:
            raise RefusalError(400, "Send a JSON object with track, label and kind.") from None
        return _json({})

    @app.get("/{name:path}")
    async def page(name: str) -> Response:
        found = files.get(name or "index.html")
        if found is None:
            raise RefusalError(404, "There is no such page.")
        return Response(found[0], media_type=found[1], headers=HEADERS)

    return app


async def _bounded_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise RefusalError(413, f"The request is over {LARGEST_BODY} bytes.")
    return body


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, HEADERS, "application/json")
