"""The routes."""

import asyncio
import collections
import logging
import secrets
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

from iidlp.base.version import VERSION
from iidlp.study.data.tables import table_files
from iidlp.study.live import quality
from iidlp.study.live.logbook import Logbook, UnknownPersonError
from iidlp.study.live.storage import respondents
from iidlp.study.serve import guards, messages
from iidlp.study.serve.fieldwork import Fieldwork
from iidlp.study.serve.messages import RefusalError
from iidlp.study.serve.refits import Health, Refitter

_STATIC = Path(__file__).parent / "static"
_THREADS = 8  # More would share the cores, and make every question late in a rush.
_LOG = logging.getLogger(__name__)


def build(
    fieldwork: Fieldwork,
    refitter: Refitter | None,
    secret: str,
    *,
    names: Collection[str] = guards.LOOPBACK,
    origins: Collection[str] = (),
    limits: guards.Limits = guards.Limits(),  # noqa: B008
) -> FastAPI:
    """The application. `guards.Guard` describes the last three arguments."""
    # FastAPI's own pages of documentation load scripts from another host.
    app = FastAPI(title="iidlp study", version=VERSION, docs_url=None, redoc_url=None)
    app.include_router(_respondents(fieldwork))
    app.include_router(_researcher(fieldwork, refitter, secret))
    for path, page in {"/": "respondent.html", "/researcher": "researcher.html"}.items():
        app.add_api_route(path, _page(page), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))
    for kind in (RefusalError, RequestValidationError, ValueError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(guards.Guard, names=names, origins=origins, limits=limits)
    app.add_middleware(CORSMiddleware, allow_origins=list(origins), allow_methods=["GET", "POST"])
    return app


def _respondents(fieldwork: Fieldwork) -> APIRouter:
    router, pool = APIRouter(prefix="/api", tags=["Respondents"]), ThreadPoolExecutor(_THREADS)

    async def run[T](work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)

    @router.get("/survey")
    async def survey() -> messages.Welcome:
        """The survey's title, its words and the questions about a respondent's context."""
        return fieldwork.welcome()

    @router.post("/respondents", responses={409: {"description": "The person has begun already."}})
    async def enrol(given: messages.Enrolment) -> messages.Enrolled:
        """Enrols a person, once. Only the token lets anyone answer for them."""
        return messages.Enrolled(token=await run(fieldwork.enrol, given))

    @router.post("/respondents/{token}/start")
    async def start(token: str, given: messages.Start) -> dict[str, str]:
        """Gives the context of someone whose token the researcher made without it."""
        await run(fieldwork.start, token, given)
        return {}

    @router.get("/respondents/{token}/question")
    async def question(token: str) -> messages.Question | messages.Done:
        """The respondent's current question, or their end."""
        return await run(fieldwork.question, token)

    @router.post(
        "/respondents/{token}/answers", responses={409: {"description": "It has another answer."}}
    )
    async def answer(token: str, given: messages.Answer) -> messages.Recorded:
        """Stores an answer. The same one may be sent again, and counts once."""
        return messages.Recorded(new=await run(fieldwork.answer, token, given))

    return router


def _researcher(fieldwork: Fieldwork, refitter: Refitter | None, secret: str) -> APIRouter:
    def authorised(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not secrets.compare_digest(given.credentials.encode(), secret.encode()):
            raise HTTPException(401, "that is not the secret", {"WWW-Authenticate": "Bearer"})

    router = APIRouter(
        prefix="/api/researcher", tags=["Researcher"], dependencies=[Depends(authorised)]
    )
    file, fits = fieldwork.file, fieldwork.fits
    logbook = Logbook(file, fits.load(file.first).table_format)

    @router.get("/status")
    def status() -> dict[str, Any]:
        """Counts, where people dropped out, the fit's health, and the current estimates."""
        with file.snapshot() as connection:
            progress = respondents.progress(connection)
        states = list(map(quality.status_of, progress))
        left = (
            one.answered
            for one, state in zip(progress, states, strict=True)
            if state == quality.DROPPED
        )
        return {
            "title": fieldwork.survey.title,
            "study": file.status() | {"fit_in_use": fieldwork.fit.fit},
            "respondents": {state: states.count(state) for state in quality.STATES},
            "dropped_after": dict(sorted(collections.Counter(left).items())),
            "health": msgspec.to_builtins(refitter.health if refitter else Health()),
        }

    @router.get("/respondents")
    def everyone() -> Response:
        """Each person's progress, and any signs that they took no care."""
        table = quality.respondents(file, fits.interviewer(fieldwork.fit))
        return Response(table.to_json(orient="records"), media_type="application/json")

    @router.post("/exclusions")
    def exclude(given: messages.Exclusion) -> dict[str, str]:
        """Leaves people out of fits and exports, or takes them back. Nothing is deleted."""
        try:
            logbook.exclude(given.people, given.excluded)
        except UnknownPersonError as error:
            raise RefusalError(404, str(error)) from None
        return refit()

    @router.post("/links")
    def invite(given: messages.Invitation) -> messages.Enrolled:
        """A token for anyone, for the link `/#token=TOKEN`. Any that they had stops working."""
        return messages.Enrolled(token=fieldwork.invite(given))

    @router.post("/refit")
    def refit() -> dict[str, str]:
        """Starts a refit, if the answers have changed."""
        if refitter:
            refitter.hurry()
        return {}

    @router.get("/export", response_class=Response)
    def export(excluded: bool = False) -> Response:
        """The CSV file of `iidlp study export`."""
        return Response(table_files.as_bytes(logbook.export(excluded)), media_type="text/csv")

    return router


def _page(name: str) -> Callable[[], FileResponse]:
    return lambda: FileResponse(_STATIC / name)


async def _explain(request: Request, error: Exception) -> JSONResponse:
    """Every refusal is `{"detail": TEXT}`. The library's own errors are for the researcher."""
    if isinstance(error, RefusalError):
        return JSONResponse({"detail": str(error)}, error.status)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ascii(".".join(map(str, first["loc"][1:2] or first["loc"]))[:60])
        return JSONResponse({"detail": f"{place}: {first['msg']}"}, 422)
    _LOG.error("%s", error)
    return JSONResponse({"detail": "the study cannot do that now: try again"}, 503)
