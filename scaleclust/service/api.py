"""The HTTP routes. Those that only read the database run on the event loop, to answer quickly."""

import sqlite3
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from scaleclust.core.errors import NotAResultError, ResourceError, ScaleclustError
from scaleclust.core.parameters import explanation
from scaleclust.core.version import __version__
from scaleclust.jobs.job import Job
from scaleclust.reports.page import POLICY, render
from scaleclust.service import metrics
from scaleclust.service.client import SCHEDULE_NAME
from scaleclust.service.guard import Guard
from scaleclust.service.service import Service
from scaleclust.service.store import KeyReusedError, QueueFullError, State
from scaleclust.service.views import JobPage, JobStatus, Refusal
from scaleclust.telemetry.prometheus import exposition

_STATUS_OF = {
    QueueFullError: 429,
    KeyReusedError: 409,
    NotAResultError: 410,
    ResourceError: 503,
    ScaleclustError: 422,
}
_PAGE_HEADERS = {"Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'"}
_JOBS_ON_A_PAGE = 50

Before = Annotated[int | None, Query(ge=1, lt=2**62, description="The `next` of the page before.")]
jobs = APIRouter(prefix="/v1/jobs", responses={"4XX": {"model": Refusal}})
operations = APIRouter()


def create_app(service: Service, tokens: list[bytes]) -> FastAPI:
    # The interactive pages are left out because they load scripts from elsewhere.
    app = FastAPI(title="scaleclust", version=__version__, docs_url=None, redoc_url=None)
    app.state.service = service
    app.include_router(jobs, dependencies=[Depends(HTTPBearer(auto_error=False))] * bool(tokens))
    app.include_router(operations)
    app.add_middleware(Guard, tokens=tokens)
    for kind in (ScaleclustError, RequestValidationError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain)
    return app


async def _explain(_request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        faults = [fault | {"loc": fault["loc"][1:]} for fault in error.errors()]
        if any(
            fault["type"] == "json_invalid" or isinstance(fault["input"], bytes) for fault in faults
        ):
            return JSONResponse(
                {"detail": "Send the job as JSON, with Content-Type: application/json."}, 400
            )
        error = ScaleclustError(explanation("The request", faults, "the body"))
    if isinstance(error, sqlite3.OperationalError):
        error = ResourceError(f"The job database is out of order: {error}.")
    status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    detail = str(error)[:2000].encode(errors="replace").decode()
    return JSONResponse(
        {"detail": detail}, status, {"Retry-After": "30"} if status in (429, 503) else None
    )


def _service(request: Request) -> Service:
    return request.app.state.service


def _status(request: Request, job_id: str, *, with_result: bool = False) -> JobStatus:
    if (status := _service(request).status(job_id)) is None:
        raise HTTPException(404, "There is no job with this id.")
    if with_result and not status.has_result:
        raise HTTPException(409, f"The job has no result: its state is {status.state}.")
    return status


@jobs.post("", status_code=201, responses={200: {"description": "The key's job already exists."}})
def submit(
    job: Job,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
    schedule: Annotated[str | None, Query(pattern=f"^{SCHEDULE_NAME}$")] = None,
) -> JobStatus:
    """Queue a job. The same job with the same key is queued only once."""
    status, is_new = _service(request).submit(job, idempotency_key, schedule)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"{jobs.prefix}/{status.id}"
    return status


@jobs.get("")
async def list_jobs(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=500)] = _JOBS_ON_A_PAGE,
    before: Before = None,
    state: State | None = None,
) -> JobPage:
    return _service(request).page(limit, before, state)


@jobs.get("/{job_id}")
async def get_job(request: Request, job_id: str) -> JobStatus:
    return _status(request, job_id)


@jobs.post("/{job_id}/cancel")
def cancel(request: Request, job_id: str) -> JobStatus:
    """Cancel a job. A running one stays so until its process has ended."""
    _service(request).store.cancel(job_id)
    if (status := _status(request, job_id)).state in ("succeeded", "failed"):
        raise HTTPException(409, f"The job has already {status.state}.")
    return status


@jobs.get("/{job_id}/result")
def get_result(request: Request, job_id: str) -> Any:
    """Return what `scaleclust show --json` prints."""
    summary = _service(request).store.summary(_status(request, job_id, with_result=True).id)
    return Response(summary, media_type="application/json")


@jobs.get("/{job_id}/report", response_class=HTMLResponse)
def get_report(request: Request, job_id: str) -> HTMLResponse:
    page = _service(request).report(_status(request, job_id, with_result=True).id)
    return HTMLResponse(page, headers=_PAGE_HEADERS)


@operations.get("/", include_in_schema=False)
def overview(request: Request, before: Before = None) -> HTMLResponse:
    page = _service(request).page(_JOBS_ON_A_PAGE, before, None)
    return HTMLResponse(render("jobs.html", page=page), headers=_PAGE_HEADERS)


@operations.get("/healthz")
async def is_alive(request: Request) -> dict[str, str]:
    if not _service(request).supervisor.is_alive:
        raise HTTPException(503, "Jobs are no longer being started. Restart the service.")
    return {"status": "ok"}


@operations.get("/readyz")
async def is_ready(request: Request) -> dict[str, str]:
    """Jobs are accepted even while the Dask cluster is away."""
    _service(request).store.page(1)
    return await is_alive(request)


@operations.get("/metrics", response_class=Response)
def get_metrics(request: Request) -> Response:
    service = _service(request)
    body, kind = exposition(
        metrics.families(service.store, service.settings.queue_limit, service.longest_gaps)
    )
    return Response(body, media_type=kind)
