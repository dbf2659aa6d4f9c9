"""A job as the API shows it."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from scaleclust.service.store import State
from scaleclust.service.supervisor import Progress


class JobStatus(BaseModel):
    id: str
    state: State
    job: dict[str, Any] = Field(description="As it was submitted, with its date filled in.")
    schedule: str | None
    attempts: int
    created: datetime
    started: datetime | None = Field(description="When the latest attempt started.")
    finished: datetime | None
    progress: Progress | None
    error: str | None = Field(description="Why it failed, or why it was queued again.")
    exit_status: int | None = Field(description="What `scaleclust run` would have ended with.")
    warnings: list[str]
    has_result: bool = Field(description="Also true if the result failed a gate.")

    @classmethod
    def of(cls, row: Any, progress: Progress | None) -> "JobStatus":
        times = ("created", "started", "finished")
        return cls(
            **{
                name: row[name]
                for name in ("id", "state", "schedule", "attempts", "error", "exit_status")
            },
            **{name: row[name] and datetime.fromtimestamp(row[name], UTC) for name in times},
            **{name: json.loads(row[name]) for name in ("job", "warnings")},
            progress=progress if row["state"] == "running" else None,
            has_result=row["n_rows"] is not None,
        )


class JobPage(BaseModel):
    jobs: list[JobStatus] = Field(description="The newest first.")
    next: int | None = Field(description="Pass this as `before` for the next page.")


class Refusal(BaseModel):
    detail: str
