"""The application: the API behind its guard, and the built page."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hloscope.server.guard import Access, Guard, problem_response
from hloscope.server.routes import router
from hloscope.server.service import Service
from hloscope.views.problems import Kind, Problem, Refusal

PAGE = Path(__file__).with_name("static")
DEFAULT_TIME_LIMIT = 300.0


def create_app(access: Access, home: Path, seconds: float = DEFAULT_TIME_LIMIT) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.service = service = Service(home, seconds)
        await service.workers.start()
        try:
            yield
        finally:
            await service.workers.close()

    # FastAPI's own documentation pages would load scripts from another host.
    app = FastAPI(
        title="hloscope",
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.include_router(router)
    app.add_api_route("/health", _health, include_in_schema=False)
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    app.add_middleware(Guard, access=access)
    for kind in (Refusal, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    return app


async def _health() -> dict[str, Any]:
    return {"ok": True}


async def _refuse(_: Request, error: Exception) -> Response:
    """Every failure has the same form."""
    match error:
        case Refusal():
            return problem_response(error.problem)
        case HTTPException():
            kinds: dict[int, Kind] = {404: "not-found", 413: "too-large"}
            response = problem_response(
                Problem(kinds.get(error.status_code, "input"), error.detail)
            )
            response.status_code = error.status_code
            return response
        case RequestValidationError(body=bytes()):
            return problem_response(
                Problem("input", "The body must be sent with `Content-Type: application/json`.")
            )
        case RequestValidationError():
            faults = (
                f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()
            )
            return problem_response(Problem("input", "; ".join(faults)))
    return problem_response(Problem("input", "The client hung up."))
