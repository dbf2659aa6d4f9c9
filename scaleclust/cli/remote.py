"""The commands that talk to the service: `submit`, `jobs` and `cancel`."""

import datetime
import sys
import time
import zoneinfo
from dataclasses import dataclass, replace
from itertools import islice
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from scaleclust.cli.show import print_summary, printable
from scaleclust.core.errors import ParameterError, ScaleclustError
from scaleclust.jobs.job import read_job
from scaleclust.service.client import ServiceClient, read_tokens

_LOG_SECONDS = 5.0
_WAITING_PATIENCE = 600.0


@dataclass(frozen=True, kw_only=True)
class Connection:
    url: str | None = None
    """The service's address. By default SCALECLUST_URL, or else the service on this machine."""
    token_file: Path | None = None
    """A file whose first line is the token. By default, SCALECLUST_TOKEN."""
    patience: float | None = None
    """The seconds to keep trying while the service is away. By default 10, or 600 while waiting."""

    def client(self, patience: float = 10) -> ServiceClient:
        token = next(iter(read_tokens(self.token_file)), None)
        return ServiceClient(
            self.url, token, patience=patience if self.patience is None else self.patience
        )


ConnectionOptions = Annotated[Connection, Parameter(name="*", group="Service")]
_LOCAL = Connection()


def submit(
    job_file: Path,
    /,
    *,
    wait: bool = False,
    idempotency_key: str | None = None,
    schedule: str | None = None,
    date: datetime.date | None = None,
    time_zone: str = "UTC",
    connection: ConnectionOptions = _LOCAL,
) -> None:
    """Send the job in a YAML file to the service, and print its id.

    Parameters
    ----------
    job_file
        The same file as for `scaleclust run`, with paths under the service's roots.
    wait
        Follow the job, show its result, and end with its exit status.
    idempotency_key
        The same job with the same key is queued only once. By default, the schedule and the date.
    schedule
        The name of the nightly schedule, by which its metrics are labelled.
    date
        What {date} in the job's paths stands for. By default today.
    time_zone
        Where today is reckoned, such as Europe/Paris.
    """
    job = read_job(job_file)
    if date or schedule or time_zone != "UTC":
        job = replace(job, date=date or job.date or _today(time_zone))
    key = idempotency_key or (schedule and f"{schedule}:{job.date}")
    job_id = connection.client().submit(job, key=key, schedule=schedule)["id"]
    print(job_id, flush=True)
    if wait:
        _follow(connection.client(_WAITING_PATIENCE), job_id)


def jobs(
    *,
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"] | None = None,
    limit: int = 20,
    json: bool = False,
    connection: ConnectionOptions = _LOCAL,
) -> None:
    """List the service's jobs, the newest first.

    Parameters
    ----------
    state
        List only the jobs in this state.
    limit
        The most jobs to list.
    json
        Print everything as JSON.
    """
    listed = list(islice(connection.client().jobs(state), max(limit, 0)))
    if json:
        print(dumps(listed, indent=2))
        return
    for status in listed:
        job, note = (
            status["job"],
            _progress(status) if status["progress"] else status["error"] or "",
        )
        line = (
            f"{status['id']}  {status['created'][:19]}  {status['state']:<9}  {job['engine']:<15}"
        )
        print(printable(f"{line}  {job['output']}  {note}".rstrip()))


def cancel(job_id: str, /, *, connection: ConnectionOptions = _LOCAL) -> None:
    """Cancel a job, and print the state that it ends in.

    Parameters
    ----------
    job_id
        The id that `submit` printed.
    """
    client = connection.client()
    print(client.wait(client.cancel(job_id)["id"])["state"])


def _today(time_zone: str) -> datetime.date:
    try:
        zone = datetime.UTC if time_zone == "UTC" else zoneinfo.ZoneInfo(time_zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ParameterError(
            f"{time_zone!r} is not a time zone. Write it like Europe/Paris."
        ) from None
    return datetime.datetime.now(zone).date()


def _follow(client: ServiceClient, job_id: str) -> None:
    logged_at = time.monotonic()

    def log(status: dict[str, Any]) -> None:
        nonlocal logged_at
        if time.monotonic() > logged_at + _LOG_SECONDS:
            print(_progress(status) if status["progress"] else status["state"], file=sys.stderr)
            logged_at = time.monotonic()

    status = client.wait(job_id, watch=log)
    for warning in status["warnings"]:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    if status["has_result"]:
        print_summary(client.result(job_id))
    if status["state"] != "succeeded":
        error = ScaleclustError(printable(status["error"] or "The job was cancelled."))
        error.exit_status = status["exit_status"] or 1
        raise error


def _progress(status: dict[str, Any]) -> str:
    progress = status["progress"]
    share = f" {progress['rows'] / progress['total_rows']:.0%}" if progress["total_rows"] else ""
    return f"{progress['stage']}{share}: {progress['seconds']:.0f} s, {progress['rows']:,} rows"
