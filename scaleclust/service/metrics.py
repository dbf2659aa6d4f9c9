"""The service's metrics. They are read from the job database, so they survive a restart."""

import json
from typing import Any, get_args

from scaleclust.service.store import State, Store
from scaleclust.telemetry.prometheus import Family

_BUCKETS = (1, 10, 60, 300, 1800, 3600, 3 * 3600, 12 * 3600, float("inf"))
_MOST_SCHEDULES = 500
_ENDED = ("succeeded", "failed", "cancelled")


def families(store: Store, queue_limit: int, longest_gaps: dict[str, float]) -> list[Family]:
    """`longest_gaps` has the seconds that each expected schedule may go without a success."""
    counts = dict.fromkeys(get_args(State), 0) | dict(
        store.query("SELECT state, count(*) FROM jobs GROUP BY state")
    )
    waiting = [("", {"state": state}, counts[state]) for state in ("queued", "running")]
    ended = [("_total", {"state": state}, counts[state]) for state in _ENDED]
    return [
        Family("scaleclust_jobs", "gauge", "Jobs that have not ended.", waiting),
        Family("scaleclust_jobs_ended", "counter", "Jobs that have ended.", ended),
        Family(
            "scaleclust_queue_limit",
            "gauge",
            "The most jobs that may wait.",
            [("", {}, queue_limit)],
        ),
        _durations(store),
        *_schedules(store, longest_gaps),
    ]


def _durations(store: Store) -> Family:
    buckets = ", ".join("sum(finished - started <= ?)" for _ in _BUCKETS)
    statement = (
        f"SELECT engine, sum(finished - started), {buckets} FROM jobs "
        "WHERE state = 'succeeded' GROUP BY engine"
    )
    samples = []
    for engine, seconds, *counts in store.query(statement, *_BUCKETS):
        for bound, count in zip(_BUCKETS, counts, strict=True):
            samples.append(
                (
                    "_bucket",
                    {"engine": engine, "le": str(float(bound)).replace("inf", "+Inf")},
                    count,
                )
            )
        samples += [
            ("_count", {"engine": engine}, counts[-1]),
            ("_sum", {"engine": engine}, seconds),
        ]
    return Family(
        "scaleclust_job_duration_seconds",
        "histogram",
        "The last attempt of each job that succeeded.",
        samples,
    )


def _latest(store: Store, condition: str) -> dict[str, Any]:
    # SQLite takes the other columns from the row that has the maximum.
    rows = store.query(
        f"SELECT *, max(finished) FROM jobs WHERE schedule IS NOT NULL AND {condition} "
        "GROUP BY schedule ORDER BY finished DESC LIMIT ?",
        _MOST_SCHEDULES,
    )
    return {row["schedule"]: row for row in rows}


def _schedules(store: Store, longest_gaps: dict[str, float]) -> list[Family]:
    good, ended = (
        _latest(store, "state = 'succeeded'"),
        _latest(store, "state IN ('succeeded', 'failed')"),
    )
    since = dict(store.query("SELECT name, since FROM schedules")) | {
        name: row["finished"] for name, row in good.items()
    }
    seconds = {name: row["finished"] - row["started"] for name, row in good.items()}
    gauges = {
        ("last_success_timestamp_seconds", "When it last succeeded."): {
            name: since[name] for name in good
        },
        ("duration_seconds", "How long its last success took."): seconds,
        ("rows_per_second", "The speed of its last success."): {
            name: good[name]["n_rows"] / max(each, 1e-3) for name, each in seconds.items()
        },
        ("failed", "1 if its latest job failed."): {
            name: ended[name]["state"] == "failed" if name in ended else 0
            for name in (*ended, *longest_gaps)
        },
        ("deadline_timestamp_seconds", "When it is stale, unless it succeeds again."): {
            name: since[name] + gap for name, gap in longest_gaps.items()
        },
    }
    quality = [
        ("", {"schedule": name, "measure": measure}, value)
        for name, row in _latest(store, "n_rows IS NOT NULL").items()
        for measure, value in json.loads(row["quality"]).items()
        if value is not None
    ]
    return [
        Family(
            f"scaleclust_schedule_{name}",
            "gauge",
            text,
            [("", {"schedule": each}, float(value)) for each, value in values.items()],
        )
        for (name, text), values in gauges.items()
    ] + [Family("scaleclust_schedule_quality", "gauge", "A measure of its latest result.", quality)]
