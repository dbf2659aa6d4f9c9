"""Beyond memory: how time, memory and traffic grow with the rows and the workers."""

from functools import partial
from typing import Any

from bench import data
from bench.usage import described, usage

_SMALL_WORKERS = {"workers": 2, "memory_limit": "2GB"}


def _planted(engine: str, n_rows: int, n_columns: int, where: dict[str, Any]) -> str:
    return described(usage(engine, data.subspaces(n_rows, n_columns, n_rows // 10_000), where))


REPORTS = (
    {
        f"{engine}, {n_rows:,} x 64, two workers of 2 GB": partial(
            _planted, engine, n_rows, 64, _SMALL_WORKERS
        )
        for engine in ("forest", "linkage")
        for n_rows in (200_000, 2_000_000, 20_000_000)
    }
    | {
        f"speed-up, {name}": partial(_planted, "forest", 2_000_000, 64, where)
        for name, where in {
            "one worker": {"workers": 1, "memory_limit": "8GB"},
            "two workers": {"workers": 2, "memory_limit": "8GB"},
            "two threads": {"threads": 2},
        }.items()
    }
    | {
        "largest, 100,000,000 x 32": partial(
            _planted, "forest", 100_000_000, 32, {"workers": 2, "memory_limit": "5GB"}
        )
    }
)
