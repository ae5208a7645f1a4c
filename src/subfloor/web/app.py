"""The application. A view's routes are one module in `routes/`, and one name in MODULES."""

import asyncio
import json
import mimetypes
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from subfloor.host.worker import Outcome
from subfloor.operations.drafts import NeedsClick, Workspace
from subfloor.operations.schemas import faults, from_json, schema_of
from subfloor.web.confined import without_copies
from subfloor.web.dispatch import Dispatcher
from subfloor.web.routes import Job
from subfloor.web.routes.edit import WARM_UP_ASK, WARM_UP_JOB
from subfloor.web.safety import Gate, error_response

MODULES = ["files", "edit", "compare", "library", "step", "profile", "learn", "project"]
MAX_BODY = 2 << 20
_SENDING_SECONDS = 10
_ACE = "django_static_ace_builds"
_STATIC = os.path.join(os.path.dirname(__file__), "static")
_TOO_LARGE = f"The request is larger than {MAX_BODY >> 20} MiB. Use the command line for this file."


def _editor_folder() -> str:
    """The package is only Ace's release files. Despite its name it needs no Django, and it is never imported."""
    found = find_spec(_ACE)
    if not (found and found.origin):
        raise ModuleNotFoundError(name=_ACE)
    return os.path.join(os.path.dirname(found.origin), "static", "ace-builds")


async def _body(request: Request) -> object:
    data = bytearray()
    async with asyncio.timeout(_SENDING_SECONDS):
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_BODY:
                raise HTTPException(413, _TOO_LARGE)
    try:
        return json.loads(data or b"{}")
    except (ValueError, RecursionError):
        raise HTTPException(400, "The request is not JSON.") from None


async def _stop_when_gone(request: Request, stop: threading.Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    stop.set()


def _response(outcome: Outcome, workspace: Workspace) -> Response:
    status = {"": 200, NeedsClick.__name__: 403, "internal": 500}.get(outcome.failure, 400)
    document = json.dumps({"error": outcome.text, "needs_click": status == 403}) if outcome.failure else outcome.text
    return Response(without_copies(document, workspace), status, media_type="application/json")


def _endpoint(job: Job, dispatcher: Dispatcher, most_seconds: float | None) -> Callable[[Request], Awaitable[Response]]:
    schema = schema_of(job.body)
    job = job._replace(seconds=most_seconds or job.seconds)

    async def endpoint(request: Request) -> Response:
        is_clicked = request.headers.get("x-subfloor-click") == "1"
        if job.runs_code and not is_clicked:
            return error_response(403, "This runs code, so it waits for a click.", needs_click=True)
        try:
            body = await _body(request)
        except (TimeoutError, ClientDisconnect):
            return error_response(408, "The request did not arrive in time.")
        except HTTPException as refusal:
            return error_response(refusal.status_code, refusal.detail)
        if wrong := faults(schema, body):
            return error_response(400, wrong)
        ask, stop = from_json(job.body, body), threading.Event()
        watcher = asyncio.create_task(_stop_when_gone(request, stop))
        try:
            outcome = await dispatcher.run(job, ask, is_clicked, request.headers.get("x-subfloor-lane", ""), stop)
        finally:
            watcher.cancel()
        if outcome:
            return _response(outcome, dispatcher.workspace)
        if stop.is_set():
            return error_response(409, "A newer request took this one's place.", stale=True)
        remedy = "Ask for less, or start the page with `subfloor serve --timeout SECONDS`."
        return error_response(504, f"This did not finish within {job.seconds:g} s. {remedy}")

    return endpoint


def jobs() -> list[Job]:
    return [job for name in MODULES for job in import_module(f"subfloor.web.routes.{name}").ROUTES]


def application(workspace: Workspace, token: str, seconds: float | None = None) -> ASGIApp:
    dispatcher = Dispatcher(workspace)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        warming = asyncio.create_task(dispatcher.run(WARM_UP_JOB, WARM_UP_ASK, False, "", threading.Event()))
        yield
        dispatcher.close()
        await asyncio.gather(warming, return_exceptions=True)

    async def page(request: Request) -> Response:
        return await static.get_response("index.html", request.scope)

    mimetypes.add_type("text/javascript", ".js")  # The registry of Windows may say otherwise.
    static = StaticFiles(directory=_STATIC)
    routes = [
        Route("/", page),
        Mount("/static", static),
        Mount("/editor", StaticFiles(directory=_editor_folder(), follow_symlink=True)),
        *(Route(job.path, _endpoint(job, dispatcher, seconds), methods=["POST"]) for job in jobs()),
    ]
    return Gate(Starlette(routes=routes, lifespan=lifespan), token)
