"""The console's HTTP server, which runs in a thread beside the sensor. A bearer token guards its API."""

import asyncio
import io
import json
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import resources
from pathlib import Path, PurePath
from typing import Annotated, TypeVar

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from rfwarden.console.access import Token, listen, page_url
from rfwarden.console.encoding import state_fields, timeline_fields
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label
from rfwarden.live.clips import clip_picture
from rfwarden.live.console_state import ConsoleState, Seen
from rfwarden.live.incidents import find_incident, read_timeline
from rfwarden.workflows.enrolment import KindChangeError

_Asked = TypeVar("_Asked", bound=BaseModel)
_Result = TypeVar("_Result")
_MAX_BODY_BYTES = 32_768
"""Room for the ids of 800 alerts."""
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MAX_CONNECTIONS = 64
"""A browser opens up to six."""
_MOST_INCIDENTS = 500
_STOP_WAIT_S = 2.0
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Poll(BaseModel):
    run: str = ""
    rows: _Count = 0
    boxes: _Count = 0
    levels: _Count = 0


class _Stretch(BaseModel):
    hours: float = Field(gt=0, le=366 * 24)


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Acknowledgement(_Body):
    alerts: list[str]


class _Naming(_Body):
    track: NonNegativeInt
    label: str
    kind: Kind
    change_kind: bool = False


class _Removal(_Body):
    label: str


class _Change(_Removal):
    new: str
    kind: Kind


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def serving(state: ConsoleState, address: str = "127.0.0.1:8765") -> Iterator[str]:
    """Serve the console, and yield the page's URL, which holds the token. Port 0 picks a free port."""
    token = Token(state.installation.home)
    # One thread each, so that slow requests wait for one another and leave the other cores to the sensor.
    editor, reader, painter = (ThreadPoolExecutor(1, name) for name in ("enrolment", "history", "pictures"))
    config = uvicorn.Config(
        _application(
            token, _live_routes(state), _naming_routes(state, editor), _history_routes(state, reader, painter)
        ),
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
    with listen(address) as listener:
        host, port = listener.getsockname()[:2]
        url = page_url(host, port, token.for_run())
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join(_STOP_WAIT_S)
            for executor in (editor, reader, painter):
                executor.shutdown(wait=False, cancel_futures=True)


def _application(token: Token, *api: APIRouter) -> FastAPI:
    """Return the public page, and these routes behind the token."""
    app = FastAPI(openapi_url=None)
    files = {
        file.name: (file.read_bytes(), _MEDIA_TYPES[suffix])
        for file in (resources.files("rfwarden.console") / "static").iterdir()
        if (suffix := PurePath(file.name).suffix) in _MEDIA_TYPES
    }

    async def check_token(request: Request) -> None:
        if not token.admits(request.headers.get("authorization", "")):
            raise _HttpError(
                401, "This link is incomplete or has been replaced. `rfwarden console` prints the new one."
            )

    @app.exception_handler(_HttpError)
    async def refuse(request: Request, error: _HttpError) -> Response:
        return _json({"error": str(error)}, error.status)

    @app.exception_handler(InputError)
    async def explain(request: Request, error: InputError) -> Response:
        if isinstance(error, KindChangeError):  # whose remedy is for the command line
            return _json({"error": f"{error.subject} {error.cause}."}, 409)
        return _json({"error": str(error)}, 422)

    for routes in api:
        app.include_router(routes, prefix="/api", dependencies=[Depends(check_token)])

    @app.get("/{name:path}")
    async def page(name: str) -> Response:
        found = files.get(name or "index.html")
        if found is None:
            raise _HttpError(404, "There is no such page.")
        return Response(found[0], media_type=found[1], headers=_HEADERS)

    return app


def _live_routes(state: ConsoleState) -> APIRouter:
    routes = APIRouter()

    @routes.get("/state")
    async def poll(request: Request) -> Response:
        asked = await _asked(request, _Poll)
        return _json(state_fields(state, Seen(asked.run, asked.rows, asked.boxes, asked.levels)))

    @routes.post("/acknowledge")
    async def acknowledge(request: Request) -> Response:
        state.acknowledge(set((await _asked(request, _Acknowledgement)).alerts), time.time())
        return _json({})

    return routes


def _naming_routes(state: ConsoleState, editor: Executor) -> APIRouter:
    routes = APIRouter()

    async def edit(change: Callable[[], None]) -> Response:
        await _in_thread(editor, change)
        return _json({"done": state.models.undoable})

    @routes.post("/name")
    async def name(request: Request) -> Response:
        asked = await _asked(request, _Naming)
        label = clean_label(asked.label, "Name")
        return await edit(lambda: state.name_track(asked.track, label, asked.kind, asked.change_kind))

    @routes.post("/change")
    async def change(request: Request) -> Response:
        asked = await _asked(request, _Change)
        return await edit(lambda: state.models.change(asked.label, asked.new, asked.kind))

    @routes.post("/remove")
    async def remove(request: Request) -> Response:
        asked = await _asked(request, _Removal)
        return await edit(lambda: state.models.remove(asked.label))

    @routes.post("/undo")
    async def undo() -> Response:
        return await edit(state.models.undo)

    return routes


def _history_routes(state: ConsoleState, reader: Executor, painter: Executor) -> APIRouter:
    routes, home, sensor = APIRouter(), state.installation.home, state.installation.sensor

    def clip(alert: str) -> Path:
        incident = find_incident(home, alert)
        if not (incident and incident.clip and incident.clip.exists()):
            raise _HttpError(404, "This alert has no clip, or the clip was deleted to make room.")
        return incident.clip

    @routes.get("/history")
    async def history(request: Request) -> Response:
        since = time.time() - 3600 * (await _asked(request, _Stretch)).hours
        return await _in_thread(
            reader, lambda: _json(timeline_fields(read_timeline(home, since, latest=_MOST_INCIDENTS), sensor))
        )

    @routes.get("/pictures/{alert}")
    async def picture(alert: str) -> Response:
        return Response(await _in_thread(painter, lambda: clip_picture(clip(alert))), 200, _HEADERS, "image/png")

    @routes.get("/clips/{alert}")
    async def download(alert: str) -> Response:
        return Response(await _in_thread(reader, lambda: _archive(clip(alert))), 200, _HEADERS, "application/x-tar")

    return routes


def _archive(metadata: Path) -> bytes:
    """Return a recording's two files as a SigMF archive."""
    content = io.BytesIO()
    try:
        with tarfile.open(fileobj=content, mode="w") as archive:
            for path in (metadata, metadata.with_suffix(".sigmf-data")):
                stored, entry = path.read_bytes(), tarfile.TarInfo(f"{path.stem}/{path.name}")
                entry.size, entry.mtime = len(stored), int(path.stat().st_mtime)
                archive.addfile(entry, io.BytesIO(stored))
    except OSError as error:
        raise _HttpError(404, f"The clip cannot be read ({error.strerror}).") from error
    return content.getvalue()


async def _in_thread(executor: Executor, work: Callable[[], _Result]) -> _Result:
    return await asyncio.wrap_future(executor.submit(work))


async def _asked(request: Request, form: type[_Asked]) -> _Asked:
    """Return a GET's query or a POST's JSON."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise _HttpError(413, f"The request is over {_MAX_BODY_BYTES} bytes.")
    try:
        return (
            form.model_validate(dict(request.query_params))
            if request.method == "GET"
            else form.model_validate_json(body)
        )
    except ValidationError:
        raise _HttpError(400, f"The request needs valid values of {', '.join(form.model_fields)}.") from None


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, _HEADERS, "application/json")
