"""The console as an ASGI application."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from edgeosr.console import editing_routes, monitoring_routes, registration_routes
from edgeosr.console.schemas import ErrorResponse
from edgeosr.console.security import SecurityMiddleware
from edgeosr.console.state import ConsoleState
from edgeosr.errors import EdgeOSRError, InputError


def create_app(state: ConsoleState, token: str | None) -> SecurityMiddleware:
    """Return the API and the static page. If `token` is set, the API requires it."""
    # FastAPI's documentation pages are disabled, since they load scripts from the internet.
    app = FastAPI(
        title="edgeosr console",
        version=version("edgeosr"),
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse, "description": "The cause and the remedy"}},
        # This only describes the token; `SecurityMiddleware` checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
        exception_handlers={
            EdgeOSRError: _handle_edgeosr_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    for module in (monitoring_routes, registration_routes, editing_routes):
        app.include_router(module.create_router(state), prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return SecurityMiddleware(app, token)


async def _handle_edgeosr_error(request: Request, error: EdgeOSRError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
    first_error = error.errors()[0]
    location = ascii(".".join(map(str, first_error["loc"])))
    return JSONResponse({"detail": f"{location}: {first_error['msg']}. See /openapi.json."}, 422)
