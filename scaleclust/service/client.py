"""A client of the job service. It needs none of the service's own dependencies."""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from scaleclust.core.errors import ParameterError, ResourceError, ScaleclustError
from scaleclust.jobs.job import Job, read_job

DEFAULT_PORT = 8780
TOKEN_VARIABLE, URL_VARIABLE = "SCALECLUST_TOKEN", "SCALECLUST_URL"
SCHEDULE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_PASSING_FAULTS = (429, 502, 503, 504)
_REQUEST_SECONDS = 120


class ServiceError(ScaleclustError):
    """The service refused a request."""


def read_tokens(file: Path | None) -> list[str]:
    if file is None:
        return os.environ.get(TOKEN_VARIABLE, "").split()
    try:
        tokens = file.read_text("utf-8-sig").split()
    except (OSError, UnicodeDecodeError) as cause:
        raise ParameterError(f"Cannot read the token file {file} as text.") from cause
    if not tokens:
        raise ParameterError(f"The token file {file} is empty.")
    return tokens


class ServiceClient:
    """Submits jobs and follows them. A job's status is the API's JSON, as a dictionary.

    Parameters
    ----------
    url, token
        By default SCALECLUST_URL, or else the service on this machine, and SCALECLUST_TOKEN.
    patience
        For how many seconds to keep trying while the service is away or its queue is full.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, patience: float = 10
    ) -> None:
        self._url = (
            url or os.environ.get(URL_VARIABLE) or f"http://127.0.0.1:{DEFAULT_PORT}"
        ).rstrip("/")
        if not self._url.startswith(("http://", "https://")) or "@" in urlsplit(self._url).netloc:
            raise ParameterError(
                "The service's address must be like http://HOST:PORT, with no password."
            )
        self._token, self._patience = token or next(iter(read_tokens(None)), None), patience
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise ParameterError("The token holds a character that cannot be sent. Copy it again.")

    def submit(
        self,
        job: Job | dict[str, Any] | str | os.PathLike[str],
        *,
        key: str | None = None,
        schedule: str | None = None,
    ) -> dict[str, Any]:
        """Queue a job, given as its fields or as a YAML file. One key never makes two jobs."""
        job = read_job(Path(job)) if isinstance(job, str | os.PathLike) else Job.parse(job)
        # With a key of its own, a request whose answer is lost can be sent again.
        headers = {
            "Idempotency-Key": quote(key or uuid.uuid4().hex, safe=" :/@+=,"),
            "Content-Type": "application/json",
        }
        return json.loads(
            self._request("", {"schedule": schedule}, json.dumps(job.as_json()).encode(), headers)
        )

    def status(self, job_id: str) -> dict[str, Any]:
        return json.loads(self._request(_path(job_id)))

    def jobs(self, state: str | None = None) -> Iterator[dict[str, Any]]:
        """Yield the jobs, the newest first."""
        page: dict[str, Any] = {"next": None}
        while True:
            page = json.loads(self._request("", {"state": state, "before": page["next"]}))
            yield from page["jobs"]
            if page["next"] is None:
                return

    def cancel(self, job_id: str) -> dict[str, Any]:
        return json.loads(self._request(f"{_path(job_id)}/cancel", body=b""))

    def wait(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        watch: Callable[[dict[str, Any]], None] | None = None,
    ) -> dict[str, Any]:
        """Return the job's status once it has ended, in whichever way. `watch` sees each one."""
        started = time.monotonic()
        while (status := self.status(job_id))["state"] in ("queued", "running"):
            if watch:
                watch(status)
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise ResourceError(f"Job {job_id} is still {status['state']} after {timeout:g} s.")
            time.sleep(min(0.05 + waited / 50, 1))
        return status

    def result(self, job_id: str) -> dict[str, Any]:
        """Return what `scaleclust show --json` prints."""
        return json.loads(self._request(f"{_path(job_id)}/result"))

    def report(self, job_id: str) -> str:
        return self._request(f"{_path(job_id)}/report").decode()

    def _request(
        self,
        path: str,
        query: dict[str, Any] | None = None,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
    ) -> bytes:
        given = urlencode(
            {name: value for name, value in (query or {}).items() if value is not None}
        )
        request = urllib.request.Request(f"{self._url}/v1/jobs{path}?{given}", body, headers or {})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        started = time.monotonic()
        while True:
            try:
                with urllib.request.urlopen(request, timeout=_REQUEST_SECONDS) as response:
                    return response.read()
            except urllib.error.HTTPError as refusal:
                if refusal.code not in _PASSING_FAULTS:
                    raise ServiceError(_reason(refusal)) from None
                fault = _reason(refusal)
            except (OSError, http.client.HTTPException) as cause:
                fault = f"No service answers at {self._url}: {getattr(cause, 'reason', cause)}."
            if (waited := time.monotonic() - started) >= self._patience:
                raise ResourceError(fault)
            time.sleep(min(0.1 + waited / 5, 5))


def _path(job_id: str) -> str:
    return "/" + quote(job_id, safe="")


def _reason(refusal: urllib.error.HTTPError) -> str:
    with refusal:
        try:
            return str(json.load(refusal)["detail"])
        except (ValueError, KeyError, TypeError):
            return f"The service answered {refusal.code} {refusal.reason}."
