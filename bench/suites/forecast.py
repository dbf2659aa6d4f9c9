"""`--plan` against what jobs then use."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bench import data
from bench.usage import described, usage
from scaleclust.engines import ENGINES

_PLACES = {"threads": {"threads": 2}, "workers": {"workers": 2, "memory_limit": "2GB"}}
# The figures of each engine's phases were fitted to the first input, and not to the second.
_INPUTS = {
    "fitted, 1,000,000 x 16": partial(data.blobs, 1_000_000, 16, 12, 4),
    "held out, 500,000 x 96": partial(data.subspaces, 500_000, 96, 12, 8),
}


def _measure(engine: str, dataset: Callable[[], data.Dataset], where: dict[str, Any]) -> str:
    given = {} if engine in ("forest", "linkage") else {"n_clusters": 12}
    return described(usage(engine, dataset(), where, **given))


REPORTS = {
    f"{name}, {engine} on {place}": partial(_measure, engine, dataset, where)
    for name, dataset in _INPUTS.items()
    for engine in ENGINES
    for place, where in _PLACES.items()
}
